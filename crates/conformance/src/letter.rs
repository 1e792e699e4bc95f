//! A message that its receiver can check without a copy of it.

use mtl_core::{MatchBits, Pattern, Peer, SendMode, Status};

/// All that is needed to send a message, or to expect it.
#[derive(Clone, Copy, Debug)]
pub struct Letter {
    pub bits: MatchBits,
    pub len: usize,
    pub mode: SendMode,
    /// Tells apart the bytes of letters that are otherwise alike.
    pub number: usize,
}

pub fn bits(bits: u64) -> MatchBits {
    MatchBits::new(bits).expect("the bits are a runtime's")
}

/// Accepts every message of a runtime's.
pub fn anything() -> Pattern {
    Pattern::new(MatchBits::default(), !0)
}

impl Letter {
    pub fn new(tag: u64, len: usize) -> Self {
        Self { bits: bits(tag), len, mode: SendMode::Standard, number: 0 }
    }

    pub fn with_bits(self, bits: MatchBits) -> Self {
        Self { bits, ..self }
    }

    pub fn in_mode(self, mode: SendMode) -> Self {
        Self { mode, ..self }
    }

    pub fn numbered(self, number: usize) -> Self {
        Self { number, ..self }
    }

    pub fn pattern(self) -> Pattern {
        Pattern::exact(self.bits)
    }

    pub fn status(self, peer: Peer) -> Status {
        Status { peer, bits: self.bits, len: self.len }
    }

    /// The bytes, which depend on the sender too.
    pub fn content(self, from: Peer) -> Content {
        let traits = [self.bits.get(), self.len as u64, self.number as u64, from.0.into()];
        Content(traits.into_iter().fold(1, |seed, word| mix(seed ^ word)))
    }
}

/// An endless stream of bytes that does not repeat, so that a misplaced fragment shows.
#[derive(Clone, Copy)]
pub struct Content(u64);

impl Content {
    /// The eight bytes from `8 * index` on.
    #[inline]
    pub fn word(self, index: usize) -> [u8; 8] {
        mix(self.0.wrapping_add(index as u64)).to_le_bytes()
    }

    #[inline]
    pub fn byte(self, at: usize) -> u8 {
        self.word(at / 8)[at % 8]
    }
}

#[inline]
fn mix(word: u64) -> u64 {
    let product = word.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}
