//! Describes a job, starts it, and says how it ended.

use std::ffi::OsString;
use std::fmt;
use std::io::{self, IsTerminal, Write};
use std::num::NonZeroU32;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};

use rustix::process::{Resource, Signal, getrlimit};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::local::Rendezvous;
use crate::output::Pipes;
use crate::ranks::Ranks;
use crate::signals::Signals;
use crate::supervisor::Supervisor;
use crate::terminal::Relay;
use crate::variables::{LAUNCHER, RANK, SIZE};

/// A job to run on this host.
///
/// ```
/// use matchwire_launch::Launch;
///
/// let outcome = Launch::new("sh", ["-c", "exit $MATCHWIRE_RANK"], 2.try_into()?).run()?;
/// assert_eq!(outcome.failure().map(|failure| failure.rank), Some(1));
/// assert_eq!(outcome.exit_code(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a job starts when it is run"]
pub struct Launch {
    program: OsString,
    args: Vec<OsString>,
    size: NonZeroU32,
    env: Vec<(OsString, OsString)>,
    bind: bool,
    keep_going: bool,
}

impl Launch {
    /// `ranks` copies of `program`, which is looked up on `PATH` and gets `args` as they are.
    pub fn new(
        program: impl Into<OsString>,
        args: impl IntoIterator<Item = impl Into<OsString>>,
        ranks: NonZeroU32,
    ) -> Self {
        let (program, args) = (program.into(), args.into_iter().map(Into::into).collect());
        Self { program, args, size: ranks, env: Vec::new(), bind: false, keep_going: false }
    }

    /// Sets a variable for every rank, beside those that they inherit.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Pins rank `i` to the `i`th CPU that this process may use, if there is one for each rank.
    pub fn bind(self, bind: bool) -> Self {
        Self { bind, ..self }
    }

    /// Lets the other ranks go on when one fails. The outcome has every failure.
    pub fn keep_going(self, keep_going: bool) -> Self {
        Self { keep_going, ..self }
    }

    /// Runs the job to its end.
    ///
    /// - Standard input goes to rank 0.
    /// - Standard output and error are forwarded, and no line holds bytes of two ranks. An
    ///   unfinished line appears promptly; if it holds another rank up for a second, a newline
    ///   ends it. If their reader goes away, the job ends with no failure.
    /// - SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGURG and SIGTSTP are forwarded. Handlers are
    ///   restored on return, and calls from several threads take turns.
    /// - When a rank fails, the others get SIGTERM, and SIGKILL two seconds later.
    /// - The ranks, and what they have started, are killed if this process dies.
    pub fn run(&self) -> Result<Outcome, LaunchError> {
        self.check_file_limit()?;
        // What the caller has printed comes first. If it cannot, the ranks' output will say so.
        _ = io::stdout().flush();
        let signals = Signals::catch()?;
        let rendezvous = Rendezvous::new(self.size.get())?;
        let mut ranks = Ranks::new(signals.previous(), rendezvous.name())?;
        let (_relay, mut typed) = io::stdin().is_terminal().then(Relay::start).transpose()?.unzip();
        let (cpus, mut pipes) = (self.cpus()?, Pipes::new());
        for rank in 0..self.size.get() {
            let mut command = self.command(rank, rendezvous.name());
            if rank > 0 {
                command.stdin(Stdio::null());
            } else if let Some(typed) = typed.take() {
                command.stdin(typed);
            }
            let cpu = cpus.get(rank as usize).copied();
            pipes.attach(&mut command).and_then(|()| ranks.spawn(command, cpu)).map_err(
                |error| LaunchError::Start { program: self.program.clone(), rank, error },
            )?;
        }
        Supervisor::new(&signals, ranks, rendezvous, pipes.forward()?, self.keep_going).run()
    }

    fn check_file_limit(&self) -> Result<(), LaunchError> {
        // Two pipes and a socket for each rank, and some of our own.
        let (ranks, needed) = (self.size.get(), 3 * u64::from(self.size.get()) + 32);
        match getrlimit(Resource::Nofile).maximum {
            Some(limit) if limit < needed => {
                Err(LaunchError::TooManyRanks { ranks, needed, limit })
            }
            _ => Ok(()),
        }
    }

    fn command(&self, rank: u32, launcher: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.args).envs(self.env.iter().cloned());
        command
            .env(RANK, rank.to_string())
            .env(SIZE, self.size.to_string())
            .env(LAUNCHER, launcher);
        command
    }

    /// A CPU for each rank, or none at all.
    fn cpus(&self) -> io::Result<Vec<usize>> {
        if !self.bind {
            return Ok(Vec::new());
        }
        let allowed = sched_getaffinity(None)?;
        let enough = allowed.count() >= self.size.get();
        Ok((0..CpuSet::MAX_CPU).filter(|&cpu| enough && allowed.is_set(cpu)).collect())
    }
}

/// How a job ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use = "the job may have failed"]
pub struct Outcome {
    pub(crate) failures: Vec<Failure>,
    /// Why some output was not delivered.
    pub(crate) cut_short_by: Option<Signal>,
}

impl Outcome {
    /// The first rank that failed, not counting those that the launcher ended.
    pub fn failure(&self) -> Option<Failure> {
        self.failures.first().copied()
    }

    /// All such ranks, in the order of their ends. Only a job that keeps going has several.
    pub fn failures(&self) -> &[Failure] {
        &self.failures
    }

    /// Whether every rank succeeded and all output was delivered.
    pub fn success(&self) -> bool {
        self.exit_code() == 0
    }

    /// The first failing rank's exit code, or 128 plus its signal. If none failed it is 0, unless output
    /// was cut short: a closed pipe gives 141, as if by SIGPIPE.
    pub fn exit_code(&self) -> u8 {
        let status = self.failure().map(|failure| failure.status);
        let signal = status.and_then(|s| s.signal()).or(self.cut_short_by.map(Signal::as_raw));
        status.and_then(|s| s.code()).or(signal.map(|signal| 128 + signal)).unwrap_or(0) as u8
    }
}

/// A rank that did not exit with status 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    /// Which rank it was.
    pub rank: u32,
    /// How it ended.
    pub status: ExitStatus,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status.code() {
            Some(code) => write!(f, "rank {} exited with status {code}", self.rank),
            None => write!(f, "rank {} was ended by {}", self.rank, self.status),
        }
    }
}

/// Why a job could not be run. No rank is left running.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LaunchError {
    /// A rank could not be started.
    #[error("cannot start {program:?} as rank {rank}: {error}")]
    Start {
        /// The program as it was given.
        program: OsString,
        /// The first rank that did not start.
        rank: u32,
        /// What the system said.
        error: io::Error,
    },
    /// The hard limit on open files is too low for the job.
    #[error(
        "{ranks} ranks need {needed} open files, but the limit (`ulimit -Hn`) is {limit}; \
         raise it or start fewer ranks"
    )]
    TooManyRanks {
        /// The size of the job.
        ranks: u32,
        /// How many files the launcher would open.
        needed: u64,
        /// How many it may open.
        limit: u64,
    },
    /// The ranks' output could not be written, as on a full disk.
    #[error("cannot write the job's output: {0}")]
    Output(io::Error),
    /// The launcher ran out of a resource, such as open files.
    #[error("cannot run the job: {0}")]
    System(io::Error),
}

impl From<io::Error> for LaunchError {
    fn from(error: io::Error) -> Self {
        Self::System(error)
    }
}
