//! Messages that wait for a receive.

use super::lists::{Buckets, Fifo};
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

#[derive(Default)]
pub(crate) struct UnexpectedQueue {
    queue: Fifo<(Peer, MatchBits)>,
    indexes: Vec<Index>,
    searches: u64,
}

impl UnexpectedQueue {
    #[inline]
    pub fn push(&mut self, slot: usize, sender: Peer, bits: MatchBits) {
        self.queue.push(slot, (sender, bits));
    }

    /// The earliest message that `pattern` accepts.
    #[inline]
    pub fn find(&mut self, pattern: &Pattern) -> Option<usize> {
        let head = self.queue.after(None)?;
        if pattern.matches(head.value.0, head.value.1) {
            Some(head.slot)
        } else {
            self.search(pattern)
        }
    }

    pub fn contains(&self, slot: usize) -> bool {
        self.queue.get(slot).is_some()
    }

    pub fn remove(&mut self, slot: usize) {
        let Some((_, previous)) = self.queue.remove(slot) else { return };
        for index in &mut self.indexes {
            if index.buckets.remove(slot) && index.last == Some(slot) {
                index.last = previous;
            }
        }
    }

    fn search(&mut self, pattern: &Pattern) -> Option<usize> {
        let accepts = |(sender, bits)| pattern.matches(sender, bits);
        if self.queue.len() <= SCAN_DEPTH {
            return self
                .queue
                .iter()
                .find(|message| accepts(message.value))
                .map(|message| message.slot);
        }
        let at = self.index_for(Mask::of(pattern));
        let index = &mut self.indexes[at];
        self.searches += 1;
        index.last_search = self.searches;
        if let Some(slot) = index.buckets.first(pattern) {
            return Some(slot);
        }
        while let Some(message) = self.queue.after(index.last) {
            if accepts(message.value) {
                return Some(message.slot);
            }
            index
                .buckets
                .push(message.slot, index.mask.accepting(message.value.0, message.value.1));
            index.last = Some(message.slot);
        }
        None
    }

    fn index_for(&mut self, mask: Mask) -> usize {
        if let Some(at) = self.indexes.iter().position(|index| index.mask == mask) {
            return at;
        }
        if self.indexes.len() == MOST_INDEXES {
            self.indexes.sort_unstable_by_key(|index| std::cmp::Reverse(index.last_search));
            self.indexes.pop();
        }
        self.indexes.push(Index { mask, buckets: Buckets::default(), last: None, last_search: 0 });
        self.indexes.len() - 1
    }
}
