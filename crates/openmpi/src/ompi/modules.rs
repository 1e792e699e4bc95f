//! The tables of functions through which Open MPI calls a component.

use std::ffi::{c_char, c_int, c_void};

use super::abi::*;

type Module = *mut MtlModule;
type Comm<'a> = &'a Communicator;
type Type<'a> = &'a Datatype;
type Handle<'a> = &'a mut *mut Request;
type Message<'a> = &'a mut *mut MpiMessage;
type Out<'a> = Option<&'a mut Status>;

/// `mca_base_component_t` and its metadata, and then what the framework adds. Every series reads the
/// version numbers before the rest.
#[repr(C)]
pub struct Component<Rest> {
    pub mca_version: [c_int; 3],
    pub project: [c_char; 16],
    pub project_version: [c_int; 3],
    pub framework: [c_char; 32],
    pub framework_version: [c_int; 3],
    pub name: [c_char; 64],
    pub version: [c_int; 3],
    pub open: Option<extern "C" fn() -> c_int>,
    pub close: Option<extern "C" fn() -> c_int>,
    pub query: Option<unsafe extern "C" fn(*mut *mut c_void, *mut c_int) -> c_int>,
    pub register: Option<extern "C" fn() -> c_int>,
    pub flags_and_reserved: [u32; 8],
    pub metadata: [u32; 9],
    pub rest: Rest,
}

impl<Rest> Component<Rest> {
    pub fn name(&self) -> String {
        self.name.iter().take_while(|&&letter| letter != 0).map(|&it| it as u8 as char).collect()
    }
}

#[repr(C)]
pub struct MtlEntries {
    pub init: extern "C" fn(bool, bool) -> *mut MtlModule,
    /// Only 5.0 has this.
    pub takes_device_memory: bool,
}

#[repr(C)]
pub struct PmlEntries {
    pub init: extern "C" fn(&mut c_int, bool, bool) -> *mut c_void,
    pub finalize: extern "C" fn() -> c_int,
}

#[repr(C)]
pub struct CollEntries {
    pub init: extern "C" fn(bool, bool) -> c_int,
    pub query: extern "C" fn(Comm, &mut c_int) -> *mut Object,
}

/// `mca_mtl_base_module_t`
#[repr(C)]
pub struct MtlModule {
    pub max_context: c_int,
    pub max_tag: c_int,
    pub request_size: usize,
    pub flags: u32,
    pub add_procs: unsafe extern "C" fn(Module, usize, *const &Proc) -> c_int,
    pub del_procs: unsafe extern "C" fn(Module, usize, *const &Proc) -> c_int,
    pub finalize: unsafe extern "C" fn(Module) -> c_int,
    pub send: unsafe extern "C" fn(Module, Comm, c_int, c_int, &Convertor, c_int) -> c_int,
    pub isend: unsafe extern "C" fn(
        Module,
        Comm,
        c_int,
        c_int,
        *const Convertor,
        c_int,
        bool,
        *mut MtlRequest,
    ) -> c_int,
    pub irecv: unsafe extern "C" fn(
        Module,
        Comm,
        c_int,
        c_int,
        *const Convertor,
        *mut MtlRequest,
    ) -> c_int,
    pub iprobe: unsafe extern "C" fn(Module, Comm, c_int, c_int, &mut c_int, Out) -> c_int,
    pub imrecv: unsafe extern "C" fn(Module, *const Convertor, Message, *mut MtlRequest) -> c_int,
    pub improbe:
        unsafe extern "C" fn(Module, Comm, c_int, c_int, &mut c_int, Message, Out) -> c_int,
    pub cancel: unsafe extern "C" fn(Module, *mut MtlRequest, c_int) -> c_int,
    pub add_comm: unsafe extern "C" fn(Module, Comm) -> c_int,
    pub del_comm: unsafe extern "C" fn(Module, Comm) -> c_int,
}

type StartReceive = unsafe extern "C" fn(*mut u8, usize, Type, c_int, c_int, Comm, Handle) -> c_int;
type StartSend =
    unsafe extern "C" fn(*mut u8, usize, Type, c_int, c_int, c_int, Comm, Handle) -> c_int;

