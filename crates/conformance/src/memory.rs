//! A message's memory, with guard bytes around it and in its gaps.

use std::ptr;
use std::sync::Arc;

use datatype::{Layout, Plan};
use mtl_core::{RecvBuf, SendBuf};

use crate::letter::Content;

const GUARD_LEN: usize = 32;
const BLANK: u8 = 0xa5;

/// How a message lies in memory.
#[derive(Clone, Copy, Debug)]
pub enum Shape {
    /// In one piece, this many bytes past an aligned address. With no bytes, at the null pointer.
    Contiguous { skew: usize },
    /// In blocks, each followed by a gap.
    Strided { block_len: usize, gap: usize },
}

pub struct Memory {
    bytes: Vec<u8>,
    shape: Shape,
    len: usize,
}

impl Memory {
    pub fn new(len: usize) -> Self {
        Self::shaped(len, Shape::Contiguous { skew: 0 })
    }

    /// Blank room for `len` bytes, which must be a whole number of blocks.
    pub fn shaped(len: usize, shape: Shape) -> Self {
        let mut memory = Self { bytes: Vec::new(), shape, len };
        memory.bytes = vec![BLANK; memory.position(len) + GUARD_LEN];
        memory
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// All the bytes, the guards included.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    pub fn wipe(&mut self) {
        self.bytes.fill(BLANK);
    }

    pub fn filled(mut self, content: Content) -> Self {
        let (start, words) = (self.position(0), self.whole_words(self.len));
        for (index, word) in self.bytes[start..].as_chunks_mut().0[..words].iter_mut().enumerate() {
            *word = content.word(index);
        }
        for at in 8 * words..self.len {
            let position = self.position(at);
            self.bytes[position] = content.byte(at);
        }
        self
    }

    /// The first of `len` bytes that differs from `content`.
    pub fn first_wrong_byte(&self, content: Content, len: usize) -> Option<usize> {
        let words = &self.bytes[self.position(0)..].as_chunks().0[..self.whole_words(len)];
        let sound = words.iter().enumerate().take_while(|&(at, word)| *word == content.word(at));
        (8 * sound.count()..len).find(|&at| self.bytes[self.position(at)] != content.byte(at))
    }

    /// Whether all is blank but the places of the message's first `len` bytes.
    pub fn is_blank_beyond(&self, len: usize) -> bool {
        let is_blank = |bytes: &[u8]| bytes.iter().all(|&byte| byte == BLANK);
        let (start, end) = (self.position(0), self.position(len));
        let gaps_are_blank = match self.shape {
            Shape::Contiguous { .. } => true,
            Shape::Strided { block_len, gap } => self.bytes[start..end]
                .chunks_exact(block_len + gap)
                .all(|element| is_blank(&element[block_len..])),
        };
        is_blank(&self.bytes[..start]) && gaps_are_blank && is_blank(&self.bytes[end..])
    }

    /// # Safety
    ///
    /// The memory must be kept, unchanged, for as long as the buffer is used.
    pub unsafe fn send_buf(&self) -> SendBuf {
        let base = self.bytes.as_ptr().wrapping_add(self.position(0));
        // SAFETY: the message lies between the guards, and the caller keeps it there.
        unsafe {
            match self.plan() {
                Some((plan, count)) => SendBuf::from_plan(base, plan, count),
                None if self.len == 0 => SendBuf::from_raw(ptr::null(), 0),
                None => SendBuf::from_raw(base, self.len),
            }
        }
    }

    /// # Safety
    ///
    /// The memory must be kept, untouched, for as long as the buffer is used.
    pub unsafe fn recv_buf(&mut self) -> RecvBuf {
        let base = self.bytes.as_mut_ptr().wrapping_add(self.position(0));
        // SAFETY: as in `send_buf`.
        unsafe {
            match self.plan() {
                Some((plan, count)) => RecvBuf::from_plan(base, plan, count),
                None if self.len == 0 => RecvBuf::from_raw(ptr::null_mut(), 0),
                None => RecvBuf::from_raw(base, self.len),
            }
        }
    }

    fn plan(&self) -> Option<(Arc<Plan>, usize)> {
        let Shape::Strided { block_len, gap } = self.shape else { return None };
        assert!(self.len.is_multiple_of(block_len));
        let element = Layout::bytes(block_len).resized(0, (block_len + gap).cast_signed());
        Some((Arc::new(element.expect("the block is small").compile()), self.len / block_len))
    }

    /// Where a byte of the message lies in `bytes`.
    #[inline]
    fn position(&self, at: usize) -> usize {
        match self.shape {
            Shape::Contiguous { skew } => GUARD_LEN + skew + at,
            Shape::Strided { block_len, gap } => GUARD_LEN + at + at / block_len * gap,
        }
    }

    /// How many words of the first `len` bytes can be handled whole, which is quicker.
    fn whole_words(&self, len: usize) -> usize {
        if matches!(self.shape, Shape::Contiguous { .. }) { len / 8 } else { 0 }
    }
}
