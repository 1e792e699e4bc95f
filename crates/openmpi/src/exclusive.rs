//! A global that is locked only under `MPI_THREAD_MULTIPLE`.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

pub struct Exclusive<T> {
    threaded: AtomicBool,
    lock: Mutex<()>,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through `with`, whose callers exclude each other.
unsafe impl<T: Send> Sync for Exclusive<T> {}

impl<T> Exclusive<T> {
    pub const fn new(value: T) -> Self {
        Self {
            threaded: AtomicBool::new(false),
            lock: Mutex::new(()),
            value: UnsafeCell::new(value),
        }
    }

    pub fn set_threaded(&self, threaded: bool) {
        self.threaded.store(threaded, Relaxed);
    }

    #[inline]
    pub fn is_threaded(&self) -> bool {
        self.threaded.load(Relaxed)
    }

    /// # Safety
    ///
    /// `body` must not come back here, and unless this is threaded no other thread may be here.
    /// MPI's thread levels promise the latter to the functions that Open MPI calls.
    #[inline(always)]
    pub unsafe fn with<R>(&self, body: impl FnOnce(&mut T) -> R) -> R {
        let _guard = self.is_threaded().then(|| self.lock.lock());
        // SAFETY: the lock, or else the caller's promise.
        body(unsafe { &mut *self.value.get() })
    }
}
