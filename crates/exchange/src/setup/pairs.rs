//! Pairs a holder's positions with a wanter's, and chooses their order in the message.

use std::mem;
use std::ops::Range;

use datatype::table_with_capacity;

use crate::indices::Run;
use crate::positions::{Axis, Form, Grid};
use crate::runs::{MIN_RUN, even_runs, gaps};

/// A transpose goes in bands of this many columns: a cache line of doubles to the holder, and to the
/// wanter few enough streams for the processor to prefetch.
const BAND: u32 = 8;
/// The lines of a column this short stay in the cache for the next column, with no bands.
const SHORT_COLUMN: u32 = 128;

/// In each pair of things here, the holder's comes first and the wanter's second.
#[derive(Default)]
pub struct Pairs {
    /// Only their two inner axes are in use.
    grids: Vec<[Grid; 2]>,
    singles: [Vec<u32>; 2],
}

impl Pairs {
    #[inline(always)]
    pub fn push(&mut self, held: u32, wanted: u32) {
        self.singles[0].push(held);
        self.singles[1].push(wanted);
    }

    /// Makes room for so many more single pairs.
    pub fn reserve(&mut self, more: usize) {
        for positions in self.singles.iter_mut().filter(|_| more > 0) {
            let earlier = mem::replace(positions, table_with_capacity(positions.len() + more));
            positions.extend(earlier);
        }
    }

    /// Adds a wanted run that lies in one held interval, and begins at position `held` of it.
    #[inline]
    pub fn push_run(&mut self, held: u32, run: Run) {
        // Inside one interval a stride fits, unless the run is too short to take a step.
        let axis = Axis { count: run.len, stride: run.stride as i32 };
        if (run.len as usize) < MIN_RUN {
            return (0..run.len).for_each(|at| self.push(axis.step(held, at), run.position + at));
        }
        self.push_lines([
            Grid::line(held, axis),
            Grid::line(run.position, Axis { stride: 1, ..axis }),
        ]);
    }

    pub fn is_empty(&self) -> bool {
        self.grids.is_empty() && self.singles[0].is_empty()
    }

    /// The two sides' positions, in each form.
    pub fn finish(mut self) -> [(Form, [Vec<u32>; 2]); 2] {
        self.find_lines();
        self.singles.iter_mut().for_each(Vec::shrink_to_fit);
        let mut grids = [Vec::new(), Vec::new()];
        for pair in self.grids.into_iter().flat_map(banded).flatten() {
            for (words, grid) in grids.iter_mut().zip(pair) {
                words.extend_from_slice(bytemuck::cast_slice(&[grid]));
            }
        }
        [(Form::Regular, grids), (Form::Singles, self.singles)]
    }

    /// Makes the lines the next row of the last grids, if they are that on both sides.
    fn push_lines(&mut self, lines: [Grid; 2]) {
        let extended = |mut grid: Grid, line: Grid| {
            let rows = &mut grid.axes[1];
            if rows.count == 1 {
                rows.stride = line.start.wrapping_sub(grid.start).cast_signed();
            }
            let follows = rows.step(grid.start, rows.count) == line.start;
            rows.count += 1;
            (follows && grid.axes[0] == line.axes[0]).then_some(grid)
        };
        if let Some(last) = self.grids.last_mut()
            && let Some(both) = extended(last[0], lines[0]).zip(extended(last[1], lines[1]))
        {
            *last = both.into();
        } else {
            self.grids.push(lines);
        }
    }

    /// Indices that had to be looked up one by one may still pair evenly, as when pencils turn.
    fn find_lines(&mut self) {
        let [held, wanted] = &self.singles;
        let even_in_both = |outer: Range<usize>| {
            let first = outer.start;
            even_runs(&wanted[outer]).map(move |run| first + run.start..first + run.end)
        };
        let runs: Vec<_> = even_runs(held).flat_map(even_in_both).collect();
        if runs.is_empty() {
            return;
        }
        for run in &runs {
            self.push_lines(self.singles.each_ref().map(|positions| {
                let (first, second) = (positions[run.start], positions[run.start + 1]);
                let stride = second.wrapping_sub(first).cast_signed();
                Grid::line(first, Axis { count: run.len() as u32, stride })
            }));
        }
        for positions in &mut self.singles {
            let rest = gaps(runs.iter().cloned(), positions.len());
            *positions = rest.flat_map(|gap| &positions[gap]).copied().collect();
        }
    }
}

/// Cuts a transpose into bands, each a few of the holder's columns wide, and what is left over.
fn banded(pair: [Grid; 2]) -> [Option<[Grid; 2]>; 2] {
    let [down, across, _] = pair[0].axes;
    let transposes = across.count > 1 && across.stride.unsigned_abs() < down.stride.unsigned_abs();
    if !transposes || down.count <= SHORT_COLUMN {
        return [Some(pair), None];
    }
    let (bands, rest) = (across.count / BAND, across.count % BAND);
    let part = |first: u32, width: u32, count: u32| {
        let cut = |Grid { start, axes: [down, across, _] }| {
            let bands = Axis { count, stride: across.step(0, width).cast_signed() };
            Grid {
                start: across.step(start, first),
                axes: [Axis { count: width, ..across }, down, bands],
            }
        };
        (width > 0 && count > 0).then(|| pair.map(cut))
    };
    [part(0, BAND, bands), part(bands * BAND, rest, 1)]
}
