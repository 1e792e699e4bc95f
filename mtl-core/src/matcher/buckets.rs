//! Slots grouped by pattern, each group in the order in which it was pushed.
//!
//! A deep queue is as fast as it is small. So this is a chained hash table whose links are 32-bit slot
//! numbers, and a lookup touches one word of it and then the slot that it finds. Each group is a
//! ring, and only its first member is in a chain.

use crate::Pattern;

const NONE: u32 = u32::MAX;
/// 2⁶⁴ over the golden ratio, which spreads consecutive tags with no collision.
const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone, Copy)]
struct Member {
    key: Pattern,
    previous: u32,
    /// `NONE` if the slot is not here.
    next: u32,
    /// The first member of the next group in the chain.
    chain: u32,
    is_first: bool,
}

#[derive(Default)]
pub(super) struct Buckets {
    /// Where each chain starts. They are a power of two, and at least twice as many as `members`.
    heads: Vec<u32>,
    members: Vec<Member>,
}

impl Buckets {
    #[inline(always)]
    fn head_of(&self, key: Pattern) -> usize {
        let peer = key.peer().map_or(u64::MAX, |peer| peer.0.into());
        let word = key.bits().get() ^ key.ignore().rotate_left(13) ^ peer.rotate_left(40);
        let hash = (word ^ word >> 32).wrapping_mul(SPREAD);
        ((u128::from(hash) * self.heads.len() as u128) >> u64::BITS) as usize
    }

    #[inline(always)]
    pub fn first(&self, key: Pattern) -> Option<usize> {
        let mut slot = *self.heads.get(self.head_of(key))? as usize;
        loop {
            match self.members.get(slot)? {
                member if member.key == key => return Some(slot),
                member => slot = member.chain as usize,
            }
        }
    }

    /// The slots, in no order.
    pub fn iter(&self) -> impl Iterator<Item = (usize, Pattern)> {
        let members = self.members.iter().enumerate();
        members.filter(|(_, member)| member.next != NONE).map(|(slot, member)| (slot, member.key))
    }

    #[inline(always)]
    pub fn push(&mut self, slot: usize, key: Pattern) {
        if slot >= self.members.len() {
            self.grow(slot, key);
        }
        let me = slot as u32;
        self.members[slot] = match self.first(key) {
            None => {
                Member { key, previous: me, next: me, chain: self.lead(key, me), is_first: true }
            }
            Some(first) => {
                let previous = std::mem::replace(&mut self.members[first].previous, me);
                self.members[previous as usize].next = me;
                Member { key, previous, next: first as u32, chain: NONE, is_first: false }
            }
        };
    }

    /// Returns the slot's key, if it was there.
    #[inline(always)]
    pub fn remove(&mut self, slot: usize) -> Option<Pattern> {
        let Member { key, previous, next, chain, is_first } =
            *self.members.get(slot).filter(|member| member.next != NONE)?;
        let mut heir = chain;
        if next as usize != slot {
            self.members[previous as usize].next = next;
            let follower = &mut self.members[next as usize];
            follower.previous = previous;
            if is_first {
                (follower.chain, follower.is_first, heir) = (chain, true, next);
            }
        }
        if is_first {
            let head = self.head_of(key);
            let mut link = &mut self.heads[head];
            while *link as usize != slot {
                let ahead = *link as usize;
                link = &mut self.members[ahead].chain;
            }
            *link = heir;
        }
        self.members[slot].next = NONE;
        Some(key)
    }

    /// Puts a slot at the start of its key's chain, and returns the one that was there.
    #[inline(always)]
    fn lead(&mut self, key: Pattern, slot: u32) -> u32 {
        let head = self.head_of(key);
        std::mem::replace(&mut self.heads[head], slot)
    }

    #[cold]
    fn grow(&mut self, slot: usize, key: Pattern) {
        let (old, new) = (self.members.len(), (slot + 1).next_power_of_two());
        self.members
            .resize(new, Member { key, previous: NONE, next: NONE, chain: NONE, is_first: false });
        self.heads = vec![NONE; 2 * new];
        for slot in 0..old {
            let Member { key, is_first, next, .. } = self.members[slot];
            if is_first && next != NONE {
                self.members[slot].chain = self.lead(key, slot as u32);
            }
        }
    }
}
