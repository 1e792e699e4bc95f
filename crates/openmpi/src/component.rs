//! What Open MPI looks for in the shared object, and the start of the transport.

use std::cell::UnsafeCell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use crate::ompi::{self, CollEntries, Component, MtlEntries, MtlModule, PmlEntries, PmlLayout};
use crate::running::{self, Adapter};
use crate::{coll, complain, mtl, pml};

/// Above every component that ships with Open MPI. `cm` takes on its MTL's priority.
const MTL_PRIORITY: c_int = 100;
const PML_PRIORITY: c_int = 101;

/// Memory that Open MPI is given a pointer to, and may write.
#[repr(transparent)]
pub struct Lent<T>(UnsafeCell<T>);

// SAFETY: it is written only while `MPI_Init` runs, which is on one thread.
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

const fn component<Rest>(framework: &str, rest: Rest) -> Component<Rest> {
    Component {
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
        query: None,
        register: None,
        flags_and_reserved: [0; 8],
        metadata: [0; 9],
        rest,
    }
}

#[unsafe(export_name = "mca_mtl_matchwire_component")]
static MTL: Lent<Component<MtlEntries>> = Lent(UnsafeCell::new(Component {
    query: Some(query_mtl),
    ..component("mtl", MtlEntries { init: init_mtl, takes_device_memory: false })
}));
#[unsafe(export_name = "mca_pml_matchwire_component")]
static PML: Lent<Component<PmlEntries>> =
    Lent(UnsafeCell::new(component("pml", PmlEntries { init: init_pml, finalize: finalize_pml })));
#[unsafe(export_name = "mca_coll_matchwire_component")]
static COLL: Lent<Component<CollEntries>> = Lent(UnsafeCell::new(Component {
    open: Some(open_coll),
    ..component("coll", CollEntries { init: init_coll, query: coll::query })
}));

static MTL_MODULE: Lent<MtlModule> = Lent(UnsafeCell::new(mtl::MODULE));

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
) -> *mut c_void {
    let Some(max_context) = start::<pml::Rest>(threaded) else { return ptr::null_mut() };
    *priority = PML_PRIORITY;
    match ompi::series().pml {
        PmlLayout::WithCheckpoint => {
            Box::into_raw(Box::new(pml::module::<0, 1>(max_context))).cast()
        }
        PmlLayout::WithRevoke => Box::into_raw(Box::new(pml::module::<1, 0>(max_context))).cast(),
    }
}

extern "C" fn finalize_pml() -> c_int {
    pml::restore_waits();
    running::stop::<pml::Rest>()
}

/// Declines quietly: it serves only beside the PML or the MTL, which say why they cannot.
extern "C" fn open_coll() -> c_int {
    if ompi::load().is_err() {
        return ompi::NOT_AVAILABLE;
    }
    // SAFETY: Open MPI reads the number only after this returns.
    unsafe { (*COLL.0.get()).framework_version = ompi::series().coll_version };
    ompi::SUCCESS
}

extern "C" fn init_coll(_progress_threads: bool, _threaded: bool) -> c_int {
    if running::is_running() { ompi::SUCCESS } else { ompi::NOT_AVAILABLE }
}
