//! What ranks and the launcher say to each other: one request and one reply for each round.
//!
//! Both are made of little-endian 32-bit words, and byte strings that a word gives the length of.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crate::MAX_CONTRIBUTION;

/// Opens each request. The last byte is the protocol's version.
const MAGIC: u32 = u32::from_le_bytes(*b"MWL1");
const NO_TIMEOUT: u32 = u32::MAX;

/// Abstract sockets have no permissions, so each side checks who the other is.
pub(crate) fn is_same_user(peer: &UnixStream) -> bool {
    rustix::net::sockopt::socket_peercred(peer)
        .is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}

/// A rank's arrival in a round.
pub(crate) struct Request {
    pub rank: u32,
    pub timeout: Option<Duration>,
    pub contribution: Vec<u8>,
}

impl Request {
    pub fn encode(&self) -> Vec<u8> {
        let millis = self.timeout.and_then(|timeout| timeout.as_millis().try_into().ok());
        let mut bytes = words([MAGIC, self.rank, millis.unwrap_or(NO_TIMEOUT)]);
        put_string(&mut bytes, &self.contribution);
        bytes
    }

    /// The request that `bytes` holds, or `None` if more of it is to come.
    pub fn decode(mut bytes: &[u8], size: u32) -> io::Result<Option<Self>> {
        const HEADER: usize = 16;
        if bytes.len() < HEADER {
            return Ok(None);
        }
        if word(&mut bytes)? != MAGIC {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let (rank, millis) = (word_below(&mut bytes, size)?, word(&mut bytes)?);
        let timeout = (millis != NO_TIMEOUT).then(|| Duration::from_millis(millis.into()));
        let complete = string_len(&mut bytes)? <= bytes.len();
        Ok(complete.then(|| Self { rank, timeout, contribution: bytes.to_vec() }))
    }
}

/// How a round ended for a rank.
pub(crate) enum Reply {
    Gathered(Vec<Vec<u8>>),
    Exited(u32),
    TimedOut(Vec<u32>, Duration),
    Duplicate(u32),
    /// The request made no sense. This reply keeps its number in every version.
    Refused,
}

impl Reply {
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Refused => words([0]),
            Self::Gathered(all) => all.iter().fold(words([1]), |mut bytes, contribution| {
                put_string(&mut bytes, contribution);
                bytes
            }),
            Self::Exited(rank) => words([2, *rank]),
            Self::TimedOut(ranks, timeout) => {
                let header = [3, timeout.as_millis() as u32, ranks.len() as u32];
                words(header.into_iter().chain(ranks.iter().copied()))
            }
            Self::Duplicate(rank) => words([4, *rank]),
        }
    }

    pub fn read(from: &mut impl Read, size: u32) -> io::Result<Self> {
        Ok(match word_below(from, 5)? {
            0 => Self::Refused,
            1 => Self::Gathered((0..size).map(|_| string(from)).collect::<Result<_, _>>()?),
            2 => Self::Exited(word_below(from, size)?),
            3 => {
                let timeout = Duration::from_millis(word(from)?.into());
                let ranks = (0..word_below(from, size)?).map(|_| word_below(from, size));
                Self::TimedOut(ranks.collect::<Result<_, _>>()?, timeout)
            }
            _ => Self::Duplicate(word_below(from, size)?),
        })
    }
}

fn words(words: impl IntoIterator<Item = u32>) -> Vec<u8> {
    words.into_iter().flat_map(u32::to_le_bytes).collect()
}

fn put_string(bytes: &mut Vec<u8>, string: &[u8]) {
    bytes.extend((string.len() as u32).to_le_bytes());
    bytes.extend(string);
}

fn word(from: &mut impl Read) -> io::Result<u32> {
    let mut bytes = [0; 4];
    from.read_exact(&mut bytes)?;
    Ok(u32::from_le_bytes(bytes))
}

fn word_below(from: &mut impl Read, limit: u32) -> io::Result<u32> {
    match word(from)? {
        word if word < limit => Ok(word),
        word => Err(io::Error::other(format!("a message holds {word} where under {limit} fits"))),
    }
}

fn string_len(from: &mut impl Read) -> io::Result<usize> {
    Ok(word_below(from, MAX_CONTRIBUTION as u32 + 1)? as usize)
}

fn string(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; string_len(from)?];
    from.read_exact(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_decoded_only_when_whole() {
        let bytes = Request { rank: 1, timeout: None, contribution: b"abc".into() }.encode();
        assert!((0..bytes.len()).all(|len| matches!(Request::decode(&bytes[..len], 2), Ok(None))));
        assert_eq!(Request::decode(&bytes, 2).unwrap().unwrap().contribution, b"abc");
    }

    #[test]
    fn versions_ranks_and_lengths_are_checked() {
        for request in [[MAGIC + 1, 0, 0, 0], [MAGIC, 2, 0, 0], [MAGIC, 0, 0, u32::MAX]] {
            assert!(Request::decode(&words(request), 2).is_err(), "{request:?}");
        }
        for reply in [[5, 0, 0], [1, u32::MAX, 0], [2, 2, 0], [3, 0, u32::MAX]] {
            let error = Reply::read(&mut &words(reply)[..], 2).err().unwrap();
            assert!(error.to_string().starts_with("a message holds"), "{reply:?}");
        }
    }
}
