//! `matchwire bench`: times the library between two ranks, beside the machine's limit.

mod allocations;
mod collectives;
mod exchange;
mod flag;
mod one_sided;
mod workloads;

use std::io::{self, Write};
use std::num::NonZeroU32;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytemuck::Pod;
use matchwire::{Channel, Job, JobShape, Rank, Settings, Tag};
use serde::Serialize;

use self::flag::Flag;
use self::one_sided::Pattern;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const BATCHES: usize = 15;
const BATCH_TIME: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Benchmark {
    /// One-way time in a ping-pong; both ranks touch every cache line
    Latency,
    /// Time per small message of a one-way window
    Rate,
    /// Time per large message of a one-way window
    Bandwidth,
    /// Time per message with 4,096 receives or messages queued, in shuffled order
    #[value(alias = "matching")]
    Match,
    /// One-way time with a non-contiguous layout on both sides
    Layout,
    /// Puts with remote completion, in a ping-pong and in a one-way window
    Put,
    /// Time of one get
    Get,
    /// Time of one fetch-and-add
    Atomic,
    /// Time per collective, back to back
    #[value(alias = "coll")]
    Collectives,
    /// Set-up and exchange of a halo, a transpose and a random permutation
    Exchange,
}

/// What one row times. Every round checks the data that it moved.
trait Workload {
    /// The row's name, and the length of one message.
    fn describe(&self) -> (String, usize);

    /// Returns how many messages were timed.
    fn round(&mut self, pair: Pair) -> anyhow::Result<usize>;

    /// A check that is too long to be timed, made after the last round.
    fn check(&mut self) -> anyhow::Result<()> {
        Ok(())
    }
}

impl Workload for &mut dyn Workload {
    fn describe(&self) -> (String, usize) {
        (**self).describe()
    }

    fn round(&mut self, pair: Pair) -> anyhow::Result<usize> {
        (**self).round(pair)
    }

    fn check(&mut self) -> anyhow::Result<()> {
        (**self).check()
    }
}

#[derive(clap::Args)]
pub struct Arguments {
    /// The benchmarks to run; all of them if none is named
    #[arg(value_name = "NAME", ignore_case = true)]
    names: Vec<Benchmark>,
    /// Print one JSON array in place of the table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    exchange: exchange::Options,
}

/// One of the two ranks.
#[derive(Clone, Copy)]
pub struct Pair<'job> {
    job: &'job Job,
    world: Channel<'job>,
    other: Rank,
    leads: bool,
}

#[derive(Clone, Serialize)]
struct Row {
    name: String,
    /// The length of one message.
    bytes: usize,
    /// Per message.
    nanoseconds: f64,
    /// A bare flag's one-way time between the same cores, around the same batch, if they
    /// can share one.
    flag_nanoseconds: f64,
    /// On both ranks, in all batches after the warm-up.
    allocations: u64,
    /// The most that either rank's heap grew by in the median batch.
    heap_bytes: usize,
}

