//! Chooses the cases and runs them one after another.

use std::any::Any;
use std::fmt;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::time::{Duration, Instant};

use matchwire_launch::{Bootstrap, BootstrapError};
use mtl_core::Mtl;

use crate::cases::{self, Case};
use crate::endpoint::Endpoint;
use crate::meeting::{self, Abandoned};
use crate::report::{Failure, Report};
use crate::watchdog;

/// Which cases to run. Every rank must give the same.
#[derive(Clone, Debug)]
pub struct Options {
    /// Adds messages past 2 GiB and past 4 GiB, for which the job needs 9 GiB of memory.
    pub full: bool,
    /// Runs only the cases whose names contain this text, in any letter case.
    pub filter: Option<String>,
    /// How long a case may take before it fails as hung: 60 s by default, and ten times this for
    /// the huge sizes. If a call on the endpoint has not returned after twice as long, the
    /// watchdog names the case and ends the process with status 1.
    pub timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { full: false, filter: None, timeout: Duration::from_secs(60) }
    }
}

/// The endpoint that a case asks for. The suite adds its peers.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Setup {
    /// The size of the job.
    pub ranks: u32,
    /// The most bytes of payload to hold for messages that no receive has matched.
    pub unexpected_budget: usize,
}

/// Why the suite could not run, or a soak failed. A case that fails is in the [`Report`] instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No case's name contains the filter.
    #[error("no conformance case has {0:?} in its name")]
    NoSuchCase(String),
    /// The filter matches only cases that [`Options::full`] adds.
    #[error("the conformance cases with {0:?} in their names are only part of a full run")]
    NeedsFull(String),
    /// A soak found a fault.
    #[error("the soak failed on rank {rank}: {cause}\nto replay it: {replay}")]
    Soak {
        /// The rank that has it, or that saw it.
        rank: u32,
        /// What was seen.
        cause: String,
        /// [`Soak::replay`](crate::Soak::replay).
        replay: String,
    },
    /// The ranks could not reach each other.
    #[error(transparent)]
    Bootstrap(#[from] BootstrapError),
}

/// Runs the suite on this rank, with an endpoint from `open` for each case.
///
/// Rank 0 prints a line for each case, and then the report.
pub fn run<M: Mtl + 'static>(
    bootstrap: &mut dyn Bootstrap,
    mut open: impl FnMut(Setup) -> Result<M, Box<dyn std::error::Error>>,
    options: &Options,
) -> Result<Report, Error> {
    let (rank, ranks) = (bootstrap.rank(), bootstrap.size());
    let print = |line: fmt::Arguments<'_>| {
        if rank == 0 {
            // A reader that has left must not stop this rank while the others wait for it.
            _ = writeln!(io::stdout(), "{line}");
        }
    };
    let chosen = choose(options)?;
    bootstrap.barrier()?;

    let mut report = Report::default();
    for case in chosen {
        if ranks < case.fewest_ranks {
            print(format_args!("not run {}: it needs {} ranks", case.name, case.fewest_ranks));
            report.too_few_ranks.push(case.name);
            continue;
        }
        let limit = options.timeout.saturating_mul(if case.is_huge { 10 } else { 1 });
        let start = Instant::now();
        let verdict = watchdog::guard(case.name, rank, limit, || {
            panic::catch_unwind(AssertUnwindSafe(|| {
                let mtl = open(Setup { ranks, unexpected_budget: case.budget })
                    .unwrap_or_else(|error| panic!("cannot open an endpoint: {error}"));
                play(case, Endpoint::new(Box::new(mtl), bootstrap, &mut report.traffic, limit));
            }))
        });
        let causes = meeting::conclude(bootstrap, verdict.err().and_then(cause))?;
        if causes.is_empty() {
            print(format_args!("ok      {} ({:.2} s)", case.name, start.elapsed().as_secs_f64()));
            report.passed.push(case.name);
        } else {
            let failure = Failure { case: case.name, promise: case.promise, causes };
            print(format_args!("FAILED  {failure}"));
            report.failed.push(failure);
        }
    }
    print(format_args!("{report}"));
    // A launcher may end the job when a rank exits with a failure, so the printing comes first.
    bootstrap.barrier()?;
    Ok(report)
}

fn choose(options: &Options) -> Result<Vec<&'static Case>, Error> {
    let typed = options.filter.as_deref().unwrap_or_default();
    let filter = typed.trim().to_lowercase();
    let mut chosen: Vec<_> = cases::all().filter(|case| case.name.contains(&filter)).collect();
    if chosen.is_empty() {
        return Err(Error::NoSuchCase(typed.into()));
    }
    chosen.retain(|case| options.full || !case.is_huge);
    if chosen.is_empty() {
        return Err(Error::NeedsFull(typed.into()));
    }
    Ok(chosen)
}

fn play(case: &Case, mut endpoint: Endpoint<'_>) {
    if !case.adds_peers {
        endpoint.add(0..endpoint.ranks);
    }
    (case.play)(&mut endpoint);
    endpoint.close();
}

/// What a panic said, unless it only followed from another rank's failure.
pub(crate) fn cause(panic: Box<dyn Any + Send>) -> Option<String> {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("it panicked");
    (!panic.is::<Abandoned>()).then(|| text.into())
}
