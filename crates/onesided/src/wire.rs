//! The messages of this layer.
//!
//! A *request* goes to the one receive that its target keeps posted. Its kind is in its match bits,
//! and its payload is words, then the remote id, then any data. Everything else that belongs to an
//! operation is a *follower*, received by the serial number that the requester gave.

use mtl_core::{Atomic, AtomicOp, MatchBits, Pattern, Peer, Service};

use crate::{Descriptor, Id};

/// The most data that a request carries.
pub(crate) const MOST_CARRIED: usize = 4096;
pub(crate) const LONGEST_REQUEST: usize = 128 + MOST_CARRIED;

const FOLLOWER: u64 = 1 << 55;
const REFUSED: u64 = 1 << 54;
const DESCRIPTOR_WORDS: usize = size_of::<Descriptor>() / 8;

pub(crate) const REQUESTS: Pattern = Pattern::new(Service::OneSided.bits(0), FOLLOWER - 1);

#[derive(Clone, Copy)]
pub(crate) enum Follower {
    /// To the requester: a get's data, an atomic's old value, or nothing.
    Answer,
    /// From the requester: a put's data.
    Data,
    /// From the requester: the stripes of the remote layout.
    Layout,
}

impl Follower {
    pub fn bits(self, serial: u64, is_refused: bool) -> MatchBits {
        let refused = if is_refused { REFUSED } else { 0 };
        Service::OneSided.bits(FOLLOWER | refused | (self as u64) << 52 | serial & ((1 << 52) - 1))
    }

    pub fn pattern(self, serial: u64, from: Peer) -> Pattern {
        Pattern::new(self.bits(serial, false), REFUSED).sent_by(from)
    }

    pub fn is_refusal(bits: MatchBits) -> bool {
        bits.get() & REFUSED != 0
    }
}

/// Where an operation acts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Spot {
    pub key: u64,
    pub offset: usize,
}

/// A put or a get whose data is a follower.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Transfer {
    pub spot: Spot,
    pub len: usize,
    pub serial: u64,
    /// How many stripes follow, if the place is scattered.
    pub stripes: usize,
    pub is_get: bool,
    pub wants_answer: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    /// It carries its data. With a serial, it wants an answer.
    Put(Spot, Option<u64>),
    Transfer(Transfer),
    Atomic(Spot, Atomic, u64),
    /// Only its remote id.
    Notify,
    /// Answered once all that came before has taken effect.
    Flush(u64),
    /// Asks whether the descriptor is good, and to be told when it stops being so.
    Lease(Descriptor, u64),
    /// The key stops being good. With a serial, it is answered once the tenant has let go.
    Revoke(u64, Option<u64>),
    /// A put that wanted no answer has been refused.
    Refused,
    /// This many remote ids have been taken.
    Credit(usize),
    Advert(Descriptor, u64),
}

/// Writes a request's words and remote id. Returns its match bits, and how many words that took.
#[inline(always)]
pub(crate) fn encode(request: &Request, id: Option<&Id>, out: &mut [u64]) -> (MatchBits, usize) {
    let mut out = Cursor { out, count: 0 };
    let described = |descriptor: &Descriptor, last: u64| {
        let words: [u64; DESCRIPTOR_WORDS] = bytemuck::cast(*descriptor);
        std::array::from_fn::<_, { DESCRIPTOR_WORDS + 1 }, _>(|at| {
            words.get(at).copied().unwrap_or(last)
        })
    };
    let kind = match *request {
        Request::Put(Spot { key, offset }, None) => out.begin(0, &[key, offset as u64]),
        Request::Put(Spot { key, offset }, Some(serial)) => {
            out.begin(1, &[key, offset as u64, serial])
        }
        Request::Transfer(Transfer { spot, len, serial, stripes, is_get, wants_answer }) => {
            let flags = u64::from(is_get) | u64::from(wants_answer) << 1;
            out.begin(
                2 | flags << 16,
                &[spot.key, spot.offset as u64, len as u64, serial, stripes as u64],
            )
        }
        Request::Atomic(
            Spot { key, offset },
            Atomic { op, is_wide, operand, expected },
            serial,
        ) => {
            let flags = u64::from(is_wide) | (op as u64) << 1;
            out.begin(3 | flags << 16, &[key, offset as u64, operand, expected, serial])
        }
        Request::Notify => 4,
        Request::Flush(serial) => out.begin(5, &[serial]),
        Request::Lease(ref descriptor, serial) => out.begin(6, &described(descriptor, serial)),
        Request::Revoke(key, None) => out.begin(7, &[key]),
        Request::Revoke(key, Some(serial)) => out.begin(8, &[key, serial]),
        Request::Refused => 9,
        Request::Credit(ids) => out.begin(10, &[ids as u64]),
        Request::Advert(ref descriptor, tag) => out.begin(11, &described(descriptor, tag)),
    };
    let id_len = match id {
        None => 0,
        Some(id) => {
            match id.number() {
                Some(number) => out.write(&[number]),
                None => out.write(id.words()),
            }
            id.bytes().len() as u64 + 1
        }
    };
    (Service::OneSided.bits(kind | id_len << 8), out.count)
}