pub fn run(arguments: &Arguments, settings: &Settings) -> anyhow::Result<ExitCode> {
    if !matchwire_launch::is_launched() {
        return crate::run::relaunch(const { NonZeroU32::new(2).unwrap() });
    }
    let bootstrap = &mut *matchwire_launch::from_environment(settings.join_timeout)?;
    let (shape, job) = (JobShape::of(bootstrap)?, Job::join_with(settings, bootstrap)?);
    ensure!(job.size() == 2, "the benchmarks need 2 ranks, not {}", job.size());
    let pair = Pair {
        job: &job,
        world: job.world(),
        other: Rank(job.rank().0 ^ 1),
        leads: job.rank() == Rank(0),
    };
    let mut flag = if shape.spans_hosts { None } else { Flag::share(pair)? };

    let out = &mut io::stdout();
    let shows_table = pair.leads && !arguments.json;
    if shows_table {
        writeln!(
            out,
            "{:26}{:>10}{:>14}{:>9}{:>10}{:>13}{:>12}",
            "benchmark", "bytes", "ns/message", "GB/s", "flag ns", "allocations", "heap bytes"
        )?;
    }
    let mut rows = Vec::new();
    let is_wanted =
        |benchmark: &&Benchmark| arguments.names.is_empty() || arguments.names.contains(benchmark);
    let mut record = |row: Row| {
        if shows_table {
            let Row { name, bytes, nanoseconds, flag_nanoseconds, allocations, heap_bytes } = &row;
            let speed = *bytes as f64 / nanoseconds;
            writeln!(
                out,
                "{name:26}{bytes:10}{nanoseconds:14.1}{speed:9.2}{flag_nanoseconds:10.1}\
                 {allocations:13}{heap_bytes:12}"
            )?;
        }
        rows.push(row);
        anyhow::Ok(())
    };
    for &benchmark in <Benchmark as clap::ValueEnum>::value_variants().iter().filter(is_wanted) {
        for workload in workloads::of(benchmark)? {
            record(measure(pair, &mut flag, workload)?)?;
        }
        for (pattern, bytes, is_allocated) in Pattern::of(benchmark) {
            let workload = one_sided::Accesses::new(pair, pattern, bytes, is_allocated)?;
            record(measure(pair, &mut flag, workload)?)?;
        }
        if benchmark == Benchmark::Collectives {
            collectives::all(&job)?.try_for_each(|row| record(measure(pair, &mut flag, row)?))?;
        }
        if benchmark == Benchmark::Exchange {
            arguments.exchange.run(&job, |row| record(measure(pair, &mut flag, row)?))?;
        }
    }
    if pair.leads && arguments.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&rows)?)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Reports the median batch, with the flag's time around it.
fn measure(
    pair: Pair,
    flag: &mut Option<Flag>,
    mut workload: impl Workload,
) -> anyhow::Result<Row> {
    let mut batch = |rounds: u64| {
        let (start, allocations) = (Instant::now(), allocations::count());
        let messages = (0..rounds).map(|_| workload.round(pair)).sum::<anyhow::Result<usize>>()?;
        anyhow::Ok((start.elapsed(), messages, allocations::count() - allocations))
    };
    let mut rounds = 1;
    while pair.sum(u64::from(batch(rounds)?.0 < BATCH_TIME))? > 0 {
        rounds *= 2;
    }

    let mut time_flag = || flag.as_mut().map_or(f64::NAN, Flag::one_way_nanoseconds);
    let (mut samples, mut allocations, mut growths) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..BATCHES {
        let before = time_flag();
        let (ran, growth) = allocations::growth(|| batch(rounds));
        let (time, messages, allocated) = ran?;
        // Timing the flag makes no progress, which the batch's last transfer may need.
        pair.swap(0_u8)?;
        samples.push((time.as_secs_f64() * 1e9 / messages as f64, before.midpoint(time_flag())));
        allocations.push(allocated);
        growths.push(growth);
    }
    workload.check()?;
    samples.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (nanoseconds, flag_nanoseconds) = samples[BATCHES / 2];
    // A queue grows once, whenever one rank first gets that far ahead.
    allocations.sort_unstable();
    let ((name, bytes), allocations) = (workload.describe(), pair.sum(allocations[BATCHES / 2])?);
    growths.sort_unstable();
    let heap_bytes = pair.swap(growths[BATCHES / 2])?.max(growths[BATCHES / 2]);
    Ok(Row { name, bytes, nanoseconds, flag_nanoseconds, allocations, heap_bytes })
}

impl Pair<'_> {
    const CONTROL: Tag = Tag(i32::MAX);

    /// Gives the other rank a value, and returns its.
    fn swap<T: Pod>(self, mine: T) -> matchwire::Result<T> {
        let mut theirs = [T::zeroed()];
        self.world.scope(|scope| {
            scope.recv(self.other, Self::CONTROL, &mut theirs)?;
            self.world.send(self.other, Self::CONTROL, &[mine])
        })?;
        Ok(theirs[0])
    }

    fn sum(self, mine: u64) -> matchwire::Result<u64> {
        Ok(mine + self.swap(mine)?)
    }
}

fn sized(name: &str, bytes: usize) -> String {
    match bytes {
        MIB.. => format!("{name}.{}m", bytes / MIB),
        KIB.. => format!("{name}.{}k", bytes / KIB),
        _ => format!("{name}.{bytes}"),
    }
}
