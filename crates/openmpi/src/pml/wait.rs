//! Waits for the PML's requests by driving the transport.
//!
//! `MPI_Wait` and `MPI_Waitall` come here too. Open MPI's own versions hang a waiter on every
//! request, and poll every other component between two of our steps. They still get all that is not
//! an ordinary success: other components' requests, inactive ones, and errors.

use std::ffi::c_int;
use std::slice;
use std::sync::OnceLock;

use super::Out;
use super::request::{self, Rest};
use crate::ompi::{self, Request, SUCCESS, Status, Waits};
use crate::running;

static THEIRS: OnceLock<Waits> = OnceLock::new();

fn theirs() -> &'static Waits {
    THEIRS.get().expect("the waits were replaced")
}

pub fn replace_waits() {
    // SAFETY: `MPI_Init` runs on one thread.
    let waits = unsafe { &mut *ompi::waits() };
    THEIRS.get_or_init(|| *waits);
    (waits.one, waits.all) = (wait_one, wait_all);
}

pub fn restore_waits() {
    if let Some(theirs) = THEIRS.get() {
        // SAFETY: `MPI_Finalize` runs on one thread.
        unsafe { ompi::waits().write(*theirs) };
    }
}

/// Gives a status as a single completion does, which leaves the error field alone.
#[inline(always)]
fn report(status: &Status, out: Out) {
    if let Some(out) = out {
        (out.source, out.tag) = (status.source, status.tag);
        (out.len, out.cancelled) = (status.len, status.cancelled);
    }
}

#[inline(always)]
pub unsafe fn wait(request: *mut Request, out: Out) -> c_int {
    // SAFETY: the caller's request, whose status is written before it is complete.
    unsafe {
        running::wait_until::<Rest>(|| Request::is_complete(request));
        report(&(*request).status, out);
        (*request).status.error
    }
}

pub unsafe fn wait_and_free(request: *mut Request, out: Out) -> c_int {
    // SAFETY: the caller's request, from the pool.
    unsafe {
        let code = wait(request, out);
        request::release(request);
        code
    }
}

/// Waits for an active request of ours, and retires it if it has succeeded. Returns whether it did.
#[inline(always)]
unsafe fn retire(handle: *mut *mut Request, out: Out, gives_up: impl FnMut() -> bool) -> bool {
    // SAFETY: Open MPI passes a live request, which no other thread may wait for.
    unsafe {
        let request = *handle;
        if !request::is_ours(request) || (*request).state != ompi::REQUEST_ACTIVE {
            return false;
        }
        let is_complete = || Request::is_complete(request);
        running::wait_unless::<Rest>(is_complete, gives_up);
        if !is_complete() || (*request).status.error != SUCCESS {
            return false;
        }
        report(&(*request).status, out);
        if (*request).persistent {
            (*request).state = ompi::REQUEST_INACTIVE;
        } else {
            request::free_ours(handle);
        }
    }
    true
}

unsafe extern "C" fn wait_one(handle: *mut *mut Request, out: *mut Status) -> c_int {
    // SAFETY: these are the arguments of `MPI_Wait`.
    unsafe {
        if retire(handle, out.as_mut(), || false) {
            return SUCCESS;
        }
        (theirs().one)(handle, out)
    }
}

unsafe extern "C" fn wait_all(
    count: usize,
    handles: *mut *mut Request,
    mut outs: *mut Status,
) -> c_int {
    // A later request's failure ends the wait. It is looked for so seldom that a long list costs no more.
    let mut turns = 0;
    for at in 0..count {
        // SAFETY: these are the arguments of `MPI_Waitall`, whose statuses may be null.
        unsafe {
            let has_failed = |&request: &*mut Request| {
                (*request).state == ompi::REQUEST_ACTIVE
                    && Request::is_complete(request)
                    && (*request).status.error != SUCCESS
            };
            let gives_up = || {
                turns = (turns + 1) % count;
                turns == 0
                    && slice::from_raw_parts(handles.add(at), count - at).iter().any(has_failed)
            };
            if !retire(handles.add(at), outs.as_mut(), gives_up) {
                return (theirs().all)(count - at, handles.add(at), outs);
            }
            if !outs.is_null() {
                (*outs).error = SUCCESS;
                outs = outs.add(1);
            }
        }
    }
    SUCCESS
}
