//! Seeded decompositions, and the serial oracle.

use std::collections::HashMap;

use matchwire_exchange::{Indices, Strided};
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};

pub struct Dice(TestRng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4)))
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0.next_u64() as usize % limit
    }

    pub fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn bytes(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.0.fill_bytes(&mut bytes);
        bytes
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).for_each(|at| items.swap(at, self.below(at + 1)));
    }
}

/// A list in both of the ways that it can be given.
#[derive(Clone, Default)]
pub struct Listed {
    pub indices: Vec<u64>,
    ranges: Vec<Strided>,
    as_ranges: bool,
}

impl Listed {
    pub fn of(indices: impl IntoIterator<Item = u64>) -> Self {
        Self { indices: indices.into_iter().collect(), ..Self::default() }
    }

    /// Ranges that need not fit.
    pub fn of_ranges(ranges: &[Strided]) -> Self {
        Self { ranges: ranges.into(), as_ranges: true, ..Self::default() }
    }

    pub fn push(&mut self, range: Strided) {
        let index = |at| range.start.wrapping_add_signed(range.stride.wrapping_mul(at as i64));
        self.indices.extend((0..range.count).map(index));
        self.ranges.push(range);
    }

    pub fn given(&self) -> Indices<'_> {
        if self.as_ranges { (&self.ranges).into() } else { (&self.indices).into() }
    }
}

/// Each rank's held and wanted lists.
pub type Lists = Vec<[Listed; 2]>;

/// A grid of cells, whose indices are `first + cell * step`.
#[derive(Clone, Copy)]
struct Grid {
    rows: usize,
    columns: usize,
    first: u64,
    step: i64,
}

impl Grid {
    fn cells(self) -> usize {
        self.rows * self.columns
    }

    fn range(self, cell: usize, count: usize, stride: isize) -> Strided {
        let start = self.first + cell as u64 * self.step as u64;
        Strided { start, count: count as u64, stride: self.step.wrapping_mul(stride as i64) }
    }

    fn add_piece(self, list: &mut Listed, dice: &mut Dice) {
        let (cells, start) = (self.cells(), dice.below(self.cells()));
        let (row, column) = (start / self.columns, start % self.columns);
        let (height, width) = (self.rows - row, 1 + dice.below(self.columns - column));
        match dice.below(5) {
            0 => (0..dice.below(100)).for_each(|_| list.push(self.range(dice.below(cells), 1, 7))),
            1 => (0..height)
                .for_each(|at| list.push(self.range(start + at * self.columns, width, 1))),
            2 => (0..width)
                .for_each(|at| list.push(self.range(start + at, height, self.columns as isize))),
            _ => {
                let stride = dice.one_of(&[1, 1, 1, -1, 0, 2, -3, 17_isize]);
                let room = if stride < 0 { start } else { cells - 1 - start };
                let most = room.checked_div(stride.unsigned_abs()).unwrap_or(40) + 1;
                list.push(self.range(start, dice.below(most + 1), stride));
            }
        }
    }
}

/// Lists in which every wanted index is held: as one interval on each rank, or in any way.
pub fn decomposition(ranks: usize, dice: &mut Dice) -> Lists {
    let (rows, columns) = dice.one_of(&[(1, 1), (3, 5), (20, 20), (20, 20), (4, 90), (300, 19)]);
    let span = (rows * columns - 1) as u64;
    let step = dice.one_of(&[1, 1, 1, 3, 1_000_003, (u64::MAX / 32 / (span + 1)) as i64]);
    let grid = Grid {
        rows,
        columns,
        first: dice.one_of(&[0, 1 << 40, u64::MAX - span * step as u64]),
        step,
    };

    let (holds_pieces, holders) = (dice.below(3) > 0, 1 + dice.below(ranks));
    let mut order: Vec<_> = (0..ranks).collect();
    dice.shuffle(&mut order);
    let mut lists: Lists = vec![Default::default(); ranks];
    for (turn, [held, wanted]) in lists.iter_mut().enumerate().map(|(rank, it)| (order[rank], it)) {
        if turn < holders {
            let (start, end) = (turn * grid.cells() / holders, (turn + 1) * grid.cells() / holders);
            let start = start.saturating_sub(dice.one_of(&[0, 0, 1, 30]));
            held.push(grid.range(start, end - start, 1));
        }
        for (list, pieces) in [(held, if holds_pieces { 3 } else { 1 }), (wanted, 5)] {
            (0..dice.below(pieces)).for_each(|_| grid.add_piece(list, dice));
            list.as_ranges = dice.below(2) == 0;
            if pieces > 1 && dice.below(6) == 0 {
                dice.shuffle(&mut list.indices);
                list.as_ranges = false;
            }
        }
    }
    lists
}

/// The rank and the position whose value each index has: the last of all that list it.
pub fn winners(lists: &Lists) -> HashMap<u64, (usize, usize)> {
    let mut winners = HashMap::new();
    for (rank, [held, _]) in lists.iter().enumerate() {
        winners.extend(held.indices.iter().enumerate().map(|(at, &index)| (index, (rank, at))));
    }
    winners
}
