//! Learns from the kernel when memory stops being what it was.
//!
//! Mappings are registered with a userfaultfd that takes no faults, only events. A thread that
//! unmaps, moves or discards part of one is held until our thread has read of it. Unlike hooks on
//! `munmap`, this sees raw system calls and the C library's own.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io, mem, process, thread};

use linux_raw_sys::general::{
    UFFD_API, UFFD_EVENT_REMAP, UFFD_FEATURE_EVENT_REMAP, UFFD_FEATURE_EVENT_REMOVE,
    UFFD_FEATURE_EVENT_UNMAP, UFFD_USER_MODE_ONLY, uffd_msg, uffdio_api, uffdio_range,
    uffdio_register, uffdio_zeropage,
};
use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_REGISTER, UFFDIO_ZEROPAGE};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::mm::{UserfaultfdFlags, userfaultfd};

use crate::signals;

/// How many changes are remembered. A reader that falls further behind must assume the worst.
const HISTORY: usize = 1024;
/// `UFFDIO_REGISTER_MODE_WP`. No page is ever protected, so none faults.
const MODE_WRITE_PROTECT: u64 = 2;

struct Log {
    /// Never grows: freeing memory could make the thread wait for itself.
    changes: VecDeque<Range<usize>>,
    count: u64,
}

impl Log {
    fn record(&mut self, change: Range<usize>) {
        if self.changes.len() == HISTORY {
            self.changes.pop_front();
        }
        self.changes.push_back(change);
        self.count += 1;
    }
}

/// There is one for the process and for good, because a mapping can have only one userfaultfd,
/// and a forked child's copy of the descriptor would hold us up if nobody read it.
pub struct Monitor {
    file: OwnedFd,
    log: Mutex<Log>,
}

impl Monitor {
    /// Or why this process cannot have one. A forked child gets its own, as the descriptor that it
    /// inherits is for the parent's memory.
    pub fn get() -> Result<&'static Self, &'static io::Error> {
        static BY_PROCESS: Mutex<BTreeMap<u32, &io::Result<&Monitor>>> =
            Mutex::new(BTreeMap::new());
        let mut all = BY_PROCESS.lock().unwrap_or_else(PoisonError::into_inner);
        let ours = *all.entry(process::id()).or_insert_with(|| Box::leak(Box::new(Self::start())));
        ours.as_ref().copied()
    }

    fn start() -> io::Result<&'static Self> {
        let flags = UserfaultfdFlags::CLOEXEC
            | UserfaultfdFlags::NONBLOCK
            | UserfaultfdFlags::from_bits_retain(UFFD_USER_MODE_ONLY);
        let log = Mutex::new(Log { changes: VecDeque::with_capacity(HISTORY), count: 0 });
        // SAFETY: no page is protected or left for us to fill, so no thread waits on a fault.
        let file = unsafe { userfaultfd(flags) }?;
        let monitor = Self { file, log };
        let features =
            UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP;
        monitor.control(
            UFFDIO_API,
            uffdio_api { api: UFFD_API.into(), features: features.into(), ioctls: 0 },
        )?;
        let monitor: &Self = Box::leak(Box::new(monitor));

