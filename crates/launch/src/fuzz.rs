//! Feeds the parsers bytes that are nearly right, and bytes that are random.
//!
//! `PROPTEST_CASES` and `PROPTEST_RNG_SEED` ask for more cases, and for others.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::wire::{Reply, Request};

pub fn config(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// Puts bytes in the place of so many others.
#[derive(Clone, Debug)]
pub struct Edit(Index, usize, Vec<u8>);

pub fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let byte = || prop_oneof![0..4_u8, any::<u8>()];
    let change = (any::<Index>(), byte()).prop_map(|(at, byte)| Edit(at, 1, vec![byte]));
    let splice = (any::<Index>(), 0..80_usize, vec(byte(), 0..80));
    vec(prop_oneof![3 => change, 1 => splice.prop_map(|(at, cut, new)| Edit(at, cut, new))], 0..4)
}

pub fn edited(mut bytes: Vec<u8>, edits: Vec<Edit>) -> Vec<u8> {
    for Edit(at, cut, new) in edits {
        let at = at.index(bytes.len() + 1);
        bytes.splice(at..bytes.len().min(at + cut), new);
    }
    bytes
}

proptest! {
    #![proptest_config(config(5000))]

    #[test]
    fn a_request_is_refused_or_is_what_was_sent(edits in edits()) {
        let (timeout, contribution) = (Some(Duration::from_secs(1)), b"address".into());
        let bytes = edited(Request { rank: 1, size: 3, timeout, contribution }.encode(), edits);
        if let Ok(Some(request)) = Request::decode(&bytes) {
            prop_assert!(request.rank < request.size && request.encode() == bytes);
        }
    }

    #[test]
    fn a_reply_is_refused_or_is_what_was_sent(kind in 0..4_usize, edits in edits()) {
        let replies = [
            Reply::Gathered(vec![b"one".into(), Vec::new(), b"three".into()]),
            Reply::Exited(2),
            Reply::TimedOut(vec![0, 2], Duration::from_secs(1)),
            Reply::SizesDiffer { rank: 1, size: 2, expected: 3 },
        ];
        let bytes = edited(replies[kind].encode(), edits);
        if let Ok(reply) = Reply::read(&mut &bytes[..], 3) {
            prop_assert!(bytes.starts_with(&reply.encode()));
        }
    }
}
