//! The headers of frames.
//!
//! Bits 62–60 of the first word name the protocol, and the rest of it is the match bits. With no
//! protocol, the word is the number of a frame that belongs to a message already under way.

use bitflags::bitflags;

use crate::{Link, MatchBits, Peer, Piece, Remote};

/// Endpoints of different versions refuse each other's addresses.
pub(crate) const VERSION: u16 = 1;

bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Protocol: u64 {
        const SHORT = 0x1 << 60;
        const LONG = 0x2 << 60;
        const READY = 0x4 << 60;
    }
}

const MORE: u64 = 1;
const MATCHED: u64 = 2;
const DATA: u64 = 3;
const DECLINED: u64 = 4;
const STARVED: u64 = 5;
const CREDIT: u64 = 6;
const RELIEF: u64 = 7;
const WRITTEN: u64 = 8;

/// Stands where a handle would, in an eager message that wants no answer.
const NO_ANSWER: u64 = u64::MAX;

/// `send` and `receive` are handles of requests, meaningful to the side that made them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Header {
    /// Opens an eager message. If the payload is shorter than `len`, `More` frames follow.
    Eager { protocol: Protocol, bits: MatchBits, len: usize, answer: Option<u64> },
    /// Continues the sender's latest eager message.
    More,
    /// The envelope of a message whose payload stays with the sender.
    Announce { bits: MatchBits, len: usize, send: u64 },
    /// A receive has taken the message, and wants this much of the payload, which may be put at `target`.
    Matched { send: u64, receive: u64, wanted: usize, target: Option<Remote> },
    /// The next part of the payload that `Matched` asked for.
    Data { receive: u64 },
    /// All that `Matched` asked for has been put at its target.
    Written { receive: u64 },
    /// The receiver is finalizing, and will never take the message.
    Declined { send: u64 },
    /// The sender needs this much credit for its next message.
    Starved { need: usize },
    /// More credit, on the receiver's own accord.
    Credit { bytes: usize },
    /// The answer to `Starved`: more credit, and whether it meets the need.
    Relief { bytes: usize, enough: bool },
}

impl Header {
    /// Hands the frame to the link, and returns whether the link had room.
    #[inline(always)]
    pub(crate) fn send(self, link: &mut impl Link, to: Peer, payload: Piece<'_>) -> bool {
        let (words, count) = match self {
            // The commonest frame leaves as much of a cache line as it can to the payload.
            Self::Eager { protocol, bits, len, answer: None } if len == payload.len() => {
                return link.send(to, &[protocol.bits() | bits.get()], payload);
            }
            Self::Eager { protocol, bits, len, answer } => {
                ([protocol.bits() | bits.get(), len as u64, answer.unwrap_or(NO_ANSWER), 0], 3)
            }
            Self::More => ([MORE, 0, 0, 0], 1),
            Self::Announce { bits, len, send } => {
                ([Protocol::LONG.bits() | bits.get(), len as u64, send, 0], 3)
            }
            Self::Matched { send, receive, wanted, target: Some(Remote { address, key }) } => {
                return link.send(
                    to,
                    &[MATCHED, send, receive, wanted as u64, address, key],
                    payload,
                );
            }
            Self::Matched { send, receive, wanted, .. } => {
                ([MATCHED, send, receive, wanted as u64], 4)
            }
            Self::Written { receive } => ([WRITTEN, receive, 0, 0], 2),
            Self::Data { receive } => ([DATA, receive, 0, 0], 2),
            Self::Declined { send } => ([DECLINED, send, 0, 0], 2),
            Self::Starved { need } => ([STARVED, need as u64, 0, 0], 2),
            Self::Credit { bytes } => ([CREDIT, bytes as u64, 0, 0], 2),
            Self::Relief { bytes, enough } => ([RELIEF, bytes as u64, enough.into(), 0], 3),
        };
        link.send(to, &words[..count], payload)
    }

    /// The bits of the commonest frame: a whole eager message that wants no answer.
    #[inline(always)]
    pub(crate) fn parse_whole(words: &[u64]) -> Option<MatchBits> {
        let &[word] = words else { return None };
        matches!(Protocol::from_bits_truncate(word), Protocol::SHORT | Protocol::READY)
            .then(|| MatchBits::from_wire(word))
    }

    /// Any other header, or `None` if the words are no header of this version.
    #[inline]
    pub(crate) fn parse(words: &[u64], payload_len: usize) -> Option<Self> {
        let (&first, rest) = words.split_first()?;
        let (protocol, bits) = (Protocol::from_bits_truncate(first), MatchBits::from_wire(first));
        let size = |word: u64| usize::try_from(word).ok();
        Some(match (protocol, rest) {
            (Protocol::SHORT | Protocol::READY, &[len, send]) => Self::Eager {
                protocol,
                bits,
                len: size(len).filter(|&len| len >= payload_len)?,
                answer: (send != NO_ANSWER).then_some(send),
            },
            (Protocol::LONG, &[len, send]) => Self::Announce { bits, len: size(len)?, send },
            _ => match *words {
                [MORE] => Self::More,
                [MATCHED, send, receive, wanted] => {
                    Self::Matched { send, receive, wanted: size(wanted)?, target: None }
                }
                [MATCHED, send, receive, wanted, address, key] => Self::Matched {
                    send,
                    receive,
                    wanted: size(wanted)?,
                    target: Some(Remote { address, key }),
                },
                [WRITTEN, receive] => Self::Written { receive },
                [DATA, receive] => Self::Data { receive },
                [DECLINED, send] => Self::Declined { send },
                [STARVED, need] => Self::Starved { need: size(need)? },
                [CREDIT, bytes] => Self::Credit { bytes: size(bytes)? },
                [RELIEF, bytes, enough] => {
                    Self::Relief { bytes: size(bytes)?, enough: enough != 0 }
                }
                _ => return None,
            },
        })
    }
}
