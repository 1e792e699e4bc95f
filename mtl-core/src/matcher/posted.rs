//! Receives that wait for a message.

use std::collections::VecDeque;

use super::buckets::Buckets;
use super::{Mask, SCAN_DEPTH};
use crate::{MatchBits, Pattern, Peer};

/// Receives that wait for a message, as slots in the caller's table.
// A receive is in `queue` until a search steps over it, and from then on in `index`.
#[derive(Default)]
pub struct PostedQueue {
    queue: VecDeque<(usize, Pattern)>,
    index: Buckets,
    /// The masks in `index`, each with the number of receives that have it.
    masks: Vec<(Mask, usize)>,
    /// For each slot in `index`, how many were indexed before it.
    order: Vec<u64>,
    indexed: u64,
}

impl PostedQueue {
    /// Adds the latest receive.
    #[inline(always)]
    pub fn push(&mut self, slot: usize, pattern: Pattern) {
        self.queue.push_back((slot, pattern));
    }

    /// Removes the earliest receive that accepts the message.
    #[inline(always)]
    pub fn take(&mut self, sender: Peer, bits: MatchBits) -> Option<usize> {
        if self.masks.is_empty() {
            let &(slot, ref pattern) = self.queue.front()?;
            if pattern.matches(sender, bits) {
                self.queue.pop_front();
                return Some(slot);
            }
            if self.queue.len() == 1 {
                return None;
            }
        }
        self.search(sender, bits)
    }

    /// Returns whether the receive was posted.
    pub fn remove(&mut self, slot: usize) -> bool {
        self.remove_indexed(slot)
            || self.queue.pop_back_if(|(latest, _)| *latest == slot).is_some()
            || self.take_queued(|queued, _| queued == slot).is_some()
    }

    /// The receives, in no order.
    pub fn iter(&self) -> impl Iterator<Item = (usize, Pattern)> {
        self.index.iter().chain(self.queue.iter().copied())
    }

    #[inline(never)]
    fn search(&mut self, sender: Peer, bits: MatchBits) -> Option<usize> {
        let mut earliest = None;
        for (mask, _) in &self.masks {
            if let Some(slot) = self.index.first(mask.accepting(sender, bits))
                && earliest.is_none_or(|earliest: usize| self.order[slot] < self.order[earliest])
            {
                earliest = Some(slot);
            }
        }
        if let Some(slot) = earliest {
            self.remove_indexed(slot);
            return earliest;
        }

        self.take_queued(|_, pattern| pattern.matches(sender, bits))
    }

    #[inline(always)]
    fn take_queued(&mut self, is_wanted: impl Fn(usize, &Pattern) -> bool) -> Option<usize> {
        while self.queue.len() > SCAN_DEPTH {
            let (slot, pattern) = self.queue.pop_front()?;
            if is_wanted(slot, &pattern) {
                return Some(slot);
            }
            self.add_to_index(slot, pattern);
        }
        let at = self.queue.iter().position(|(slot, pattern)| is_wanted(*slot, pattern))?;
        self.queue.remove(at).map(|(slot, _)| slot)
    }

    #[inline(always)]
    fn add_to_index(&mut self, slot: usize, pattern: Pattern) {
        self.index.push(slot, pattern);
        if slot >= self.order.len() {
            self.order.resize(slot + 1, 0);
        }
        self.order[slot] = self.indexed;
        self.indexed += 1;
        let mask = Mask::of(&pattern);
        match self.masks.iter_mut().find(|(known, _)| *known == mask) {
            Some((_, count)) => *count += 1,
            None => self.masks.push((mask, 1)),
        }
    }

    #[inline(always)]
    fn remove_indexed(&mut self, slot: usize) -> bool {
        let Some(pattern) = self.index.remove(slot) else { return false };
        let mask = Mask::of(&pattern);
        let at =
            self.masks.iter().position(|(known, _)| *known == mask).expect("the mask was counted");
        self.masks[at].1 -= 1;
        if self.masks[at].1 == 0 {
            self.masks.swap_remove(at);
        }
        true
    }
}
