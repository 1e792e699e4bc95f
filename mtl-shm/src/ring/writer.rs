//! The sending end of a ring.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering;

use datatype::cache;
use mtl_core::{MAX_HEADER_WORDS, Piece};

use super::{Area, Control, ELSEWHERE, LINE, Memory, WORD, nap};
use crate::cpu;

/// The writer asks for lines this far ahead, so that its stores do not wait for the reader's core.
const CELLS_AHEAD: u64 = 4;
const PAYLOADS_AHEAD: usize = 8;
/// In a burst, payloads of these lengths are claimed many at a time. Shorter ones are prefetched, and
/// a longer one is worth a crossing of its own.
const CLAIMED_TOGETHER: RangeInclusive<usize> = cpu::STRING_LEN..=2 << 10;
const MOST_CLAIMED: usize = 128 << 10;

pub(crate) struct Writer<M> {
    memory: M,
    /// Frames written, and how many of them the reader was last seen to have finished with.
    written: u64,
    consumed: u64,
    area: Area,
    /// Bytes of the data area ever taken and ever given back, with those skipped to wrap.
    taken: u64,
    freed: u64,
    /// For each cell, what `taken` was once its frame was written.
    taken_after: Box<[u64]>,
    /// The latest *burst*, a run of frames with none received between them: the link's number for
    /// it, and what `taken` was before it.
    burst: u64,
    taken_before_burst: u64,
    /// How far, as `taken` counts, the data area has been claimed.
    claimed: u64,
}

impl<M: Memory> Writer<M> {
    /// `memory` must be new, and have no other writer.
    pub fn new(memory: M) -> Self {
        let taken_after = vec![0; M::CELLS].into();
        Self {
            memory,
            written: 0,
            consumed: 0,
            area: M::NARROW,
            taken: 0,
            freed: 0,
            taken_after,
            burst: 0,
            taken_before_burst: 0,
            claimed: 0,
        }
    }

    pub fn memory(&self) -> &M {
        &self.memory
    }

    #[inline]
    pub fn area(&self) -> Area {
        self.area
    }

    /// Whether every cell was in use when the reader's position was last seen.
    #[inline]
    pub fn lacks_cells(&self) -> bool {
        self.written - self.consumed == M::CELLS as u64
    }

    /// Moves to the wide data area. Payloads in the narrow one stay where they are.
    pub fn widen(&mut self) {
        if self.area != M::WIDE {
            self.area = M::WIDE;
            (self.freed, self.claimed) = (self.taken, self.taken);
        }
    }

    /// How much of the data area has gone to this burst.
    #[inline]
    pub fn taken_in(&self, burst: u64) -> usize {
        if burst == self.burst { (self.taken - self.taken_before_burst) as usize } else { 0 }
    }

    /// Returns `false` if there is no room now.
    ///
    /// # Panics
    ///
    /// If the header or the payload is longer than a frame's can be.
    #[inline(always)]
    pub fn push(&mut self, header: &[u64], payload: Piece<'_>, burst: u64) -> bool {
        if !self.has_cell() {
            return false;
        }
        assert!(header.len() <= MAX_HEADER_WORDS);
        let (cell, len) = (M::cell(self.written), payload.len());
        let header_end = cell + WORD + size_of_val(header);
        let start = if header_end + len <= cell + LINE {
            // SAFETY: the range is in a cell that the reader has published as finished with.
            payload.copy_to(unsafe { self.memory.bytes_mut(header_end..header_end + len) });
            header_end
        } else {
            let Some(start) = self.push_data(payload, burst) else { return false };
            start
        };
        self.publish(header, start, len);
        true
    }

    /// Sends a frame whose payload is outside the ring.
    ///
    /// # Panics
    ///
    /// If there is no cell for it, or the header is too long.
    pub fn push_elsewhere(&mut self, header: &[u64], place: u8, len: usize) {
        assert!(!self.lacks_cells() && header.len() <= MAX_HEADER_WORDS);
        self.publish(header, ELSEWHERE + usize::from(place), len);
    }

    #[inline(always)]
    pub fn has_cell(&mut self) -> bool {
        !self.lacks_cells() || self.reclaim()
    }

