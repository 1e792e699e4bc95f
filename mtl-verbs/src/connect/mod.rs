//! Makes a reliable connection to a peer, whichever side starts, or if both do.

mod cm;
mod cm_handles;
mod datagrams;
mod gid;
mod knock;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use matchwire_host::{Process, Visible};
use mtl_core::Peer;

pub use self::cm_handles::reaches;
use self::cm_handles::{Id, Listener};
pub use self::datagrams::Origin;
pub use self::gid::to_itself;
use crate::VerbsConfig;
use crate::ports::{Port, Way};
use crate::verbs::{Device, Domain, Path, QueuePair, QueuePairSpec, sys};

/// Soft-RoCE takes the highest count, 7, to mean for ever, and would never report a dead peer.
const RETRIES: u8 = 6;
/// Credit leaves a receiver always ready, but one that is not is no reason to give up.
const RETRY_FOR_EVER: u8 = 7;

/// The longest [`QueuePairSpec::ack_timeout`] with which work to a silent card fails within `time`.
pub fn ack_timeout_within(time: Duration) -> u8 {
    ((time / u32::from(RETRIES + 1)).as_nanos() / 4096).clamp(2, 1 << 31).ilog2() as u8
}

/// What is said of a peer that is not there.
pub const ENDED: &str = "it has ended or left the job";

/// A link's random name. Only the job knows it, so it also tells a peer from a stranger.
pub type LinkId = [u8; 16];

/// Where a link is.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    pub id: LinkId,
    process: Process,
    /// For rdma_cm, the GID holds the IP address.
    path: Path,
    /// The datagram queue pair; or the port that rdma_cm listens on, and above it the one to knock at.
    number: u32,
    through_cm: u16,
    /// How many reads and atomics its device can have under way on a connection, in either role.
    reads: u8,
    has_atomics: u8,
}

impl Address {
    fn new(
        id: LinkId,
        path: Path,
        number: u32,
        through_cm: bool,
        device: &Device,
    ) -> io::Result<Self> {
        let limits = device.limits()?;
        let reads = limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom).clamp(1, 128) as u8;
        let has_atomics = (limits.atomic_cap != sys::IBV_ATOMIC_NONE).into();
        let (process, through_cm) = (Process::current()?, through_cm.into());
        Ok(Self { id, process, path, number, through_cm, reads, has_atomics })
    }

    /// Its process, if that is on `viewer`'s host.
    pub fn process_seen_by(&self, viewer: &Self) -> Option<Visible> {
        self.process.seen_by(&viewer.process)
    }

    pub fn has_atomics(&self) -> bool {
        self.has_atomics != 0
    }

    pub fn connects_like(&self, other: &Self) -> bool {
        self.through_cm == other.through_cm
    }
}

/// What each side tells the other as they connect: where to write its credit.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Greeting {
    pub address: u64,
    pub key: u64,
}

/// A queue pair that is ready to send.
pub struct Connected {
    pub queue_pair: QueuePair,
    pub greeting: Greeting,
    /// iWARP lets the side that accepted send only once it has received.
    pub speaks_first: bool,
    _cm_id: Option<Id>,
}

/// Who a link's name belongs to.
pub enum Identity {
    Peer(Peer),
    /// It may yet be added.
    Unknown,
    Gone,
}

/// What connecting needs of the link.
pub trait Host {
    fn identify(&self, id: &LinkId) -> Identity;
    /// Sets aside what a connection to the peer needs. Each call gives the same answer.
    fn greeting(&mut self, peer: Peer) -> io::Result<Greeting>;
    fn on_connected(&mut self, peer: Peer, connected: Connected);
    fn on_failed(&mut self, peer: Peer, cause: &str);
    /// The peer is dialled again later if that can help, and has failed if not.
    fn on_error(&mut self, peer: Peer, error: io::Error);
}

pub enum Connector {
    Cm(cm::Connector),
    Gid(gid::Connector),
}

/// A port's protection domain, and the listener that it came from if rdma_cm opened the device.
pub struct Opened {
    pub domain: Arc<Domain>,
    listener: Option<Listener>,
}

impl Opened {
    pub fn new(port: &Port) -> io::Result<Self> {
        if let Way::Cm(address) = port.way {
            let listener = Listener::bind(address)?;
            return Ok(Self { domain: Domain::new(listener.device())?, listener: Some(listener) });
        }
        let found = Device::open_all().into_iter().find(|(name, _)| *name == port.device);
        let (_, device) = found.ok_or_else(|| io::Error::other("the device has gone"))?;
        Ok(Self { domain: Domain::new(device?)?, listener: None })
    }
}

impl Connector {
    pub fn new(
        opened: Opened,
        port: &Port,
        spec: QueuePairSpec,
        id: LinkId,
        config: &VerbsConfig,
    ) -> io::Result<Self> {
        Ok(match (port.way, opened.listener) {
            (Way::Gid { index, path }, _) => Self::Gid(gid::Connector::new(
                spec,
                id,
                path,
                port.number,
                index,
                config.connect_timeout,
            )?),
            (Way::Cm(_), listener) => Self::Cm(cm::Connector::new(
                spec,
                id,
                listener.expect("the port was opened for rdma_cm"),
                config.connect_timeout,
            )?),
        })
    }

    pub fn address(&self) -> Address {
        match self {
            Self::Cm(connector) => connector.address,
            Self::Gid(connector) => connector.address,
        }
    }

    /// The bytes that it pins.
    pub fn pinned(&self) -> usize {
        if matches!(self, Self::Gid(_)) { datagrams::Datagrams::PINNED } else { 0 }
    }

    /// It is readable while there is something for [`Self::poll`] to read.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        match self {
            Self::Cm(connector) => connector.listener.as_fd(),
            Self::Gid(connector) => connector.news.as_fd(),
        }
    }

    /// Starts to connect, unless that has been started from either side.
    pub fn dial(&mut self, host: &mut impl Host, peer: Peer, address: Address) {
        let dialled = match self {
            Self::Cm(connector) => connector.dial(peer, address),
            Self::Gid(connector) => connector.dial(host, peer, address),
        };
        report(host, peer, dialled);
    }

    pub fn poll(&mut self, host: &mut impl Host) {
        match self {
            Self::Cm(connector) => connector.poll(host),
            Self::Gid(connector) => connector.poll(host),
        }
    }

    /// Drops what is held for a peer that is gone.
    pub fn forget(&mut self, peer: Peer) {
        match self {
            Self::Cm(connector) => connector.forget(peer),
            Self::Gid(connector) => connector.forget(peer),
        }
    }
}

fn report(host: &mut impl Host, peer: Peer, result: io::Result<()>) {
    if let Err(error) = result {
        host.on_error(peer, error);
    }
}
