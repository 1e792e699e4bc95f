//! Receives that wait for a message.

use super::lists::{Buckets, Fifo};
use super::{Mask, SCAN_DEPTH};
use crate::{MatchBits, Pattern, Peer};

#[derive(Default)]
pub(crate) struct PostedQueue {
    queue: Fifo<Pattern>,
    /// The receives up to `last_indexed`, by their patterns.
    index: Buckets,
    last_indexed: Option<usize>,
    /// The masks in `index`, each with the number of receives that have it.
    masks: Vec<(Mask, usize)>,
}

impl PostedQueue {
    #[inline]
    pub fn push(&mut self, slot: usize, pattern: Pattern) {
        self.queue.push(slot, pattern);
    }

    /// Removes the earliest receive that accepts the message.
    #[inline]
    pub fn take(&mut self, sender: Peer, bits: MatchBits) -> Option<usize> {
        let head = self.queue.after(None)?;
        let slot =
            if head.value.matches(sender, bits) { head.slot } else { self.search(sender, bits)? };
        self.remove(slot);
        Some(slot)
    }

    /// Returns whether the receive was posted.
    #[inline]
    pub fn remove(&mut self, slot: usize) -> bool {
        let Some((receive, previous)) = self.queue.remove(slot) else { return false };
        if self.last_indexed.is_some() && self.index.remove(slot) {
            if self.last_indexed == Some(slot) {
                self.last_indexed = previous;
            }
            self.forget_mask(Mask::of(&receive.value));
        }
        true
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, Pattern)> {
        self.queue.iter().map(|receive| (receive.slot, receive.value))
    }

    fn search(&mut self, sender: Peer, bits: MatchBits) -> Option<usize> {
        if self.queue.len() <= SCAN_DEPTH {
            return self
                .iter()
                .find(|(_, pattern)| pattern.matches(sender, bits))
                .map(|(slot, _)| slot);
        }
        let first_with =
            |(mask, _): &(Mask, usize)| self.index.first(&mask.accepting(sender, bits));
        let indexed = self.masks.iter().filter_map(first_with);
        if let Some(slot) =
            indexed.min_by_key(|&slot| self.queue.get(slot).map(|receive| receive.order))
        {
            return Some(slot);
        }
        while let Some(receive) = self.queue.after(self.last_indexed) {
            if receive.value.matches(sender, bits) {
                return Some(receive.slot);
            }
            self.index.push(receive.slot, receive.value);
            self.last_indexed = Some(receive.slot);
            self.count_mask(Mask::of(&receive.value));
        }
        None
    }

    fn count_mask(&mut self, mask: Mask) {
        match self.masks.iter_mut().find(|(known, _)| *known == mask) {
            Some((_, count)) => *count += 1,
            None => self.masks.push((mask, 1)),
        }
    }

    fn forget_mask(&mut self, mask: Mask) {
        let at =
            self.masks.iter().position(|(known, _)| *known == mask).expect("the mask was counted");
        self.masks[at].1 -= 1;
        if self.masks[at].1 == 0 {
            self.masks.swap_remove(at);
        }
    }
}
