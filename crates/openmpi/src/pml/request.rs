//! The PML's requests, from their pool to their completion and back.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

use mtl_core::{Completion, RequestId, Token};

use super::Operation;
use crate::ompi::{self, Communicator, Object, SUCCESS};
use crate::running::{self, Adapter, with};
use crate::transport::Transport;

/// How many requests are allocated at a time, so that those used in sequence lie in sequence.
const BLOCK: usize = 64;

/// A token is a request's address, or with this bit set the address of a buffered send's copy.
pub const BUFFERED: u64 = 1 << 62;

#[repr(C, align(64))]
pub struct Request {
    pub mpi: ompi::Request,
    /// The transport's request, until it completes.
    pub pending: Option<RequestId>,
    /// What a persistent request does at each start.
    pub operation: Option<Box<Operation>>,
}

impl Request {
    #[inline]
    pub fn token(request: *mut Self) -> Token {
        Token(request.expose_provenance() as u64)
    }

    /// Makes `place` a request that is not yet active.
    #[inline]
    pub fn init(place: &mut MaybeUninit<Self>) -> *mut Self {
        place.write(Self {
            mpi: ompi::Request::new(super::start, free, cancel),
            pending: None,
            operation: None,
        })
    }

    /// Whether a request is one of these.
    #[inline(always)]
    pub fn is_ours(request: &ompi::Request) -> bool {
        ptr::fn_addr_eq(request.cancel, cancel as ompi::CancelFn)
    }

    /// A request from the pool. It keeps `comm` alive, so that its context is not reused meanwhile.
    #[inline(always)]
    pub fn take(transport: &mut Transport, comm: &Communicator) -> *mut Self {
        let request = transport.requests.pop();
        let channel = transport.channels.of(comm);
        if channel.requests == 0 {
            comm.object.retain();
        }
        channel.requests += 1;
        // SAFETY: a spare request is initialised, and nobody else has it.
        unsafe { (*request).mpi.comm = comm };
        request
    }

    /// The request of a send that has already ended. One serves for all of the first thread's: two
    /// threads could set its callback at the same time.
    #[inline(always)]
    pub fn completed(transport: &mut Transport, comm: &Communicator) -> *mut Self {
        let request = match (running::is_first_thread(), transport.requests.completed) {
            (true, Some(shared)) => return shared.as_ptr(),
            (true, None) => transport.requests.make_completed(),
            (false, _) => Self::take(transport, comm),
        };
        // SAFETY: nobody else has it yet.
        unsafe { (*request).mpi.activate(true) };
        request
    }

    /// Returns the communicator, if its reference has to be released, outside the transport.
    ///
    /// # Safety
    ///
    /// The request must come from `take`, not be pending, and be used by nobody from now on.
    #[inline(always)]
    pub unsafe fn give_back(transport: &mut Transport, request: *mut Self) -> Option<*mut Object> {
        // SAFETY: the caller's promise.
        unsafe {
            (*request).mpi.reset();
            (*request).operation = None;
            transport.requests.spare.push(NonNull::new_unchecked(request));
            let channel = transport.channels.of(&*(*request).mpi.comm);
            channel.requests -= 1;
            (channel.requests == 0).then(|| (*request).mpi.comm.cast_mut().cast())
        }
    }
}

#[derive(Default)]
pub struct Pool {
    spare: Vec<NonNull<Request>>,
    completed: Option<NonNull<Request>>,
    blocks: Vec<Vec<MaybeUninit<Request>>>,
}

// SAFETY: Open MPI's requests go from thread to thread, and the pool holds only idle ones.
unsafe impl Send for Pool {}

impl Pool {
    /// The request that is taken next.
    #[inline(always)]
    pub fn next(&mut self) -> *mut Request {
        self.spare.last().copied().unwrap_or_else(|| self.grow()).as_ptr()
    }

    #[inline(always)]
    fn pop(&mut self) -> *mut Request {
        let request = self.next();
        self.spare.pop();
        request
    }

    #[cold]
    fn make_completed(&mut self) -> *mut Request {
        let request = self.pop();
        // SAFETY: a spare request is initialised, and nobody else has it.
        unsafe { ((*request).mpi.comm, (*request).mpi.free) = (ompi::world(), forget) };
        self.completed = NonNull::new(request);
        request
    }

    #[cold]
    fn grow(&mut self) -> NonNull<Request> {
        let mut block: Vec<_> = (0..BLOCK).map(|_| MaybeUninit::uninit()).collect();
        self.spare
            .extend(block.iter_mut().rev().filter_map(|place| NonNull::new(Request::init(place))));
        self.blocks.push(block);
        self.spare[BLOCK - 1]
    }
}

/// A request that is freed while it is pending goes back to the pool when it completes.
pub unsafe extern "C" fn free(handle: *mut *mut ompi::Request) -> c_int {
    // SAFETY: Open MPI passes a handle of one of our requests, and forgets it.
    unsafe {
        let request = handle.replace(ompi::null_request()).cast::<Request>();
        let comm = with(|transport| {
            (*request).mpi.state = ompi::REQUEST_INVALID;
            (*request).pending.is_none().then(|| Request::give_back(transport, request))?
        });
        if let Some(comm) = comm {
            Object::release(comm);
        }
    }
    SUCCESS
}

unsafe extern "C" fn forget(handle: *mut *mut ompi::Request) -> c_int {
    // SAFETY: Open MPI passes a handle.
    unsafe { handle.write(ompi::null_request()) };
    SUCCESS
}

unsafe extern "C" fn cancel(request: *mut ompi::Request, _: c_int) -> c_int {
    // SAFETY: Open MPI passes one of our requests.
    running::cancel::<Rest>(|| unsafe { (*request.cast::<Request>()).pending })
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
            if (*request).mpi.state == ompi::REQUEST_INVALID {
                return Request::give_back(transport, request).map(Self::Release);
            }
            if (*request).mpi.callback.is_some() {
                return Some(Self::Callback(request));
            }
            ompi::Request::mark_complete(request.cast());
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
            transport.conclude(result, &mut (*request).mpi.status);
            Self::of(transport, request)
        }
    }

    #[inline(never)]
    unsafe fn finish(rest: Self) {
        // SAFETY: each of these is ours to finish, once.
        unsafe {
            match rest {
                Self::Callback(request) => ompi::Request::call_back(request.cast()),
                Self::Release(comm) => Object::release(comm),
                Self::FreeCopy(copy) => ompi::free_attached(copy),
            }
        }
    }
}
