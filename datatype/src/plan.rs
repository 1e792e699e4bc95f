//! Packing and unpacking.

use std::ops::Range;
use std::ptr;

use crate::bounds::Bounds;
use crate::cache::{self, READ_AHEAD};
use crate::shape::Shape;
use crate::walk::transfer;

/// Unpacking stops this often to ask for more of the stream.
const UNPACK_STEP: usize = 1 << 10;

/// A compiled [`Layout`](crate::Layout), cheap to clone and to share between threads.
///
/// A plan sees memory as consecutive elements, element `i` at `base + i * extent`, whose bytes form
/// one packed stream. It copies any stretch of that stream, which may begin and end anywhere. A
/// call allocates nothing, finds its place in O(depth × log blocks), and touches no byte between
/// the blocks. Where blocks overlap, unpacking leaves any one of their values.
#[derive(Clone, Debug)]
pub struct Plan {
    element: Bounds,
    /// As many elements as a stream can hold, so that the loop over them is simplified as well.
    stream: Shape,
    /// How many packed bytes of whole elements lie in one run.
    contiguous_len: usize,
}

/// A stretch of the packed stream has elements outside the slice that should hold them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{len} packed bytes from position {offset} need elements outside the buffer \
     of {buffer_len} bytes, whose first element is based at byte {base}"
)]
pub struct OutOfBounds {
    /// Where the stretch begins in the stream.
    pub offset: usize,
    /// The length of the stretch.
    pub len: usize,
    /// The base of element 0 in the slice.
    pub base: usize,
    /// The length of the slice.
    pub buffer_len: usize,
}

impl Plan {
    pub(crate) fn new(element: Bounds, shape: &Shape) -> Self {
        let most = (isize::MAX as usize).checked_div(element.size).unwrap_or(0);
        let stream = shape.repeated(most, element.extent());
        let longest_run = [&stream, shape].into_iter().find(|shape| shape.pattern.is_none());
        Self { element, contiguous_len: longest_run.map_or(0, |run| run.size), stream }
    }

    /// The packed bytes of one element.
    #[inline]
    pub fn size(&self) -> usize {
        self.element.size
    }

    /// The distance in bytes from one element to the next.
    #[inline]
    pub fn extent(&self) -> isize {
        self.element.extent()
    }

    /// From the lowest byte of `count` elements to just past the highest, relative to the base.
    ///
    /// It is `0..0` if they have no bytes, and `None` if it or their packed size overflows `isize`.
    pub fn span(&self, count: usize) -> Option<Range<isize>> {
        let bytes = Bounds { markers: None, ..self.element };
        let all = bytes.repeated(0, count, self.extent())?;
        Some(all.data.map_or(0..0, |data| data.lower..data.upper))
    }

    /// Where `count` elements begin, relative to the base, if they lie in memory just as they are
    /// packed, so that no packing is needed. Elements with no bytes begin at 0.
    #[inline]
    pub fn contiguous(&self, count: usize) -> Option<isize> {
        match self.size().checked_mul(count)? {
            0 => Some(0),
            len => (len <= self.contiguous_len).then_some(self.stream.offset),
        }
    }

    /// Fills `out` with the packed stream from position `offset` on.
    ///
    /// Element 0 is based at `memory[base]`, and every element up to the last one that is read from
    /// must lie within `memory`.
    pub fn pack(
        &self,
        memory: &[u8],
        base: usize,
        offset: usize,
        out: &mut [u8],
    ) -> Result<(), OutOfBounds> {
        self.check(memory.len(), base, offset, out.len())?;
        // SAFETY: the elements lie within `memory`, which cannot overlap `out`.
        unsafe { self.pack_raw(memory.as_ptr().wrapping_add(base), offset, out) };
        Ok(())
    }

    /// Stores `packed`, the stream from position `offset` on. The reverse of [`pack`](Self::pack).
    pub fn unpack(
        &self,
        memory: &mut [u8],
        base: usize,
        offset: usize,
        packed: &[u8],
    ) -> Result<(), OutOfBounds> {
        self.check(memory.len(), base, offset, packed.len())?;
        // SAFETY: the elements lie within `memory`, which cannot overlap `packed`.
        unsafe { self.unpack_raw(memory.as_mut_ptr().wrapping_add(base), offset, packed) };
        Ok(())
    }

    /// Fills `out` with the packed stream from position `offset` on.
    ///
    /// `base` may be null if the layout's offsets are addresses, as with `MPI_BOTTOM`.
    ///
    /// # Safety
    ///
    /// The bytes of memory that make up this stretch of the stream are readable and outside `out`.
    ///
    /// # Panics
    ///
    /// If no stream is that long: the layout is empty, or its elements pass `isize::MAX` bytes.
    #[inline]
    pub unsafe fn pack_raw(&self, base: *const u8, offset: usize, out: &mut [u8]) {
        // SAFETY: the caller's promise; packing only reads through `base`.
        unsafe { self.transfer::<true>(base, offset, out.as_mut_ptr(), out.len()) }
    }

    /// Stores `packed`, the stream from position `offset` on. The reverse of
    /// [`pack_raw`](Self::pack_raw), and it panics in the same cases.
    ///
    /// # Safety
    ///
    /// The bytes of memory that make up this stretch of the stream are writable and outside
    /// `packed`.
    #[inline]
    pub unsafe fn unpack_raw(&self, base: *mut u8, offset: usize, packed: &[u8]) {
        // The stream has usually just come from another core, and short moves keep too few lines in flight.
        // After a long stretch, the next is likely to lie right behind it.
        let (mut asked, last) =
            (0, if packed.len() < 4 * READ_AHEAD { packed.len() } else { usize::MAX });
        for (at, step) in (0..).step_by(UNPACK_STEP).zip(packed.chunks(UNPACK_STEP)) {
            let end = last.min(at + READ_AHEAD);
            cache::prefetch_all(packed.as_ptr().wrapping_add(asked), end - asked);
            asked = end;
            // SAFETY: the caller's promise; unpacking only reads through `packed`.
            unsafe {
                self.transfer::<false>(base, offset + at, step.as_ptr().cast_mut(), step.len())
            }
        }
    }

    unsafe fn transfer<const PACK: bool>(
        &self,
        base: *const u8,
        offset: usize,
        packed: *mut u8,
        len: usize,
    ) {
        if len == 0 {
            return;
        }
        assert!(
            offset.saturating_add(len) <= self.stream.size,
            "past the end of the packed stream"
        );
        // Blocks may lie in allocations other than the base's, and a null base has none.
        let base = ptr::with_exposed_provenance_mut(base.expose_provenance());
        // SAFETY: the range is within the stream, and the caller vouches for the memory.
        unsafe { transfer::<PACK>(&self.stream, base, offset, packed, len) }
    }

    fn check(
        &self,
        buffer_len: usize,
        base: usize,
        offset: usize,
        len: usize,
    ) -> Result<(), OutOfBounds> {
        let fits = || {
            let last = offset.checked_add(len - 1)?.checked_div(self.size())?;
            let span = self.span(last.checked_add(1)?)?;
            base.checked_add_signed(span.start)?;
            Some(base.checked_add_signed(span.end)? <= buffer_len)
        };
        if len == 0 || fits() == Some(true) {
            Ok(())
        } else {
            Err(OutOfBounds { offset, len, base, buffer_len })
        }
    }
}
