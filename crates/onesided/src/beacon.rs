//! A word that shows peers, for the price of a load, that a process is still there.
//!
//! It is that of a robust mutex, at the start of a file that peers map. The word holds the id of
//! the thread that has the mutex, and the kernel clears that when the thread ends, however it ends.
//! The process may outlive the thread, so a dark beacon is only a reason to ask.

use std::fs::File;
use std::mem::{self, MaybeUninit};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{io, ptr};

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::param::page_size;

/// Where in a mutex the C library keeps the word that the kernel knows.
const WORD: usize = if cfg!(target_env = "musl") { 1 } else { 0 };

/// The first page of a file, as anyone sees it.
pub(crate) struct Beacon(*mut libc::pthread_mutex_t);

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Beacon {}

impl Beacon {
    /// The file must be at least a page long, and unable to shrink.
    pub fn map(file: &File) -> io::Result<Self> {
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so no existing memory is affected.
        let page =
            unsafe { mmap(ptr::null_mut(), page_size(), protection, MapFlags::SHARED, file, 0) }?;
        Ok(Self(page.cast()))
    }

    #[inline(always)]
    pub fn is_lit(&self) -> bool {
        // SAFETY: the word is mapped and aligned, and is only ever changed atomically.
        let word = unsafe { AtomicU32::from_ptr(self.0.cast::<u32>().add(WORD)) };
        word.load(Ordering::Relaxed) & libc::FUTEX_TID_MASK != 0
    }
}

impl Drop for Beacon {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no thread of ours has the mutex.
        let unmapped = unsafe { munmap(self.0.cast(), page_size()) };
        debug_assert!(unmapped.is_ok());
    }
}

/// Keeps a beacon lit until it is dropped, or its thread ends.
pub(crate) struct Light(Option<Beacon>);

impl Light {
    /// Takes a beacon that nobody else has mapped yet. It stays dark where there are no robust mutexes.
    pub fn new(beacon: Beacon) -> Self {
        let mut attributes = MaybeUninit::uninit();
        let attributes = attributes.as_mut_ptr();
        // SAFETY: each is initialised before it is used, and the mutex stays mapped while it is held.
        let is_lit = unsafe {
            libc::pthread_mutexattr_init(attributes) == 0
                && libc::pthread_mutexattr_setpshared(attributes, libc::PTHREAD_PROCESS_SHARED) == 0
                && libc::pthread_mutexattr_setrobust(attributes, libc::PTHREAD_MUTEX_ROBUST) == 0
                && libc::pthread_mutex_init(beacon.0, attributes) == 0
                && libc::pthread_mutex_lock(beacon.0) == 0
        };
        Self(is_lit.then_some(beacon))
    }
}

impl Drop for Light {
    fn drop(&mut self) {
        // SAFETY: the mutex is initialised. A robust one refuses a thread that does not have it.
        let is_released = |beacon: &Beacon| unsafe { libc::pthread_mutex_unlock(beacon.0) } == 0;
        // Another thread's list of its mutexes may run through the page, which then has to stay.
        mem::forget(self.0.take().filter(|beacon| !is_released(beacon)));
    }
}
