//! The caller's memory while a request is in flight.
//!
//! Making a buffer from a pointer is the one unsafe step of using a transport. It carries the
//! promise that the memory outlives the request, so the rest of the crate is safe code.

use std::ops::Range;
use std::sync::Arc;
use std::{ptr, slice};

use datatype::{Plan, cache};

use crate::{Error, Result, Status};

/// More of a message than this would only push its start out of the cache before that is read.
const KEPT_IN_CACHE: usize = 8 << 20;

/// Where the bytes of a message lie.
#[derive(Clone, Debug)]
struct Span {
    base: *mut u8,
    len: usize,
    plan: Option<Arc<Plan>>,
}

// SAFETY: a span stands for a borrow of plain bytes, which any thread may hold.
unsafe impl Send for Span {}

impl Span {
    #[inline]
    fn contiguous(base: *mut u8, len: usize) -> Self {
        // Slices may not be null, even when they are empty.
        Self { base: if len == 0 { ptr::dangling_mut() } else { base }, len, plan: None }
    }

    fn prefix(&self, len: usize) -> Option<*mut [u8]> {
        (self.plan.is_none() && len <= self.len)
            .then(|| ptr::slice_from_raw_parts_mut(self.base, len))
    }

    #[inline(always)]
    fn planned(base: *mut u8, plan: Arc<Plan>, count: usize) -> Self {
        let len = plan.size().checked_mul(count).expect("a message's length fits in usize");
        match plan.contiguous(count) {
            Some(start) => Self::contiguous(base.wrapping_offset(start), len),
            None => Self { base, len, plan: Some(plan) },
        }
    }
}

/// The data of a send.
#[derive(Clone, Debug)]
pub struct SendBuf {
    span: Span,
    /// Keeps alive the memory that `span` points to, when that is not the caller's.
    _owner: Option<Arc<Vec<u8>>>,
}

impl SendBuf {
    /// `len` bytes at `base`, which may be null if `len` is zero.
    ///
    /// # Safety
    ///
    /// The bytes must stay readable and unchanged for as long as the buffer is used: once it is
    /// given to an [`Mtl`](crate::Mtl), until the request completes or is detached, or the
    /// endpoint is dropped.
    #[inline]
    pub unsafe fn from_raw(base: *const u8, len: usize) -> Self {
        Self { span: Span::contiguous(base.cast_mut(), len), _owner: None }
    }

    /// `count` elements laid out by `plan` from `base`.
    ///
    /// # Safety
    ///
    /// As for [`Self::from_raw`], for every byte that the elements cover.
    ///
    /// # Panics
    ///
    /// If the packed length overflows `usize`.
    #[inline(always)]
    pub unsafe fn from_plan(base: *const u8, plan: Arc<Plan>, count: usize) -> Self {
        Self { span: Span::planned(base.cast_mut(), plan, count), _owner: None }
    }

    /// The message's length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.span.len
    }

    /// Whether the message has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A range of the packed message.
    ///
    /// # Panics
    ///
    /// If the range is not inside the message.
    #[inline]
    pub fn piece(&self, range: Range<usize>) -> Piece<'_> {
        assert!(range.start <= range.end && range.end <= self.len());
        let Span { base, plan, .. } = &self.span;
        Piece { base: *base, plan: plan.as_deref(), offset: range.start, len: range.len() }
    }

    /// The first `len` bytes, if there are so many and they are contiguous.
    pub fn contiguous(&self, len: usize) -> Option<*mut [u8]> {
        self.span.prefix(len)
    }

    /// A buffer that owns a packed copy of this one, or `None` if memory for it is refused.
    pub fn try_to_owned(&self) -> Option<Self> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(self.len()).ok()?;
        bytes.resize(self.len(), 0);
        self.piece(0..self.len()).copy_to(&mut bytes);
        Some(bytes.into())
    }
}

impl From<Vec<u8>> for SendBuf {
    fn from(bytes: Vec<u8>) -> Self {
        let owner = Arc::new(bytes);
        let span = Span::contiguous(owner.as_ptr().cast_mut(), owner.len());
        Self { span, _owner: Some(owner) }
    }
}

/// The payload of one frame: a range of a [`SendBuf`], not yet packed.
#[derive(Clone, Copy, Debug)]
pub struct Piece<'a> {
    base: *const u8,
    plan: Option<&'a Plan>,
    offset: usize,
    len: usize,
}

impl<'a> Piece<'a> {
    /// The payload of a frame that has only a header.
    pub const EMPTY: Self = Self { base: ptr::dangling(), plan: None, offset: 0, len: 0 };

    /// The length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A range of it.
    ///
    /// # Panics
    ///
    /// If the range is not inside it.
    #[inline]
    pub fn part(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len);
        Self { offset: self.offset + range.start, len: range.len(), ..*self }
    }

    /// The bytes in place, unless they have to be packed.
    #[inline]
    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        // SAFETY: the range is inside a contiguous buffer that is readable while it is borrowed.
        let bytes = || unsafe { slice::from_raw_parts(self.base.add(self.offset), self.len) };
        self.plan.is_none().then(bytes)
    }

    /// Packs the bytes into `out`.
    ///
    /// # Panics
    ///
    /// If `out` has another length.
    #[inline(always)]
    pub fn copy_to(&self, out: &mut [u8]) {
        assert!(out.len() == self.len);
        match self.plan {
            // SAFETY: the range is inside the buffer, which is readable while it is borrowed.
            Some(plan) => unsafe { plan.pack_raw(self.base, self.offset, out) },
            // SAFETY: as above, and `out` is exclusive, so the two do not overlap.
            None => unsafe { copy(self.base.add(self.offset), out.as_mut_ptr(), self.len) },
        }
    }
}