/// `mca_pml_base_module_t`, with one or none of each entry that only some series have.
#[repr(C)]
pub struct PmlModule<const REVOKE: usize, const CHECKPOINT: usize> {
    pub add_procs: unsafe extern "C" fn(*const &Proc, usize) -> c_int,
    pub del_procs: unsafe extern "C" fn(*const &Proc, usize) -> c_int,
    pub enable: extern "C" fn(bool) -> c_int,
    pub progress: Option<extern "C" fn() -> c_int>,
    pub add_comm: extern "C" fn(Comm) -> c_int,
    pub del_comm: extern "C" fn(Comm) -> c_int,
    pub revoke: [usize; REVOKE],
    pub irecv_init: StartReceive,
    pub irecv: StartReceive,
    pub recv: unsafe extern "C" fn(*mut u8, usize, Type, c_int, c_int, Comm, Out) -> c_int,
    pub isend_init: StartSend,
    pub isend: StartSend,
    pub send: unsafe extern "C" fn(*mut u8, usize, Type, c_int, c_int, c_int, Comm) -> c_int,
    pub iprobe: extern "C" fn(c_int, c_int, Comm, &mut c_int, Out) -> c_int,
    pub probe: extern "C" fn(c_int, c_int, Comm, Out) -> c_int,
    pub start: StartFn,
    pub improbe: extern "C" fn(c_int, c_int, Comm, &mut c_int, Message, Out) -> c_int,
    pub mprobe: extern "C" fn(c_int, c_int, Comm, Message, Out) -> c_int,
    pub imrecv: unsafe extern "C" fn(*mut u8, usize, Type, Message, Handle) -> c_int,
    pub mrecv: unsafe extern "C" fn(*mut u8, usize, Type, Message, Out) -> c_int,
    pub dump: extern "C" fn(Comm, c_int) -> c_int,
    pub checkpoint: [usize; CHECKPOINT],
    pub max_context: u32,
    pub max_tag: c_int,
    pub flags: u32,
    /// Only 5.0 has this.
    pub transports: usize,
}

pub type WaitFn = unsafe extern "C" fn(*mut *mut Request, *mut Status) -> c_int;
pub type WaitAllFn = unsafe extern "C" fn(usize, *mut *mut Request, *mut Status) -> c_int;

/// The start of `ompi_request_fns_t`, which a component may change.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Waits {
    _tests: [usize; 4],
    pub one: WaitFn,
    _any: usize,
    pub all: WaitAllFn,
}

/// No series' `mca_coll_base_module_t` is larger.
pub const COLL_MODULE_ROOM: usize = 640;

type Coll = *mut Object;
pub type AllreduceFn =
    unsafe extern "C" fn(*mut u8, *mut u8, c_int, Type, &Operator, Comm, Coll) -> c_int;
pub type BarrierFn = unsafe extern "C" fn(Comm, Coll) -> c_int;
pub type ReduceFn =
    unsafe extern "C" fn(*mut u8, *mut u8, c_int, Type, &Operator, c_int, Comm, Coll) -> c_int;

/// A collective's function, and in a communicator's table the module that it is called with.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Slot<Function, Module> {
    pub function: Option<Function>,
    pub module: Module,
}

/// The first blocking collectives, in the order of every series.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Collectives<Module> {
    _allgathers: [Slot<BarrierFn, Module>; 2],
    pub allreduce: Slot<AllreduceFn, Module>,
    _alltoalls: [Slot<BarrierFn, Module>; 3],
    pub barrier: Slot<BarrierFn, Module>,
    _broadcast_exscan_and_gathers: [Slot<BarrierFn, Module>; 4],
    pub reduce: Slot<ReduceFn, Module>,
}

/// The start of `mca_coll_base_comm_coll_t`.
pub type Chosen = Collectives<Coll>;

/// The start of `mca_coll_base_module_t`. With zeroes for the rest, it offers nothing else.
#[repr(C)]
pub struct CollModule {
    pub object: Object,
    pub enable: Option<unsafe extern "C" fn(Coll, Comm) -> c_int>,
    pub offers: Collectives<()>,
}
