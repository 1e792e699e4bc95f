//! Memory for the PML's requests.

use std::ptr::NonNull;

use super::request;
use crate::ompi::Request;

/// How many requests are allocated at a time, so that those used in sequence lie in sequence.
const BLOCK: usize = 64;

/// Starts a request where the fields in use take two cache lines, and not three.
#[repr(C, align(64))]
struct Place([u8; 32], Request);

#[derive(Default)]
pub struct Pool {
    spare: Vec<NonNull<Request>>,
    blocks: Vec<Vec<Place>>,
    /// The request that stands for every send which has already ended.
    pub completed: Option<NonNull<Request>>,
}

// SAFETY: Open MPI's requests go from thread to thread, and the pool holds only idle ones.
unsafe impl Send for Pool {}

impl Pool {
    /// The request that `pop` gives next.
    #[inline(always)]
    pub fn next(&mut self) -> *mut Request {
        self.spare.last().copied().unwrap_or_else(|| self.grow()).as_ptr()
    }

    #[inline(always)]
    pub fn pop(&mut self) -> *mut Request {
        let request = self.next();
        self.spare.pop();
        request
    }

    /// # Safety
    ///
    /// The request must come from `pop`, have been reset, and be used by nobody from now on.
    #[inline(always)]
    pub unsafe fn push(&mut self, request: *mut Request) {
        // SAFETY: the caller's promise.
        self.spare.push(unsafe { NonNull::new_unchecked(request) });
    }

    #[cold]
    fn grow(&mut self) -> NonNull<Request> {
        let mut block: Vec<_> = (0..BLOCK).map(|_| Place([0; _], request::new())).collect();
        self.spare.extend(block.iter_mut().rev().map(|place| NonNull::from(&mut place.1)));
        self.blocks.push(block);
        self.spare[BLOCK - 1]
    }
}
