//! The match bits of a collective's messages.
//!
//! | Bits | Field | A receive ignores it |
//! |---|---|---|
//! | 55–32 | the context that sender and receiver know the group by | no |
//! | 31–26 | the sequence number, which wraps | no |
//! | 25–24 | the track, or [`ROLL_CALL`] | no |
//! | 23–0 | a [`Note`] | yes |
//!
//! Messages that agree in the first three are told apart by their order.

/// Contexts below this are the caller's, and as many above it are chosen for the caller.
pub const CONTEXTS: u32 = 1 << 23;
/// So many collectives of a group can run at once, and later ones wait for their number.
pub const SEQUENCES: u32 = 1 << 6;
/// A note can name a position below this.
pub const MEMBERS: u32 = 1 << 21;
/// A call's signature is below this.
pub const SIGNATURES: u32 = 1 << 22;
/// The roll call keeps apart from the tracks, where a death can leave messages over.
pub const ROLL_CALL: usize = 3;
/// The bits of the note.
pub const NOTE: u64 = (1 << 24) - 1;

pub fn context(context: u32) -> u64 {
    u64::from(context) << 32
}

#[inline]
pub fn stream(sequence: u32, track: usize) -> u64 {
    u64::from(sequence) << 26 | (track as u64) << 24
}

/// The track of a message with these bits.
pub fn track(bits: u64) -> usize {
    (bits >> 24) as usize % 4
}

/// What a message says of its sender. All but `Data` are empty. The first two have the call's
/// signature, and the rest name a position in the group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    /// All is well.
    Data(u32),
    /// An operation has panicked in the roll call, which can still compare the calls.
    Spoilt(u32),
    Failed(u32),
    Disagreed(u32),
    Refused(u32),
    /// The sender has nothing more on this track, on account of that member.
    Withdrawn(u32),
}

impl Note {
    #[inline]
    pub fn bits(self) -> u64 {
        let naming = |kind, member| 2 * SIGNATURES + kind * MEMBERS + member;
        u64::from(match self {
            Self::Data(signature) => signature,
            Self::Spoilt(signature) => SIGNATURES + signature,
            Self::Failed(member) => naming(0, member),
            Self::Disagreed(member) => naming(1, member),
            Self::Refused(member) => naming(2, member),
            Self::Withdrawn(member) => naming(3, member),
        })
    }

    pub fn parse(bits: u64) -> Self {
        let note = (bits & NOTE) as u32;
        let naming = [Self::Failed, Self::Disagreed, Self::Refused, Self::Withdrawn];
        match note / SIGNATURES {
            0 => Self::Data(note),
            1 => Self::Spoilt(note % SIGNATURES),
            _ => naming[(note / MEMBERS) as usize % 4](note % MEMBERS),
        }
    }

    /// The member that it blames.
    pub fn culprit(self) -> Option<u32> {
        match self {
            Self::Data(_) | Self::Spoilt(_) => None,
            Self::Failed(member)
            | Self::Disagreed(member)
            | Self::Refused(member)
            | Self::Withdrawn(member) => Some(member),
        }
    }

    /// Whether it shows that no member can pass the roll call.
    pub fn calls_off(self) -> bool {
        matches!(self, Self::Disagreed(_) | Self::Refused(_))
    }

    /// Of two notes, a member passes on the graver.
    pub fn gravity(self) -> u8 {
        u8::from(self.culprit().is_some()) + u8::from(self.calls_off())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bits_are_one_note() {
        assert!((0..=NOTE).all(|bits| Note::parse(!NOTE | bits).bits() == bits));
    }
}
