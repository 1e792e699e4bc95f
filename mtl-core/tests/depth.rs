//! The work of a match does not grow with the depth of the queues.
//!
//! The matcher's source is compiled here against a [`Pattern`] that counts each time it is
//! compared or hashed, which measures the work with no clock.

#[allow(dead_code, reason = "the engine uses more of it than this test")]
#[path = "../src/matcher/mod.rs"]
mod matcher;

use std::cell::Cell;

use std::ops::Deref;

use matcher::{PostedQueue, UnexpectedQueue};
use mtl_core::{MatchBits, Peer};

thread_local! {
    static WORK: Cell<usize> = const { Cell::new(0) };
}

#[derive(Clone, Copy, Eq)]
struct Pattern(mtl_core::Pattern);

impl Pattern {
    fn new(bits: MatchBits, ignore: u64) -> Self {
        Self(mtl_core::Pattern::new(bits, ignore))
    }

    fn sent_by(self, peer: Peer) -> Self {
        Self(self.0.sent_by(peer))
    }
}

impl Deref for Pattern {
    type Target = mtl_core::Pattern;

    fn deref(&self) -> &Self::Target {
        WORK.set(WORK.get() + 1);
        &self.0
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        **self == other.0
    }
}

const SENDER: Peer = Peer(1);

fn bits(slot: usize) -> MatchBits {
    MatchBits::new((slot as u64) << 8 | 0xff).unwrap()
}

/// Accepts this slot's message alone, under one of eight masks.
fn pattern(slot: usize) -> Pattern {
    let pattern = Pattern::new(bits(slot), slot as u64 & 3);
    if slot & 4 == 0 { pattern } else { pattern.sent_by(SENDER) }
}

/// Checks `run`, which queues the slots in order and then matches them in the order given.
fn assert_flat(run: impl Fn(&[usize])) {
    let backwards = |slot: usize, depth: usize| depth - 1 - slot;
    let scattered = |slot: usize, depth: usize| slot * 7919 % depth;
    for order in [backwards, scattered] {
        let [shallow, deep] = [256, 8192].map(|depth| {
            WORK.set(0);
            run(&(0..depth).map(|slot| order(slot, depth)).collect::<Vec<_>>());
            WORK.get() / depth
        });
        assert!(shallow > 0 && deep <= 2 * shallow, "work per match: {shallow}, then {deep}");
    }
}

#[test]
fn finding_a_receive() {
    assert_flat(|order| {
        let mut posted = PostedQueue::default();
        (0..order.len()).for_each(|slot| posted.push(slot, pattern(slot)));
        for &slot in order {
            assert_eq!(posted.take(SENDER, bits(slot)), Some(slot));
            assert_eq!(posted.take(SENDER, bits(slot)), None);
        }
    });
}

#[test]
fn finding_a_message() {
    assert_flat(|order| {
        let mut unexpected = UnexpectedQueue::default();
        (0..order.len()).for_each(|slot| unexpected.push(slot, SENDER, bits(slot)));
        for &slot in order {
            assert_eq!(unexpected.find(pattern(slot)), Some(slot));
            unexpected.remove(slot);
            assert_eq!(unexpected.find(pattern(slot)), None);
        }
    });
}
