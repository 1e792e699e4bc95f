//! Chooses which incoming ring to read next.
//!
//! Rings in recent use are *hot*, and every poll looks at all of them, in turn. A poll that finds
//! nothing also looks at one cold ring, so its cost follows the peers that are talking now.

use mtl_core::Peer;

use crate::ring::{Arrival, Reader};
use crate::segment::Segment;

/// This many rings stay hot however quiet they are.
const ALWAYS_HOT: usize = 4;

pub(crate) struct Lane {
    pub peer: Peer,
    pub reader: Reader<Segment>,
    position_at_review: u64,
}

#[derive(Default)]
pub(crate) struct Lanes {
    /// The hot ones come first.
    lanes: Vec<Lane>,
    hot: usize,
    current: usize,
    last_cold: usize,
}

impl Lanes {
    pub fn add(&mut self, peer: Peer, segment: Segment) {
        self.lanes.push(Lane { peer, reader: Reader::new(segment), position_at_review: 0 });
        self.heat(self.lanes.len() - 1);
    }

    pub fn remove(&mut self, peer: Peer) -> Option<Lane> {
        let at = self.lanes.iter().position(|lane| lane.peer == peer)?;
        self.hot -= usize::from(at < self.hot);
        Some(self.lanes.remove(at))
    }

    pub fn segment_of(&self, peer: Peer) -> Option<&Segment> {
        // The hot lanes come first, and a peer that has sent lately is among them.
        self.lanes.iter().find(|lane| lane.peer == peer).map(|lane| lane.reader.memory())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.iter()
    }

    #[inline]
    pub fn get(&mut self, at: usize) -> &mut Lane {
        &mut self.lanes[at]
    }

    /// The next frame of the lane that had the last one, and that lane's place.
    #[inline(always)]
    pub fn same_again(&self) -> Option<(usize, Arrival)> {
        self.peek(self.current)
    }

    /// A frame of any lane, with the one that had the last frame last in turn.
    #[inline(always)]
    pub fn next_in_turn(&mut self) -> Option<(usize, Arrival)> {
        let mut at = self.current;
        let found = (0..self.hot)
            .find_map(|_| {
                at = if at + 1 < self.hot { at + 1 } else { 0 };
                self.peek(at)
            })
            .or_else(|| if self.hot < self.lanes.len() { self.next_cold() } else { None })?;
        self.current = found.0;
        Some(found)
    }

    /// Whether all are hot, and none has a frame.
    #[inline(always)]
    pub fn are_quiet(&self) -> bool {
        self.hot == self.lanes.len() && self.lanes.iter().all(|lane| lane.reader.peek().is_none())
    }

    #[inline(always)]
    pub fn expects_payload(&self) -> bool {
        self.lanes.get(self.current).is_some_and(|lane| lane.reader.expects_payload())
    }

    /// Readies the lane that had the last frame for another like it.
    #[inline]
    pub fn prefetch(&mut self) {
        if let Some(lane) = self.lanes.get_mut(self.current) {
            lane.reader.prefetch_likely_payload();
        }
    }

    #[inline(always)]
    fn peek(&self, at: usize) -> Option<(usize, Arrival)> {
        Some((at, self.lanes.get(at)?.reader.peek()?))
    }

    fn next_cold(&mut self) -> Option<(usize, Arrival)> {
        let cold = self.hot..self.lanes.len();
        self.last_cold =
            if cold.contains(&(self.last_cold + 1)) { self.last_cold + 1 } else { cold.start };
        let (at, arrival) = self.peek(self.last_cold)?;
        Some((self.heat(at), arrival))
    }

    /// Cools the lanes that were quiet since the last review, and heats any that has a frame.
    pub fn review(&mut self) {
        self.hot = 0;
        for at in 0..self.lanes.len() {
            let Lane { reader, position_at_review, .. } = &mut self.lanes[at];
            if std::mem::replace(position_at_review, reader.position()) != reader.position()
                || reader.peek().is_some()
            {
                self.heat(at);
            }
        }
        self.hot = self.hot.max(ALWAYS_HOT).min(self.lanes.len());
    }

    /// Returns the lane's new place.
    fn heat(&mut self, at: usize) -> usize {
        self.lanes.swap(at, self.hot);
        self.hot += 1;
        self.hot - 1
    }
}