    /// Fills the next cell, which must be free, with a header that fits it.
    #[inline(always)]
    fn publish(&mut self, header: &[u64], start: usize, len: usize) {
        let cell = M::cell(self.written);
        // SAFETY: the range is in a cell that the reader has published as finished with.
        unsafe { self.memory.bytes_mut(cell + WORD..cell + WORD + size_of_val(header)) }
            .copy_from_slice(bytemuck::cast_slice(header));
        let control = Control {
            lap: M::lap(self.written),
            header_words: header.len(),
            payload_start: start,
            payload_len: len,
        };
        self.memory.store(cell, control.pack(), Ordering::Release);
        self.taken_after[cell / LINE] = self.taken;
        self.written += 1;
        nap::nudge(&self.memory, M::READER_NAP);
    }

    /// Asks for the bell when the reader next makes room. After `false`, that may yet come without it.
    pub fn lie_down(&self) -> bool {
        nap::lie_down(&self.memory, M::WRITER_NAP)
    }

    /// Asks for a cell that a stream of frames will soon need.
    #[inline(always)]
    pub fn prefetch_ahead(&self) {
        cache::prefetch_to_write(self.memory.address(M::cell(self.written + CELLS_AHEAD)));
    }

    /// Copies a payload into the data area, and returns where.
    #[inline(never)]
    fn push_data(&mut self, payload: Piece<'_>, burst: u64) -> Option<usize> {
        assert!(payload.len() <= self.area.longest_payload());
        let (len, capacity) = (payload.len().next_multiple_of(LINE), self.area.len);
        let head = self.taken as usize & (capacity - 1);
        let (offset, skipped) =
            if head + len <= capacity { (head, 0) } else { (0, capacity - head) };
        let taken = self.taken + (skipped + len) as u64;
        while taken - self.freed > capacity as u64 {
            if !self.reclaim() {
                return None;
            }
        }
        let earlier = self.taken_in(burst);
        (self.burst, self.taken_before_burst) = (burst, self.taken - earlier as u64);
        if CLAIMED_TOGETHER.contains(&len) && earlier >= 2 * len && taken > self.claimed {
            self.claim_up_to(taken + (16 * earlier).min(MOST_CLAIMED) as u64);
        }
        self.taken = taken;
        let start = self.area.start + offset;
        // SAFETY: the range is inside the area, and the reader has published as finished with
        // every payload that was in it.
        cpu::fill_shared(unsafe { self.memory.bytes_mut(start..start + payload.len()) }, payload);
        if len < cpu::STRING_LEN && taken > self.claimed {
            let ahead = offset + len * if earlier == 0 { 1 } else { PAYLOADS_AHEAD };
            for next in (ahead..ahead + len).step_by(LINE) {
                cache::prefetch_to_write(
                    self.memory.address(self.area.start + (next & (capacity - 1))),
                );
            }
        }
        Some(start)
    }

    /// Claims as much of the free room before `end` as the reader has given back.
    #[inline(never)]
    fn claim_up_to(&mut self, end: u64) {
        let capacity = self.area.len;
        if end - self.freed > capacity as u64 {
            self.reclaim();
        }
        self.claimed = self.claimed.max(self.taken);
        while let left @ 1.. = end.min(self.freed + capacity as u64).saturating_sub(self.claimed) {
            let offset = self.claimed as usize & (capacity - 1);
            let (start, len) = (self.area.start + offset, (left as usize).min(capacity - offset));
            // SAFETY: the range is inside the area, and holds no payload that the reader may use.
            cpu::claim(unsafe { self.memory.bytes_mut(start..start + len) });
            self.claimed += len as u64;
        }
    }

    /// Catches up with the reader's position. Returns whether it had moved.
    fn reclaim(&mut self) -> bool {
        let consumed = self.memory.load(M::CONSUMED, Ordering::Acquire).min(self.written);
        if consumed <= self.consumed {
            return false;
        }
        self.consumed = consumed;
        self.freed = self.freed.max(self.taken_after[M::cell(consumed - 1) / LINE]);
        true
    }
}