        let (started, wait) = std::sync::mpsc::channel::<()>();
        let listen = move || {
            drop(started);
            monitor.listen()
        };
        // A handler that ran on the thread and freed memory would wait for itself.
        signals::held_back(|| thread::Builder::new().name("matchwire-maps".into()).spawn(listen))?;
        // Starting a thread frees memory, which must be over before any is watched.
        wait.iter().for_each(drop);
        Ok(monitor)
    }

    fn control<T>(&self, request: u32, mut argument: T) -> io::Result<()> {
        // SAFETY: each caller gives the structure that its request takes.
        match unsafe { libc::ioctl(self.file.as_raw_fd(), request as _, &raw mut argument) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn register(&self, pages: Range<usize>) -> io::Result<()> {
        self.control(
            UFFDIO_REGISTER,
            uffdio_register { range: range(pages), mode: MODE_WRITE_PROTECT, ioctls: 0 },
        )
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn listen(&self) -> ! {
        loop {
            poll(&mut [PollFd::new(&self.file, PollFlags::IN)], None).ok();
            // Held across the read, which is what lets the other thread go on.
            let mut log = self.log();
            // SAFETY: the kernel writes a whole message or none, and the event says which arm it is.
            let change = unsafe {
                let mut message: uffd_msg = mem::zeroed();
                if libc::read(
                    self.file.as_raw_fd(),
                    (&raw mut message).cast(),
                    size_of::<uffd_msg>(),
                ) <= 0
                {
                    continue;
                }
                match u32::from(message.event) {
                    UFFD_EVENT_REMAP => {
                        message.arg.remap.from..message.arg.remap.from + message.arg.remap.len
                    }
                    _ => message.arg.remove.start..message.arg.remove.end,
                }
            };
            log.record(change.start as usize..change.end as usize);
        }
    }

    /// Starts to report changes to `memory`, and returns whether it can. It cannot where the program
    /// has a userfaultfd of its own, or where a file lies behind the memory, since another process
    /// could replace those pages.
    ///
    /// # Safety
    ///
    /// Every page of it must be present.
    pub unsafe fn watch(&self, memory: &Range<usize>) -> bool {
        // SAFETY: the caller's promise.
        if unsafe { self.is_intact(memory) } {
            // This changes nothing in a mapping of ours, and is refused in another's.
            return self.register(pages_of(memory)).is_ok();
        }
        let Ok(maps) = fs::read("/proc/self/maps") else { return false };
        let mut covered = memory.start;
        for (pages, is_private) in String::from_utf8_lossy(&maps).lines().filter_map(parse_mapping)
        {
            if covered < memory.end && pages.contains(&covered) && is_private {
                // It may have taken the place of a watched mapping, with no event.
                self.log().record(pages.clone());
                // Whole mappings, so that none is split.
                if self.register(pages.clone()).is_ok() {
                    covered = pages.end;
                }
            }
        }
        covered >= memory.end
    }

    /// Whether `memory` lies in one mapping that has a userfaultfd, whoever's it is, and every change
    /// that ours has to report is in the log.
    ///
    /// Events alone are not enough: `shmat` replaces a mapping without one, and another thread's
    /// `munmap` frees the addresses before we hear of it. This request fails in both cases, and
    /// otherwise stops at the first page that is present, whatever the length.
    ///
    /// # Safety
    ///
    /// It fills the pages before that one with zeroes, so no other userfaultfd may be due to fill them.
    pub unsafe fn is_intact(&self, memory: &Range<usize>) -> bool {
        let filled = self.control(
            UFFDIO_ZEROPAGE,
            uffdio_zeropage { range: range(pages_of(memory)), mode: 0, zeropage: 0 },
        );
        filled.is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists)
    }

    /// The next change after the first `seen`. One that covers everything stands for those forgotten.
    pub fn next_change(&self, seen: &mut u64) -> Option<Range<usize>> {
        let log = self.log();
        let behind = usize::try_from(log.count - *seen).ok().filter(|&behind| behind > 0)?;
        let change = log.changes.len().checked_sub(behind).map(|at| log.changes[at].clone());
        *seen = if change.is_some() { *seen + 1 } else { log.count };
        Some(change.unwrap_or(0..usize::MAX))
    }
}

fn pages_of(memory: &Range<usize>) -> Range<usize> {
    let page = rustix::param::page_size();
    memory.start / page * page..memory.end.next_multiple_of(page)
}

fn range(pages: Range<usize>) -> uffdio_range {
    uffdio_range { start: pages.start as u64, len: pages.len() as u64 }
}

/// A line of `/proc/self/maps`: the addresses, and whether no file is behind them.
fn parse_mapping(line: &str) -> Option<(Range<usize>, bool)> {
    let mut fields = line.split_ascii_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    let address = |hex| usize::from_str_radix(hex, 16).ok();
    Some((address(start)?..address(end)?, fields.next()?.ends_with('p') && fields.nth(2)? == "0"))
}

#[cfg(test)]
mod tests {
    use std::ptr;

    use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

    use super::*;

    fn hears_of_an_unmapping() -> bool {
        let (monitor, len) = (Monitor::get().unwrap(), rustix::param::page_size());
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::POPULATE);
        // SAFETY: the page is the test's own, and is present.
        unsafe {
            let start = mmap_anonymous(ptr::null_mut(), len, access, flags).unwrap();
            let page = start.addr()..start.addr() + len;
            let is_watched = monitor.watch(&page);
            let mut seen = monitor.log().count;
            munmap(start, len).unwrap();
            is_watched && std::iter::from_fn(|| monitor.next_change(&mut seen)).any(|it| it == page)
        }
    }

    #[test]
    fn a_forked_child_hears_of_its_own_changes() {
        assert!(hears_of_an_unmapping());
        let mut status = -1;
        // SAFETY: the child takes no lock that another test does, and never returns.
        unsafe {
            match libc::fork() {
                0 => libc::_exit(
                    !std::panic::catch_unwind(hears_of_an_unmapping).unwrap_or(false) as _
                ),
                child => assert_eq!(libc::waitpid(child, &mut status, 0), child),
            }
        }
        assert_eq!(status, 0);
    }
}
