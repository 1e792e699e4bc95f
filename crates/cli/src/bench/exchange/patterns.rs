//! The decompositions of a square grid that are timed. `tests/mpi/star_forest.c` has the same.

use std::ops::Range;

use matchwire::Job;

#[derive(Clone, Copy)]
pub enum Pattern {
    /// A rank's rows with a periodic border of one cell.
    Halo,
    /// A share of the columns, one after another.
    Transpose,
    /// A share of a random permutation of all cells.
    Random,
    /// The same, with another permutation for the held cells. Only this one needs the directory.
    Shuffled,
}

/// A rank's rows of a grid whose cells are numbered row by row.
pub struct Block {
    side: u64,
    rows: Range<u64>,
}

impl Pattern {
    pub const ALL: [(Self, &str); 4] = [
        (Self::Halo, "halo"),
        (Self::Transpose, "transpose"),
        (Self::Random, "random"),
        (Self::Shuffled, "shuffled"),
    ];
}

impl Block {
    /// The grid has as near to `cells` cells as a square can.
    pub fn new(job: &Job, cells: u64) -> Self {
        let side = (cells as f64).sqrt().round() as u64;
        let first_row = |rank: u32| side * u64::from(rank) / u64::from(job.size());
        Self { side, rows: first_row(job.rank().0)..first_row(job.rank().0 + 1) }
    }

    pub fn all_cells(&self) -> u64 {
        self.side * self.side
    }

    pub fn held(&self, pattern: Pattern) -> Vec<u64> {
        match pattern {
            Pattern::Shuffled => self.wanted(Pattern::Random),
            _ => self.cells().collect(),
        }
    }

    fn cells(&self) -> Range<u64> {
        self.rows.start * self.side..self.rows.end * self.side
    }

    pub fn wanted(&self, pattern: Pattern) -> Vec<u64> {
        let side = self.side;
        let bordered =
            |inside: Range<u64>| (inside.start + side - 1..=inside.end + side).map(|at| at % side);
        match pattern {
            Pattern::Halo => bordered(self.rows.clone())
                .flat_map(|row| bordered(0..side).map(move |column| row * side + column))
                .collect(),
            Pattern::Transpose => {
                let column = |column| (0..side).map(move |row| row * side + column);
                self.rows.clone().flat_map(column).collect()
            }
            Pattern::Random | Pattern::Shuffled => self
                .held(pattern)
                .into_iter()
                .map(|index| permuted(index, self.all_cells()))
                .collect(),
        }
    }
}

/// Each step permutes the numbers of so many bits, and is repeated until the result is in range.
fn permuted(mut index: u64, count: u64) -> u64 {
    let bits = count.ilog2() + 1;
    loop {
        for _ in 0..4 {
            index = index.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1) & ((1 << bits) - 1);
            index ^= index >> bits.div_ceil(2);
        }
        if index < count {
            return index;
        }
    }
}
