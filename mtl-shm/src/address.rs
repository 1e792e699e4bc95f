//! Who a link is, and on which host.

use std::io;

use bytemuck::{Pod, Zeroable};
use matchwire_host::{Process, outer_user};
use rustix::rand::{GetRandomFlags, getrandom};

/// A link's random name.
pub(crate) type LinkId = [u8; 16];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Address {
    pub id: LinkId,
    pub process: Process,
    user: u32,
}

impl Address {
    pub fn generate() -> io::Result<Self> {
        let (process, user) = (Process::current()?, outer_user()?);
        let mut id = LinkId::default();
        getrandom(&mut id, GetRandomFlags::empty())?;
        Ok(Self { id, process, user })
    }

    /// A peer's address, or why shared memory does not reach it from here.
    pub fn parse_reachable(&self, bytes: &[u8]) -> Result<Self, &'static str> {
        match bytemuck::try_pod_read_unaligned::<Self>(bytes) {
            Err(_) => Err("its address is not a shared-memory one"),
            Ok(other) if other.process.host != self.process.host => Err(
                "it is on another host or in another network namespace, where shared memory does not reach",
            ),
            Ok(other) if other.user != self.user => {
                Err("it belongs to another user, with whom no memory is shared")
            }
            Ok(other) => Ok(other),
        }
    }
}
