//! Blocks of shared memory that carry long payloads back and forth between two processes.
//!
//! Reading a line takes it from the writer's cache, and writing it again has to fetch it back. That
//! costs as much as the read, so where traffic goes both ways, the reader keeps the block and sends
//! its own next payload in it. A block changes hands only with a frame. When all are on one side,
//! as in a one-way stream, payloads go through the ring.

use mtl_core::Piece;

use crate::cpu;
use crate::ring::Memory;
use crate::segment::Segment;

/// How many a wide ring brings with it, in its own segment. With any more, a rank with two neighbours
/// could touch over 4 MiB.
const BLOCKS: u32 = 24;
/// The numbers that each segment of a pair has for them.
const PER_SEGMENT: u32 = u64::BITS / 2;
pub(crate) const LEN: usize = 16 << 10;
const START: usize = Segment::WIDE.start + Segment::WIDE.len;
pub(crate) const END: usize = START + BLOCKS as usize * LEN;

/// The two segments that join this process to a peer, as far as they exist.
#[derive(Clone, Copy)]
pub(crate) struct Pair<'a> {
    pub outgoing: Option<&'a Segment>,
    pub incoming: Option<&'a Segment>,
}

impl Pair<'_> {
    /// The memory of a payload that starts at a block, and a bit for each block that it takes.
    fn place(self, first: u32, len: usize) -> Option<(*mut [u8], u64)> {
        let segment = (*[self.incoming, self.outgoing].get((first / PER_SEGMENT) as usize)?)?;
        let start = START + (first % PER_SEGMENT) as usize * LEN;
        (start + len <= END).then(|| (segment.slice(start..start + len), run(len) << first))
    }
}

fn run(len: usize) -> u64 {
    (1 << len.div_ceil(LEN)) - 1
}

/// The blocks of one pair that are on this side: first those in the incoming segment, then those in
/// the outgoing one.
#[derive(Clone, Copy, Default)]
pub(crate) struct Shuttles(u64);

impl Shuttles {
    /// Adds those of the outgoing segment. It must be called once at most.
    pub fn launch(&mut self) {
        self.0 |= ((1 << BLOCKS) - 1) << PER_SEGMENT;
    }

    /// Copies a payload into a run of blocks, if there is one, and returns the number of the first.
    /// The caller must send it.
    ///
    /// It takes the lowest run, so that a pair keeps to a few blocks, and a message's fragments
    /// adjoin: the processor then reads ahead into the next.
    pub fn load(&mut self, pair: Pair<'_>, payload: Piece<'_>) -> Option<u8> {
        let starts = (0..payload.len().div_ceil(LEN)).fold(u64::MAX, |all, at| all & self.0 >> at);
        let fit = |from: u32| {
            let first = from + (starts >> from).trailing_zeros();
            Some((first, pair.place(first, payload.len())?))
        };
        // A run that starts late in one segment does not go on into the other.
        let (first, (memory, blocks)) = fit(0).or_else(|| fit(PER_SEGMENT))?;
        self.0 &= !blocks;
        // SAFETY: the blocks are on this side, and what `unload` lent of them has come back.
        cpu::fill_shared(unsafe { &mut *memory }, payload);
        Some(first as u8)
    }

    /// Takes in the blocks from the one that the peer knows by `number`, and lends their payload.
    /// `None` means that the peer has named one which it cannot have had.
    pub fn unload(&mut self, pair: Pair<'_>, number: u8, len: usize) -> Option<*const [u8]> {
        let (memory, blocks) = pair.place(u32::from(number) ^ PER_SEGMENT, len)?;
        (self.0 & blocks == 0).then(|| self.0 |= blocks)?;
        Some(memory)
    }
}

#[cfg(test)]
mod tests {
    use mtl_core::SendBuf;

    use super::*;

    #[test]
    fn a_reply_goes_in_the_block_that_came_and_false_blocks_are_refused() {
        let (segment, file) = Segment::create(crate::bell::no_bell()).unwrap();
        let mapped_there = Segment::open(&file, crate::bell::no_bell()).unwrap();
        let here = Pair { outgoing: Some(&segment), incoming: None };
        let there = Pair { outgoing: None, incoming: Some(&mapped_there) };
        let (mut ours, mut theirs) = <(Shuttles, Shuttles)>::default();
        let text = |text: &[u8]| SendBuf::from(text.to_vec());
        // SAFETY: the segment is mapped, and nothing writes to it meanwhile.
        let read = |payload: Option<*const [u8]>| unsafe { &*payload.unwrap() }.to_vec();
        ours.launch();

        let out = ours.load(here, text(b"ping").piece(0..4)).unwrap();
        assert_eq!(read(theirs.unload(there, out, 4)), b"ping");
        for (number, len) in [(out, 4), (55, LEN + 1), (56, 4), (0, 4), (64, 4)] {
            assert!(theirs.unload(there, number, len).is_none());
        }
        let back = theirs.load(there, text(b"pong").piece(0..4)).unwrap();
        assert!(theirs.load(there, text(b"more").piece(0..4)).is_none());
        assert_eq!(read(ours.unload(here, back, 4)), b"pong");
    }
}
