//! What Open MPI looks for in the shared object, and the start of the transport.

use std::cell::UnsafeCell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use crate::ompi::{self, MtlModule};
use crate::{complain, mtl};

/// Above every MTL that ships with Open MPI, and so above `ob1`.
const PRIORITY: c_int = 100;

/// `mca_mtl_base_component_2_0_0_t`. Every series reads its version numbers before the rest.
#[repr(C)]
pub struct Component {
    mca_version: [c_int; 3],
    project: [c_char; 16],
    project_version: [c_int; 3],
    framework: [c_char; 32],
    framework_version: [c_int; 3],
    name: [c_char; 64],
    version: [c_int; 3],
    open: Option<extern "C" fn() -> c_int>,
    close: Option<extern "C" fn() -> c_int>,
    pub(crate) query: unsafe extern "C" fn(*mut *mut c_void, *mut c_int) -> c_int,
    register: Option<extern "C" fn() -> c_int>,
    flags_and_reserved: [u32; 8],
    metadata: [u32; 9],
    pub(crate) init: extern "C" fn(bool, bool) -> *mut MtlModule,
    /// Later series have a field here.
    spare: usize,
}

/// Memory that Open MPI is given a pointer to, and may write.
#[repr(transparent)]
pub struct Lent<T>(UnsafeCell<T>);

// SAFETY: it is used only while `MPI_Init` runs, which is on one thread.
unsafe impl<T> Sync for Lent<T> {}

const fn text<const N: usize>(text: &str) -> [c_char; N] {
    let (mut out, mut at) = ([0; N], 0);
    while at < text.len() {
        out[at] = text.as_bytes()[at] as c_char;
        at += 1;
    }
    out
}

const fn number(digits: &str) -> c_int {
    match c_int::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => panic!("cargo's version numbers are numbers"),
    }
}

#[unsafe(export_name = "mca_mtl_matchwire_component")]
static COMPONENT: Lent<Component> = Lent(UnsafeCell::new(Component {
    mca_version: [2, 1, 0],
    project: text("ompi"),
    project_version: [4, 1, 0],
    framework: text("mtl"),
    framework_version: [2, 0, 0],
    name: text("matchwire"),
    version: [
        number(env!("CARGO_PKG_VERSION_MAJOR")),
        number(env!("CARGO_PKG_VERSION_MINOR")),
        number(env!("CARGO_PKG_VERSION_PATCH")),
    ],
    open: None,
    close: None,
    query,
    register: None,
    flags_and_reserved: [0; 8],
    metadata: [0; 9],
    init,
    spare: 0,
}));

static MODULE: Lent<MtlModule> = Lent(UnsafeCell::new(mtl::MODULE));

/// Open MPI initialises only the MTL that answers with the highest priority.
unsafe extern "C" fn query(module: *mut *mut c_void, priority: *mut c_int) -> c_int {
    if let Err(reason) = ompi::load() {
        complain(reason);
        return ompi::ERROR;
    }
    // SAFETY: Open MPI passes the addresses of two of its locals.
    unsafe { (*module, *priority) = (MODULE.0.get().cast(), PRIORITY) };
    ompi::SUCCESS
}

extern "C" fn init(_progress_threads: bool, threaded: bool) -> *mut MtlModule {
    match mtl::start(threaded) {
        Ok(layout) => {
            // SAFETY: Open MPI reads the module only after this returns.
            unsafe { (*MODULE.0.get()).max_context = layout.contexts().cast_signed() - 1 };
            MODULE.0.get()
        }
        Err(reason) => {
            complain(reason);
            ptr::null_mut()
        }
    }
}
