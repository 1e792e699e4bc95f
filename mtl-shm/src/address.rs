//! Who a link is, and on which host.

use std::os::unix::fs::MetadataExt;
use std::{fs, io, process};

use bytemuck::{Pod, Zeroable};
use rustix::process::Pid;
use rustix::rand::{GetRandomFlags, getrandom};

/// A link's random name.
pub(crate) type LinkId = [u8; 16];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Address {
    pub id: LinkId,
    /// The kernel and the network namespace are the reach of an abstract socket. A host name
    /// would not do: containers on different machines can share one.
    boot_id: [u8; 36],
    pid: u32,
    net_namespace: u64,
    pid_namespace: u64,
}

impl Address {
    pub fn generate() -> io::Result<Self> {
        let naming = |path: &'static str| {
            move |error: io::Error| io::Error::new(error.kind(), format!("{path}: {error}"))
        };
        let namespace = |path| fs::metadata(path).map(|file| file.ino()).map_err(naming(path));
        let mut address = Self {
            pid: process::id(),
            net_namespace: namespace("/proc/self/ns/net")?,
            pid_namespace: namespace("/proc/self/ns/pid")?,
            ..Self::zeroed()
        };
        let path = "/proc/sys/kernel/random/boot_id";
        fs::File::open(path)
            .and_then(|mut file| io::Read::read_exact(&mut file, &mut address.boot_id))
            .map_err(naming(path))?;
        getrandom(&mut address.id, GetRandomFlags::empty())?;
        Ok(address)
    }

    pub fn shares_host_with(&self, other: &Self) -> bool {
        (self.boot_id, self.net_namespace) == (other.boot_id, other.net_namespace)
    }

    /// The process's id, if it means the same to `viewer`.
    pub fn pid_seen_by(&self, viewer: &Self) -> Option<Pid> {
        let pid =
            i32::try_from(self.pid).ok().filter(|_| self.pid_namespace == viewer.pid_namespace);
        Pid::from_raw(pid?)
    }
}
