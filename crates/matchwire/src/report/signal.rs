//! Counts the signals by which a user asks for a report.

use std::ffi::c_int;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{io, mem, ptr};

use rustix::event::{EventfdFlags, eventfd};

static COUNT: AtomicU32 = AtomicU32::new(0);
/// Never closed, since a handler may be running.
static SIGNALLED: OnceLock<OwnedFd> = OnceLock::new();

#[inline(always)]
pub(super) fn count() -> u32 {
    COUNT.load(Relaxed)
}

/// A descriptor that is written to at each signal.
pub(crate) fn signalled() -> io::Result<BorrowedFd<'static>> {
    let new = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
    Ok(SIGNALLED.get_or_init(|| new).as_fd())
}

extern "C" fn on_signal(_: c_int) {
    COUNT.fetch_add(1, Relaxed);
    if let Some(descriptor) = SIGNALLED.get() {
        _ = rustix::io::write(descriptor, &1_u64.to_ne_bytes());
    }
}

/// Takes the signal for good, unless the program has a use for it. Giving it back would let a
/// request end the ranks that have left the job.
pub(crate) fn listen(signal: c_int) {
    // SAFETY: zeroes are a valid `sigaction`, and the handler uses only atomics and a system call.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        if libc::sigaction(signal, ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_DFL
        {
            action.sa_sigaction = on_signal as extern "C" fn(c_int) as usize;
            action.sa_flags = libc::SA_RESTART | libc::SA_ONSTACK;
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
}
