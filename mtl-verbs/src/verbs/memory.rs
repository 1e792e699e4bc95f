//! Registered memory: the program's, and our own.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::{io, ptr, slice};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use super::{Domain, made, sys, thread_safe};

thread_safe!(Registration);

/// Registered bytes, as a work request names them.
pub type Span = sys::ibv_sge;

pub struct Registration {
    raw: NonNull<sys::ibv_mr>,
    _domain: Arc<Domain>,
}

impl Registration {
    /// Always writable: a page that is pinned for reading only is left behind by the next write.
    ///
    /// # Safety
    ///
    /// The device may touch the memory only when it is told to, by us or by a peer with the key.
    /// The caller must allow for that whenever it is.
    pub unsafe fn new(
        domain: &Arc<Domain>,
        memory: Range<usize>,
        remote: sys::ibv_access_flags,
    ) -> io::Result<Self> {
        let (start, access) =
            (ptr::with_exposed_provenance_mut(memory.start), sys::IBV_ACCESS_LOCAL_WRITE | remote);
        // SAFETY: the kernel checks the range.
        let raw = made("register memory", unsafe {
            sys::ibv_reg_mr(domain.as_ptr(), start, memory.len(), access as _)
        })?;
        Ok(Self { raw, _domain: Arc::clone(domain) })
    }

    #[inline]
    pub fn span(&self, address: usize, len: usize) -> Span {
        // SAFETY: the registration is live.
        Span { addr: address as u64, length: len as u32, lkey: unsafe { self.raw.as_ref() }.lkey }
    }

    pub fn remote_key(&self) -> u32 {
        // SAFETY: the registration is live.
        unsafe { self.raw.as_ref() }.rkey
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: it is ours, and the device refuses its keys from now on.
        unsafe { sys::ibv_dereg_mr(self.raw.as_ptr()) };
    }
}

/// Zeroed pages of our own, which a forked child does not get.
struct Mapping(Range<usize>);

impl Mapping {
    pub fn new(len: usize) -> io::Result<Self> {
        // SAFETY: the kernel picks the address, and the advice is for these pages alone.
        unsafe {
            let start = mm::mmap_anonymous(
                ptr::null_mut(),
                len,
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::PRIVATE,
            )?;
            let mapping = Self(start.expose_provenance()..start.addr() + len);
            mm::madvise(start, len, Advice::LinuxDontFork)?;
            Ok(mapping)
        }
    }

    pub fn addresses(&self) -> Range<usize> {
        self.0.clone()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and every reference into it borrowed `self`.
        let unmapped =
            unsafe { mm::munmap(ptr::with_exposed_provenance_mut(self.0.start), self.0.len()) };
        debug_assert!(unmapped.is_ok());
    }
}

/// Names the usual cause of a failure to pin memory, and its cure.
pub fn blame_limit(error: io::Error) -> io::Error {
    let Some(limit) = getrlimit(Resource::Memlock).current else { return error };
    io::Error::new(
        error.kind(),
        format!(
            "{error}; locked memory is limited to {} KiB, and `ulimit -l` raises that",
            limit >> 10
        ),
    )
}

/// Registered memory of our own. Its owner takes turns with the device on each part.
pub struct Pinned {
    pub registration: Registration,
    mapping: Mapping,
}

impl Pinned {
    pub fn new(
        domain: &Arc<Domain>,
        len: usize,
        remote: sys::ibv_access_flags,
    ) -> io::Result<Self> {
        let mapping = Mapping::new(len)?;
        // SAFETY: the mapping outlives the registration, and `bytes` passes on the duty to take turns.
        let registration = unsafe { Registration::new(domain, mapping.addresses(), remote) }
            .map_err(blame_limit)?;
        Ok(Self { registration, mapping })
    }

    pub fn len(&self) -> usize {
        self.mapping.0.len()
    }

    #[inline]
    pub fn span(&self, offset: usize, len: usize) -> Span {
        self.registration.span(self.start_of(offset, len).addr(), len)
    }

    /// # Safety
    ///
    /// The device must not write these bytes while the slice lives.
    #[inline]
    pub unsafe fn bytes(&self, offset: usize, len: usize) -> &[u8] {
        // SAFETY: the range has been checked, and the rest is the caller's promise.
        unsafe { slice::from_raw_parts(self.start_of(offset, len), len) }
    }

    /// # Safety
    ///
    /// The device must not use these bytes while the slice lives.
    #[inline]
    pub unsafe fn bytes_mut(&mut self, offset: usize, len: usize) -> &mut [u8] {
        // SAFETY: as for `bytes`.
        unsafe { slice::from_raw_parts_mut(self.start_of(offset, len), len) }
    }

    /// A word that the device may use at any time.
    #[inline]
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset.is_multiple_of(8));
        // SAFETY: it is aligned and mapped.
        unsafe { AtomicU64::from_ptr(self.start_of(offset, 8).cast()) }
    }

    #[inline]
    fn start_of(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset + len <= self.len());
        ptr::with_exposed_provenance_mut(self.mapping.0.start + offset)
    }
}
