//! Has the C compiler check our declarations against the installed headers of Open MPI 4.1.

use std::fmt::Write as _;
use std::io::Write as _;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use super::abi::*;
use super::modules::*;
use super::v4_1::{self, COMMUNICATOR, Pmix, Value};

type Mtl = Component<MtlEntries>;
type Pml = Component<PmlEntries>;
type Coll = Component<CollEntries>;
type Pml4 = PmlModule<0, 1>;

const INCLUDES: &[&str] = &[
    "ompi_config.h",
    "ompi/communicator/communicator.h",
    "ompi/datatype/ompi_datatype.h",
    "ompi/mca/coll/coll.h",
    "ompi/mca/mtl/mtl.h",
    "ompi/mca/op/op.h",
    "ompi/mca/pml/pml.h",
    "ompi/message/message.h",
    "ompi/proc/proc.h",
    "ompi/request/request.h",
    "opal/datatype/opal_convertor.h",
    "opal/datatype/opal_datatype_internal.h",
    "opal/mca/pmix/pmix.h",
];

macro_rules! offsets {
    ($($ours:ident = $theirs:literal { $($($field:ident).+: $member:literal),* })*) => {
        [$($((concat!("offsetof(", $theirs, ", ", $member, ")"), offset_of!($ours, $($field).+) as i64)),*),*]
    };
}

macro_rules! values {
    ($($ours:expr => $theirs:literal),* $(,)?) => { [$(($theirs, $ours as i64)),*] };
}

