//! Finds the Open MPI that loaded us, and the symbols of it that we use.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};

use libloading::os::unix::{Library, RTLD_LAZY};
use matchwire::JobShape;

use super::abi::*;
use super::identity::{identify, version};
use super::modules::Waits;
use super::series::Series;

pub type ProgressFn = extern "C" fn() -> c_int;

pub struct Symbols {
    series: Series,
    pub library: Library,
    pub datatype_class: *const Class,
    pub waits: *mut Waits,
    progress: unsafe extern "C" fn(),
    progress_register: unsafe extern "C" fn(ProgressFn) -> c_int,
    progress_unregister: unsafe extern "C" fn(ProgressFn) -> c_int,
    yield_when_idle: *const bool,
    local_proc: *const *const Proc,
    world_size: unsafe extern "C" fn() -> c_int,
    process_info: *const u8,
    uses_threads: *const bool,
    thread_multiple: *const bool,
    pub world: *const Communicator,
    pub fortran_requests: *mut c_void,
    pub allocate_attached: unsafe extern "C" fn(usize) -> *mut u8,
    pub free_attached: unsafe extern "C" fn(*mut u8) -> c_int,

    pub basic_sizes: *const usize,
    pub byte_type: *mut Datatype,
    pub null_request: *mut Request,
    pub null_message: *mut MpiMessage,
    pub fortran_messages: *mut c_void,
    pub set_array_item: unsafe extern "C" fn(*mut c_void, c_int, *mut c_void) -> c_int,
    pub prepare_for_send:
        unsafe extern "C" fn(*mut Convertor, *const Datatype, usize, *const c_void) -> i32,
}

/// Not a `OnceLock`, whose atomic load the compiler would repeat at every use.
struct Loaded(UnsafeCell<Option<Symbols>>);

// SAFETY: it is written once, in `MPI_Init`, before anything reads it or MPI has another thread. It
// holds addresses in a library that stays loaded.
unsafe impl Sync for Loaded {}

static SYMBOLS: Loaded = Loaded(UnsafeCell::new(None));

#[inline(always)]
fn loaded() -> Option<&'static Symbols> {
    // SAFETY: it is written only while it is `None`.
    unsafe { &*SYMBOLS.0.get() }.as_ref()
}

#[inline(always)]
pub fn symbols() -> &'static Symbols {
    loaded().expect("the component was queried")
}

#[inline]
pub fn series() -> &'static Series {
    &symbols().series
}

/// # Safety
///
/// `T` must be the symbol's type if it is a function, and a pointer to it otherwise.
pub unsafe fn find<T: Copy>(library: &Library, name: &str) -> Result<T, String> {
    // SAFETY: the caller's promise.
    unsafe { library.get::<T>(name.as_bytes()) }
        .map(|symbol| *symbol)
        .map_err(|_| format!("it has no {name}"))
}

/// Returns why not, if this Open MPI cannot be served.
pub fn load() -> Result<(), String> {
    if loaded().is_some() {
        return Ok(());
    }
    // By name, because a program such as Python may have loaded it out of the global scope.
    // SAFETY: a library that is already loaded runs no initialiser.
    let library = unsafe { Library::open(Some("libmpi.so.40"), RTLD_LAZY | libc::RTLD_NOLOAD) };
    let library = library.unwrap_or_else(|_| Library::this());
    let version = version(&library).unwrap_or_else(|_| "an Open MPI with no libmpi.so.40".into());
    let symbols = identify(&library, &version)
        .and_then(|series| Symbols::find(library, series))
        .map_err(|reason| format!("cannot serve {version}: {reason}"))?;
    // SAFETY: nothing refers to it while it is `None`, and `MPI_Init` runs on one thread.
    unsafe { SYMBOLS.0.get().write(Some(symbols)) };
    Ok(())
}

impl Symbols {
    fn find(owned: Library, series: Series) -> Result<Self, String> {
        let library = &owned;
        // SAFETY: the fields have the types that both series declare, and the version has been checked.
        unsafe {
            Ok(Self {
                progress: find(library, "opal_progress")?,
                progress_register: find(library, "opal_progress_register")?,
                progress_unregister: find(library, "opal_progress_unregister")?,
                yield_when_idle: find(library, "ompi_mpi_yield_when_idle")?,
                local_proc: find(library, "ompi_proc_local_proc")?,
                world_size: find(library, "ompi_proc_world_size")?,
                process_info: find(library, "opal_process_info")?,
                uses_threads: find(library, "opal_uses_threads")?,
                thread_multiple: find(library, "ompi_mpi_thread_multiple")?,
                world: predefined(library, "ompi_mpi_comm_world")?,
                fortran_requests: find(library, "ompi_request_f_to_c_table")?,
                allocate_attached: find(library, "mca_pml_base_bsend_request_alloc_buf")?,
                free_attached: find(library, "mca_pml_base_bsend_request_free")?,
                datatype_class: find(library, "ompi_datatype_t_class")?,
                waits: find(library, "ompi_request_functions")?,
                basic_sizes: find(library, "opal_datatype_local_sizes")?,
                byte_type: predefined(library, "ompi_mpi_byte")?,
                null_request: predefined(library, "ompi_request_null")?,
                null_message: predefined(library, "ompi_message_null")?,
                fortran_messages: find(library, "ompi_message_f_to_c_table")?,
                set_array_item: find(library, "opal_pointer_array_set_item")?,
                prepare_for_send: find(library, "opal_convertor_prepare_for_send")?,
                series,
                library: owned,
            })
        }
    }
}

/// A program that names a predefined handle gets a copy of its object, and that is the one in use.
pub fn predefined<T>(library: &Library, name: &str) -> Result<*mut T, String> {
    // SAFETY: any symbol has an address.
    unsafe { find(&Library::this(), name).or_else(|_| find(library, name)) }
}

/// This process's name, and its job as the launcher has laid it out.
pub fn my_place() -> (ProcName, JobShape) {
    let Symbols { local_proc, world_size, process_info, .. } = *symbols();
    // SAFETY: Open MPI sets all three up before it selects a PML.
    let (name, size, neighbours) = unsafe {
        let neighbours = process_info.add(series().local_peers).cast::<i32>().read();
        ((**local_proc).name, world_size(), neighbours)
    };
    (name, JobShape { size: size.cast_unsigned(), spans_hosts: neighbours + 1 < size })
}

/// Runs every component's progress function, ours included.
pub fn progress() {
    // SAFETY: it takes no arguments, and may be called wherever MPI may.
    unsafe { (symbols().progress)() };
}

pub fn register_progress(callback: ProgressFn) {
    // SAFETY: the plug-in is never unmapped.
    unsafe { (symbols().progress_register)(callback) };
}

pub fn unregister_progress(callback: ProgressFn) {
    // SAFETY: a callback that is not registered is only reported as not found.
    unsafe { (symbols().progress_unregister)(callback) };
}

/// Whether Open MPI gives up the core itself, as it does when it knows that the host is crowded.
pub fn yields_when_idle() -> bool {
    // SAFETY: a flag that is written only in `MPI_Init`, before a PML is opened.
    unsafe { *symbols().yield_when_idle }
}

/// Whether the level is `MPI_THREAD_MULTIPLE`.
pub fn allows_threads() -> bool {
    // SAFETY: as for `uses_threads`.
    unsafe { *symbols().thread_multiple }
}

/// Whether Open MPI uses atomics and signals its waiters, as it does above `MPI_THREAD_SINGLE`.
#[inline]
pub fn uses_threads() -> bool {
    // SAFETY: a flag that is written only as MPI or a session starts, on one thread.
    unsafe { *symbols().uses_threads }
}
