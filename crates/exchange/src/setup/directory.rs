//! One member's part of the directory: who holds an index, and where.

use std::collections::BinaryHeap;

use super::cuts::Cuts;
use super::join;
use super::pairs::Pairs;
use crate::indices::{Run, Single};
use crate::runs::MIN_RUN;

/// A table by index may have this many slots for each index that it is given.
const SPARSEST: u64 = 4;
/// So many pairs are counted first, and then stored in lists that need not grow.
const WORTH_COUNTING: usize = 1 << 15;

/// A holder and a position in its list, or nothing. Of two places of one index, the greater wins.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place(pub u64);

impl Place {
    #[inline(always)]
    pub fn new(holder: usize, position: u32) -> Self {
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

/// Indices of one member's list.
#[derive(Clone, Copy)]
pub struct Entries<'a> {
    pub member: usize,
    pub runs: &'a [Run],
    pub singles: &'a [Single],
}

impl Entries<'_> {
    pub fn len(&self) -> usize {
        self.singles.len() + self.runs.iter().map(|run| run.len as usize).sum::<usize>()
    }

    /// All of them, one by one.
    #[inline]
    pub fn singles(&self) -> impl Iterator<Item = Single> + Clone {
        self.runs.iter().flat_map(|run| run.singles()).chain(self.singles.iter().copied())
    }

    fn for_each_interval(&self, mut visit: impl FnMut(Interval)) {
        let mut visit = |first, last, position| {
            visit(Interval { place: Place::new(self.member, position), first, last });
        };
        for run in self.runs.iter().filter(|run| run.len > 0) {
            match run.stride {
                1 => visit(run.start, run.index(run.len - 1), run.position),
                _ => run.singles().for_each(|one| visit(one.index, one.index, one.position)),
            }
        }
        self.singles.iter().for_each(|one| visit(one.index, one.index, one.position));
    }
}

pub enum Directory {
    Intervals(Intervals),
    /// The place of each index that will be asked for, and how many have been.
    Found(Vec<Place>, usize),
}

/// The directory of holdings that are mostly runs. Its cost grows with their number, and not with
/// their length.
pub struct Intervals {
    cuts: Cuts,
    winners: Vec<Interval>,
}

impl Directory {
    /// A directory in which `wanted` can be looked up, in that order.
    pub fn new(held: &[Entries], wanted: &[Entries]) -> Self {
        let (mut intervals, mut first, mut last) = (0, u64::MAX, 0);
        for entries in held {
            entries.for_each_interval(|interval| {
                intervals += 1;
                (first, last) = (first.min(interval.first), last.max(interval.last));
            });
        }
        let indices: usize = held.iter().map(Entries::len).sum();
        if intervals * MIN_RUN <= indices {
            Self::Intervals(Intervals::new(held))
        } else if (last - first) / SPARSEST < indices as u64 {
            Self::Found(join::dense(held, wanted, first, (last - first) as usize + 1), 0)
        } else {
            Self::Found(join::sparse(held, wanted), 0)
        }
    }

    /// Adds each wanted index to its holder's pairs, or gives one that has no holder.
    pub fn look_up(&mut self, wanted: &Entries, by_holder: &mut [Pairs]) -> Result<(), u64> {
        match self {
            Self::Intervals(intervals) => {
                intervals.look_up(wanted.runs, wanted.singles.iter().copied(), by_holder)
            }
            Self::Found(places, asked) => {
                let places = &places[*asked..][..wanted.len()];
                *asked += places.len();
                pair(wanted.singles(), by_holder, |turn, _| places[turn].get())
            }
        }
    }
}

impl Intervals {
    /// Sweeps over the intervals, and cuts wherever the winner changes.
    pub fn new(held: &[Entries]) -> Self {
        let mut intervals = Vec::new();
        held.iter().for_each(|entries| entries.for_each_interval(|one| intervals.push(one)));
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
        Self { cuts: Cuts(cuts), winners }
    }

    /// As [`Directory::look_up`].
    pub fn look_up(
        &self,
        runs: &[Run],
        singles: impl Iterator<Item = Single> + Clone,
        by_holder: &mut [Pairs],
    ) -> Result<(), u64> {
        let Self { cuts, winners } = self;
        for (interval, run) in runs.iter().flat_map(|&run| cuts.split(run)) {
            let (holder, position) = winners[interval].locate(run.start).ok_or(run.start)?;
            by_holder[holder].push_run(position, run);
        }
        pair(singles, by_holder, |_, index| winners[cuts.interval_of(index)].locate(index))
    }
}

/// `locate` is given each index after its turn.
#[inline(never)]
fn pair(
    singles: impl Iterator<Item = Single> + Clone,
    by_holder: &mut [Pairs],
    locate: impl Fn(usize, u64) -> Option<(usize, u32)>,
) -> Result<(), u64> {
    if singles.clone().count() >= WORTH_COUNTING {
        let mut counts = vec![0; by_holder.len()];
        singles.clone().enumerate().for_each(|(turn, Single { index, .. })| {
            locate(turn, index).into_iter().for_each(|(holder, _)| counts[holder] += 1);
        });
        by_holder.iter_mut().zip(counts).for_each(|(pairs, count)| pairs.reserve(count));
    }
    singles.enumerate().try_for_each(|(turn, Single { index, position })| {
        let (holder, held) = locate(turn, index).ok_or(index)?;
        by_holder[holder].push(held, position);
        Ok(())
    })
}
