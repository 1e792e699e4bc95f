//! Storage for the payload of unexpected messages, recycled so that small ones allocate nothing.

use std::collections::VecDeque;

use crate::buffer::copy_slice;

/// Recycled storage comes in multiples of this size.
const GRAIN: usize = 64;
const CLASSES: usize = 64;
/// The most bytes that are kept for reuse.
const MOST_SPARE: usize = 1 << 20;
/// The same for stashes above the classes. The allocator would give their pages back to the kernel,
/// and faulting them in again costs several times the copy.
const MOST_SPARE_LONG: usize = 2 << 20;

/// A message up to this length lies where the vector would, in its envelope's cache line.
const INLINE: usize = 15;

pub(super) enum Stash {
    Inline { len: u8, bytes: [u8; INLINE] },
    Heap(Vec<u8>),
}

impl Stash {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Inline { len, bytes } => &bytes[..usize::from(*len)],
            Self::Heap(bytes) => bytes,
        }
    }

    #[inline(always)]
    pub fn extend(&mut self, more: &[u8]) {
        match self {
            Self::Inline { len, bytes } => {
                copy_slice(more, &mut bytes[usize::from(*len)..][..more.len()]);
                *len += more.len() as u8;
            }
            Self::Heap(bytes) => bytes.extend_from_slice(more),
        }
    }
}

pub(super) struct StashPool {
    /// Class `n` has capacities of `n` grains.
    spare: [Vec<Vec<u8>>; CLASSES + 1],
    spare_bytes: usize,
    /// With the latest last.
    long: VecDeque<Vec<u8>>,
    long_bytes: usize,
}

impl Default for StashPool {
    fn default() -> Self {
        Self {
            spare: [const { Vec::new() }; CLASSES + 1],
            spare_bytes: 0,
            long: VecDeque::new(),
            long_bytes: 0,
        }
    }
}

impl StashPool {
    /// An empty stash with room for `len` bytes.
    #[inline(always)]
    pub fn take(&mut self, len: usize) -> Stash {
        if len <= INLINE {
            return Stash::Inline { len: 0, bytes: [0; INLINE] };
        }
        let class = len.div_ceil(GRAIN);
        let Some(spare) = self.spare.get_mut(class).map(Vec::pop) else {
            return Stash::Heap(self.take_long(class * GRAIN));
        };
        self.spare_bytes -= spare.as_ref().map_or(0, Vec::capacity);
        Stash::Heap(spare.unwrap_or_else(|| self.allocate(class * GRAIN)))
    }

    #[inline(always)]
    pub fn give_back(&mut self, stash: Stash) {
        let Stash::Heap(mut stash) = stash else { return };
        let capacity = stash.capacity();
        stash.clear();
        let Some(class) = self.spare.get_mut(capacity / GRAIN) else {
            return self.keep_long(stash);
        };
        if self.spare_bytes + capacity <= MOST_SPARE {
            class.push(stash);
            self.spare_bytes += capacity;
        }
    }

    #[inline(never)]
    fn take_long(&mut self, capacity: usize) -> Vec<u8> {
        let at = self.long.iter().rposition(|spare| spare.capacity() == capacity);
        let spare = at.and_then(|at| self.long.remove(at));
        self.long_bytes -= spare.as_ref().map_or(0, Vec::capacity);
        spare.unwrap_or_else(|| self.allocate(capacity))
    }

    /// Frees as much of the long spares first, so that they add nothing to what the budget allows.
    #[inline(never)]
    fn allocate(&mut self, capacity: usize) -> Vec<u8> {
        self.keep_at_most(self.long_bytes.saturating_sub(capacity));
        Vec::with_capacity(capacity)
    }

    #[inline(never)]
    fn keep_long(&mut self, stash: Vec<u8>) {
        self.long_bytes += stash.capacity();
        self.long.push_back(stash);
        self.keep_at_most(MOST_SPARE_LONG);
    }

    fn keep_at_most(&mut self, bytes: usize) {
        while let Some(oldest) = self.long.pop_front_if(|_| self.long_bytes > bytes) {
            self.long_bytes -= oldest.capacity();
        }
    }
}
