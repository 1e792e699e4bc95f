//! Solves the heat equation on a torus, and hands the field to an I/O rank as it goes:
//! `matchwire run -n 4 target/debug/examples/heat`.
//!
//! The last rank does the output, and checks it against a serial solver. The others each have a band
//! of rows, and compute its inside while the rows next to it arrive.

use matchwire::Result;
use matchwire::exchange::{Indices, Strided};

const ROWS: usize = 60;
const COLUMNS: usize = 80;
const STEPS_PER_OUTPUT: usize = 50;
const OUTPUTS: usize = 4;
const DIFFUSION: f64 = 0.2;

fn initial(cell: usize) -> f64 {
    let (row, column) = (cell / COLUMNS, cell % COLUMNS);
    if row.abs_diff(17) + column.abs_diff(5) < 12 { 100.0 } else { 0.0 }
}

fn step_row(above: &[f64], row: &[f64], below: &[f64], next: &mut [f64]) {
    for (at, next) in next.iter_mut().enumerate() {
        let around =
            above[at] + below[at] + row[(at + COLUMNS - 1) % COLUMNS] + row[(at + 1) % COLUMNS];
        *next = row[at] + DIFFUSION * (around - 4.0 * row[at]);
    }
}

fn row(field: &[f64], at: usize) -> &[f64] {
    &field[at * COLUMNS..][..COLUMNS]
}

fn step_serially(field: &[f64]) -> Vec<f64> {
    let mut next = field.to_vec();
    for (at, next) in next.chunks_mut(COLUMNS).enumerate() {
        step_row(
            row(field, (at + ROWS - 1) % ROWS),
            row(field, at),
            row(field, (at + 1) % ROWS),
            next,
        );
    }
    next
}

/// The global indices of some rows, the first of which may lie past the edge.
fn cells(first_row: usize, rows: usize) -> Strided {
    Strided {
        start: (first_row % ROWS * COLUMNS) as u64,
        count: (rows * COLUMNS) as u64,
        stride: 1,
    }
}

fn main() -> Result<()> {
    let job = matchwire::join()?;
    let (me, ranks) = (job.rank().0 as usize, job.size() as usize);
    // A rank that is alone does both jobs.
    let (solvers, does_output) = ((ranks - 1).max(1), me == ranks - 1);
    let [first, end] = [me, me + 1].map(|rank| ROWS * rank.min(solvers) / solvers);
    let rows = end - first;

    let (all, band) = (job.group_of_all()?, [cells(first, rows)]);
    let neighbours = [first + ROWS - 1, end].map(|row| cells(row, rows.min(1)));
    let mut halo = all.map(&band, &neighbours)?.exchanger::<f64>()?;
    let everything = [cells(0, ROWS)];
    let wanted = if does_output { Indices::from(&everything) } else { Indices::NONE };
    let mut output = all.map(&band, wanted)?.exchanger::<f64>()?;

    let mut field: Vec<_> = (first * COLUMNS..end * COLUMNS).map(initial).collect();
    let (mut next, mut ghosts) = (field.clone(), [0.0; 2 * COLUMNS]);
    let mut whole = vec![0.0; if does_output { ROWS * COLUMNS } else { 0 }];
    let mut serial: Vec<_> = (0..whole.len()).map(initial).collect();
    for step in 1..=OUTPUTS * STEPS_PER_OUTPUT {
        let pending = halo.begin(&field, &mut ghosts)?;
        for (at, next) in next.chunks_mut(COLUMNS).enumerate().take(rows.saturating_sub(1)).skip(1)
        {
            step_row(row(&field, at - 1), row(&field, at), row(&field, at + 1), next);
        }
        pending.end()?;
        for (at, next) in
            next.chunks_mut(COLUMNS).enumerate().filter(|(at, _)| [0, rows - 1].contains(at))
        {
            let above = if at == 0 { row(&ghosts, 0) } else { row(&field, at - 1) };
            let below = if at == rows - 1 { row(&ghosts, 1) } else { row(&field, at + 1) };
            step_row(above, row(&field, at), below, next);
        }
        std::mem::swap(&mut field, &mut next);
        serial = step_serially(&serial);

        if step % STEPS_PER_OUTPUT == 0 {
            output.go(&field, &mut whole)?;
            assert!(whole == serial, "step {step} differs from the serial result");
            if let Some(hottest) = whole.iter().copied().reduce(f64::max) {
                println!(
                    "step {step}: the hottest cell is at {hottest:.6}, as in the serial result"
                );
            }
        }
    }
    Ok(())
}
