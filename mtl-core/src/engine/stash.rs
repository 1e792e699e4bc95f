//! Storage for the payload of unexpected messages, recycled so that small ones allocate nothing.

use crate::buffer::copy_slice;

/// Recycled storage comes in multiples of this size.
const GRAIN: usize = 64;
const CLASSES: usize = 64;
/// The most bytes that are kept for reuse.
const MOST_SPARE: usize = 1 << 20;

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
}

impl Default for StashPool {
    fn default() -> Self {
        Self { spare: [const { Vec::new() }; CLASSES + 1], spare_bytes: 0 }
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
        let spare = self.spare.get_mut(class).and_then(Vec::pop);
        self.spare_bytes -= spare.as_ref().map_or(0, Vec::capacity);
        Stash::Heap(spare.unwrap_or_else(|| Vec::with_capacity(class * GRAIN)))
    }

    #[inline(always)]
    pub fn give_back(&mut self, stash: Stash) {
        let Stash::Heap(mut stash) = stash else { return };
        let capacity = stash.capacity();
        if let Some(class) = self.spare.get_mut(capacity / GRAIN)
            && self.spare_bytes + capacity <= MOST_SPARE
        {
            stash.clear();
            class.push(stash);
            self.spare_bytes += capacity;
        }
    }
}
