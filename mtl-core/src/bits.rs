//! Match bits, and the rule by which a receive matches a message.

use std::fmt;

use crate::{Error, Result};

/// An endpoint's name for another process, or for itself. A job numbers its peers by rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer(pub u32);

impl Peer {
    /// Peers are numbered below this limit.
    pub const LIMIT: u32 = 1 << 24;

    /// The peer's number, for indexing a table.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {}", self.0)
    }
}

/// The 64 bits that a message is matched by.
///
/// | Bits | Owner |
/// |---|---|
/// | 63 | set on Matchwire's own traffic, and never ignored |
/// | 62–60 | the protocol, on the wire only; always zero in this type |
/// | 59–0 | the runtime; [`BitLayout`](crate::BitLayout) divides them for MPI |
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct MatchBits(u64);

impl MatchBits {
    /// The bits that a runtime owns.
    pub const RUNTIME: u64 = (1 << 60) - 1;
    const INTERNAL: u64 = 1 << 63;

    /// A runtime's bits. Any bit outside [`Self::RUNTIME`] is an error.
    #[inline]
    pub fn new(bits: u64) -> Result<Self> {
        if bits > Self::RUNTIME {
            return Err(Error::ReservedBits(bits));
        }
        Ok(Self(bits))
    }

    /// The same bits in the space kept for Matchwire's own layers, which no pattern built on
    /// [`Self::new`] can match.
    #[inline]
    pub const fn internal(self) -> Self {
        Self(self.0 | Self::INTERNAL)
    }

    /// The bits of a word that came off the wire, less its protocol field.
    #[inline]
    pub const fn from_wire(word: u64) -> Self {
        Self(word & (Self::RUNTIME | Self::INTERNAL))
    }

    /// All 64 bits.
    #[inline]
    pub const fn get(self) -> u64 {
        self.0
    }
}

impl fmt::Debug for MatchBits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#018x}", self.0)
    }
}

/// The messages that a receive or a probe accepts.
///
/// Two patterns are equal exactly when they accept the same messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pattern {
    bits: MatchBits,
    ignore: u64,
    /// A whole word, like the rest: copying a struct of mixed widths stalls the processor.
    peer: u64,
}

const ANY_PEER: u64 = u64::MAX;

impl Pattern {
    /// Messages from any peer that agree with `bits` wherever `ignore` is zero. Only a runtime's
    /// bits can be ignored, so `!0` stands for all of those.
    #[inline]
    pub const fn new(bits: MatchBits, ignore: u64) -> Self {
        let ignore = ignore & MatchBits::RUNTIME;
        Self { bits: MatchBits(bits.0 & !ignore), ignore, peer: ANY_PEER }
    }

    /// Messages from any peer with exactly these bits.
    #[inline]
    pub const fn exact(bits: MatchBits) -> Self {
        Self::new(bits, 0)
    }

    /// Narrows the pattern to one sender, whose death then fails the receive.
    #[inline]
    pub const fn sent_by(self, peer: Peer) -> Self {
        Self { peer: peer.0 as u64, ..self }
    }

    /// The matching rule.
    #[inline]
    pub fn matches(&self, sender: Peer, bits: MatchBits) -> bool {
        (bits.0 ^ self.bits.0) & !self.ignore == 0
            && (self.peer == ANY_PEER || self.peer == u64::from(sender.0))
    }

    /// The wanted bits, with the ignored ones zero.
    #[inline]
    pub const fn bits(&self) -> MatchBits {
        self.bits
    }

    /// The bits that are not compared.
    #[inline]
    pub const fn ignore(&self) -> u64 {
        self.ignore
    }

    /// The only sender accepted, if there is one.
    #[inline]
    pub const fn peer(&self) -> Option<Peer> {
        if self.peer == ANY_PEER { None } else { Some(Peer(self.peer as u32)) }
    }
}
