//! Finds a stretch of the packed stream in a shape, and copies it.

use std::iter;
use std::ops::Range;

use multiversion::multiversion;

use crate::shape::{Pattern, Shape};
use crate::{cache, copy};

/// Elements with at most this many runs, and at most [`TILE_BYTES`] / [`MIN_TILE`] bytes, are
/// copied a field at a time.
const MAX_FIELDS: usize = 32;
/// How much of the stream one pass over the fields covers, so that it stays in the nearest cache.
const TILE_BYTES: usize = 2048;
/// The fewest elements that repay a pass over the fields.
const MIN_TILE: usize = 4;
/// Blocks that are this far apart outrun the processor's own prefetching.
const FAR_APART: usize = 256;
const BLOCKS_AHEAD: usize = 32;
/// The blocks of a table this long do not stay in the cache.
const LONG_TABLE: usize = 1 << 19;
const ENTRIES_AHEAD: usize = 128;

/// Copies bytes `skip..skip + len` of `shape`, placed at `origin`, to or from `packed`.
///
/// # Safety
///
/// That range is within the shape's size, and each run in it meets the conditions of [`copy::run`]
/// together with its place in the `len` bytes at `packed`.
#[inline(always)]
pub(crate) unsafe fn transfer<const PACK: bool>(
    shape: &Shape,
    origin: *mut u8,
    skip: usize,
    packed: *mut u8,
    len: usize,
) {
    let first = origin.wrapping_offset(shape.offset);
    // SAFETY: the caller's promise.
    unsafe {
        match &shape.pattern {
            None => copy::blocks::<PACK>(iter::once(first.wrapping_add(skip)), packed, 0, len),
            Some(pattern) => scattered::<PACK>(pattern, first, skip, packed, len),
        }
    }
}

/// [`transfer`], with its conditions, for a pattern whose first byte is at `first`.
unsafe fn scattered<const PACK: bool>(
    pattern: &Pattern,
    first: *mut u8,
    skip: usize,
    packed: *mut u8,
    len: usize,
) {
    match pattern {
        Pattern::Repeat { stride, body, .. } => {
            let at = |i| nth(first, *stride, i);
            // SAFETY: the pieces divide the caller's range among the elements that hold it.
            unsafe {
                let (whole, packed) = partial_ends::<PACK>(body, at, skip, packed, len);
                elements::<PACK>(body, at(whole.start), *stride, packed, whole.len());
            }
        }
        Pattern::Table { width, offsets } => {
            let (block, at) =
                (Shape::run(0, *width), |i: usize| first.wrapping_offset(offsets[i] as isize));
            // SAFETY: as above.
            unsafe {
                let (whole, packed) = partial_ends::<PACK>(&block, at, skip, packed, len);
                match offsets.get(whole.start + ENTRIES_AHEAD..whole.end + ENTRIES_AHEAD) {
                    Some(later) if offsets.len() >= LONG_TABLE => {
                        listed_ahead::<PACK>(first, &offsets[whole], later, packed, *width);
                    }
                    _ => listed::<PACK>(first, &offsets[whole], packed, *width),
                }
            }
        }
        Pattern::List { parts, ends, .. } => {
            let start = if skip == 0 { 0 } else { ends.partition_point(|&end| end <= skip) };
            let mut skip = skip - (ends[start] - parts[start].size);
            let mut done = 0;
            for part in &parts[start..] {
                let step = (part.size - skip).min(len - done);
                // SAFETY: as above.
                unsafe { transfer::<PACK>(part, first, skip, packed.add(done), step) };
                (skip, done) = (0, done + step);
                if done == len {
                    break;
                }
            }
        }
    }
}

/// For a range over copies of `item` placed by `at`, copies the items that it holds only in part.
/// Returns the indices of the whole ones between them, and where those are packed.
///
/// # Safety
///
/// As for [`transfer`].
#[inline(always)]
unsafe fn partial_ends<const PACK: bool>(
    item: &Shape,
    at: impl Fn(usize) -> *mut u8,
    skip: usize,
    packed: *mut u8,
    len: usize,
) -> (Range<usize>, *mut u8) {
    let (mut start, within) = (skip / item.size, skip % item.size);
    let mut head = 0;
    if within > 0 {
        head = (item.size - within).min(len);
        // SAFETY: these are the first `head` bytes of the caller's range.
        unsafe { transfer::<PACK>(item, at(start), within, packed, head) };
        start += 1;
    }
    let (end, tail) = (start + (len - head) / item.size, (len - head) % item.size);
    if tail > 0 {
        // SAFETY: these are the last `tail` bytes of the caller's range.
        unsafe { transfer::<PACK>(item, at(end), 0, packed.add(len - tail), tail) };
    }
    (start..end, packed.wrapping_add(head))
}

