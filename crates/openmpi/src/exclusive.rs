//! A global that is locked only once a second thread has used it.
//!
//! A locked instruction waits for every earlier store, and a send has just stored to a line that
//! another core holds. Many programs ask for `MPI_THREAD_MULTIPLE` and then call from one thread, so
//! the first thread only raises a flag, with no fence. The next one to come supplies the fence on its
//! behalf, by `membarrier`, and from then on all take the lock.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};
use std::thread;

use parking_lot::{Mutex, MutexGuard};
use rustix::thread::{MembarrierCommand, membarrier};

/// In place of the first thread's id, while MPI's thread level excludes the others.
const UNTHREADED: usize = 0;

pub struct Exclusive<T> {
    first_thread: AtomicUsize,
    first_is_inside: AtomicBool,
    /// Whether the first thread needs the lock too.
    is_shared: AtomicBool,
    lock: Mutex<()>,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through `with`, whose callers exclude each other.
unsafe impl<T: Send> Sync for Exclusive<T> {}

#[inline(always)]
fn this_thread() -> usize {
    // SAFETY: it has no conditions.
    unsafe { libc::pthread_self() as usize }
}

impl<T> Exclusive<T> {
    pub const fn new(value: T) -> Self {
        Self {
            first_thread: AtomicUsize::new(UNTHREADED),
            first_is_inside: AtomicBool::new(false),
            is_shared: AtomicBool::new(false),
            lock: Mutex::new(()),
            value: UnsafeCell::new(value),
        }
    }

    /// Makes the caller the first thread. No other may be here yet.
    pub fn set_threaded(&self, threaded: bool) {
        self.first_thread.store(if threaded { this_thread() } else { UNTHREADED }, Relaxed);
        let cannot_fence = || membarrier(MembarrierCommand::RegisterPrivateExpedited).is_err();
        self.is_shared.store(threaded && cannot_fence(), Relaxed);
    }

    #[inline]
    pub fn is_threaded(&self) -> bool {
        self.first_thread.load(Relaxed) != UNTHREADED
    }

    /// Whether the caller is the first thread, or there can be no other.
    #[inline(always)]
    pub fn is_first_thread(&self) -> bool {
        !self.is_threaded() || self.first_thread.load(Relaxed) == this_thread()
    }

    /// # Safety
    ///
    /// `body` must not come back here, and unless this is threaded no other thread may be here.
    /// MPI's thread levels promise the latter to the functions that Open MPI calls.
    #[inline(always)]
    pub unsafe fn with<R>(&self, body: impl FnOnce(&mut T) -> R) -> R {
        let guard = if self.is_threaded() { self.enter() } else { None };
        // SAFETY: the lock or the flag, or else the caller's promise.
        let result = body(unsafe { &mut *self.value.get() });
        if guard.is_none() {
            self.first_is_inside.store(false, Release);
        }
        result
    }

    /// Takes the lock, or else raises the flag.
    #[inline(always)]
    fn enter(&self) -> Option<MutexGuard<'_, ()>> {
        if self.is_first_thread() {
            self.first_is_inside.store(true, Relaxed);
            compiler_fence(SeqCst);
            if !self.is_shared.load(Acquire) {
                return None;
            }
            self.first_is_inside.store(false, Release);
        }
        Some(self.lock())
    }

    #[inline(never)]
    fn lock(&self) -> MutexGuard<'_, ()> {
        let guard = self.lock.lock();
        if !self.is_shared.load(Relaxed) {
            self.is_shared.store(true, Relaxed);
            // Now either the first thread sees that store, or we see its flag.
            membarrier(MembarrierCommand::PrivateExpedited).expect("the process has registered");
            while self.first_is_inside.load(Acquire) {
                thread::yield_now();
            }
        }
        guard
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[test]
    fn a_second_thread_that_arrives_midway_loses_no_update() {
        const UPDATES: u64 = 20_000;
        for _ in 0..200 {
            let total = Exclusive::new(0_u64);
            total.set_threaded(true);
            // SAFETY: it is threaded, and the body does not come back.
            let add = |step| unsafe {
                total.with(|total| {
                    *total = (0..8).fold(*total, |total, _| black_box(total)) + step;
                    *total
                })
            };
            let count = || (0..UPDATES).for_each(|_| _ = add(1));
            thread::scope(|scope| {
                scope.spawn(count);
                count();
            });
            assert_eq!(add(0), 2 * UPDATES);
        }
    }
}
