//! Tells whether a process on the same kernel has ended, or is only stopped.

use std::{fs, io, process};

use bytemuck::{Pod, Zeroable};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use crate::{HostId, namespace};

/// A process, as it can name itself to others.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Process {
    /// Where it runs.
    pub host: HostId,
    pid_namespace: [u8; 8],
    pid: [u8; 4],
}

impl Process {
    /// The calling process.
    pub fn current() -> io::Result<Self> {
        let pid_namespace = namespace("pid")?.to_le_bytes();
        Ok(Self { host: HostId::here()?, pid_namespace, pid: process::id().to_le_bytes() })
    }

    /// The process's id, if it means the same to `viewer`.
    pub fn seen_by(&self, viewer: &Self) -> Option<Visible> {
        let is_visible = (self.host, self.pid_namespace) == (viewer.host, viewer.pid_namespace);
        Pid::from_raw(i32::from_le_bytes(self.pid).max(0)).filter(|_| is_visible).map(Visible)
    }
}

/// A process that this one can see.
#[derive(Clone, Copy, Debug)]
pub struct Visible(Pid);

impl Visible {
    /// Whether it has ended, and its parent has collected it. One that is stopped has not.
    pub fn has_ended(self) -> bool {
        test_kill_process(self.0) == Err(Errno::SRCH)
    }

    /// Whether a signal or a debugger has stopped it.
    pub fn is_stopped(self) -> bool {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.as_raw_nonzero()));
        status.is_ok_and(|text| text.contains("\nState:\tT") || text.contains("\nState:\tt"))
    }
}
