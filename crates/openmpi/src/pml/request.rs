//! The PML's requests, from their making to their completion and back.

use std::ffi::c_int;
use std::ptr::{self, NonNull};

use mtl_core::{Completion, Started, Token};

use super::persistent;
use crate::ompi::{self, Communicator, Object, Request, SUCCESS};
use crate::running::{self, Adapter, with};
use crate::transport::Transport;

/// A token is a request's address, or with this bit set the address of a buffered send's copy.
pub const BUFFERED: u64 = 1 << 62;

#[inline]
pub fn token(request: *mut Request) -> Token {
    Token(request.expose_provenance() as u64)
}

/// A request that is not yet active.
#[inline]
pub fn new() -> Request {
    Request::new(persistent::start, free, cancel)
}

/// It takes no reference, since another thread may be completing the request.
///
/// # Safety
///
/// The request must be live.
#[inline(always)]
pub unsafe fn is_ours(request: *const Request) -> bool {
    // SAFETY: the caller's promise, and this field never changes.
    ptr::fn_addr_eq(unsafe { (*request).cancel }, cancel as ompi::CancelFn)
}

/// Lets a request keep `comm` alive, so that its context is not reused meanwhile.
#[inline(always)]
pub fn bind(transport: &mut Transport, request: &mut Request, comm: &Communicator) {
    let channel = transport.channels.of(comm);
    if channel.requests == 0 {
        comm.object.retain();
    }
    channel.requests += 1;
    request.comm = comm;
}

/// A request from the pool.
#[inline(always)]
pub fn take(transport: &mut Transport, comm: &Communicator) -> *mut Request {
    let request = transport.requests.pop();
    // SAFETY: nobody else has a spare request.
    bind(transport, unsafe { &mut *request }, comm);
    request
}

/// The request of a send that has already ended. One serves for all of the first thread's, and no
/// more: two threads could set its callback at the same time.
#[inline(always)]
pub fn completed(transport: &mut Transport, comm: &Communicator) -> *mut Request {
    match transport.requests.completed {
        Some(shared) if running::is_first_thread() => shared.as_ptr(),
        _ => new_completed(transport, comm),
    }
}

fn new_completed(transport: &mut Transport, comm: &Communicator) -> *mut Request {
    let address = transport.requests.pop();
    // SAFETY: nobody else has a spare request.
    let request = unsafe { &mut *address };
    request.activate(true);
    if running::is_first_thread() {
        (request.comm, request.free) = (ompi::world(), forget);
        transport.requests.completed = NonNull::new(address);
    } else {
        bind(transport, request, comm);
    }
    address
}

/// Makes a request active with what `start` does, and completes it if that ends at once.
/// Returns whether it did.
#[inline(always)]
pub unsafe fn activate(
    transport: &mut Transport,
    request: *mut Request,
    start: impl FnOnce(&mut Transport, Token) -> mtl_core::Result<Started>,
) -> bool {
    let started = start(transport, token(request));
    // SAFETY: the caller's request, which no completion can reach while we hold the transport.
    unsafe {
        (*request).pending = transport.conclude_start(started, &mut (*request).status);
        (*request).activate((*request).pending.is_none());
        (*request).pending.is_none()
    }
}

/// Returns the communicator, if its reference has to be released, outside the transport.
///
/// # Safety
///
/// The request must be bound, not be pending, and be used by nobody from now on.
#[inline(always)]
unsafe fn give_back(transport: &mut Transport, request: *mut Request) -> Option<*mut Object> {
    // SAFETY: the caller's promise.
    unsafe {
        let comm = (*request).comm;
        (*request).reset();
        if (*request).persistent {
            persistent::destroy(request);
        } else {
            transport.requests.push(request);
        }
        let channel = transport.channels.of(&*comm);
        channel.requests -= 1;
        (channel.requests == 0).then(|| comm.cast_mut().cast())
    }
}

unsafe extern "C" fn free(handle: *mut *mut Request) -> c_int {
    // SAFETY: Open MPI passes a handle of one of our requests, and forgets it.
    unsafe { release(handle.replace(ompi::null_request())) };
    SUCCESS
}

/// Frees any request of ours, with no call through its table.
#[inline(always)]
pub unsafe fn free_ours(handle: *mut *mut Request) {
    // SAFETY: the caller's handle, which it forgets.
    unsafe {
        let request = handle.replace(ompi::null_request());
        if !ptr::fn_addr_eq((*request).free, forget as ompi::FreeFn) {
            release(request);
        }
    }
}

/// A request that is pending is given back when it completes.
#[inline(always)]
pub unsafe fn release(request: *mut Request) {
    // SAFETY: the caller has done with the request, which is bound.
    unsafe {
        let comm = with(
            #[inline(always)]
            |transport| {
                (*request).state = ompi::REQUEST_INVALID;
                (*request).pending.is_none().then(|| give_back(transport, request))?
            },
        );
        if let Some(comm) = comm {
            Object::release(comm);
        }
    }
}

unsafe extern "C" fn forget(handle: *mut *mut Request) -> c_int {
    // SAFETY: Open MPI passes a handle.
    unsafe { handle.write(ompi::null_request()) };
    SUCCESS
}

unsafe extern "C" fn cancel(request: *mut Request, _: c_int) -> c_int {
    // SAFETY: Open MPI passes one of our requests.
    running::cancel::<Rest>(|| unsafe { (*request).pending })
}

/// What a completion leaves to do.
pub enum Rest {
    Callback(*mut Request),
    Release(*mut Object),
    FreeCopy(*mut u8),
}

impl Rest {
    /// Completes a request whose status is filled in.
    ///
    /// # Safety
    ///
    /// The request must be active or freed, and the transport's request ended.
    #[inline(always)]
    unsafe fn of(transport: &mut Transport, request: *mut Request) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            (*request).pending = None;
            if (*request).state == ompi::REQUEST_INVALID {
                return give_back(transport, request).map(Self::Release);
            }
            if (*request).callback.is_some() {
                return Some(Self::Callback(request));
            }
            Request::mark_complete(request);
        }
        None
    }
}

impl Adapter for Rest {
    const NAME: &str = "pml";

    #[inline(always)]
    unsafe fn record(
        transport: &mut Transport,
        Completion { token: Token(token), result }: Completion,
    ) -> Option<Self> {
        let address = ptr::with_exposed_provenance_mut::<u8>((token & !BUFFERED) as usize);
        if token & BUFFERED != 0 {
            result.map_err(crate::complain).ok();
            return Some(Self::FreeCopy(address));
        }
        let request = address.cast::<Request>();
        // SAFETY: the token was made from a request, which stays until it is no longer pending.
        unsafe {
            transport.conclude(result, &mut (*request).status);
            Self::of(transport, request)
        }
    }

    #[inline(never)]
    unsafe fn finish(rest: Self) {
        // SAFETY: each of these is ours to finish, once.
        unsafe {
            match rest {
                Self::Callback(request) => Request::call_back(request),
                Self::Release(comm) => Object::release(comm),
                Self::FreeCopy(copy) => ompi::free_attached(copy),
            }
        }
    }
}
