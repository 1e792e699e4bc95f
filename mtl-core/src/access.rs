//! Remote memory access, which a back end may offer besides messages.

use crate::{RecvBuf, Remote, SendBuf};

/// How a peer's memory can be reached without its help.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// It cannot.
    Messages,
    /// By mapping it, as the peer is on this host.
    SharedMemory,
    /// By [`Mtl::access`](crate::Mtl::access).
    Card,
}

/// Memory that [`Mtl::open_window`](crate::Mtl::open_window) has opened to peers' cards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The endpoint's own name for it.
    pub id: usize,
    /// What peers reach its first byte by. They add an offset to the address.
    pub remote: Remote,
    /// Whether every peer, this endpoint included, can apply every 64-bit [`Atomic`] to it through
    /// the card. Those are atomic with each other, and not with the processor's.
    pub has_atomics: bool,
    /// The same for 32-bit ones. It implies `has_atomics`.
    pub has_narrow_atomics: bool,
}

/// One operation on a peer's window. The buffers are contiguous and not empty.
#[derive(Debug)]
pub enum Access {
    /// Writes the bytes there.
    Put(SendBuf),
    /// Fills the buffer from there.
    Get(RecvBuf),
    /// Changes an aligned word there, and fills the buffer, of its width, with its old value.
    Atomic(Atomic, RecvBuf),
}

impl Access {
    /// The local memory, if it is contiguous and not empty.
    #[inline]
    pub fn memory(&self) -> Option<*mut [u8]> {
        let memory = match self {
            Self::Put(data) => data.contiguous(data.len()),
            Self::Get(buffer) | Self::Atomic(_, buffer) => buffer.contiguous(buffer.capacity()),
        };
        memory.filter(|memory| !memory.is_empty())
    }
}

/// What an [`Atomic`] makes of a word and its operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
#[allow(missing_docs)]
pub enum AtomicOp {
    /// It wraps around.
    Add,
    And,
    Or,
    Xor,
    SignedMin,
    SignedMax,
    UnsignedMin,
    UnsignedMax,
    Swap,
    /// Swaps if the word equals [`Atomic::expected`].
    CompareSwap,
    /// Leaves the word as it is.
    Load,
}

impl AtomicOp {
    /// Each is at the index that is its number.
    pub const ALL: [Self; 11] = [
        Self::Add,
        Self::And,
        Self::Or,
        Self::Xor,
        Self::SignedMin,
        Self::SignedMax,
        Self::UnsignedMin,
        Self::UnsignedMax,
        Self::Swap,
        Self::CompareSwap,
        Self::Load,
    ];
}

/// A change to one word. A 32-bit value lies in the low half of a `u64`, whose high half is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    /// The operation.
    pub op: AtomicOp,
    /// Whether the word has 64 bits, or else 32.
    pub is_wide: bool,
    /// What the word is combined with, or replaced by.
    pub operand: u64,
    /// What [`AtomicOp::CompareSwap`] compares with.
    pub expected: u64,
}

impl Atomic {
    /// The word's length in bytes.
    #[inline]
    pub const fn width(&self) -> usize {
        if self.is_wide { 8 } else { 4 }
    }

    /// The word's new value.
    #[inline]
    pub fn apply(&self, old: u64) -> u64 {
        let unused = 64 - 8 * self.width() as u32;
        let (operand, signed) = (self.operand, |word: &u64| (word << unused).cast_signed());
        let new = match self.op {
            AtomicOp::Add => old.wrapping_add(operand),
            AtomicOp::And => old & operand,
            AtomicOp::Or => old | operand,
            AtomicOp::Xor => old ^ operand,
            AtomicOp::SignedMin => std::cmp::min_by_key(old, operand, signed),
            AtomicOp::SignedMax => std::cmp::max_by_key(old, operand, signed),
            AtomicOp::UnsignedMin => old.min(operand),
            AtomicOp::UnsignedMax => old.max(operand),
            AtomicOp::Swap => operand,
            AtomicOp::CompareSwap if old == self.expected => operand,
            AtomicOp::CompareSwap | AtomicOp::Load => old,
        };
        new & u64::MAX >> unused
    }
}
