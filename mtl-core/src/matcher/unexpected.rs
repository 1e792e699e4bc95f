//! Messages that wait for a receive.

use super::buckets::Buckets;
use super::fifo::Fifo;
use super::{Mask, SCAN_DEPTH};
use crate::{MatchBits, Pattern, Peer};

/// Each index can hold a node for every message, so their number bounds the memory.
const MOST_INDEXES: usize = 64;

/// The messages up to `last`, by the pattern that accepts each under `mask`.
struct Index {
    mask: Mask,
    buckets: Buckets,
    last: Option<usize>,
    last_search: u64,
}

/// Messages that wait for a receive, as slots in the caller's table.
#[derive(Default)]
pub struct UnexpectedQueue {
    queue: Fifo<(Peer, MatchBits)>,
    indexes: Vec<Index>,
    searches: u64,
    latest_index: usize,
    /// How many searches in a row the earliest message has answered.
    in_order: usize,
}

impl Index {
    /// Indexes more messages, and stops before the first that is wanted.
    #[inline(always)]
    fn extend_until(
        &mut self,
        queue: &Fifo<(Peer, MatchBits)>,
        is_wanted: impl Fn((Peer, MatchBits)) -> bool,
    ) -> Option<usize> {
        while let Some((slot, message)) = queue.after(self.last) {
            if is_wanted(message) {
                return Some(slot);
            }
            self.buckets.push(slot, self.mask.accepting(message.0, message.1));
            self.last = Some(slot);
        }
        None
    }
}

impl UnexpectedQueue {
    /// Adds the latest message.
    #[inline(always)]
    pub fn push(&mut self, slot: usize, sender: Peer, bits: MatchBits) {
        self.queue.push(slot, (sender, bits));
        // While receives come out of order, index now: the program is more likely to be waiting.
        if self.in_order < SCAN_DEPTH * SCAN_DEPTH
            && self.queue.len() > SCAN_DEPTH
            && let Some(index) = self.indexes.get_mut(self.latest_index)
        {
            index.extend_until(&self.queue, |_| false);
        }
    }

    /// The earliest message that `pattern` accepts.
    #[inline(always)]
    pub fn find(&mut self, pattern: Pattern) -> Option<usize> {
        let (slot, (sender, bits)) = self.queue.front()?;
        if pattern.matches(sender, bits) {
            self.in_order += 1;
            return Some(slot);
        }
        self.search(pattern)
    }

    /// Whether the message is queued.
    pub fn contains(&self, slot: usize) -> bool {
        self.queue.contains(slot)
    }

    /// Removes the message, if it is queued.
    #[inline(always)]
    pub fn remove(&mut self, slot: usize) {
        for index in &mut self.indexes {
            if index.buckets.remove(slot).is_some() && index.last == Some(slot) {
                index.last = self.queue.before(slot);
            }
        }
        self.queue.remove(slot);
    }

    #[inline(always)]
    fn search(&mut self, pattern: Pattern) -> Option<usize> {
        if self.queue.len() <= SCAN_DEPTH {
            return self
                .queue
                .iter()
                .find(|&(_, (sender, bits))| pattern.matches(sender, bits))
                .map(|(slot, _)| slot);
        }
        let mask = Mask::of(&pattern);
        let at = self
            .indexes
            .iter()
            .position(|index| index.mask == mask)
            .unwrap_or_else(|| self.add_index(mask));
        let index = &mut self.indexes[at];
        self.searches += 1;
        index.last_search = self.searches;
        (self.latest_index, self.in_order) = (at, 0);
        match index.buckets.first(pattern) {
            None => index.extend_until(&self.queue, |(sender, bits)| pattern.matches(sender, bits)),
            found => found,
        }
    }

    #[cold]
    fn add_index(&mut self, mask: Mask) -> usize {
        if self.indexes.len() == MOST_INDEXES {
            self.indexes.sort_unstable_by_key(|index| std::cmp::Reverse(index.last_search));
            self.indexes.pop();
        }
        self.indexes.push(Index { mask, buckets: Buckets::default(), last: None, last_search: 0 });
        self.indexes.len() - 1
    }
}
