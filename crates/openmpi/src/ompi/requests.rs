//! Starts, completes and retires requests as Open MPI's inline functions would.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::abi::*;
use super::library::{symbols, uses_threads};
use super::modules::Waits;

impl Request {
    pub fn new(start: StartFn, free: FreeFn, cancel: CancelFn) -> Self {
        Self {
            item: Opaque::uninit(),
            pending: None,
            kind: REQUEST_PML,
            status: Status {
                source: ANY_SOURCE,
                tag: ANY_TAG,
                error: SUCCESS,
                cancelled: 0,
                len: 0,
            },
            complete: REQUEST_PENDING.into(),
            state: REQUEST_INVALID,
            persistent: false,
            fortran_index: UNDEFINED,
            start,
            free,
            cancel,
            callback: None,
            callback_data: ptr::null_mut(),
            comm: ptr::null(),
        }
    }

    pub fn make_persistent(&mut self) {
        (self.persistent, self.state, self.complete) =
            (true, REQUEST_INACTIVE, REQUEST_COMPLETED.into());
    }

    #[inline]
    pub fn activate(&mut self, is_complete: bool) {
        self.state = REQUEST_ACTIVE;
        self.complete = if is_complete { REQUEST_COMPLETED } else { REQUEST_PENDING }.into();
    }

    /// Open MPI reads the error of a request that is still pending, and frees it if there is one.
    #[inline]
    pub fn clear_status(&mut self) {
        (self.status.error, self.status.cancelled) = (SUCCESS, 0);
    }

    /// Readies a freed request for reuse.
    #[inline]
    pub fn reset(&mut self) {
        self.clear_status();
        self.callback = None;
        if self.fortran_index != UNDEFINED {
            // SAFETY: the index is this request's place in the table.
            unsafe {
                (symbols().set_array_item)(
                    symbols().fortran_requests,
                    self.fortran_index,
                    ptr::null_mut(),
                )
            };
            self.fortran_index = UNDEFINED;
        }
    }

    /// # Safety
    ///
    /// The request must be live.
    #[inline]
    pub unsafe fn is_complete(request: *const Self) -> bool {
        // SAFETY: the caller's promise.
        unsafe { (*request).complete.load(Acquire) == REQUEST_COMPLETED }
    }

    /// Runs the callback, and completes the request unless the callback has taken it over.
    ///
    /// # Safety
    ///
    /// As for `mark_complete`.
    pub unsafe fn call_back(request: *mut Self) {
        // SAFETY: the caller's promise.
        unsafe {
            if (*request).callback.take().is_none_or(|callback| callback(request) == 0) {
                Self::mark_complete(request);
            }
        }
    }

    /// Completes the request and tells whoever waits for it.
    ///
    /// # Safety
    ///
    /// It must be active, with its status filled in. It may be freed before this returns.
    #[inline(always)]
    pub unsafe fn mark_complete(request: *mut Self) {
        // SAFETY: the caller's promise. A waiter stays until its count is zero and it is signalled.
        unsafe {
            let (failed, complete, threads) =
                ((*request).status.error != SUCCESS, &(*request).complete, uses_threads());
            let waiter = if threads {
                complete.swap(REQUEST_COMPLETED, AcqRel)
            } else {
                let waiter = complete.load(Relaxed);
                complete.store(REQUEST_COMPLETED, Relaxed);
                waiter
            };
            if waiter == REQUEST_PENDING {
                return;
            }
            let waiter = ptr::with_exposed_provenance_mut::<Waiter>(waiter);
            if failed || threads {
                Waiter::wake(waiter, failed);
            } else {
                (*waiter).count.store((*waiter).count.load(Relaxed) - 1, Relaxed);
            }
        }
    }
}

impl Waiter {
    /// Counts a completion. The last one, or a failure, ends the wait.
    unsafe fn wake(waiter: *mut Self, failed: bool) {
        // SAFETY: as in `mark_complete`.
        unsafe {
            if failed {
                (*waiter).status = ERROR;
                (*waiter).count.store(0, Release);
            } else if (*waiter).count.fetch_sub(1, AcqRel) != 1 {
                return;
            }
            if uses_threads() {
                libc::pthread_mutex_lock(&raw mut (*waiter).lock);
                libc::pthread_cond_signal(&raw mut (*waiter).condition);
                libc::pthread_mutex_unlock(&raw mut (*waiter).lock);
                (*waiter).signalling.store(false, Release);
            }
        }
    }
}

#[inline]
pub fn null_request() -> *mut Request {
    symbols().null_request
}

/// The functions behind `MPI_Wait` and its like.
pub fn waits() -> *mut Waits {
    symbols().waits
}

/// Room in the buffer of `MPI_Buffer_attach`. No bytes need none, and get a null pointer.
pub fn allocate_attached(len: usize) -> Option<*mut u8> {
    if len == 0 {
        return Some(ptr::null_mut());
    }
    // SAFETY: it takes any length. When it fails it makes progress, so a second try may succeed.
    (0..2).map(|_| unsafe { (symbols().allocate_attached)(len) }).find(|copy| !copy.is_null())
}

/// # Safety
///
/// `copy` must come from `allocate_attached`.
pub unsafe fn free_attached(copy: *mut u8) {
    if !copy.is_null() {
        // SAFETY: the caller's promise.
        unsafe { (symbols().free_attached)(copy) };
    }
}
