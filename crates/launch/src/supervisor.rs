//! Watches a job from when its ranks have started to its end.

use std::io::{self, ErrorKind, Write};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Signal};

use crate::local::Rendezvous;
use crate::output::{Forwarder, News};
use crate::ranks::Ranks;
use crate::signals::Signals;
use crate::{Failure, LaunchError, Outcome, wait};

/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
/// How long after the last rank's exit the processes that it left behind may go on writing.
const STRAGGLERS: Duration = Duration::from_millis(250);
/// How long after a signal to end the job a reader that takes no output may hold the launcher up.
const INTERRUPTION: Duration = Duration::from_secs(3);

pub(crate) struct Supervisor<'a> {
    signals: &'a Signals,
    ranks: Ranks,
    rendezvous: Rendezvous,
    /// `None` once all output is dealt with.
    output: Option<Forwarder>,
    stderr_mid_line: bool,
    keep_going: bool,
    outcome: Outcome,
    error: Option<LaunchError>,
    /// The ranks have been told to end, so how they do is no news.
    stopping: bool,
    kill_at: Option<Instant>,
    drain_at: Option<Instant>,
    /// A recent signal to end the job, and when it ceases to be recent.
    interrupted: Option<(Signal, Instant)>,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        signals: &'a Signals,
        ranks: Ranks,
        rendezvous: Rendezvous,
        output: Forwarder,
        keep_going: bool,
    ) -> Self {
        Self {
            signals,
            ranks,
            rendezvous,
            output: Some(output),
            stderr_mid_line: false,
            keep_going,
            outcome: Outcome::default(),
            error: None,
            stopping: false,
            kill_at: None,
            drain_at: None,
            interrupted: None,
        }
    }

    pub fn run(mut self) -> Result<Outcome, LaunchError> {
        while !self.ranks.all_exited() || self.output.is_some() {
            self.step()?;
        }
        if self.outcome.success() && !self.stopping {
            self.ranks.release()?;
        }
        if self.outcome.failure().is_some() && self.stderr_mid_line {
            // The caller's report of the failure gets a line of its own.
            _ = io::stderr().write_all(b"\n");
        }
        self.error.map_or(Ok(self.outcome), Err)
    }

    fn step(&mut self) -> Result<(), LaunchError> {
        let mut fds = vec![PollFd::new(self.signals, PollFlags::IN)];
        fds.extend(self.output.as_ref().map(|output| PollFd::new(output, PollFlags::IN)));
        fds.extend(self.rendezvous.interests());
        let round_ends = self.rendezvous.deadline();
        let deadlines = [self.kill_at, self.drain_at, self.interrupted.map(|i| i.1), round_ends];
        let ready = wait::ready(&mut fds, deadlines.into_iter().flatten().min())?;

        while let Some((signal, sender)) = self.signals.next() {
            self.on_signal(signal, sender)?;
        }
        if self.output.is_some() && ready[1] {
            self.on_output();
        }
        self.rendezvous.serve()?;
        self.on_time(Instant::now());
        Ok(())
    }

    fn on_signal(&mut self, signal: Signal, sender: Option<Pid>) -> Result<(), LaunchError> {
        match signal {
            // Of exits that come together, the signal names the first: the likely cause.
            Signal::CHILD => self.reap(sender)?,
            Signal::TSTP => {
                self.ranks.signal(signal);
                self.signals.suspend();
                self.ranks.signal(Signal::CONT);
            }
            Signal::INT | Signal::TERM | Signal::QUIT => {
                self.interrupted = Some((signal, Instant::now() + INTERRUPTION));
                self.ask_to_end(signal);
            }
            _ => self.ranks.signal(signal),
        }
        Ok(())
    }

    fn reap(&mut self, first: Option<Pid>) -> Result<(), LaunchError> {
        for (rank, status) in self.ranks.reap(first)? {
            self.rendezvous.rank_exited(rank);
            if !status.success() && !self.stopping {
                self.outcome.failures.push(Failure { rank, status });
                if !self.keep_going {
                    self.stop();
                }
            }
            if self.ranks.all_exited() {
                // A program behind a wrapper script gets its grace, though the script is gone.
                self.drain_at = self.kill_at.or(Some(Instant::now() + STRAGGLERS));
                self.interrupted.iter_mut().for_each(|(_, at)| *at = Instant::now() + INTERRUPTION);
            }
        }
        Ok(())
    }

    fn on_output(&mut self) {
        let Some(mut output) = self.output.take() else { return };
        match output.news() {
            News::Failed => {
                self.output = Some(output);
                self.stop();
            }
            News::Finished => match output.join() {
                Ok(mid_line) => self.stderr_mid_line = mid_line,
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                    self.outcome.cut_short_by = Some(Signal::PIPE);
                }
                Err(error) => {
                    self.error = Some(LaunchError::Output(error));
                    self.stop();
                }
            },
        }
    }

    fn on_time(&mut self, now: Instant) {
        if self.kill_at.take_if(|at| *at <= now).is_some() {
            self.ranks.signal(Signal::KILL);
        }
        if self.drain_at.take_if(|at| *at <= now).is_some() {
            self.output.iter().for_each(Forwarder::drain);
        }
        if let Some((signal, _)) = self.interrupted.take_if(|(_, at)| *at <= now)
            && self.ranks.all_exited()
            && self.output.take().is_some()
        {
            self.outcome.cut_short_by = Some(signal);
        }
    }

    fn stop(&mut self) {
        if !std::mem::replace(&mut self.stopping, true) {
            self.kill_at = Some(Instant::now() + GRACE);
            // A second signal would cut short the handlers of the one that was forwarded.
            if self.interrupted.is_none() {
                self.ask_to_end(Signal::TERM);
            }
        }
    }

    fn ask_to_end(&self, signal: Signal) {
        self.ranks.signal(signal);
        // A stopped rank acts on it only when it runs again.
        self.ranks.signal(Signal::CONT);
    }
}
