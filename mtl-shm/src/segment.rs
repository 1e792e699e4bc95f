//! The shared memory of one ring: a sealed memfd, of which only the pages in use take up memory.

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::atomic::{self, AtomicU64, Ordering};
use std::{io, ptr};

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::param::page_size;

use crate::bell::Bell;
use crate::ring::{Area, LINE, Memory};

const LEN: usize = crate::shuttles::END;
/// Set by the side that no longer wants the other.
const CLOSED: usize = Segment::CONSUMED + 4 * LINE;

pub(crate) struct Segment {
    start: *mut u8,
    /// That of the other end.
    bell: Bell,
}

// SAFETY: the mapping belongs to the process, not to a thread.
unsafe impl Send for Segment {}

impl Segment {
    /// A new segment, and the file that the reader opens it by.
    pub fn create(bell: Bell) -> io::Result<(Self, OwnedFd)> {
        let file = fs::memfd_create("matchwire", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&file, LEN as u64)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK)?;
        Ok((Self::open(&file, bell)?, file))
    }

    pub fn open(file: &OwnedFd, bell: Bell) -> io::Result<Self> {
        // A file that is or can become shorter than the mapping would raise SIGBUS.
        if !fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK)
            || fs::fstat(file)?.st_size != LEN as i64
        {
            return Err(io::Error::other("it has the layout of another version"));
        }
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so no existing memory is affected.
        let start =
            unsafe { mm::mmap(ptr::null_mut(), LEN, protection, MapFlags::SHARED, file, 0) }?;
        Ok(Self { start: start.cast(), bell })
    }

    /// Gets all the pages that long messages use at once, which is several times as fast as by faults.
    pub fn populate_wide(&self) {
        let start = Self::WIDE.start / page_size() * page_size();
        // SAFETY: the range is mapped, and its contents stay. If the kernel declines, faults will do.
        _ = unsafe {
            mm::madvise(self.start.add(start).cast(), LEN - start, Advice::LinuxPopulateWrite)
        };
    }

    pub fn close(&self) {
        self.store(CLOSED, 1, Ordering::Release);
    }

    pub fn is_closed(&self) -> bool {
        self.load(CLOSED, Ordering::Acquire) != 0
    }

    /// Whoever uses the bytes must have them to itself, or only read them.
    #[inline]
    pub fn slice(&self, range: Range<usize>) -> *mut [u8] {
        ptr::slice_from_raw_parts_mut(self.start.wrapping_add(range.start), range.end - range.start)
    }

    #[inline]
    fn word(&self, at: usize) -> &AtomicU64 {
        assert!(at < LEN && at.is_multiple_of(LINE));
        // SAFETY: the word is aligned and mapped, and both sides use it only atomically.
        unsafe { AtomicU64::from_ptr(self.start.add(at).cast()) }
    }
}

impl Memory for Segment {
    const CELLS: usize = 256;
    const CONSUMED: usize = Self::CELLS * LINE + 2048;
    // Far enough from the words that change, and from the cells, not to be prefetched with them.
    const READER_NAP: usize = Self::CONSUMED + 16 * LINE;
    const WRITER_NAP: usize = Self::CONSUMED + 20 * LINE;
    const NARROW: Area = Area { start: Self::CELLS * LINE + 4096, len: 32 << 10 };
    const WIDE: Area = Area { start: Self::NARROW.start + Self::NARROW.len, len: 512 << 10 };

    #[inline]
    fn address(&self, at: usize) -> *const u8 {
        self.start.wrapping_add(at)
    }

    #[inline]
    fn load(&self, at: usize, order: Ordering) -> u64 {
        self.word(at).load(order)
    }

    #[inline]
    fn store(&self, at: usize, value: u64, order: Ordering) {
        self.word(at).store(value, order);
    }

    fn swap(&self, at: usize, value: u64) -> u64 {
        self.word(at).swap(value, Ordering::Relaxed)
    }

    fn fence() {
        atomic::fence(Ordering::SeqCst);
    }

    fn ring_bell(&self) {
        self.bell.ring();
    }

    #[inline]
    unsafe fn bytes(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: the caller's promise.
        unsafe { &*self.slice(range) }
    }

    #[inline]
    unsafe fn bytes_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.slice(range) }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and every reference into it borrowed `self`.
        let unmapped = unsafe { mm::munmap(self.start.cast(), LEN) };
        debug_assert!(unmapped.is_ok());
    }
}
