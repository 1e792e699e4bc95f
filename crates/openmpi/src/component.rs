//! What Open MPI looks for in the shared object, and the start of the transport.

use std::cell::UnsafeCell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use crate::ompi::{self, MtlModule, PmlModule};
use crate::running::{self, Adapter};
use crate::{complain, mtl, pml};

/// Above every component that ships with Open MPI. `cm` takes on its MTL's priority.
const MTL_PRIORITY: c_int = 100;
const PML_PRIORITY: c_int = 101;

/// `mca_mtl_base_component_2_0_0_t`, and the PML's like it. Every series reads its version numbers before the rest.
#[repr(C)]
pub struct Component<Init> {
    mca_version: [c_int; 3],
    project: [c_char; 16],
    project_version: [c_int; 3],
    framework: [c_char; 32],
    framework_version: [c_int; 3],
    name: [c_char; 64],
    version: [c_int; 3],
    open: Option<extern "C" fn() -> c_int>,
    close: Option<extern "C" fn() -> c_int>,
    pub(crate) query: Option<Query>,
    register: Option<extern "C" fn() -> c_int>,
    flags_and_reserved: [u32; 8],
    metadata: [u32; 9],
    pub(crate) init: Init,
    /// An MTL has none; later series have a flag here.
    pub(crate) finalize: Option<extern "C" fn() -> c_int>,
}

type Query = unsafe extern "C" fn(*mut *mut c_void, *mut c_int) -> c_int;
type MtlInit = extern "C" fn(bool, bool) -> *mut MtlModule;
type PmlInit = extern "C" fn(&mut c_int, bool, bool) -> *mut PmlModule;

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

const fn component<Init>(
    framework: &str,
    query: Option<Query>,
    init: Init,
    finalize: Option<extern "C" fn() -> c_int>,
) -> Lent<Component<Init>> {
    Lent(UnsafeCell::new(Component {
        mca_version: [2, 1, 0],
        project: text("ompi"),
        project_version: [4, 1, 0],
        framework: text(framework),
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
        finalize,
    }))
}

#[unsafe(export_name = "mca_mtl_matchwire_component")]
static MTL: Lent<Component<MtlInit>> = component("mtl", Some(query_mtl), init_mtl, None);
#[unsafe(export_name = "mca_pml_matchwire_component")]
static PML: Lent<Component<PmlInit>> = component("pml", None, init_pml, Some(finalize_pml));

static MTL_MODULE: Lent<MtlModule> = Lent(UnsafeCell::new(mtl::MODULE));
static PML_MODULE: Lent<PmlModule> = Lent(UnsafeCell::new(pml::MODULE));

/// Open MPI initialises only the MTL that answers with the highest priority.
unsafe extern "C" fn query_mtl(module: *mut *mut c_void, priority: *mut c_int) -> c_int {
    if ompi::load().map_err(complain).is_err() {
        return ompi::ERROR;
    }
    // SAFETY: Open MPI passes the addresses of two of its locals.
    unsafe { (*module, *priority) = (MTL_MODULE.0.get().cast(), MTL_PRIORITY) };
    ompi::SUCCESS
}

/// Returns the highest context, or says why the component declines.
fn start<A: Adapter>(threaded: bool) -> Option<u32> {
    ompi::load().map_err(complain).ok()?;
    Some(running::start::<A>(threaded).map_err(complain).ok()?.contexts() - 1)
}

extern "C" fn init_mtl(_progress_threads: bool, threaded: bool) -> *mut MtlModule {
    let Some(max_context) = start::<mtl::Ended>(threaded) else { return ptr::null_mut() };
    // SAFETY: Open MPI reads the module only after this returns.
    unsafe { (*MTL_MODULE.0.get()).max_context = max_context.cast_signed() };
    MTL_MODULE.0.get()
}

extern "C" fn init_pml(
    priority: &mut c_int,
    _progress_threads: bool,
    threaded: bool,
) -> *mut PmlModule {
    let Some(max_context) = start::<pml::Rest>(threaded) else { return ptr::null_mut() };
    *priority = PML_PRIORITY;
    // SAFETY: as for the MTL.
    unsafe { (*PML_MODULE.0.get()).max_context = max_context };
    PML_MODULE.0.get()
}

extern "C" fn finalize_pml() -> c_int {
    running::stop::<pml::Rest>()
}
