//! Lets one end of a ring sleep until the other has stored something.
//!
//! Each end has a word that says whether it sleeps, which the other reads after each store that it
//! might wait for. That takes a fence in between, but only once the word has left zero, so an end
//! that never sleeps costs the other one load of a line that never changes.

use std::sync::atomic::{Ordering, compiler_fence};

use super::Memory;

const NEVER: u64 = 0;
const AWAKE: u64 = 1;
const ASLEEP: u64 = 2;

/// Follows a store that the end with the word at `at` may be waiting for.
#[inline(always)]
pub(super) fn nudge(memory: &impl Memory, at: usize) {
    compiler_fence(Ordering::SeqCst);
    if memory.load(at, Ordering::Relaxed) != NEVER {
        wake(memory, at);
    }
}

#[cold]
#[inline(never)]
fn wake<M: Memory>(memory: &M, at: usize) {
    M::fence();
    if memory.load(at, Ordering::Relaxed) == ASLEEP && memory.swap(at, AWAKE) == ASLEEP {
        memory.ring_bell();
    }
}

/// Asks for the bell at the other end's next store. The caller then looks for one that came before.
///
/// Returns `false` the first time. The other end may then have made a store with no fence that
/// cannot be seen yet, so the caller has to look again in a moment.
#[must_use]
pub(super) fn lie_down<M: Memory>(memory: &M, at: usize) -> bool {
    let before = memory.swap(at, ASLEEP);
    M::fence();
    before != NEVER
}
