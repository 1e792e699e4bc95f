//! Memory that peers on this host can map, with no help from its owner.
//!
//! All of a process's allocations lie in one memfd, each at an offset that is never used again and
//! behind a page that holds its descriptor and counts those who have it mapped. The last of them
//! punches it out, so nobody sees it vanish. A peer opens the file through `/proc`, which only the
//! same user can.
//!
//! A peer that is killed stays in the count. So each also holds a lock on the allocation's first
//! byte, which the kernel drops with its mapping, and the owner punches out what nobody has locked.

use std::fs::{self, File};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, process, ptr};

use bytemuck::{Pod, Zeroable};
use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags, fallocate, fcntl_add_seals, memfd_create};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};
use rustix::param::page_size;

use crate::Descriptor;
use crate::beacon::{Beacon, Light};

/// Where a peer finds an allocation. It is all zero for any other region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Locator {
    /// The file's name, since the peer may count processes in another namespace.
    name: u64,
    offset: u64,
    pid: u32,
    file: u32,
}

fn file_name(name: u64) -> String {
    format!("matchwire-{name:016x}")
}

pub(crate) struct Arena {
    file: File,
    name: u64,
    len: u64,
    _light: Light,
}

impl Arena {
    pub fn new(random: u64) -> io::Result<Self> {
        let name = random | 1;
        let file = memfd_create(file_name(name), MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        // A file that shrank would raise SIGBUS in those who map it.
        fcntl_add_seals(&file, SealFlags::SHRINK)?;
        let (file, len) = (File::from(file), page_size() as u64);
        file.set_len(len)?;
        Ok(Self { _light: Light::new(Beacon::map(&file)?), file, name, len })
    }

    /// Frees an allocation that has been withdrawn and dropped here, unless a peer has it mapped.
    pub fn reclaim(&self, extent: Range<u64>) {
        let rival = lock_byte(&self.file, libc::F_OFD_GETLK, libc::F_WRLCK, extent.start);
        if rival.is_ok_and(|kind| kind == libc::F_UNLCK) {
            let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let freed = fallocate(&self.file, flags, extent.start, extent.end - extent.start);
            debug_assert!(freed.is_ok());
        }
    }

    /// Zeroed bytes, which take up memory as they are touched.
    pub fn allocate(&mut self, len: usize) -> io::Result<(Mapping, Locator)> {
        let mut mapping = Mapping::new(&self.file, self.len, len)?;
        let locator = Locator {
            name: self.name,
            offset: self.len,
            pid: process::id(),
            file: self.file.as_raw_fd() as u32,
        };
        self.file.set_len(self.len + mapping.whole.len() as u64)?;
        self.len += mapping.whole.len() as u64;
        mapping.users().store(1, Ordering::Relaxed);
        mapping.is_counted = true;
        Ok((mapping, locator))
    }
}

/// Sets or tests a lock of the file's open description, and returns the kind that the kernel leaves.
fn lock_byte(file: &File, command: i32, kind: i32, offset: u64) -> io::Result<i32> {
    let (l_type, l_whence, l_start) = (kind as i16, libc::SEEK_SET as i16, offset.cast_signed());
    let mut lock = libc::flock { l_type, l_whence, l_start, l_len: 1, l_pid: 0 };
    // SAFETY: the commands for locks read, and may write, one `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock.l_type.into()),
    }
}

/// One allocation: its header page, and its bytes.
pub(crate) struct Mapping {
    whole: *mut [u8],
    bytes: *mut [u8],
    is_counted: bool,
}

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Mapping {}

