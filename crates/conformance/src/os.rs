//! What programs do to a transport from outside its interface.

use std::io::{self, PipeWriter};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, mem, ptr};

#[track_caller]
fn check(result: libc::c_int) -> libc::c_int {
    assert!(result >= 0, "{}", io::Error::last_os_error());
    result
}

fn page_len() -> usize {
    // SAFETY: it only reads a constant.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// The memory that this process has in use, shared pages included.
pub fn resident_bytes() -> usize {
    let statm = fs::read_to_string("/proc/self/statm").expect("cannot read /proc/self/statm");
    let pages = statm.split(' ').nth(1).and_then(|pages| pages.parse::<usize>().ok());
    pages.expect("the second field counts resident pages") * page_len()
}

/// As [`resident_bytes`], once the allocator has given back what is free.
pub fn retained_bytes() -> usize {
    // SAFETY: it releases only pages that no allocation has.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
    resident_bytes()
}

/// Unmaps the whole pages inside `bytes`, and maps zeroed ones at the same addresses.
pub fn replace_pages(bytes: &mut [u8]) {
    let page_len = page_len();
    let first = bytes.as_ptr().align_offset(page_len);
    let pages = &mut bytes[first..];
    let (start, len) = (pages.as_mut_ptr().cast(), pages.len() / page_len * page_len);
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the pages are ours alone, and stay readable and writable. One call does both steps,
    // so that no other thread can take the addresses in between.
    let mapped = unsafe { libc::mmap(start, len, access, flags, -1, 0) };
    assert!(mapped == start, "{}", io::Error::last_os_error());
}

/// A forked copy of this process, which does nothing until it is dropped or its parent dies.
pub struct IdleChild {
    pid: libc::pid_t,
    lifeline: Option<PipeWriter>,
}

impl IdleChild {
    pub fn fork() -> Self {
        let (reader, writer) = io::pipe().expect("cannot make a pipe");
        // SAFETY: the child makes only calls that are safe after a fork, and never returns.
        let pid = unsafe {
            let pid = check(libc::fork());
            if pid == 0 {
                libc::close(writer.as_raw_fd());
                libc::read(reader.as_raw_fd(), [0_u8].as_mut_ptr().cast(), 1);
                libc::_exit(0);
            }
            pid
        };
        Self { pid, lifeline: Some(writer) }
    }
}

impl Drop for IdleChild {
    fn drop(&mut self) {
        self.lifeline = None;
        // SAFETY: the process is our child, and its status is not asked for.
        unsafe { libc::waitpid(self.pid, ptr::null_mut(), 0) };
    }
}

static TICKS: AtomicUsize = AtomicUsize::new(0);

/// Raises `SIGALRM` every millisecond until it is dropped, and lets it interrupt system calls.
///
/// The handler stays, since valgrind can deliver the last signal long after the timer has stopped.
pub struct Ticker(());

impl Ticker {
    pub fn start() -> Self {
        extern "C" fn tick(_: libc::c_int) {
            TICKS.fetch_add(1, Ordering::Relaxed);
        }
        // SAFETY: zeros are a valid action, without `SA_RESTART`, and the handler only adds to an atomic.
        check(unsafe {
            let sa_sigaction = tick as extern "C" fn(_) as libc::sighandler_t;
            let action = libc::sigaction { sa_sigaction, ..mem::zeroed() };
            libc::sigaction(libc::SIGALRM, &action, ptr::null_mut())
        });
        set_timer(1000);
        Self(())
    }

    pub fn ticks(&self) -> usize {
        TICKS.load(Ordering::Relaxed)
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        set_timer(0);
    }
}

fn set_timer(microseconds: libc::suseconds_t) {
    let period = libc::timeval { tv_sec: 0, tv_usec: microseconds };
    let timer = libc::itimerval { it_interval: period, it_value: period };
    // SAFETY: the new value is readable, and the old one is not asked for.
    check(unsafe { libc::setitimer(libc::ITIMER_REAL, &timer, ptr::null_mut()) });
}
