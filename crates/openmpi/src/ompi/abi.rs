//! The structures and constants that we touch, on 64-bit Linux, in a build without debugging.
//!
//! They are those of every series. One whose end differs is declared as far as they agree. Fields
//! that we do not use are opaque bytes. `library` checks the sizes at load, and `headers` checks the
//! offsets against the installed headers.

use std::cell::{Cell, UnsafeCell};
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU8, AtomicUsize};

use mtl_core::RequestId;

pub const SUCCESS: c_int = 0;
pub const ERROR: c_int = -1;
pub const NOT_AVAILABLE: c_int = -16;
pub const ERR_BUFFER: c_int = 1;
pub const ERR_TYPE: c_int = 3;
pub const ERR_RANK: c_int = 6;
pub const ERR_REQUEST: c_int = 7;
pub const ERR_TRUNCATE: c_int = 15;
pub const ERR_OTHER: c_int = 16;
pub const ERR_NO_MEM: c_int = 39;
pub const ANY_SOURCE: c_int = -1;
pub const ANY_TAG: c_int = -1;
pub const UNDEFINED: c_int = -32766;
pub const REQUIRE_WORLD: u32 = 1;
pub const SEND_SYNCHRONOUS: c_int = 0;
pub const SEND_BUFFERED: c_int = 2;
pub const SEND_READY: c_int = 3;
pub const REQUEST_PML: c_int = 0;
pub const REQUEST_INVALID: c_int = 0;
pub const REQUEST_INACTIVE: c_int = 1;
pub const REQUEST_ACTIVE: c_int = 2;
pub const REQUEST_PENDING: usize = 0;
pub const REQUEST_COMPLETED: usize = 1;
pub const TYPE_CONTIGUOUS: u16 = 0x10;
pub const TYPE_NO_GAPS: u16 = 0x20;
pub const TYPE_PREDEFINED: u16 = 0x200;
pub const CONVERTOR_PREPARED: u32 = 0x6_0000;
pub const ENTRY_LOOP: u16 = 0;
pub const ENTRY_DATA: u16 = 0x100;
pub const IN_PLACE: usize = 1;

/// Bytes that Open MPI may change at any time.
#[repr(transparent)]
pub struct Opaque<const N: usize>(UnsafeCell<MaybeUninit<[u8; N]>>);

impl<const N: usize> Opaque<N> {
    pub const fn uninit() -> Self {
        Self(UnsafeCell::new(MaybeUninit::uninit()))
    }
}

pub type Destructor = unsafe extern "C" fn(*mut Object);

/// `opal_class_t`
#[repr(C)]
pub struct Class {
    pub head: [usize; 6],
    /// Ends with a null.
    pub destructors: *const Option<Destructor>,
    pub size: usize,
}

/// `opal_object_t`
#[repr(C)]
pub struct Object {
    pub class: Cell<*const Class>,
    pub references: AtomicI32,
}

/// `opal_process_name_t`
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct ProcName {
    pub job: u32,
    pub rank: u32,
}

/// The start of `ompi_proc_t`, whose size depends on the components that were built.
#[repr(C)]
pub struct Proc {
    _item: Opaque<40>,
    pub name: ProcName,
}

/// The start of `ompi_group_t`.
#[repr(C)]
pub struct Group {
    _object: Object,
    pub size: c_int,
    _ranks: Opaque<8>,
    /// Each is a `Proc`'s address or, with its lowest bit set, a packed name. Null in a sparse group.
    pub procs: *const AtomicUsize,
}

/// The start of `ompi_communicator_t`. The series says where its other fields are.
#[repr(C)]
pub struct Communicator {
    pub object: Object,
}

/// The start of `ompi_op_t`.
#[repr(C)]
pub struct Operator {
    _object_name_and_flags: Opaque<88>,
    /// Its handle in Fortran, which is fixed for a predefined one.
    pub index: c_int,
}

