//! Shares out match bits and tokens among Matchwire's own layers.

use crate::{MatchBits, Token};

/// A layer that uses an endpoint beside the runtime that owns it.
///
/// Its messages match none of the runtime's patterns. Its tokens have the top bit set, so a runtime
/// that uses such a layer keeps its own below 2⁶³.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// Puts, gets and atomics.
    OneSided = 1,
    /// Collective operations.
    Collectives = 2,
    /// Exchanges of fields, and the building of their maps.
    Exchange = 3,
}

impl Service {
    /// The low bits, of match bits and of tokens, that are a service's to use.
    pub const ROOM: u64 = (1 << 56) - 1;

    /// Match bits of this service. `own` must be within [`Self::ROOM`].
    #[inline]
    pub const fn bits(self, own: u64) -> MatchBits {
        MatchBits::from_wire(self.token(own).0)
    }

    /// The service whose match bits these are.
    pub fn owning(bits: MatchBits) -> Option<Self> {
        [Self::OneSided, Self::Collectives, Self::Exchange]
            .into_iter()
            .find(|it| it.claim(Token(bits.get())).is_some())
    }

    /// A token of this service. `own` must be within [`Self::ROOM`].
    #[inline]
    pub const fn token(self, own: u64) -> Token {
        debug_assert!(own <= Self::ROOM);
        Token(1 << 63 | (self as u64) << 56 | own)
    }

    /// Whether the token is any service's.
    #[inline]
    pub const fn owns(token: Token) -> bool {
        token.0 >> 63 == 1
    }

    /// What was given to [`Self::token`], if the token is this service's.
    #[inline]
    pub const fn claim(self, token: Token) -> Option<u64> {
        if token.0 & !Self::ROOM == self.token(0).0 { Some(token.0 & Self::ROOM) } else { None }
    }
}
