//! The match bits of the exchange's messages.
//!
//! | Bits | Field | A receive ignores it |
//! |---|---|---|
//! | 55–24 | the number that the receiver knows the map by; in a notice, the sender | no |
//! | 23–8 | the [`Lane`] | no |
//! | 7–0 | a [`Note`] | yes |
//!
//! Messages that agree in the first two are told apart by their order.

use mtl_core::{MatchBits, Pattern, Peer, Service};

/// A member of a map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub peer: Peer,
    /// What it knows the map by.
    pub map: u32,
}

/// One of a map's independent streams of messages.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Lane(u16);

impl Lane {
    pub const NOTICES: Self = Self(0);
    pub const QUESTIONS: Self = Self(1);
    pub const ANSWERS: Self = Self(2);
    pub const FOR_EXCHANGERS: u64 = (1 << u16::BITS) - 3;

    /// Exchangers take the other lanes in turn. Also gives how often they have gone round.
    pub fn of_exchanger(ordinal: u64) -> (Self, u64) {
        (Self(3 + (ordinal % Self::FOR_EXCHANGERS) as u16), ordinal / Self::FOR_EXCHANGERS)
    }

    #[inline]
    pub fn bits(self, to: Address, note: Note) -> MatchBits {
        Service::Exchange.bits(u64::from(to.map) << 24 | u64::from(self.0) << 8 | u64::from(note.0))
    }

    #[inline]
    pub fn pattern(self, from: Peer, me: Address) -> Pattern {
        Pattern::new(self.bits(me, Note::FAILED), u8::MAX.into()).sent_by(from)
    }
}

/// What a message says of the call that sent it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Note(u8);

impl Note {
    /// The sender could not make the message, which is empty.
    pub const FAILED: Self = Self(0);
    pub const SETUP: Self = Self(1);

    /// With the message's length, it tells calls that differ apart, and the laps of a lane.
    #[inline]
    pub fn of_exchange(element: usize, levels: usize, lap: u64, is_reverse: bool) -> Self {
        let shape = (element % 127 + 31 * (levels % 127) + 57 * (lap % 127) as usize) % 127;
        Self(2 + 2 * shape as u8 + u8::from(is_reverse))
    }

    #[inline]
    pub fn of(bits: MatchBits) -> Self {
        Self(bits.get() as u8)
    }
}
