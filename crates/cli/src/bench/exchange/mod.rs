//! The rounds of `matchwire bench exchange`.
//!
//! A cell's value is its index. Each exchange stamps and checks a few cells, and every cell is
//! checked after the last.

#[cfg(feature = "cuda")]
mod cuda;
mod patterns;

use anyhow::{Result, ensure};
use matchwire::Job;
use matchwire::collectives::Group;
use matchwire::exchange::{Exchanger, MAX_INDICES};

use self::patterns::{Block, Pattern};
use super::{Pair, Workload};

const STAMPED: u64 = 16;

#[derive(clap::Args)]
pub struct Options {
    /// For `exchange`: how many indices the two ranks hold between them
    #[arg(long, value_name = "N,…", value_delimiter = ',', default_value = "1e4,1e7", value_parser = count)]
    indices: Vec<u64>,
    /// For `exchange`: keep the fields on this GPU
    #[arg(long, value_name = "DEVICE", num_args = 0..=1, default_missing_value = "0")]
    cuda: Option<usize>,
}

fn count(text: &str) -> Result<u64> {
    let count: f64 = text.trim().replace('_', "").parse()?;
    let is_in_range = count.fract() == 0.0 && (4.0..=MAX_INDICES as f64).contains(&count);
    ensure!(is_in_range, "it must be a whole number from 4 to {MAX_INDICES}");
    Ok(count as u64)
}

impl Options {
    pub fn run(
        &self,
        job: &Job,
        mut time: impl FnMut(&mut dyn Workload) -> Result<()>,
    ) -> Result<()> {
        #[cfg(feature = "cuda")]
        let gpu = self.cuda.map(matchwire::exchange::Cuda::open).transpose()?;
        #[cfg(not(feature = "cuda"))]
        ensure!(self.cuda.is_none(), "this build has no CUDA: build it with `--features cuda`");
        for &indices in &self.indices {
            for (pattern, name) in Pattern::ALL {
                let case = &Case::new(job, pattern, format!("{name}.{indices}"), indices)?;
                #[cfg(feature = "cuda")]
                if let Some(gpu) = &gpu {
                    cuda::time_all(job, case, gpu, &mut time)?;
                    continue;
                }
                time(&mut Setup(case))?;
                time(&mut Exchange::new(case, case.exchanger()?))?;
            }
        }
        Ok(())
    }
}

fn values_of(indices: &[u64]) -> Vec<f64> {
    indices.iter().map(|&index| index as f64).collect()
}

struct Case<'job> {
    name: String,
    group: Group<'job>,
    held: Vec<u64>,
    wanted: Vec<u64>,
    stamp_every: u64,
}

impl<'job> Case<'job> {
    fn new(job: &'job Job, pattern: Pattern, name: String, indices: u64) -> Result<Self> {
        let block = Block::new(job, indices);
        let (held, wanted) = (block.held(pattern), block.wanted(pattern));
        let stamp_every = block.all_cells() / STAMPED + 1;
        Ok(Self { name, group: job.group_of_all()?, held, wanted, stamp_every })
    }

    fn exchanger(&self) -> Result<Exchanger<'job, f64>> {
        Ok(self.group.map(&self.held, &self.wanted)?.exchanger()?)
    }

    fn describe(&self, what: &str) -> (String, usize) {
        (format!("{what}.{}", self.name), self.wanted.len() * size_of::<f64>())
    }

    /// The first few positions of a list that have stamped cells.
    fn stamped(&self, list: &[u64]) -> Vec<usize> {
        let positions = (0..list.len()).filter(|&at| list[at].is_multiple_of(self.stamp_every));
        positions.take(4 * STAMPED as usize).collect()
    }

    fn check(&self, values: &[f64], stamp: f64) -> Result<()> {
        let expected = |&index: &u64| {
            index as f64 + if index.is_multiple_of(self.stamp_every) { stamp } else { 0.0 }
        };
        let is_right = self.wanted.iter().map(expected).eq(values.iter().copied());
        ensure!(is_right, "{} gave wrong values", self.name);
        Ok(())
    }
}

/// From the lists to an exchanger, and its drop.
struct Setup<'a, 'job>(&'a Case<'job>);

impl Workload for Setup<'_, '_> {
    fn describe(&self) -> (String, usize) {
        self.0.describe("setup")
    }

    fn round(&mut self, _: Pair) -> Result<usize> {
        self.0.exchanger().map(|_| 1)
    }

    fn check(&mut self) -> Result<()> {
        Exchange::new(self.0, self.0.exchanger()?).check()
    }
}

struct Exchange<'a, 'job> {
    case: &'a Case<'job>,
    exchanger: Exchanger<'job, f64>,
    held: Vec<f64>,
    wanted: Vec<f64>,
    stamped: [Vec<usize>; 2],
    stamp: f64,
}

impl<'a, 'job> Exchange<'a, 'job> {
    fn new(case: &'a Case<'job>, exchanger: Exchanger<'job, f64>) -> Self {
        let stamped = [&case.held, &case.wanted].map(|list| case.stamped(list));
        let (held, wanted) = (values_of(&case.held), vec![-1.0; case.wanted.len()]);
        Self { case, exchanger, held, wanted, stamped, stamp: 0.0 }
    }

    #[inline]
    fn exchange(&mut self) -> Result<()> {
        let Self { case, exchanger, held, wanted, stamped: [stamped, probes], stamp } = self;
        *stamp += 1.0;
        stamped.iter().for_each(|&at| held[at] = case.held[at] as f64 + *stamp);
        exchanger.go(held, wanted)?;
        let is_right = probes.iter().all(|&at| wanted[at] == case.wanted[at] as f64 + *stamp);
        ensure!(is_right, "{} gave a stale value", case.name);
        Ok(())
    }
}

impl Workload for Exchange<'_, '_> {
    fn describe(&self) -> (String, usize) {
        self.case.describe("exchange")
    }

    fn round(&mut self, _: Pair) -> Result<usize> {
        self.exchange().map(|()| 1)
    }

    fn check(&mut self) -> Result<()> {
        self.wanted.fill(-1.0);
        self.exchange()?;
        self.case.check(&self.wanted, self.stamp)
    }
}
