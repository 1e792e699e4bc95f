//! What every member learns of every other, and how the directory is shared out from that.

use std::array;

use bytemuck::{Pod, Zeroable};
use mtl_core::Peer;

use super::cuts::Cuts;
use crate::MAX_INDICES;
use crate::indices::{Listing, Run};
use crate::wire::Address;

/// The largest share sets the time and the memory, and its excess falls with the root of this.
const SAMPLES: usize = 128;

const REFUSED: u32 = 1;
const HOLDS_INTERVAL: u32 = 2;

/// A member's summary of its lists, for an allgather to hand to the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Card {
    peer: u32,
    map: u32,
    flags: u32,
    held: u32,
    first_held: u64,
    /// The length of both lists, which the samples stand for.
    weight: u64,
    samples: [u64; SAMPLES],
}

impl Card {
    /// Without lists, the card of a member whose lists were wrong.
    pub(super) fn new(me: Address, lists: Option<&[Listing; 2]>) -> Self {
        let blank = Self { peer: me.peer.0, map: me.map, ..Self::zeroed() };
        let Some([held, wanted]) = lists else { return Self { flags: REFUSED, ..blank } };
        let (weight, interval) = (held.len + wanted.len, held.as_interval());
        // One from each equal share, and not at even steps, which a grid's rows could keep time with.
        let sample = |share: usize| {
            let jitter =
                (share * share + me.peer.index()).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48;
            match ((share << 16 | jitter) * weight / SAMPLES) >> 16 {
                at if at < held.len => held.index_at(at),
                at if at < weight => wanted.index_at(at - held.len),
                _ => 0,
            }
        };
        Self {
            flags: interval.map_or(0, |_| HOLDS_INTERVAL),
            held: held.len as u32,
            first_held: interval.unwrap_or(0),
            weight: weight as u64,
            samples: array::from_fn(sample),
            ..blank
        }
    }

    /// The member that it is from.
    pub fn peer(&self) -> Peer {
        Peer(self.peer)
    }

    pub(super) fn address(&self) -> Address {
        Address { peer: self.peer(), map: self.map }
    }

    pub(super) fn is_refused(&self) -> bool {
        self.flags & REFUSED != 0
    }

    pub(super) fn weight(&self) -> u64 {
        self.weight
    }

    /// Whether some lists could have given it.
    pub(super) fn is_sound(&self) -> bool {
        let (held, most) = (u64::from(self.held), MAX_INDICES as u64);
        held <= most
            && (held..=held + most).contains(&self.weight)
            && self.first_held.checked_add(held.saturating_sub(1)).is_some()
    }

    /// All that the member holds, if that is consecutive indices. The run may be empty.
    pub(super) fn held_interval(&self) -> Option<Run> {
        let run = Run { start: self.first_held, stride: 1, position: 0, len: self.held };
        (self.flags & HOLDS_INTERVAL != 0).then_some(run)
    }
}

/// An interval of indices for each member to keep the directory of, with about equally many
/// entries in each. Unlike a hash, intervals keep runs whole.
pub fn shares(cards: &[Card]) -> Cuts {
    let weighted = |card: &Card| card.samples.map(|index| (index, card.weight));
    let mut samples: Vec<_> = cards.iter().flat_map(weighted).collect();
    samples.sort_unstable();
    let total: u64 = samples.iter().map(|(_, weight)| weight).sum();
    let (share, mut before, mut cuts) = (total.div_ceil(cards.len() as u64), 0, Vec::new());
    for (index, weight) in samples {
        while cuts.len() + 1 < cards.len() && before + weight > (cuts.len() as u64 + 1) * share {
            cuts.push(index);
        }
        before += weight;
    }
    Cuts(cuts)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::List;

    /// The most entries in one share, over the mean.
    fn imbalance(lists: &[Vec<u64>]) -> f64 {
        let card = |(peer, list): (u32, &Vec<u64>)| {
            let listings = [List::Held, List::Wanted].map(|name| Listing::new(list.into(), name));
            Card::new(Address { peer: Peer(peer), map: 0 }, Some(&listings.map(Result::unwrap)))
        };
        let cuts = shares(&(0..).zip(lists).map(card).collect::<Vec<_>>());
        let mut entries = vec![0; lists.len()];
        lists.iter().flatten().for_each(|&index| entries[cuts.interval_of(index)] += 1);
        let total: usize = entries.iter().sum();
        (entries.into_iter().max().unwrap() * lists.len()) as f64 / total as f64
    }

    #[test]
    fn the_directory_is_spread_however_the_indices_lie() {
        let lists = |index: fn(u64, u64) -> u64| -> Vec<Vec<_>> {
            (0..16).map(|rank| (0..4096).map(|at| index(rank, at)).collect()).collect()
        };
        for lists in [
            lists(|rank, at| rank * 4096 + at),
            lists(|rank, at| at * 16 + rank),
            lists(|rank, at| (at % 64) << 32 | rank << 6 | (at / 64)),
            lists(|rank, at| if at == 0 { u64::MAX - rank } else { (rank * 4096 + at).pow(3) }),
            [vec![(0..1 << 16).collect()], vec![Vec::new(); 3]].concat(),
        ] {
            assert!(imbalance(&lists) < 1.6, "{}", imbalance(&lists));
        }
    }
}
