//! Decides when a waiting thread gives up its core.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{hint, thread};

/// Idle polls between yields while nobody else wants the core: some tens of microseconds.
const SPINS: u32 = 2048;
/// Once a yield has let another thread run, this many more follow with no spinning.
const YIELDS_WHILE_CROWDED: u32 = 64;

/// How many yields are left before the core is taken to be ours alone again.
static CROWDED_FOR: AtomicU32 = AtomicU32::new(0);

/// Spins while the core is ours alone, and yields at once while others want it.
///
/// It finds out which by yielding now and then and asking the kernel whether anyone ran. That
/// holds under any launcher, CPU set or number of threads, as counting ranks and cores would not.
#[derive(Debug, Default)]
pub struct Backoff {
    spins: u32,
}

impl Backoff {
    /// The start of a wait.
    pub const fn new() -> Self {
        Self { spins: 0 }
    }

    /// Call this each time that a poll finds nothing to do.
    #[inline]
    pub fn idle(&mut self) {
        self.spins = self.spins.wrapping_add(1);
        if Self::is_due(self.spins) {
            Self::give_way();
        } else {
            // Loads that run ahead of a line's change would have to be undone.
            hint::spin_loop();
        }
    }

    /// Whether to [`give_way`](Self::give_way) after an idle poll, for a caller that counts its polls
    /// itself.
    #[inline]
    pub fn is_due(polls: u32) -> bool {
        polls.is_multiple_of(SPINS) || CROWDED_FOR.load(Relaxed) > 0
    }

    /// Lets another thread have the core, if one wants it.
    #[cold]
    pub fn give_way() {
        let left = CROWDED_FOR.load(Relaxed).saturating_sub(1);
        // Asking costs two system calls, so a crowded core asks only as its count runs low.
        let switches_before = (left < 4).then(involuntary_switches);
        thread::yield_now();
        let another_ran = switches_before.is_some_and(|before| before != involuntary_switches());
        CROWDED_FOR.store(if another_ran { YIELDS_WHILE_CROWDED } else { left }, Relaxed);
    }
}

fn involuntary_switches() -> libc::c_long {
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: the pointer is to a whole `rusage`, for which zeroes are a valid value.
    unsafe {
        libc::getrusage(libc::RUSAGE_THREAD, usage.as_mut_ptr());
        usage.assume_init().ru_nivcsw
    }
}