/// Copies `count` whole elements, `stride` apart, under the conditions of [`transfer`].
unsafe fn elements<const PACK: bool>(
    element: &Shape,
    first: *mut u8,
    stride: isize,
    packed: *mut u8,
    count: usize,
) {
    let size = element.size;
    #[cfg(target_arch = "x86_64")]
    if let Some(shuffle) = crate::shuffle::Shuffle::new::<PACK>(element, stride, count) {
        // SAFETY: the caller's promise, and there is a shuffle only on a processor that runs it.
        return unsafe {
            let done = shuffle.copy::<PACK>(first, packed, count);
            elements::<PACK>(
                element,
                nth(first, stride, done),
                stride,
                packed.add(done * size),
                count - done,
            )
        };
    }
    if element.pattern.is_none() {
        // SAFETY: each element is one block.
        unsafe { strided::<PACK>(first, stride, count, packed, size, size) };
    } else if element.runs() <= MAX_FIELDS && size <= TILE_BYTES / MIN_TILE && count >= MIN_TILE {
        // One field of many elements is a loop of one width, whatever the other fields are.
        let tile = TILE_BYTES / size;
        for start in (0..count).step_by(tile) {
            let (count, mut position) = (tile.min(count - start), start * size);
            element.for_each_run(0, &mut |offset, len| {
                let field = nth(first, stride, start).wrapping_offset(offset);
                // SAFETY: this run of each element in the tile, and its place in the stream.
                unsafe { strided::<PACK>(field, stride, count, packed.add(position), size, len) };
                position += len;
            });
        }
    } else {
        for i in 0..count {
            // SAFETY: element `i`, and its place in the stream.
            unsafe {
                transfer::<PACK>(element, nth(first, stride, i), 0, packed.add(i * size), size)
            };
        }
    }
}

/// [`copy::blocks`], with its conditions, for `count` blocks that lie `stride` apart.
#[multiversion(targets("x86_64+avx2"))]
unsafe fn strided<const PACK: bool>(
    first: *mut u8,
    stride: isize,
    count: usize,
    packed: *mut u8,
    pitch: usize,
    len: usize,
) {
    let blocks = (0..count).map(move |i| nth(first, stride, i));
    if stride.unsigned_abs() < FAR_APART {
        // SAFETY: the caller's promise.
        return unsafe { copy::blocks::<PACK>(blocks, packed, pitch, len) };
    }
    let hint = if PACK { cache::prefetch_to_read } else { cache::prefetch_to_write };
    let blocks = blocks.inspect(move |&block| hint(nth(block, stride, BLOCKS_AHEAD)));
    // SAFETY: the caller's promise.
    unsafe { copy::blocks::<PACK>(blocks, packed, pitch, len) }
}

/// [`copy::blocks`], with its conditions, for blocks at these offsets.
#[multiversion(targets("x86_64+avx2"))]
unsafe fn listed<const PACK: bool>(first: *mut u8, offsets: &[i32], packed: *mut u8, len: usize) {
    let blocks = offsets.iter().map(move |&offset| first.wrapping_offset(offset as isize));
    // SAFETY: the caller's promise.
    unsafe { copy::blocks::<PACK>(blocks, packed, len, len) }
}

/// As [`listed`], while it asks for the blocks at the `later` offsets.
#[inline(never)]
unsafe fn listed_ahead<const PACK: bool>(
    first: *mut u8,
    offsets: &[i32],
    later: &[i32],
    packed: *mut u8,
    len: usize,
) {
    let hint = if PACK { cache::prefetch_to_read } else { cache::prefetch_to_write };
    let blocks = iter::zip(offsets, later).map(move |(&offset, &later)| {
        hint(first.wrapping_offset(later as isize));
        first.wrapping_offset(offset as isize)
    });
    // SAFETY: the caller's promise.
    unsafe { copy::blocks::<PACK>(blocks, packed, len, len) }
}

/// Wraps, as the base may be null and the item one past the last.
#[inline(always)]
fn nth(first: *mut u8, stride: isize, index: usize) -> *mut u8 {
    first.wrapping_offset(stride.wrapping_mul(index as isize))
}
