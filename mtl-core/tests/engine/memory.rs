//! A request's memory, with guard bytes around it and in its gaps.

use std::sync::Arc;

use datatype::{Layout, Plan};
use mtl_core::{RecvBuf, SendBuf};
use proptest::prelude::*;

const GUARD_LEN: usize = 8;
const BLANK: u8 = 0xff;

/// Blocks of bytes, each followed by a gap.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    blocks: usize,
    block_len: usize,
    gap: usize,
}

impl Shape {
    pub const fn contiguous(len: usize) -> Self {
        Self { blocks: len, block_len: 1, gap: 0 }
    }

    pub fn any() -> impl Strategy<Value = Self> {
        let strided = |(blocks, block_len, gap)| Self { blocks, block_len, gap };
        prop_oneof![
            1 => Just(Self::contiguous(0)),
            3 => (1..24_usize).prop_map(Self::contiguous),
            3 => (24..300_usize).prop_map(Self::contiguous),
            3 => (0..30_usize, 1..10_usize, 1..4_usize).prop_map(strided),
        ]
    }

    pub fn len(self) -> usize {
        self.blocks * self.block_len
    }

    fn plan(self) -> Arc<Plan> {
        let extent = (self.block_len + self.gap).cast_signed();
        Arc::new(Layout::bytes(self.block_len).resized(0, extent).unwrap().compile())
    }
}

/// The bytes of the message with this number. None of them is blank.
pub fn content(message: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| ((message * 37 + at * 11 + at / 251) % 251) as u8).collect()
}

pub struct Memory {
    bytes: Vec<u8>,
    pub shape: Shape,
}

impl Memory {
    /// Blank memory, but for as much of `content` as fits.
    pub fn new(shape: Shape, content: &[u8]) -> Self {
        let mut bytes = vec![BLANK; 2 * GUARD_LEN + shape.blocks * (shape.block_len + shape.gap)];
        for (at, &byte) in content.iter().take(shape.len()).enumerate() {
            bytes[GUARD_LEN + at + at / shape.block_len * shape.gap] = byte;
        }
        Self { bytes, shape }
    }

    #[track_caller]
    pub fn assert_holds(&self, content: &[u8]) {
        assert_eq!(self.bytes, Self::new(self.shape, content).bytes);
    }

    #[track_caller]
    pub fn assert_guarded(&self) {
        let (before, after) = (self.bytes.first_chunk(), self.bytes.last_chunk());
        assert_eq!([before, after], [Some(&[BLANK; GUARD_LEN]); 2]);
    }

    pub fn wipe(&mut self) {
        self.bytes.fill(BLANK);
    }

    /// # Safety
    ///
    /// The memory must be left alone, and kept, for as long as the request uses it.
    pub unsafe fn send_buf(&self) -> SendBuf {
        let base = self.bytes.as_ptr().wrapping_add(GUARD_LEN);
        // SAFETY: the shape lies between the guards, and the caller keeps it there.
        unsafe { SendBuf::from_plan(base, self.shape.plan(), self.shape.blocks) }
    }

    /// # Safety
    ///
    /// As for [`Self::send_buf`].
    pub unsafe fn recv_buf(&mut self) -> RecvBuf {
        let base = self.bytes.as_mut_ptr().wrapping_add(GUARD_LEN);
        // SAFETY: as in `send_buf`.
        unsafe { RecvBuf::from_plan(base, self.shape.plan(), self.shape.blocks) }
    }
}
