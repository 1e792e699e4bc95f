//! The rounds of `matchwire bench exchange --cuda`, whose data is checked after the last.

use std::time::Instant;

use anyhow::Result;
use matchwire::exchange::cudarc::driver::CudaSlice;
use matchwire::exchange::{Cuda, Exchanger};
use matchwire::{Job, Rank};

use super::{Case, Pair, Workload, values_of};
use crate::bench::BATCH_TIME;

/// Times the exchange, and then the kernels alone beside the driver's copy of as many bytes.
pub fn time_all(
    job: &Job,
    case: &Case,
    gpu: &Cuda,
    time: &mut impl FnMut(&mut dyn Workload) -> Result<()>,
) -> Result<()> {
    let everything: Vec<_> = (0..=case.wanted.iter().copied().max().unwrap_or(0)).collect();
    let alone = job.group(&[job.rank()])?;
    for (what, group, held) in [
        ("exchange", Some(&case.group), &case.held),
        ("kernel", Some(&alone), &everything),
        ("copy", None, &case.wanted),
    ] {
        let exchanger =
            group.map(|group| group.map(held, &case.wanted)?.exchanger_on(gpu)).transpose()?;
        let (held, wanted) =
            (gpu.upload(&values_of(held))?, gpu.upload(&vec![-1.0; case.wanted.len()])?);
        let mut workload = OnGpu { case, what, gpu, exchanger, held, wanted };
        match what {
            "exchange" => time(&mut workload)?,
            _ => time(&mut Solo { workload, leads: job.rank() == Rank(0) })?,
        }
    }
    Ok(())
}

struct OnGpu<'a, 'job> {
    case: &'a Case<'job>,
    what: &'static str,
    gpu: &'a Cuda,
    /// With none, the driver copies.
    exchanger: Option<Exchanger<'job, f64, Cuda>>,
    held: CudaSlice<f64>,
    wanted: CudaSlice<f64>,
}

impl Workload for OnGpu<'_, '_> {
    fn describe(&self) -> (String, usize) {
        self.case.describe(self.what)
    }

    fn round(&mut self, _: Pair) -> Result<usize> {
        if let Some(exchanger) = &mut self.exchanger {
            exchanger.go(&self.held, &mut self.wanted)?;
        } else {
            self.gpu.stream().memcpy_dtod(&self.held, &mut self.wanted)?;
            self.gpu.stream().synchronize()?;
        }
        Ok(1)
    }

    fn check(&mut self) -> Result<()> {
        self.case.check(&self.gpu.download(&self.wanted)?, 0.0)
    }
}

/// Work that only the leading rank does, as the two may share a device.
struct Solo<W> {
    workload: W,
    leads: bool,
}

impl<W: Workload> Workload for Solo<W> {
    fn describe(&self) -> (String, usize) {
        self.workload.describe()
    }

    /// It is a whole batch, so that the message which keeps the other rank in step does not count.
    fn round(&mut self, pair: Pair) -> Result<usize> {
        let (start, mut done) = (Instant::now(), 0);
        while self.leads && (done == 0 || start.elapsed() < BATCH_TIME) {
            done += self.workload.round(pair)?;
        }
        Ok(done + pair.swap(done)?)
    }

    fn check(&mut self) -> Result<()> {
        if self.leads { self.workload.check() } else { Ok(()) }
    }
}
