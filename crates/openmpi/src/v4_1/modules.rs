//! The tables of functions through which Open MPI calls a component.

use std::ffi::c_int;

use super::abi::*;

type Module = *mut MtlModule;
type Comm<'a> = &'a Communicator;
type Type<'a> = &'a Datatype;
type Handle<'a> = &'a mut *mut Request;
type Message<'a> = &'a mut *mut MpiMessage;
type Out<'a> = Option<&'a mut Status>;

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

/// `mca_pml_base_module_t`
#[repr(C)]
pub struct PmlModule {
    pub add_procs: unsafe extern "C" fn(*const &Proc, usize) -> c_int,
    pub del_procs: unsafe extern "C" fn(*const &Proc, usize) -> c_int,
    pub enable: extern "C" fn(bool) -> c_int,
    pub progress: Option<extern "C" fn() -> c_int>,
    pub add_comm: extern "C" fn(Comm) -> c_int,
    pub del_comm: extern "C" fn(Comm) -> c_int,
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
    pub checkpoint: Option<extern "C" fn(c_int) -> c_int>,
    pub max_context: u32,
    pub max_tag: c_int,
    pub flags: u32,
}