/// Not closures, which would not always be inlined and would then call `memcpy` for two words.
struct Cursor<'a> {
    out: &'a mut [u64],
    count: usize,
}

impl Cursor<'_> {
    #[inline(always)]
    fn write(&mut self, words: &[u64]) {
        self.out[self.count..self.count + words.len()].copy_from_slice(words);
        self.count += words.len();
    }

    #[inline(always)]
    fn begin(&mut self, kind: u64, words: &[u64]) -> u64 {
        self.write(words);
        kind
    }
}

/// The bits of a put that wants no answer, and of a notice, whose remote id is a number.
pub(crate) const PLAIN_PUT: MatchBits = Service::OneSided.bits(9 << 8);
pub(crate) const PLAIN_NOTICE: MatchBits = Service::OneSided.bits(4 | 9 << 8);

/// A request, its remote id and its data, from the first `len` bytes of `words`.
#[inline(always)]
pub(crate) fn decode(
    bits: MatchBits,
    words: &[u64],
    len: usize,
) -> Option<(Request, Option<Id>, &[u8])> {
    let (kind, id_len, flags) =
        (bits.get() as u8, (bits.get() >> 8) as u8, (bits.get() >> 16) as u8);
    let spot = Spot { key: words[0], offset: words[1] as usize };
    let descriptor =
        || bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words[..DESCRIPTOR_WORDS]));
    let (request, count) = match kind {
        0 => (Request::Put(spot, None), 2),
        1 => (Request::Put(spot, Some(words[2])), 3),
        2 => {
            let (len, serial, stripes) = (words[2] as usize, words[3], words[4] as usize);
            let (is_get, wants_answer) = (flags & 1 != 0, flags & 2 != 0);
            (Request::Transfer(Transfer { spot, len, serial, stripes, is_get, wants_answer }), 5)
        }
        3 => {
            let (op, is_wide) = (*AtomicOp::ALL.get(usize::from(flags >> 1))?, flags & 1 != 0);
            (
                Request::Atomic(
                    spot,
                    Atomic { op, is_wide, operand: words[2], expected: words[3] },
                    words[4],
                ),
                5,
            )
        }
        4 => (Request::Notify, 0),
        5 => (Request::Flush(words[0]), 1),
        6 => (Request::Lease(descriptor(), words[DESCRIPTOR_WORDS]), DESCRIPTOR_WORDS + 1),
        7 => (Request::Revoke(words[0], None), 1),
        8 => (Request::Revoke(words[0], Some(words[1])), 2),
        9 => (Request::Refused, 0),
        10 => (Request::Credit(words[0] as usize), 1),
        11 => (Request::Advert(descriptor(), words[DESCRIPTOR_WORDS]), DESCRIPTOR_WORDS + 1),
        _ => return None,
    };
    let (id, count) = match usize::from(id_len).checked_sub(1) {
        None => (None, count),
        Some(len) => (
            Some(Id::from_words(&words[count..][..len.div_ceil(8)], len)?),
            count + len.div_ceil(8),
        ),
    };
    Some((request, id, bytemuck::cast_slice(words).get(8 * count..len)?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 2000, failure_persistence: None, ..Config::default() })]

        #[test]
        fn what_is_decoded_encodes_to_the_same(
            (kind, id_len, flags) in (0..13_u64, 0..40_u64, 0..24_u64),
            start in any::<[u64; 16]>(),
            len in 0..200_usize,
        ) {
            let mut words = [0; LONGEST_REQUEST / 8];
            words[..16].copy_from_slice(&start);
            let bits = Service::OneSided.bits(kind | id_len << 8 | flags << 16);
            if let Some((request, id, data)) = decode(bits, &words, len) {
                let mut again = words;
                let (bits, count) = encode(&request, id.as_ref(), &mut again);
                prop_assert!(REQUESTS.matches(Peer(0), bits) && 8 * count + data.len() == len);
                prop_assert_eq!(decode(bits, &again, len), Some((request, id, data)));
            }
        }
    }
}
