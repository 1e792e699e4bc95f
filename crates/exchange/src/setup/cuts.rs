//! Divides the 64-bit numbers into intervals.

use std::iter;

use crate::indices::Run;

/// Where each interval but the first begins, in rising order. Equal cuts leave an empty one.
pub struct Cuts(pub Vec<u64>);

impl Cuts {
    #[inline(always)]
    pub fn interval_of(&self, index: u64) -> usize {
        self.0.partition_point(|&cut| cut <= index)
    }

    /// The parts of a run, each with the interval that it lies in.
    pub fn split(&self, mut run: Run) -> impl Iterator<Item = (usize, Run)> {
        iter::from_fn(move || {
            if run.len == 0 {
                return None;
            }
            let interval = self.interval_of(run.start);
            let room = if run.stride < 0 {
                run.start - interval.checked_sub(1).map_or(0, |before| self.0[before])
            } else {
                self.0.get(interval).map_or(u64::MAX, |next| next - 1) - run.start
            };
            let steps = room.checked_div(run.stride.unsigned_abs()).unwrap_or(u64::MAX);
            let part = Run { len: steps.min((run.len - 1).into()) as u32 + 1, ..run };
            run.start = run.index(part.len);
            run.position += part.len;
            run.len -= part.len;
            Some((interval, part))
        })
    }
}
