//! Storage for the payload of unexpected messages, recycled so that small ones allocate nothing.

/// Recycled storage comes in multiples of this size.
const GRAIN: usize = 64;
const CLASSES: usize = 64;
/// The most bytes that are kept for reuse.
const MOST_SPARE: usize = 1 << 20;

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
    /// An empty vector with room for `len` bytes.
    #[inline]
    pub fn take(&mut self, len: usize) -> Vec<u8> {
        let class = len.div_ceil(GRAIN);
        match self.spare.get_mut(class).and_then(Vec::pop) {
            Some(stash) => {
                self.spare_bytes -= stash.capacity();
                stash
            }
            None => Vec::with_capacity(class * GRAIN),
        }
    }

    #[inline]
    pub fn give_back(&mut self, mut stash: Vec<u8>) {
        let capacity = stash.capacity();
        if let Some(class) = self.spare.get_mut(capacity / GRAIN)
            && capacity > 0
            && self.spare_bytes + capacity <= MOST_SPARE
        {
            stash.clear();
            class.push(stash);
            self.spare_bytes += capacity;
        }
    }
}
