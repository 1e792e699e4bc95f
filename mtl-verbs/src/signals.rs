//! Keeps the program's signals away from calls and threads that cannot take them.

use std::{mem, ptr};

/// Holds signals back while `work` runs. A thread that it starts never gets any.
pub fn held_back<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: each set is filled before it is read.
    let before = unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
        before
    };
    let value = work();
    // SAFETY: it is the set that the kernel gave.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut()) };
    value
}