#[test]
fn our_declarations_agree_with_the_headers() {
    let offsets = offsets! {
        Mtl = "mca_mtl_base_component_t" {
            name: "mtl_version.mca_component_name", framework_version: "mtl_version.mca_type_major_version",
            open: "mtl_version.mca_open_component", query: "mtl_version.mca_query_component", rest.init: "mtl_init"
        }
        Pml = "mca_pml_base_component_t" { rest.init: "pmlm_init", rest.finalize: "pmlm_finalize" }
        Coll = "mca_coll_base_component_t" { rest.init: "collm_init_query", rest.query: "collm_comm_query" }
        CollModule = "mca_coll_base_module_t" {
            enable: "coll_module_enable", offers.allreduce: "coll_allreduce", offers.barrier: "coll_barrier",
            offers.reduce: "coll_reduce"
        }
        Chosen = "mca_coll_base_comm_coll_t" { allreduce: "coll_allreduce", reduce.module: "coll_reduce_module" }
        Waits = "ompi_request_fns_t" { one: "req_wait", all: "req_wait_all" }
        Class = "opal_class_t" { destructors: "cls_destruct_array", size: "cls_sizeof" }
        Object = "opal_object_t" { class: "obj_class", references: "obj_reference_count" }
        ProcName = "opal_process_name_t" { job: "jobid", rank: "vpid" }
        Proc = "ompi_proc_t" { name: "super.proc_name" }
        Group = "ompi_group_t" { size: "grp_proc_count", procs: "grp_proc_pointers" }
        Status = "MPI_Status" { source: "MPI_SOURCE", tag: "MPI_TAG", error: "MPI_ERROR", cancelled: "_cancelled", len: "_ucount" }
        Request = "ompi_request_t" {
            status: "req_status", complete: "req_complete", state: "req_state", persistent: "req_persistent",
            start: "req_start", free: "req_free", kind: "req_type", fortran_index: "req_f_to_c_index",
            cancel: "req_cancel", callback: "req_complete_cb", comm: "req_mpi_object"
        }
        Waiter = "ompi_wait_sync_t" { count: "count", status: "status", condition: "condition", lock: "lock", signalling: "signaling" }
        Pml4 = "mca_pml_base_module_t" {
            add_procs: "pml_add_procs", del_procs: "pml_del_procs", enable: "pml_enable", add_comm: "pml_add_comm",
            del_comm: "pml_del_comm", irecv_init: "pml_irecv_init", irecv: "pml_irecv", recv: "pml_recv",
            isend_init: "pml_isend_init", isend: "pml_isend", send: "pml_send", iprobe: "pml_iprobe", probe: "pml_probe",
            start: "pml_start", improbe: "pml_improbe", mprobe: "pml_mprobe", imrecv: "pml_imrecv", mrecv: "pml_mrecv",
            dump: "pml_dump", max_context: "pml_max_contextid", max_tag: "pml_max_tag", flags: "pml_flags"
        }
        MtlRequest = "mca_mtl_request_t" { mpi: "ompi_req", callback: "completion_callback" }
        MpiMessage = "ompi_message_t" { fortran_index: "m_f_to_c_index", comm: "comm", handle: "req_ptr", source: "peer", len: "count" }
        Entry = "ddt_elem_desc_t" {
            flags: "common.flags", kind: "common.type", count: "count", block_len: "blocklen", stride: "extent", offset: "disp"
        }
        Loop = "ddt_loop_desc_t" { span: "items", rounds: "loops", stride: "extent" }
        Datatype = "ompi_datatype_t" {
            flags: "super.flags", size: "super.size", true_lower_bound: "super.true_lb", lower_bound: "super.lb",
            upper_bound: "super.ub", entry_count: "super.opt_desc.used", entries: "super.opt_desc.desc", id: "id",
            plan: "pml_data"
        }
        Convertor = "opal_convertor_t" { flags: "flags",  datatype: "pDesc", count: "count", base: "pBaseBuf" }
        Value = "opal_value_t" { key: "key", kind: "type", len: "data.bo.size", bytes: "data.bo.bytes" }
        Pmix = "opal_pmix_base_module_t" { put: "put", get: "get" }
        MtlModule = "mca_mtl_base_module_t" {
            max_context: "mtl_max_contextid", max_tag: "mtl_max_tag", request_size: "mtl_request_size", flags: "mtl_flags",
            add_procs: "mtl_add_procs", del_procs: "mtl_del_procs", finalize: "mtl_finalize", send: "mtl_send",
            isend: "mtl_isend", irecv: "mtl_irecv", iprobe: "mtl_iprobe", imrecv: "mtl_imrecv", improbe: "mtl_improbe",
            cancel: "mtl_cancel", add_comm: "mtl_add_comm", del_comm: "mtl_del_comm"
        }
    };
    let values = values![
        size_of::<Entry>() => "sizeof(dt_elem_desc_t)",
        offset_of!(MtlRequest, id) => "sizeof(mca_mtl_request_t)",
        v4_1::LOCAL_PEERS => "offsetof(opal_process_info_t, num_local_peers)",
        COMMUNICATOR.context => "offsetof(ompi_communicator_t, c_contextid)",
        COMMUNICATOR.context + 4 => "offsetof(ompi_communicator_t, c_my_rank)",
        COMMUNICATOR.groups => "offsetof(ompi_communicator_t, c_local_group)",
        COMMUNICATOR.groups + 8 => "offsetof(ompi_communicator_t, c_remote_group)",
        COMMUNICATOR.collectives => "offsetof(ompi_communicator_t, c_coll)",
        super::reductions::OPS.len() => "OMPI_OP_BASE_FORTRAN_MINLOC",
        IN_PLACE => "(long)MPI_IN_PLACE",
        NOT_AVAILABLE => "OPAL_ERR_NOT_AVAILABLE",
        SUCCESS => "OMPI_SUCCESS",
        ERROR => "OMPI_ERROR",
        ERR_BUFFER => "MPI_ERR_BUFFER",
        ERR_REQUEST => "MPI_ERR_REQUEST",
        REQUIRE_WORLD => "MCA_PML_BASE_FLAG_REQUIRE_WORLD",
        REQUEST_PML => "OMPI_REQUEST_PML",
        REQUEST_INVALID => "OMPI_REQUEST_INVALID",
        REQUEST_INACTIVE => "OMPI_REQUEST_INACTIVE",
        REQUEST_PENDING => "(long)REQUEST_PENDING",
        ERR_TYPE => "MPI_ERR_TYPE",
        ERR_RANK => "MPI_ERR_RANK",
        ERR_TRUNCATE => "MPI_ERR_TRUNCATE",
        ERR_OTHER => "MPI_ERR_OTHER",
        ERR_NO_MEM => "MPI_ERR_NO_MEM",
        ANY_SOURCE => "MPI_ANY_SOURCE",
        ANY_TAG => "MPI_ANY_TAG",
        UNDEFINED => "MPI_UNDEFINED",
        REQUIRE_WORLD => "MCA_MTL_BASE_FLAG_REQUIRE_WORLD",
        SEND_SYNCHRONOUS => "MCA_PML_BASE_SEND_SYNCHRONOUS",
        SEND_BUFFERED => "MCA_PML_BASE_SEND_BUFFERED",
        SEND_READY => "MCA_PML_BASE_SEND_READY",
        REQUEST_ACTIVE => "OMPI_REQUEST_ACTIVE",
        REQUEST_COMPLETED => "(long)REQUEST_COMPLETED",
        TYPE_CONTIGUOUS => "OPAL_DATATYPE_FLAG_CONTIGUOUS",
        TYPE_NO_GAPS => "OPAL_DATATYPE_FLAG_NO_GAPS",
        TYPE_PREDEFINED => "OMPI_DATATYPE_FLAG_PREDEFINED",
        CONVERTOR_PREPARED => "CONVERTOR_SEND | CONVERTOR_RECV",
        ENTRY_LOOP => "OPAL_DATATYPE_LOOP",
        ENTRY_DATA => "OPAL_DATATYPE_FLAG_DATA",
        v4_1::VALUE_BYTES => "OPAL_BYTE_OBJECT",
        v4_1::SCOPE_GLOBAL => "OPAL_PMIX_GLOBAL",
    ];

    let mut source = String::new();
    for header in INCLUDES {
        writeln!(source, "#include \"{header}\"").unwrap();
    }
    for (theirs, ours) in offsets.into_iter().chain(values) {
        writeln!(source, "_Static_assert(({theirs}) == {ours}, \"{theirs} is not {ours}\");")
            .unwrap();
    }
    let folders =
        Command::new("mpicc").arg("--showme:incdirs").output().expect("mpicc is installed");
    let folders = String::from_utf8(folders.stdout).unwrap();
    let mut compiler = Command::new("mpicc")
        .args(folders.split_whitespace().map(|folder| format!("-I{folder}")))
        .args(["-fsyntax-only", "-xc", "-"])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success());
}
