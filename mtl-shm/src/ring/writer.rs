//! The sending end of a ring.

use std::sync::atomic::Ordering;

use mtl_core::{MAX_HEADER_WORDS, Piece};

use super::{Area, Control, LINE, Memory, WORD};
use crate::cpu;

/// The writer claims lines this far ahead, so that its stores do not wait for the reader's core.
const CELLS_AHEAD: u64 = 4;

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
}

impl<M: Memory> Writer<M> {
    /// `memory` must be new, and have no other writer.
    pub fn new(memory: M) -> Self {
        let taken_after = vec![0; M::CELLS].into();
        Self { memory, written: 0, consumed: 0, area: M::NARROW, taken: 0, freed: 0, taken_after }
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
            self.freed = self.taken;
        }
    }

    /// Returns `false` if there is no room now.
    ///
    /// # Panics
    ///
    /// If the header or the payload is longer than a frame's can be.
    #[inline(always)]
    pub fn push(&mut self, header: &[u64], payload: Piece<'_>) -> bool {
        assert!(header.len() <= MAX_HEADER_WORDS);
        if self.lacks_cells() && !self.reclaim() {
            return false;
        }
        let (cell, len) = (M::cell(self.written), payload.len());
        let header_end = cell + WORD + size_of_val(header);
        let start = if header_end + len <= cell + LINE {
            // SAFETY: the range is in a cell that the reader has published as finished with.
            payload.copy_to(unsafe { self.memory.bytes_mut(header_end..header_end + len) });
            header_end
        } else {
            let Some(start) = self.push_data(payload) else { return false };
            start
        };
        // SAFETY: as above.
        unsafe { self.memory.bytes_mut(cell + WORD..header_end) }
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

        true
    }

    /// Claims a cell that a stream of frames will soon need.
    #[inline(always)]
    pub fn prefetch_ahead(&self) {
        cpu::prefetch_to_write(self.memory.address(M::cell(self.written + CELLS_AHEAD)));
    }

    /// Copies a payload into the data area, and returns where.
    #[inline(never)]
    fn push_data(&mut self, payload: Piece<'_>) -> Option<usize> {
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
        self.taken = taken;
        let start = self.area.start + offset;
        // SAFETY: the range is inside the area, and the reader has published as finished with
        // every payload that was in it.
        cpu::fill_shared(unsafe { self.memory.bytes_mut(start..start + payload.len()) }, payload);
        if len < cpu::STRING_MOVE_LEN {
            for next in (offset + len..offset + 2 * len).step_by(LINE) {
                cpu::prefetch_to_write(
                    self.memory.address(self.area.start + (next & (capacity - 1))),
                );
            }
        }
        Some(start)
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
