//! Turns signals into data on a pipe while a job runs, then restores how they were handled.

use std::ffi::{c_int, c_void};
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::{iter, mem, ptr};

use rustix::process::{Pid, Signal};

const CAUGHT: [Signal; 9] = [
    Signal::TSTP,
    Signal::INT,
    Signal::TERM,
    Signal::HUP,
    Signal::QUIT,
    Signal::USR1,
    Signal::USR2,
    Signal::URG,
    Signal::CHILD,
];

/// Never closed, since a handler may still be running on another thread when a job ends.
static PIPE: OnceLock<(PipeReader, PipeWriter)> = OnceLock::new();
/// Handlers belong to the whole process, so jobs take turns.
static TURN: Mutex<()> = Mutex::new(());

/// How the signals in [`CAUGHT`] were handled before.
#[derive(Clone, Copy)]
pub(crate) struct Dispositions([libc::sigaction; CAUGHT.len()]);

impl Dispositions {
    /// Safe to call between `fork` and `exec`.
    pub fn restore(&self) {
        iter::zip(CAUGHT, &self.0).for_each(|(signal, action)| _ = swap_action(signal, action));
    }
}

pub(crate) struct Signals {
    previous: Dispositions,
    previous_mask: libc::sigset_t,
    reader: &'static PipeReader,
    _turn: MutexGuard<'static, ()>,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        let (reader, _) = PIPE.get_or_init(|| (reader, writer));
        // What came as an earlier job ended is not for this one.
        while receive(reader).is_some() {}
        Ok(Self { previous: install(), previous_mask: unblock_child_signal(), reader, _turn: turn })
    }

    pub fn previous(&self) -> Dispositions {
        self.previous
    }

    /// The next signal and the process that it came from.
    pub fn next(&self) -> Option<(Signal, Option<Pid>)> {
        receive(self.reader)
    }

    /// Lets SIGTSTP have its usual effect on this process, and returns once it is continued.
    pub fn suspend(&self) {
        let [usual, ..] = &self.previous.0;
        let ours = swap_action(Signal::TSTP, usual);
        // SAFETY: `raise` has no preconditions.
        unsafe { libc::raise(libc::SIGTSTP) };
        swap_action(Signal::TSTP, &ours);
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        // SAFETY: the mask is the one that this thread had.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.previous_mask, ptr::null_mut()) };
        self.previous.restore();
    }
}

fn install() -> Dispositions {
    let ours = libc::sigaction {
        sa_sigaction: handler as *const () as libc::sighandler_t,
        sa_flags: libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_NOCLDSTOP,
        // SAFETY: all zeros is a valid `sigaction`, with an empty mask.
        ..unsafe { mem::zeroed() }
    };
    Dispositions(CAUGHT.map(|signal| swap_action(signal, &ours)))
}

/// A process inherits its mask, and with SIGCHLD blocked no exit would be seen.
fn unblock_child_signal() -> libc::sigset_t {
    // SAFETY: all zeros is an empty set, and both pointers are valid.
    unsafe {
        let (mut child, mut previous) = mem::zeroed();
        libc::sigaddset(&mut child, libc::SIGCHLD);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &child, &mut previous);
        previous
    }
}

fn swap_action(signal: Signal, new: &libc::sigaction) -> libc::sigaction {
    let mut old = *new;
    // SAFETY: `new` is our handler, or one that the process had installed. The call
    // fails only for signals that cannot be caught.
    unsafe { libc::sigaction(signal.as_raw(), new, &mut old) };
    old
}

extern "C" fn handler(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: with `SA_SIGINFO` the kernel passes a valid record; `errno` is this thread's own.
    let (sender, errno) = unsafe { ((*info).si_pid(), *libc::__errno_location()) };
    if let Some((_, writer)) = PIPE.get() {
        _ = rustix::io::write(writer, [signal, sender].map(i32::to_ne_bytes).as_flattened());
    }
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno };
}

fn receive(mut reader: &PipeReader) -> Option<(Signal, Option<Pid>)> {
    let mut record = [[0; 4]; 2];
    reader.read_exact(record.as_flattened_mut()).ok()?;
    let [signal, sender] = record.map(i32::from_ne_bytes);
    Some((Signal::from_named_raw(signal)?, Pid::from_raw(sender.max(0))))
}
