//! Chooses which incoming ring to read next.
//!
//! Rings in recent use are *hot*, and every poll looks at all of them, in turn. A poll that finds
//! nothing also looks at one cold ring, so its cost follows the peers that are talking now.

use mtl_core::Peer;

use crate::ring::Reader;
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
    next_hot: usize,
    next_cold: usize,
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

    pub fn iter(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.iter()
    }

    #[inline]
    pub fn get(&mut self, at: usize) -> &mut Lane {
        &mut self.lanes[at]
    }

    /// The place of a lane that has a frame.
    #[inline]
    pub fn ready(&mut self) -> Option<usize> {
        let mut at = self.next_hot;
        for _ in 0..self.hot {
            at = if at + 1 < self.hot { at + 1 } else { 0 };
            if self.lanes[at].reader.has_frame() {
                self.next_hot = at;
                return Some(at);
            }
        }
        if self.hot == self.lanes.len() { None } else { self.ready_cold() }
    }

    fn ready_cold(&mut self) -> Option<usize> {
        let cold = self.hot..self.lanes.len();
        self.next_cold =
            if cold.contains(&(self.next_cold + 1)) { self.next_cold + 1 } else { cold.start };
        self.lanes[self.next_cold].reader.has_frame().then(|| self.heat(self.next_cold))
    }

    /// Cools the lanes that were quiet since the last review, and heats any that has a frame.
    pub fn review(&mut self) {
        self.hot = 0;
        for at in 0..self.lanes.len() {
            let Lane { reader, position_at_review, .. } = &mut self.lanes[at];
            if std::mem::replace(position_at_review, reader.position()) != reader.position()
                || reader.has_frame()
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
