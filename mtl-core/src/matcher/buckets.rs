//! Slots grouped by pattern, each group in the order in which it was pushed.
//!
//! A deep queue is as fast as it is small, so the table holds only each group's first slot, and
//! the groups are rings of 32-bit slot numbers.

use std::hash::BuildHasher;

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};

use crate::Pattern;

const UNLINKED: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Member {
    key: Pattern,
    previous: u32,
    next: u32,
}

#[derive(Default)]
pub(super) struct Buckets {
    firsts: HashTable<u32>,
    members: Vec<Member>,
    hasher: DefaultHashBuilder,
    /// Where `first` last found a slot, which is usually the next to be removed.
    last_found: usize,
}

impl Buckets {
    #[inline(always)]
    pub fn first(&mut self, key: Pattern) -> Option<usize> {
        let is_group = |&slot: &u32| self.members[slot as usize].key == key;
        self.last_found = self.firsts.find_bucket_index(self.hasher.hash_one(key), is_group)?;
        self.firsts.get_bucket(self.last_found).map(|&slot| slot as usize)
    }

    /// The slots, in no order.
    pub fn iter(&self) -> impl Iterator<Item = (usize, Pattern)> {
        self.members
            .iter()
            .enumerate()
            .filter(|(_, member)| member.next != UNLINKED)
            .map(|(slot, member)| (slot, member.key))
    }

    #[inline(always)]
    pub fn push(&mut self, slot: usize, key: Pattern) {
        let Self { firsts, members, hasher, .. } = self;
        if slot >= members.len() {
            members.resize(slot + 1, Member { key, previous: UNLINKED, next: UNLINKED });
        }
        let key_of = |&slot: &u32| members[slot as usize].key;
        let (previous, next) = match firsts.entry(
            hasher.hash_one(key),
            |slot| key_of(slot) == key,
            |slot| hasher.hash_one(key_of(slot)),
        ) {
            Entry::Vacant(entry) => {
                entry.insert(slot as u32);
                (slot as u32, slot as u32)
            }
            Entry::Occupied(entry) => {
                let first = *entry.get();
                let last = std::mem::replace(&mut members[first as usize].previous, slot as u32);
                members[last as usize].next = slot as u32;
                (last, first)
            }
        };
        members[slot] = Member { key, previous, next };
    }

    /// Returns the slot's key, if it was there.
    #[inline(always)]
    pub fn remove(&mut self, slot: usize) -> Option<Pattern> {
        let Member { key, previous, next } =
            *self.members.get(slot).filter(|member| member.next != UNLINKED)?;
        let is_slot = |&first: &u32| first as usize == slot;
        let first = if self.firsts.get_bucket(self.last_found).is_some_and(is_slot) {
            self.firsts.get_bucket_entry(self.last_found)
        } else {
            self.firsts.find_entry(self.hasher.hash_one(key), is_slot)
        };
        match first {
            Ok(entry) if next as usize == slot => drop(entry.remove()),
            first => {
                if let Ok(entry) = first {
                    *entry.into_mut() = next;
                }
                self.members[previous as usize].next = next;
                self.members[next as usize].previous = previous;
            }
        }
        self.members[slot].next = UNLINKED;
        Some(key)
    }
}
