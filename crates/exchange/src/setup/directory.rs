//! One member's part of the directory: who holds an index, and where.

use std::collections::BinaryHeap;

use hashbrown::HashMap;

use super::cuts::Cuts;
use super::pairs::Pairs;
use crate::indices::{Run, Single};
use crate::runs::MIN_RUN;

/// A table by index may have this many slots for each index that it is given.
const SPARSEST: u64 = 4;

/// A holder and a position in its list, or nothing. Of two places of one index, the greater wins.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place(u64);

impl Place {
    fn new(holder: usize, position: u32) -> Self {
        Self((holder as u64 + 1) << 32 | u64::from(position))
    }

    #[inline(always)]
    fn get(self) -> Option<(usize, u32)> {
        Some((((self.0 >> 32) as usize).checked_sub(1)?, self.0 as u32))
    }
}

/// Consecutive indices at consecutive positions.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interval {
    place: Place,
    first: u64,
    last: u64,
}

impl Interval {
    #[inline(always)]
    fn locate(&self, index: u64) -> Option<(usize, u32)> {
        let (holder, position) = self.place.get()?;
        Some((holder, position + (index - self.first) as u32))
    }
}

/// What one member holds of this part.
#[derive(Clone, Copy)]
pub struct Holding<'a> {
    pub holder: usize,
    pub runs: &'a [Run],
    pub singles: &'a [Single],
}

impl Holding<'_> {
    fn for_each_interval(&self, mut visit: impl FnMut(Interval)) {
        let mut visit = |first, last, position| {
            visit(Interval { place: Place::new(self.holder, position), first, last });
        };
        for run in self.runs.iter().filter(|run| run.len > 0) {
            match run.stride {
                1 => visit(run.start, run.index(run.len - 1), run.position),
                _ => run.singles().for_each(|one| visit(one.index, one.index, one.position)),
            }
        }
        self.singles.iter().for_each(|one| visit(one.index, one.index, one.position));
    }

    fn for_each_index(&self, mut visit: impl FnMut(u64, Place)) {
        let all =
            self.runs.iter().flat_map(|run| run.singles()).chain(self.singles.iter().copied());
        all.for_each(|one| visit(one.index, Place::new(self.holder, one.position)));
    }
}

pub enum Directory {
    /// For holdings that are mostly runs. Its cost grows with their number, and not their length.
    Intervals {
        cuts: Cuts,
        winners: Vec<Interval>,
    },
    Dense {
        first: u64,
        places: Vec<Place>,
    },
    Sparse(HashMap<u64, Place>),
}

impl Directory {
    pub fn new(holdings: &[Holding]) -> Self {
        let (mut intervals, mut indices, mut first, mut last) = (0, 0, u64::MAX, 0);
        for holding in holdings {
            holding.for_each_interval(|interval| {
                (intervals, indices) =
                    (intervals + 1, indices + 1 + (interval.last - interval.first));
                (first, last) = (first.min(interval.first), last.max(interval.last));
            });
        }
        if intervals * MIN_RUN as u64 <= indices {
            let mut all = Vec::with_capacity(intervals as usize);
            holdings.iter().for_each(|holding| holding.for_each_interval(|one| all.push(one)));
            Self::of_intervals(all)
        } else if (last - first) / SPARSEST < indices {
            let mut places = vec![Place::default(); (last - first) as usize + 1];
            for holding in holdings {
                holding.for_each_index(|index, place| {
                    let slot = &mut places[(index - first) as usize];
                    *slot = place.max(*slot);
                });
            }
            Self::Dense { first, places }
        } else {
            let mut places = HashMap::<u64, Place>::with_capacity(indices as usize);
            for holding in holdings {
                holding.for_each_index(|index, place| {
                    let slot = places.entry(index).or_default();
                    *slot = place.max(*slot);
                });
            }
            Self::Sparse(places)
        }
    }

    /// Sweeps over the intervals, and cuts wherever the winner changes.
    fn of_intervals(mut intervals: Vec<Interval>) -> Self {
        intervals.sort_unstable_by_key(|interval| interval.first);
        let mut ahead = intervals.into_iter().peekable();
        let (mut open, mut cuts, mut winners) = (BinaryHeap::new(), Vec::new(), Vec::new());
        let mut edge = Some(0);
        while let Some(at) = edge {
            while let Some(interval) = ahead.next_if(|interval| interval.first == at) {
                open.push(interval);
            }
            while open.peek().is_some_and(|top| top.last < at) {
                open.pop();
            }
            let winner = open.peek().copied().unwrap_or_default();
            if winners.last() != Some(&winner) {
                cuts.extend((at > 0).then_some(at));
                winners.push(winner);
            }
            let end = open.peek().and_then(|top| top.last.checked_add(1));
            edge = end.into_iter().chain(ahead.peek().map(|next| next.first)).min();
        }
        Self::Intervals { cuts: Cuts(cuts), winners }
    }

    /// Adds each wanted index to its holder's pairs, or gives one that has no holder.
    pub fn look_up(
        &self,
        runs: &[Run],
        singles: impl Iterator<Item = Single>,
        by_holder: &mut [Pairs],
    ) -> Result<(), u64> {
        let Self::Intervals { cuts, winners } = self else {
            self.look_up_singles(runs.iter().flat_map(|run| run.singles()), by_holder)?;
            return self.look_up_singles(singles, by_holder);
        };
        for (interval, run) in runs.iter().flat_map(|&run| cuts.split(run)) {
            let (holder, position) = winners[interval].locate(run.start).ok_or(run.start)?;
            by_holder[holder].push_run(position, run);
        }
        self.look_up_singles(singles, by_holder)
    }

    fn look_up_singles(
        &self,
        singles: impl Iterator<Item = Single>,
        by_holder: &mut [Pairs],
    ) -> Result<(), u64> {
        match self {
            Self::Intervals { cuts, winners } => {
                pair(singles, by_holder, |index| winners[cuts.interval_of(index)].locate(index))
            }
            Self::Dense { first, places } => pair(singles, by_holder, |index| {
                places.get(index.checked_sub(*first)? as usize)?.get()
            }),
            Self::Sparse(places) => pair(singles, by_holder, |index| places.get(&index)?.get()),
        }
    }
}

#[inline(never)]
fn pair(
    mut singles: impl Iterator<Item = Single>,
    by_holder: &mut [Pairs],
    locate: impl Fn(u64) -> Option<(usize, u32)>,
) -> Result<(), u64> {
    singles.try_for_each(|Single { index, position: wanted }| {
        let (holder, held) = locate(index).ok_or(index)?;
        by_holder[holder].push(held, wanted);
        Ok(())
    })
}
