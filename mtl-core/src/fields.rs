//! MPI's view of the match bits: a context, a source rank and a tag.

use std::fmt;

use crate::{Error, MatchBits, Pattern, Peer, Result};

/// A process's position in its job or communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rank(pub u32);

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A job numbers its peers by rank.
impl From<Rank> for Peer {
    #[inline]
    fn from(rank: Rank) -> Self {
        Self(rank.0)
    }
}

/// A message's tag. Negative tags belong to collectives, and never match a wildcard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(pub i32);

/// A communicator's number. Messages never match across contexts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Context(pub u32);

const TAG_BITS: u32 = 32;
const SHARED_BITS: u32 = 28;
const ANY_TAG: u64 = i32::MAX as u64;

/// Divides a runtime's 60 bits into context, source rank and tag, from high to low.
///
/// The tag has 32 bits, and the other two share 28: by default 12 and 16.
///
/// ```
/// use mtl_core::{BitLayout, Context, Peer, Rank, Tag};
///
/// let layout = BitLayout::default();
/// let any = layout.pattern(Context(1), None, None)?;
/// assert!(any.matches(Peer(3), layout.bits(Context(1), Rank(3), Tag(7))?));
/// assert!(!any.matches(Peer(3), layout.bits(Context(1), Rank(3), Tag(-7))?));
/// assert!(layout.bits(Context(4096), Rank(3), Tag(7)).is_err());
/// # Ok::<(), mtl_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BitLayout {
    ranks: u32,
    contexts: u32,
}

impl Default for BitLayout {
    fn default() -> Self {
        Self { ranks: 1 << 16, contexts: 1 << 12 }
    }
}

impl BitLayout {
    /// The layout with the most contexts that has room for `ranks` ranks.
    pub fn for_ranks(ranks: u32) -> Result<Self> {
        let most = 1 << SHARED_BITS;
        if ranks > most {
            return Err(Error::out_of_range("job size", ranks, most + 1));
        }
        let ranks = ranks.next_power_of_two();
        Ok(Self { ranks, contexts: most / ranks })
    }

    /// How many ranks fit.
    #[inline]
    pub const fn ranks(self) -> u32 {
        self.ranks
    }

    /// How many contexts fit.
    #[inline]
    pub const fn contexts(self) -> u32 {
        self.contexts
    }

    /// The bits of a message. A context or a rank that does not fit is an error.
    #[inline(always)]
    pub fn bits(self, context: Context, source: Rank, tag: Tag) -> Result<MatchBits> {
        if context.0 >= self.contexts() {
            return Err(Error::out_of_range("context", context.0, self.contexts()));
        }
        if source.0 >= self.ranks() {
            return Err(Error::out_of_range("rank", source.0, self.ranks()));
        }
        let upper = u64::from(context.0 * self.ranks + source.0);
        Ok(MatchBits::from_wire(upper << TAG_BITS | u64::from(tag.0.cast_unsigned())))
    }

    /// The pattern of a receive, with `None` for any source or any tag that is not negative.
    #[inline(always)]
    pub fn pattern(
        self,
        context: Context,
        source: Option<Rank>,
        tag: Option<Tag>,
    ) -> Result<Pattern> {
        let bits = self.bits(context, source.unwrap_or(Rank(0)), tag.unwrap_or(Tag(0)))?;
        let any_source = u64::from(self.ranks() - 1) << TAG_BITS;
        Ok(Pattern::new(bits, source.map_or(any_source, |_| 0) | tag.map_or(ANY_TAG, |_| 0)))
    }

    /// The context in `bits`.
    pub const fn context(self, bits: MatchBits) -> Context {
        Context(((bits.get() & MatchBits::RUNTIME) >> TAG_BITS) as u32 / self.ranks())
    }

    /// The source rank in `bits`.
    #[inline]
    pub const fn source(self, bits: MatchBits) -> Rank {
        Rank((bits.get() >> TAG_BITS) as u32 & (self.ranks() - 1))
    }

    /// The tag in `bits`.
    #[inline]
    pub const fn tag(self, bits: MatchBits) -> Tag {
        Tag(bits.get() as i32)
    }
}
