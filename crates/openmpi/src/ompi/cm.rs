//! Guards the send requests of the `cm` PML against three faults of its own.
//!
//! 1. Completing a request races with another thread's freeing or restarting it, and can free it
//!    twice. We stand in for its `free` and `start`, and hold them back until it has completed.
//! 2. Early releases retain a request's datatype where they should release it. We take the type
//!    out of the request before it is freed, and release it ourselves.
//! 3. A persistent buffered send packs from its previous copy when it is restarted. We point its
//!    convertor back at the program's buffer.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering};
use std::{mem, ptr, slice};

use super::abi::*;
use super::library::{self, series, symbols};

const SEND_HEAVY: c_int = 0;
const SEND_THIN: c_int = 1;

/// The start of `mca_pml_cm_send_request_t`, whose header is not installed, and of a receive's too.
#[repr(C)]
struct Send {
    request: Request,
    _complete_and_freed: [i32; 2],
    kind: c_int,
    _comm: *const Communicator,
    datatype: *mut Datatype,
    convertor: Convertor,
}

/// What follows the convertor in `mca_pml_cm_thin_send_request_t`.
#[repr(C)]
struct Thin {
    _mode: c_int,
    mtl: MtlRequest,
}

/// What follows it in `mca_pml_cm_hvy_send_request_t`, for persistent and buffered sends.
#[repr(C)]
struct Heavy {
    _mode: c_int,
    buffer: *const c_void,
    packed_len: usize,
    _peer_and_tag: [i32; 2],
    _copy: *mut c_void,
    _blocking: bool,
    mtl: MtlRequest,
}

fn tail<T>(request: *mut Request) -> *mut T {
    request.wrapping_byte_add(mem::offset_of!(Send, convertor) + series().convertor_size).cast()
}

/// The values of `MtlRequest::flight`. A send is in flight only if another thread can complete it.
const LANDED: u8 = 0;
const IN_FLIGHT: u8 = 1;
const FREE_ON_LANDING: u8 = 2;

/// `cm`'s own functions, which are the same for all its sends.
static ORIGINALS: OnceLock<(StartFn, FreeFn)> = OnceLock::new();

fn originals() -> (StartFn, FreeFn) {
    *ORIGINALS.get().expect("a request was guarded")
}

/// # Safety
///
/// The request must be one of `cm`'s sends, and not freed.
unsafe fn flight<'a>(request: *mut Request) -> &'a AtomicU8 {
    // SAFETY: the caller's promise, and the kind says which of the two it is.
    unsafe {
        match (*request.cast::<Send>()).kind {
            SEND_HEAVY => &(*tail::<Heavy>(request)).mtl.flight,
            _ => &(*tail::<Thin>(request)).mtl.flight,
        }
    }
}

/// # Safety
///
/// The request must be the one that `isend` was given, and no other thread may know of it yet.
#[inline]
pub unsafe fn begin_send(mtl: *mut MtlRequest, races: bool) {
    // SAFETY: the caller's promise.
    unsafe {
        (&raw mut (*mtl).flight).write(AtomicU8::new(if races { IN_FLIGHT } else { LANDED }));
        let send = (*mtl).mpi.cast::<Send>();
        if races || (*(*send).datatype).flags & TYPE_PREDEFINED == 0 {
            guard((*mtl).mpi);
        }
    }
}

#[inline(never)]
unsafe fn guard(request: *mut Request) {
    // SAFETY: as for `begin_send`. The first request to come here has never been guarded.
    unsafe {
        ORIGINALS.get_or_init(|| ((*request).start, (*request).free));
        ((*request).start, (*request).free) = (start, free);
    }
}

/// # Safety
///
/// The request must have been begun, or be made by `MtlRequest::new`, and not completed since.
#[inline]
pub unsafe fn complete_send(mtl: *mut MtlRequest, code: c_int) {
    // SAFETY: the caller's promise. A request in flight is not freed until it lands.
    unsafe {
        let mut request = (*mtl).mpi;
        (*request).status.error = code;
        let races = (*mtl).flight.load(Ordering::Relaxed) != LANDED;
        MtlRequest::complete(mtl);
        if races && (*mtl).flight.swap(LANDED, Ordering::AcqRel) == FREE_ON_LANDING {
            free(&mut request);
        }
    }
}

unsafe extern "C" fn free(handle: *mut *mut Request) -> c_int {
    // SAFETY: Open MPI passes a live request, and one with this `free` is a guarded send.
    unsafe {
        let request = *handle;
        if flight(request)
            .compare_exchange(IN_FLIGHT, FREE_ON_LANDING, Ordering::AcqRel, Ordering::Acquire)
            .is_ok()
        {
            *handle = symbols().null_request;
            return SUCCESS;
        }
        // `cm` reuses the object, and does not count references to a predefined type.
        ((*request).start, (*request).free) = originals();
        let datatype =
            ptr::replace(&raw mut (*request.cast::<Send>()).datatype, symbols().byte_type);
        let code = ((*request).free)(handle);
        if (*datatype).flags & TYPE_PREDEFINED == 0 {
            Object::release(datatype.cast());
        }
        code
    }
}

unsafe extern "C" fn start(count: usize, requests: *mut *mut Request) -> c_int {
    // SAFETY: Open MPI passes a run of live requests that all have this `start`.
    unsafe {
        for &request in slice::from_raw_parts(requests, count) {
            while flight(request).load(Ordering::Acquire) != LANDED {
                library::progress();
            }
        }
        originals().0(count, requests)
    }
}

/// # Safety
///
/// The request must be a buffered send's, in `isend`, whose data is no longer needed.
pub unsafe fn rewind_buffered(mtl: *mut MtlRequest) {
    // SAFETY: the caller's promise; a buffered send is heavy.
    unsafe {
        let (send, heavy) = ((*mtl).mpi.cast::<Send>(), tail::<Heavy>((*mtl).mpi));
        assert!(
            mtl.addr() - heavy.addr() == mem::offset_of!(Heavy, mtl),
            "cm's requests have another layout"
        );
        let (datatype, len) = ((*send).datatype, (*heavy).packed_len);
        if (*send).request.persistent && len > 0 {
            (symbols().prepare_for_send)(
                &raw mut (*send).convertor,
                datatype,
                len / (*datatype).size,
                (*heavy).buffer,
            );
        }
    }
}

/// # Safety
///
/// The request must be one of `cm`'s, and not freed.
pub unsafe fn is_active_receive(mtl: *mut MtlRequest) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let request = (*mtl).mpi;
        !matches!((*request.cast::<Send>()).kind, SEND_HEAVY | SEND_THIN)
            && (*request).state == REQUEST_ACTIVE
            && (*request).complete.load(Ordering::Acquire) != REQUEST_COMPLETED
    }
}