/// The memory that a receive fills.
#[derive(Debug)]
pub struct RecvBuf(Span);

impl RecvBuf {
    /// Room for `len` bytes at `base`, which may be null if `len` is zero.
    ///
    /// # Safety
    ///
    /// The bytes must stay writable, and nothing else may touch them, for as long as the buffer
    /// is used: once it is given to an [`Mtl`](crate::Mtl), until the request completes or the
    /// endpoint is dropped.
    #[inline]
    pub unsafe fn from_raw(base: *mut u8, len: usize) -> Self {
        Self(Span::contiguous(base, len))
    }

    /// Room for `count` elements laid out by `plan` from `base`.
    ///
    /// # Safety
    ///
    /// As for [`Self::from_raw`], for every byte that the elements cover.
    ///
    /// # Panics
    ///
    /// If the packed length overflows `usize`.
    #[inline(always)]
    pub unsafe fn from_plan(base: *mut u8, plan: Arc<Plan>, count: usize) -> Self {
        Self(Span::planned(base, plan, count))
    }

    /// The longest message that fits.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.0.len
    }

    /// The first `len` bytes, if they fit and are contiguous.
    pub fn contiguous(&self, len: usize) -> Option<*mut [u8]> {
        self.0.prefix(len)
    }

    /// How a receive of this message ends, once all that fits has been written.
    #[inline(always)]
    pub fn outcome(&self, status: Status) -> Result<Status> {
        match self.capacity() {
            capacity if capacity < status.len => Err(Error::Truncated { status, capacity }),
            _ => Ok(status),
        }
    }

    /// As [`write`](Self::write), for a fragment of a message that may be very long.
    #[inline]
    pub fn write_fragment(&mut self, offset: usize, bytes: &[u8]) {
        match self.contiguous(offset.saturating_add(bytes.len())) {
            // SAFETY: the range is inside the buffer, which is ours to write.
            Some(memory) if offset >= KEPT_IN_CACHE => unsafe {
                cache::copy_past(bytes.as_ptr(), memory.cast::<u8>().add(offset), bytes.len());
            },
            _ => self.write(offset, bytes),
        }
    }

    /// Unpacks `bytes` as the message's bytes from `offset` on, and drops those that do not fit.
    #[inline(always)]
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let Some(room) = self.capacity().checked_sub(offset) else { return };
        let bytes = &bytes[..bytes.len().min(room)];
        match &self.0.plan {
            // SAFETY: the range is inside the buffer, which is ours to write.
            Some(plan) => unsafe { plan.unpack_raw(self.0.base, offset, bytes) },
            // SAFETY: as above, and nothing else refers to the buffer, so the two do not overlap.
            None => unsafe { copy(bytes.as_ptr(), self.0.base.add(offset), bytes.len()) },
        }
    }
}

/// `copy_from_slice`, by way of [`copy`].
#[inline(always)]
pub(crate) fn copy_slice(from: &[u8], to: &mut [u8]) {
    assert!(from.len() == to.len());
    // SAFETY: both have that length, and one is exclusive.
    unsafe { copy(from.as_ptr(), to.as_mut_ptr(), from.len()) }
}

/// `copy_nonoverlapping`, with no call for the length of a few numbers.
///
/// Those are read word by word. A wider load of words that have just been stored waits for every
/// earlier store, and one to a shared cache line is slow.
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise covers both ends of the range, which may overlap each other.
    let both_ends = |width| unsafe {
        ptr::copy_nonoverlapping(from, to, width);
        ptr::copy_nonoverlapping(from.add(len - width), to.add(len - width), width);
    };
    match len {
        8..=16 => both_ends(8),
        4..8 => both_ends(4),
        17..=48 => {
            #[repr(C, packed)]
            struct Word(u64);
            // SAFETY: each word is inside the range, and needs no alignment.
            let word = |at: usize| unsafe {
                to.add(at).cast::<Word>().write(from.add(at).cast::<Word>().read_volatile())
            };
            for at in [0, 8, len - 16, len - 8] {
                word(at);
            }
            if len > 32 {
                word(16);
                word(24);
            }
        }
        // SAFETY: the caller's promise.
        _ => unsafe { ptr::copy_nonoverlapping(from, to, len) },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fragment_whose_end_overflows_is_dropped() {
        let mut memory = [0_u8; 16];
        // SAFETY: the bytes are inside the array, which is read only afterwards.
        let mut buffer = unsafe { RecvBuf::from_raw(memory.as_mut_ptr().add(8), 8) };
        buffer.write_fragment(usize::MAX - 3, &[1; 8]);
        assert_eq!(memory, [0; 16]);
    }
}