/// `ompi_status_public_t`
#[repr(C)]
pub struct Status {
    pub source: c_int,
    pub tag: c_int,
    pub error: c_int,
    pub cancelled: c_int,
    pub len: usize,
}

pub type StartFn = unsafe extern "C" fn(usize, *mut *mut Request) -> c_int;
pub type FreeFn = unsafe extern "C" fn(*mut *mut Request) -> c_int;

pub type CancelFn = unsafe extern "C" fn(*mut Request, c_int) -> c_int;

/// `ompi_request_t`
#[repr(C)]
pub struct Request {
    pub item: Opaque<40>,
    /// Where only a request from one of Open MPI's own pools has anything. In the PML's, it is the
    /// transport's request, until that completes.
    pub pending: Option<RequestId>,
    pub kind: c_int,
    pub status: Status,
    /// Pending, completed, or the address of a `Waiter`.
    pub complete: AtomicUsize,
    pub state: c_int,
    pub persistent: bool,
    pub fortran_index: c_int,
    pub start: StartFn,
    pub free: FreeFn,
    pub cancel: CancelFn,
    pub callback: Option<unsafe extern "C" fn(*mut Request) -> c_int>,
    pub callback_data: *mut c_void,
    pub comm: *const Communicator,
}

/// `ompi_wait_sync_t`
#[repr(C)]
pub struct Waiter {
    pub count: AtomicI32,
    pub status: i32,
    pub condition: libc::pthread_cond_t,
    pub lock: libc::pthread_mutex_t,
    _neighbours: Opaque<16>,
    pub signalling: AtomicBool,
}

/// `mca_mtl_request_t`, and after it the room that we ask for.
#[repr(C)]
pub struct MtlRequest {
    pub mpi: *mut Request,
    pub callback: unsafe extern "C" fn(*mut MtlRequest),
    /// A pending receive's `RequestId`.
    pub id: u64,
    /// A send's `cm::Flight`.
    pub flight: AtomicU8,
}

/// `ompi_message_t`
#[repr(C)]
pub struct MpiMessage {
    pub item: [u64; 7],
    pub fortran_index: c_int,
    pub comm: *const Communicator,
    pub handle: u64,
    pub source: c_int,
    pub len: usize,
}

/// `ddt_elem_desc_t`: `count` blocks of `block_len` values of the basic type `kind`.
#[repr(C)]
pub struct Entry {
    pub flags: u16,
    pub kind: u16,
    pub count: u32,
    pub block_len: usize,
    pub stride: isize,
    pub offset: isize,
}

/// `ddt_loop_desc_t`, which is an `Entry` of kind `ENTRY_LOOP`.
#[repr(C)]
pub struct Loop {
    _flags_and_kind: u32,
    /// How far ahead the entry that ends the loop is.
    pub span: u32,
    pub rounds: u32,
    _unused: Opaque<12>,
    pub stride: isize,
}

/// `ompi_datatype_t`
#[repr(C)]
pub struct Datatype {
    pub object: Object,
    pub flags: u16,
    _id: Opaque<6>,
    pub size: usize,
    pub true_lower_bound: isize,
    _true_upper_bound: isize,
    pub lower_bound: isize,
    pub upper_bound: isize,
    _counts_name_and_description: Opaque<112>,
    pub entry_count: usize,
    pub entries: *const Entry,
    _basic_counts: Opaque<8>,
    /// Numbers the predefined types. A derived one may have its parent's.
    pub id: c_int,
    _attributes: Opaque<28>,
    /// Null in a new type. It is for the PML, and `cm` does not use it.
    pub plan: Cell<*const datatype::Plan>,
    _name: Opaque<64>,
}

/// The start of `opal_convertor_t`.
#[repr(C)]
pub struct Convertor {
    _object_and_architecture: Opaque<20>,
    pub flags: u32,
    _lens: Opaque<16>,
    pub datatype: *const Datatype,
    _description: Opaque<8>,
    pub count: usize,
    _stack_size: Opaque<8>,
    pub base: *mut u8,
}
