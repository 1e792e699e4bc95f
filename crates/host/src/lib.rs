//! What Matchwire's back ends all ask of the kernel: who and where we are, and roughly the time.

mod process;

use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{fs, io};

use bytemuck::{Pod, Zeroable};
use rustix::process::geteuid;
use rustix::time::{ClockId, clock_gettime};

pub use self::process::{Process, Visible};

/// Equal for two processes exactly if loopback and abstract sockets join them: they share a kernel
/// and a network namespace. A host name would not do, since containers can share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct HostId(pub [u8; 16]);

impl HostId {
    /// The calling thread's host.
    pub fn here() -> io::Result<Self> {
        let path = "/proc/sys/kernel/random/boot_id";
        let text = fs::read_to_string(path).map_err(|error| naming(path, error))?;
        let boot = uuid::Uuid::try_parse(text.trim()).map_err(io::Error::other)?;
        // A boot id is random, so no other one plus a namespace comes to the same.
        Ok(Self(boot.as_u128().wrapping_add(namespace("net")?.into()).to_le_bytes()))
    }
}

/// The number, on this kernel, of the calling thread's namespace of a kind such as `pid`.
pub fn namespace(kind: &str) -> io::Result<u64> {
    let path = format!("/proc/thread-self/ns/{kind}");
    fs::metadata(&path).map(|file| file.ino()).map_err(|error| naming(&path, error))
}

/// This process's user, as the namespace outside its own numbers it. Two containers may each call
/// a different user root.
pub fn outer_user() -> io::Result<u32> {
    let (path, user) = ("/proc/self/uid_map", geteuid().as_raw());
    let outer = |line: &str| {
        let mut numbers = line.split_whitespace().map(|number| number.parse::<u32>().ok());
        let (inside, outside, count) = (numbers.next()??, numbers.next()??, numbers.next()??);
        user.checked_sub(inside).filter(|&at| at < count).map(|at| outside + at)
    };
    match fs::read_to_string(path) {
        // A kernel without user namespaces has no map.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(user),
        map => {
            Ok(map.map_err(|error| naming(path, error))?.lines().find_map(outer).unwrap_or(user))
        }
    }
}

/// Whether the process at the other end of a Unix socket is our own user's.
pub fn is_same_user(socket: impl AsFd) -> bool {
    // Not by rustix, whose process ids cannot be the zero that stands for another namespace's.
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (socket, mut len) = (socket.as_fd().as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes of the structure.
    let status = unsafe {
        libc::getsockopt(
            socket,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut len,
        )
    };
    status == 0 && peer.uid == geteuid().as_raw()
}

fn naming(path: &str, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{path}: {error}"))
}

/// The time since boot, in steps of a few milliseconds, for the cost of a few loads.
#[inline]
pub fn coarse_now() -> Duration {
    let now = clock_gettime(ClockId::MonotonicCoarse);
    Duration::new(now.tv_sec.cast_unsigned(), now.tv_nsec as u32)
}

/// [`coarse_now`] in milliseconds.
#[inline]
pub fn coarse_millis() -> i64 {
    let now = clock_gettime(ClockId::MonotonicCoarse);
    now.tv_sec * 1000 + now.tv_nsec / 1_000_000
}
