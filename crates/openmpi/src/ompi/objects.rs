//! Makes and frees Open MPI's objects as its inline functions would.

use std::ffi::c_int;
use std::sync::atomic::Ordering;
use std::{mem, ptr};

use mtl_core::SendMode;

use super::abi::*;
use super::library::{symbols, uses_threads};

#[inline]
pub fn send_mode(mode: c_int) -> SendMode {
    match mode {
        SEND_SYNCHRONOUS => SendMode::Synchronous,
        SEND_READY => SendMode::Ready,
        _ => SendMode::Standard,
    }
}

impl Object {
    /// Returns the new count. Like Open MPI, it pays for an atomic only when there are threads.
    #[inline]
    fn count(&self, change: i32) -> i32 {
        if uses_threads() {
            return self.references.fetch_add(change, Ordering::AcqRel) + change;
        }
        let references = self.references.load(Ordering::Relaxed) + change;
        self.references.store(references, Ordering::Relaxed);
        references
    }

    #[inline]
    pub fn retain(&self) {
        self.count(1);
    }

    /// # Safety
    ///
    /// The caller must own one reference to an object of Open MPI's.
    #[inline]
    pub unsafe fn release(object: *mut Self) {
        // SAFETY: the caller's promise; with the last reference, nobody else can see the object.
        unsafe {
            if (*object).count(-1) == 0 {
                (*(*object).class.get()).destroy(object);
                libc::free(object.cast());
            }
        }
    }
}

// SAFETY: a class never changes once it is in use.
unsafe impl Sync for Class {}

impl Class {
    /// A class of our own. Open MPI asks an object's class for nothing but its destructors.
    pub const fn with(destructors: &'static [Option<Destructor>; 2]) -> Self {
        assert!(destructors[1].is_none());
        Self { head: [0; 6], destructors: destructors.as_ptr(), size: 0 }
    }

    /// # Safety
    ///
    /// The object must be of this class, and be used by nobody from now on.
    pub unsafe fn destroy(&self, object: *mut Object) {
        let mut next = self.destructors;
        // SAFETY: the caller's promise, and the list ends with a null.
        unsafe {
            while let Some(destructor) = *next {
                destructor(object);
                next = next.add(1);
            }
        }
    }
}

impl MtlRequest {
    /// The room that we ask for after Open MPI's part.
    pub const OUR_SIZE: usize = size_of::<Self>() - mem::offset_of!(Self, id);

    pub fn new(mpi: *mut Request, callback: unsafe extern "C" fn(*mut Self)) -> Self {
        Self { mpi, callback, id: 0, flight: 0.into() }
    }

    /// # Safety
    ///
    /// The request must be active, with its status filled in. It may be freed before this returns.
    #[inline]
    pub unsafe fn complete(request: *mut Self) {
        // SAFETY: the caller's promise.
        unsafe { ((*request).callback)(request) };
    }
}

impl MpiMessage {
    pub fn null() -> *mut Self {
        symbols().null_message
    }

    /// An `MPI_Message`. Only we free one, so it need not come from Open MPI's pool.
    pub fn create(comm: &Communicator, source: c_int, len: usize, handle: u64) -> *mut Self {
        // The program may free the communicator before it receives the message.
        comm.object.retain();
        Box::into_raw(Box::new(Self {
            item: [0; 7],
            fortran_index: UNDEFINED,
            comm,
            handle,
            source,
            len,
        }))
    }

    /// Frees the message, leaves `MPI_MESSAGE_NULL` in its place, and returns its handle.
    ///
    /// # Safety
    ///
    /// It must come from `create`, and a request must by now hold its communicator.
    pub unsafe fn consume(message: &mut *mut Self) -> u64 {
        // SAFETY: the caller's promise.
        unsafe {
            let message = Box::from_raw(mem::replace(message, Self::null()));
            if message.fortran_index != UNDEFINED {
                (symbols().set_array_item)(
                    symbols().fortran_messages,
                    message.fortran_index,
                    ptr::null_mut(),
                );
            }
            (*message.comm).object.count(-1);
            message.handle
        }
    }
}
