//! The receiving end of a ring.

use std::sync::atomic::Ordering;

use mtl_core::MAX_HEADER_WORDS;

use super::{Control, LINE, Memory, WORD};

/// A control word points outside the ring.
#[derive(Debug)]
pub(crate) struct Corrupt;

/// A header and a payload.
type Frame<'a> = (&'a [u64], &'a [u8]);

pub(crate) struct Reader<M> {
    memory: M,
    /// Frames handed out.
    read: u64,
    /// The share of the ring that those since the last publication take up, in bytes of the wide area.
    unpublished: usize,
}

impl<M: Memory> Reader<M> {
    /// `memory` must have had no other reader.
    pub fn new(memory: M) -> Self {
        Self { memory, read: 0, unpublished: 0 }
    }

    pub fn memory(&self) -> &M {
        &self.memory
    }

    /// How many frames have been taken.
    pub fn position(&self) -> u64 {
        self.read
    }

    #[inline]
    pub fn has_frame(&self) -> bool {
        Control::unpack(self.memory.load(M::cell(self.read), Ordering::Relaxed)).lap
            == M::lap(self.read)
    }

    /// The next frame's header and payload. Taking it shows that the ones before are done with.
    #[inline]
    pub fn take(&mut self) -> Result<Option<Frame<'_>>, Corrupt> {
        let cell = M::cell(self.read);
        let Control { lap, header_words, payload_start, payload_len } =
            Control::unpack(self.memory.load(cell, Ordering::Acquire));
        if lap != M::lap(self.read) {
            return Ok(None);
        }
        if header_words > MAX_HEADER_WORDS
            || payload_start + payload_len > M::WIDE.start + M::WIDE.len
        {
            return Err(Corrupt);
        }

        if self.unpublished >= M::WIDE.len / 8 {
            self.memory.store(M::CONSUMED, self.read, Ordering::Release);
            self.unpublished = 0;
        }
        let weight = if payload_start < M::WIDE.start { M::WIDE.len / M::NARROW.len } else { 1 };
        self.unpublished +=
            (payload_len.next_multiple_of(LINE) * weight).max(M::WIDE.len / M::CELLS);
        self.read += 1;

        // SAFETY: both ranges are inside the ring. The writer finished with them before it stored
        // the control word, and leaves them alone until a later call publishes a position past them.
        let (header, payload) = unsafe {
            let header = self.memory.bytes(cell + WORD..cell + WORD + header_words * WORD);
            (header, self.memory.bytes(payload_start..payload_start + payload_len))
        };
        Ok(Some((bytemuck::cast_slice(header), payload)))
    }
}
