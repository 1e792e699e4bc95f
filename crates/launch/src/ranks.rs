//! The processes of a job.
//!
//! They form a process group of their own. A signal to the launcher's group, such as Ctrl-C, thus
//! reaches them only by being forwarded, and it reaches the program behind a wrapper script too.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};

use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{self, Pid, Resource, Rlimit, Signal};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::guardian::Guardian;
use crate::signals::Dispositions;

/// Dropping this kills and reaps whatever is left of the job, unless it was released.
pub(crate) struct Ranks {
    /// By rank; `None` once reaped.
    children: Vec<Option<Child>>,
    /// `None` when the group is empty, as its number may then be reused.
    group: Option<Pid>,
    lifeline: Lifeline,
    /// `None` on a system with no shell, where only the group is ended.
    guardian: Option<Guardian>,
    /// The ranks get the limit that the launcher was given, not the one it needs.
    file_limit: Rlimit,
    dispositions: Dispositions,
}

impl Ranks {
    pub fn new(dispositions: Dispositions, launcher: &str) -> io::Result<Self> {
        let (lifeline, file_limit) = (Lifeline::new()?, process::getrlimit(Resource::Nofile));
        process::setrlimit(Resource::Nofile, Rlimit { current: file_limit.maximum, ..file_limit })?;
        let guardian = Guardian::start(launcher).ok();
        Ok(Self { children: Vec::new(), group: None, lifeline, guardian, file_limit, dispositions })
    }

    /// Starts the next rank.
    pub fn spawn(&mut self, mut command: Command, cpu: Option<usize>) -> io::Result<()> {
        let (launcher, file_limit, dispositions) =
            (process::getpid(), self.file_limit, self.dispositions);
        let lifeline = self.lifeline.reader.try_clone()?;
        let prepare = move || {
            // Covers a rank that leaves the group or closes the lifeline.
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if process::getppid() != Some(launcher) {
                return Err(Errno::SRCH.into());
            }
            fcntl_setfd(&lifeline, FdFlags::empty())?;
            dispositions.restore();
            if let Some(cpu) = cpu {
                let mut only = CpuSet::new();
                only.set(cpu);
                sched_setaffinity(None, &only)?;
            }
            Ok(process::setrlimit(Resource::Nofile, file_limit)?)
        };
        // SAFETY: `prepare` only makes system calls; it neither allocates nor locks.
        unsafe { command.pre_exec(prepare) };
        let child = command.process_group(Pid::as_raw(self.group)).spawn()?;
        let group = *self.group.get_or_insert(Pid::from_child(&child));
        self.children.push(Some(child));
        self.lifeline.aim_at(Some(group))
    }

    pub fn all_exited(&self) -> bool {
        self.children.iter().all(Option::is_none)
    }

    /// Signals every rank, and what the ranks have started, once.
    pub fn signal(&self, signal: Signal) {
        // Failure means that the target has just exited.
        if let Some(group) = self.group {
            _ = process::kill_process_group(group, signal);
        }
        for pid in self.children.iter().flatten().map(Pid::from_child) {
            _ = match process::getpgid(Some(pid)).ok() {
                group if group == self.group => continue,
                group if group == Some(pid) => process::kill_process_group(pid, signal),
                _ => process::kill_process(pid, signal),
            };
        }
    }

    /// The ranks that have exited since the last call, starting with process `first`.
    pub fn reap(&mut self, first: Option<Pid>) -> io::Result<Vec<(u32, ExitStatus)>> {
        let mut exited = Vec::new();
        for (rank, slot) in (0..).zip(&mut self.children) {
            if let Some(child) = slot
                && let Some(status) = child.try_wait()?
            {
                let is_first = Some(Pid::from_child(child)) == first;
                exited.insert(if is_first { 0 } else { exited.len() }, (rank, status));
                *slot = None;
            }
        }
        self.group = self.group.filter(|&group| process::test_kill_process_group(group).is_ok());
        Ok(exited)
    }

    /// Lets what the ranks have started outlive the job.
    pub fn release(&mut self) -> io::Result<()> {
        self.group = None;
        self.guardian.take().into_iter().for_each(Guardian::dismiss);
        self.lifeline.aim_at(None)
    }
}

impl Drop for Ranks {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        self.children.iter_mut().flatten().for_each(|child| _ = child.wait());
        _ = process::setrlimit(Resource::Nofile, self.file_limit);
    }
}

/// Has the kernel kill a process group when the launcher dies, however it dies.
///
/// The ranks inherit the reading end of a pipe whose only writer is the launcher. It is set up for
/// signal-driven I/O with SIGKILL as the signal, and its one event is the writer's closing.
struct Lifeline {
    reader: PipeReader,
    _writer: PipeWriter,
}

impl Lifeline {
    fn new() -> io::Result<Self> {
        const F_SETSIG: i32 = 10;
        let (reader, writer) = io::pipe()?;
        let lifeline = Self { reader, _writer: writer };
        lifeline.set(F_SETSIG, libc::SIGKILL)?;
        lifeline.set(libc::F_SETFL, libc::O_ASYNC)?;
        Ok(lifeline)
    }

    fn aim_at(&self, group: Option<Pid>) -> io::Result<()> {
        self.set(libc::F_SETOWN, -Pid::as_raw(group))
    }

    fn set(&self, command: i32, value: i32) -> io::Result<()> {
        // SAFETY: the descriptor is open, and each command used here takes an integer.
        match unsafe { libc::fcntl(self.reader.as_raw_fd(), command, value) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }
}