impl Mapping {
    fn new(file: &File, offset: u64, len: usize) -> io::Result<Self> {
        let whole =
            len.checked_add(page_size()).and_then(|it| it.checked_next_multiple_of(page_size()));
        let (whole, protection) =
            (whole.ok_or(io::ErrorKind::OutOfMemory)?, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel picks the address, so no existing memory is affected.
        let start =
            unsafe { mmap(ptr::null_mut(), whole, protection, MapFlags::SHARED, file, offset) }?
                .cast::<u8>();
        let bytes = ptr::slice_from_raw_parts_mut(start.wrapping_add(page_size()), len);
        Ok(Self { whole: ptr::slice_from_raw_parts_mut(start, whole), bytes, is_counted: false })
    }

    /// Maps a peer's allocation, and its beacon. It is an error if the peer's file is out of our
    /// reach, and `None` if the file has no allocation with this descriptor.
    pub fn open(descriptor: &Descriptor) -> io::Result<Option<(Self, Beacon)>> {
        let Locator { name, offset, pid, file } = descriptor.locator;
        let path = format!("/proc/{pid}/fd/{file}");
        if fs::read_link(&path)?.as_os_str() != &*format!("/memfd:{} (deleted)", file_name(name)) {
            return Err(io::ErrorKind::NotFound.into());
        }
        let (file, mut header) =
            (File::options().read(true).write(true).open(path)?, Descriptor::zeroed());
        // Before the header is read: the owner withdraws that before it looks for locks.
        let locked = lock_byte(&file, libc::F_OFD_SETLK, libc::F_RDLCK, offset);
        let is_there = file.read_exact_at(bytemuck::bytes_of_mut(&mut header), offset).is_ok();
        if !is_there || header != *descriptor {
            return Ok(None);
        }
        locked?;
        let (beacon, mut mapping) =
            (Beacon::map(&file)?, Self::new(&file, offset, descriptor.size())?);
        let join = |users| (users > 0).then_some(users + 1);
        mapping.is_counted =
            mapping.users().try_update(Ordering::AcqRel, Ordering::Acquire, join).is_ok();
        Ok((mapping.is_counted && mapping.is_registered()).then_some((mapping, beacon)))
    }

    /// Its place in the file, given the descriptor that it was published with.
    pub fn extent(&self, descriptor: &Descriptor) -> Range<u64> {
        descriptor.locator.offset..descriptor.locator.offset + self.whole.len() as u64
    }

    /// Whether some other process counts as having it mapped.
    pub fn is_shared(&self) -> bool {
        self.users().load(Ordering::Acquire) > 1
    }

    fn users(&self) -> &AtomicU64 {
        // SAFETY: the word is in the header page, behind the descriptor, and used only atomically.
        unsafe { AtomicU64::from_ptr(self.whole.cast::<Descriptor>().add(1).cast()) }
    }

    #[inline]
    pub fn bytes(&self) -> *mut [u8] {
        self.bytes
    }

    /// Called before any peer has the descriptor.
    pub fn publish(&mut self, descriptor: &Descriptor) {
        // SAFETY: the header page is mapped and aligned, and nobody else knows of it yet.
        unsafe { self.whole.cast::<Descriptor>().write(*descriptor) };
    }

    /// The descriptor's first word, which is zero once the region is deregistered.
    #[inline]
    fn key(&self) -> &AtomicU64 {
        // SAFETY: the word is mapped and aligned, and once published it is used only atomically.
        unsafe { AtomicU64::from_ptr(self.whole.cast()) }
    }

    #[inline]
    pub fn is_registered(&self) -> bool {
        self.key().load(Ordering::Acquire) != 0
    }

    pub fn withdraw(&self) {
        self.key().store(0, Ordering::SeqCst);
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.is_counted && self.users().fetch_sub(1, Ordering::AcqRel) == 1 {
            // SAFETY: no process uses the pages any more.
            let freed =
                unsafe { madvise(self.whole.cast(), self.whole.len(), Advice::LinuxRemove) };
            debug_assert!(freed.is_ok());
        }
        // SAFETY: this is the whole mapping, and its last user has finished.
        let unmapped = unsafe { munmap(self.whole.cast(), self.whole.len()) };
        debug_assert!(unmapped.is_ok());
    }
}
