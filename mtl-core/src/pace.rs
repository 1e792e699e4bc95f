//! Tells a link when to do the work that costs a system call.

/// This many idle polls within one tick show that the caller spins, and the clock is then read
/// only this seldom.
const IDLE_POLLS_PER_CLOCK: u32 = 16;

/// Paces a link's upkeep, such as looking for new peers, by its polls and a coarse clock.
///
/// For a caller that spins, upkeep is due once in so many polls. For one that polls rarely, it is
/// due whenever the clock has ticked.
#[derive(Debug, Default)]
pub struct Pace {
    polls_left: u32,
    idle_polls: u32,
    tick: i64,
}

#[inline(always)]
fn reads_clock(idle_polls: u32) -> bool {
    idle_polls < IDLE_POLLS_PER_CLOCK || idle_polls.is_multiple_of(IDLE_POLLS_PER_CLOCK)
}

impl Pace {
    /// Counts `busy` polls that found something, and then one more, which may have been `idle`.
    #[inline]
    pub fn is_due(&mut self, busy: u32, idle: bool, clock: impl FnOnce() -> i64) -> bool {
        self.polls_left = self.polls_left.saturating_sub(busy + 1);
        let idle_polls = if busy > 0 || !idle { 0 } else { self.idle_polls };
        let has_ticked = idle && reads_clock(idle_polls) && clock() != self.tick;
        self.idle_polls = if has_ticked { 0 } else { idle_polls.wrapping_add(1) };
        self.polls_left == 0 || has_ticked
    }

    /// Counts an idle poll, if it needs neither upkeep nor the clock. Returns whether it did.
    #[inline(always)]
    pub fn lets_pass(&mut self) -> bool {
        let passes = self.polls_left > 1 && !reads_clock(self.idle_polls);
        if passes {
            self.polls_left -= 1;
            self.idle_polls = self.idle_polls.wrapping_add(1);
        }
        passes
    }

    /// Notes that upkeep was done at `now`, and returns whether the clock had ticked since the last.
    pub fn done_at(&mut self, now: i64) -> bool {
        std::mem::replace(&mut self.tick, now) != now
    }

    /// Makes upkeep due after this many polls at the latest.
    pub fn again_in(&mut self, polls: u32) {
        self.polls_left = polls;
    }
}
