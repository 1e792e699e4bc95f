//! Seeded traffic of every kind on one endpoint, for as long as is asked.
//!
//! A run is a series of epochs of a few thousand messages. The ranks meet after each, by messages,
//! and agree on whether the time is up, so a slow device only makes the epochs fewer. What an epoch
//! holds follows from the seed alone.

mod desk;
mod round;
mod script;

use std::fmt;
use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use matchwire_launch::Bootstrap;
use mtl_core::{Mtl, Peer, Traffic};

use self::desk::Desk;
use self::script::Epoch;
use crate::suite::{Error, Setup, cause};
use crate::{os, watchdog};

/// Small, so that senders often run out of credit.
const BUDGET: usize = 1 << 20;
/// How often the memory is measured.
const SAMPLES: u32 = 200;
/// What the allocator, and a back end's queues, may first touch after the early measurement.
const SLACK: usize = 8 << 20;
const SLACK_FOR_EACH_PEER: usize = 2 << 20;

/// A soak to run. Every rank must give the same.
#[derive(Clone, Debug)]
pub struct Soak {
    /// How long to go on.
    pub duration: Duration,
    /// Chooses the traffic.
    pub seed: u64,
    /// How long one request may take before it fails as hung: 60 s by default. A call that has
    /// not returned after twice as long ends the process with status 1.
    pub timeout: Duration,
    /// What a failure tells its reader to run: by default, just the seed.
    pub replay: String,
}

impl Soak {
    /// A soak with the default timeout.
    pub fn new(duration: Duration, seed: u64) -> Self {
        Self { duration, seed, timeout: Duration::from_secs(60), replay: format!("seed {seed}") }
    }
}

/// A soak in which all was well. Apart from the traffic, it is the same on every rank.
///
/// It is displayed as the run's last line.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Soaked {
    /// The messages that all ranks have received and checked.
    pub messages: u64,
    /// How long rank 0 took.
    pub elapsed: Duration,
    /// Each rank's resident bytes: the most in the first fifth of the time, and the least in the last.
    pub memory: Vec<[usize; 2]>,
    /// What this rank's back ends carried, by name.
    pub traffic: Vec<(&'static str, Traffic)>,
}

impl fmt::Display for Soaked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.elapsed.as_secs_f64();
        write!(f, "{} messages in {seconds:.1} s, 0 failed", self.messages)
    }
}

/// What one rank has seen.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Tally {
    messages: u64,
    millis: u64,
    memory: [usize; 2],
}

/// Soaks an endpoint from `open` on this rank. Rank 0 prints each rank's memory, and the total.
///
/// A rank that finds a fault drops its endpoint and returns at once. The others then fail in turn,
/// unless the launcher ends them first.
pub fn soak<M: Mtl + Send>(
    bootstrap: &mut dyn Bootstrap,
    open: impl FnOnce(Setup) -> Result<M, Box<dyn std::error::Error>>,
    soak: &Soak,
) -> Result<Soaked, Error> {
    let (rank, ranks) = (bootstrap.rank(), bootstrap.size());
    let failed = |cause| Error::Soak { rank, cause, replay: soak.replay.clone() };
    let mtl = open(Setup { ranks, unexpected_budget: BUDGET })
        .map_err(|error| failed(format!("cannot open an endpoint: {error}")))?;
    let addresses = bootstrap.allgather(&mtl.address())?;

    let epochs = AtomicU64::new(0);
    let desk = Desk::new(mtl, Peer(rank), ranks, soak.timeout);
    let name = format!("the soak (to replay it: {})", soak.replay);
    let verdict = watchdog::guard_pulse(&name, rank, soak.timeout, desk.pulse(), || {
        panic::catch_unwind(AssertUnwindSafe(|| {
            desk.add(&addresses);
            (play(&desk, soak, &epochs), desk.finalize())
        }))
    });
    drop(desk);
    let (tally, traffic) = verdict.map_err(|panic| {
        failed(format!("in epoch {epochs:?}, {}", cause(panic).unwrap_or_default()))
    })?;

    let tallies = bootstrap.allgather(bytemuck::bytes_of(&tally))?;
    let tallies: Vec<Tally> = tallies.iter().map(|it| bytemuck::pod_read_unaligned(it)).collect();
    let soaked = Soaked {
        messages: tallies.iter().map(|tally| tally.messages).sum(),
        elapsed: Duration::from_millis(tallies[0].millis),
        memory: tallies.iter().map(|tally| tally.memory).collect(),
        traffic,
    };
    let allowed = SLACK + SLACK_FOR_EACH_PEER * ranks as usize;
    let grown = soaked.memory.iter().position(|[early, late]| *late > early + allowed);
    if rank == 0 {
        // A reader that has left must not stop this rank while the others wait for it.
        _ = print(&soaked, grown.is_none());
    }
    // A launcher may end the job when a rank exits with a failure, so the printing comes first.
    bootstrap.barrier()?;
    let Some(rank) = grown else { return Ok(soaked) };
    let cause = format!("its memory grew by more than {} MiB", allowed >> 20);
    Err(Error::Soak { rank: rank as u32, cause, replay: soak.replay.clone() })
}

fn play<M: Mtl + Send>(desk: &Desk<M>, soak: &Soak, epochs: &AtomicU64) -> Tally {
    let (start, mut messages, mut samples) = (Instant::now(), 0, Vec::new());
    loop {
        let epoch = Epoch { seed: soak.seed, number: epochs.load(Ordering::Relaxed) };
        messages += play_lanes(desk, epoch);
        let is_last = round::close_epoch(desk, epoch, start.elapsed() >= soak.duration);
        if is_last || start.elapsed() >= soak.duration / SAMPLES * samples.len() as u32 {
            samples.push(os::retained_bytes());
        }
        if is_last {
            // The allocator's arenas swing by several MiB, and only a leak lifts the troughs past the peaks.
            let fifth = samples.len().div_ceil(5);
            let (early, late) =
                (samples[..fifth].iter().max(), samples.iter().rev().take(fifth).min());
            let memory = [early, late].map(|bytes| *bytes.expect("there is a sample"));
            return Tally { messages, millis: start.elapsed().as_millis() as u64, memory };
        }
        epochs.fetch_add(1, Ordering::Relaxed);
    }
}

/// Each lane has a thread, and the first has this one.
fn play_lanes<M: Mtl + Send>(desk: &Desk<M>, epoch: Epoch) -> u64 {
    let play = |lane| epoch.rounds(lane, desk.ranks).map(|it| round::play(desk, it)).sum::<u64>();
    thread::scope(|scope| {
        let others: Vec<_> =
            (1..epoch.lanes()).map(|lane| scope.spawn(move || play(lane))).collect();
        let first = play(0);
        let ended = others.into_iter().map(|other| other.join());
        first + ended.map(|end| end.unwrap_or_else(|it| panic::resume_unwind(it))).sum::<u64>()
    })
}

fn print(soaked: &Soaked, is_flat: bool) -> io::Result<()> {
    let mut out = io::stdout().lock();
    for (rank, memory) in soaked.memory.iter().enumerate() {
        let [early, late] = memory.map(|bytes| bytes as f64 / f64::from(1 << 20));
        writeln!(out, "rank {rank}: {early:.1} MiB early, {late:.1} MiB late")?;
    }
    if is_flat { writeln!(out, "{soaked}") } else { Ok(()) }
}
