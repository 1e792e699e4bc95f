//! The receiving end of a ring.

use std::ops::Range;
use std::slice;
use std::sync::atomic::Ordering;

use datatype::cache;

use super::{Control, ELSEWHERE, LINE, Memory, WORD, nap};

/// A payload is polled so much at a time, and so many times. After a longer wait one crossing hardly
/// counts, and the caller may be a program that polls between bits of work.
const BYTES_PER_POLL: usize = 1 << 10;
const EAGER_POLLS: usize = 64;

/// A control word points outside the ring.
#[derive(Debug)]
pub(crate) struct Corrupt;

/// A header and a payload.
type Frame<'a> = (&'a [u64], &'a [u8]);

pub(crate) struct Reader<M> {
    memory: M,
    /// Frames handed out.
    read: u64,
    /// The position is published once it reaches this.
    publish_at: u64,
    /// What has been read of the data area since the last publication, in bytes of the wide one.
    unpublished: usize,
    /// Where the next payload will be if it is as long as the last.
    likely_payload: Range<usize>,
    /// How many polls have found nothing since the last frame.
    idle_polls: usize,
}

/// A control word that belongs to the reader's next frame.
#[derive(Clone, Copy)]
pub(crate) struct Arrival(u64);

impl Arrival {
    /// For a frame from [`Writer::push_elsewhere`](super::Writer::push_elsewhere): the place and the
    /// length of its payload, and the rest of it.
    #[inline(always)]
    pub fn elsewhere(self) -> Option<(u8, usize, Self)> {
        let control = Control::unpack(self.0);
        let place = control.payload_start.checked_sub(ELSEWHERE)?;
        let header = Control { payload_start: 0, payload_len: 0, ..control };
        Some((place as u8, control.payload_len, Self(header.pack())))
    }
}

impl<M: Memory> Reader<M> {
    const PUBLISH_EVERY: u64 = M::CELLS.div_ceil(8) as u64;

    /// `memory` must have had no other reader.
    pub fn new(memory: M) -> Self {
        Self {
            memory,
            read: 0,
            publish_at: Self::PUBLISH_EVERY,
            unpublished: 0,
            likely_payload: 0..0,
            idle_polls: 0,
        }
    }

    pub fn memory(&self) -> &M {
        &self.memory
    }

    /// How many frames have been taken.
    pub fn position(&self) -> u64 {
        self.read
    }

    #[inline(always)]
    pub fn peek(&self) -> Option<Arrival> {
        let word = self.memory.load(M::cell(self.read), Ordering::Acquire);
        (Control::unpack(word).lap == M::lap(self.read)).then_some(Arrival(word))
    }

    /// Asks for the bell at the next frame. After `false`, that frame may yet come without it.
    pub fn lie_down(&self) -> bool {
        nap::lie_down(&self.memory, M::READER_NAP)
    }

    #[inline(always)]
    pub fn expects_payload(&self) -> bool {
        !self.likely_payload.is_empty()
    }

    /// Polls the lines of a payload along with its cell, so that they cross together. That would
    /// slow a stream, so it is only for a caller that awaits a reply.
    #[inline]
    pub fn prefetch_likely_payload(&mut self) {
        if !self.expects_payload() {
            return;
        }
        let Range { start, end } = self.likely_payload;
        let at = start + self.idle_polls % (end - start).div_ceil(BYTES_PER_POLL) * BYTES_PER_POLL;
        cache::prefetch_all(self.memory.address(at), BYTES_PER_POLL.min(end - at));
        self.idle_polls += 1;
        if self.idle_polls == EAGER_POLLS {
            self.likely_payload.end = 0;
        }
    }

    /// The header and payload of the frame that `peek` has just found. Taking it shows that the
    /// ones before are done with.
    #[inline(always)]
    pub fn take(&mut self, Arrival(word): Arrival) -> Result<Frame<'_>, Corrupt> {
        let Control { header_words, payload_start, payload_len, .. } = Control::unpack(word);
        if payload_start + payload_len > M::WIDE.start + M::WIDE.len {
            return Err(Corrupt);
        }
        if self.read >= self.publish_at {
            self.memory.store(M::CONSUMED, self.read, Ordering::Release);
            nap::nudge(&self.memory, M::WRITER_NAP);
            (self.publish_at, self.unpublished) = (self.read + Self::PUBLISH_EVERY, 0);
        }
        self.likely_payload.end = 0;
        if payload_start >= M::NARROW.start {
            let next = payload_start + payload_len.next_multiple_of(LINE);
            self.idle_polls = 0;
            self.likely_payload = next..next + payload_len.min(M::NARROW.longest_payload());
            let weight =
                if payload_start < M::WIDE.start { M::WIDE.len / M::NARROW.len } else { 1 };
            self.unpublished += payload_len.next_multiple_of(LINE) * weight;
            if self.unpublished >= M::WIDE.len / 8 {
                self.publish_at = 0;
            }
        }
        let header_start = M::cell(self.read) + WORD;
        self.read += 1;

        // SAFETY: both ranges are inside the ring. The writer finished with them before it stored
        // the control word, and leaves them alone until a later call publishes a position past them.
        let (header, payload) = unsafe {
            let header = self.memory.bytes(header_start..header_start + header_words * WORD);
            (header, self.memory.bytes(payload_start..payload_start + payload_len))
        };
        // SAFETY: the memory is aligned to a word, and any bytes make words.
        Ok((unsafe { slice::from_raw_parts(header.as_ptr().cast(), header_words) }, payload))
    }
}
