//! A queue of frames from one process to another.
//!
//! Each frame takes a *cell* of one cache line: a control word, the header, and the payload if it
//! fits. The reader polls the control word, so a small message costs one line crossing. A longer
//! payload lies in a *data area*, at a place that the control word names. Control words never
//! hold payload, so a stale one cannot pass for a new one and nothing has to be cleared.
//!
//! The reader publishes how many cells it has finished with, now and then. The writer looks at
//! that only when it runs out of room.

mod nap;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::ops::Range;
use std::sync::atomic::Ordering;

pub(crate) use datatype::cache::LINE;
pub(crate) use reader::{Arrival, Corrupt, Reader};
pub(crate) use writer::Writer;

const WORD: usize = 8;

/// A stretch of the ring's memory for payloads. Its length is a power of two.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Area {
    pub start: usize,
    pub len: usize,
}

impl Area {
    /// The longest payload. An idle reader leaves less than two of these unpublished, and wrapping
    /// wastes less than one, so the writer always finds room for the fourth.
    pub const fn longest_payload(self) -> usize {
        self.len / 4
    }
}

/// The memory of one ring, aligned to a word and zeroed at first. The cells come first in it.
///
/// A trait, so that the model checker can stand in for the hardware.
pub(crate) trait Memory {
    /// A power of two.
    const CELLS: usize;
    /// Where the reader publishes its position.
    const CONSUMED: usize;
    /// Where each end says whether it sleeps.
    const READER_NAP: usize;
    const WRITER_NAP: usize;
    /// The data area that a ring starts with, and the one, after it, that it can move to.
    const NARROW: Area;
    const WIDE: Area;

    /// For prefetching only.
    fn address(&self, at: usize) -> *const u8;

    fn load(&self, at: usize, order: Ordering) -> u64;
    fn store(&self, at: usize, value: u64, order: Ordering);
    fn swap(&self, at: usize, value: u64) -> u64;
    fn fence();

    /// Wakes the process at the other end.
    fn ring_bell(&self);

    /// # Safety
    ///
    /// The range must be inside the memory, and nobody may write it while the slice lives.
    unsafe fn bytes(&self, range: Range<usize>) -> &[u8];

    /// # Safety
    ///
    /// The range must be inside the memory, and nobody else may use it while the slice lives.
    unsafe fn bytes_mut(&mut self, range: Range<usize>) -> &mut [u8];

    /// Where the cell of the ring's `sequence`th frame starts.
    #[inline]
    fn cell(sequence: u64) -> usize {
        sequence as usize % Self::CELLS * LINE
    }

    /// What tells the `sequence`th frame from the one that had its cell before, or from zeroes.
    #[inline]
    fn lap(sequence: u64) -> u8 {
        (sequence / Self::CELLS as u64 + 1) as u8
    }
}

/// A payload that starts here or later is outside the ring, at the place that the rest numbers.
const ELSEWHERE: usize = 0xff_ff00;

/// A cell's first word.
#[derive(Clone, Copy)]
struct Control {
    lap: u8,
    header_words: usize,
    payload_start: usize,
    payload_len: usize,
}

impl Control {
    #[inline]
    fn pack(self) -> u64 {
        u64::from(self.lap)
            | (self.header_words as u64) << 8
            | (self.payload_len as u64) << 16
            | (self.payload_start as u64) << 40
    }

    #[inline]
    fn unpack(word: u64) -> Self {
        Self {
            lap: word as u8,
            header_words: (word >> 8) as usize % (LINE / WORD),
            payload_len: (word >> 16) as usize & 0xff_ffff,
            payload_start: (word >> 40) as usize,
        }
    }
}
