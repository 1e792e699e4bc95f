//! The link itself. [`Traffic`] moves frames, and [`Connector`] gives it connections.

mod accesses;
mod buffers;
mod connection;
mod receive;
mod send;
mod traffic;
mod windows;

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use matchwire_host::coarse_millis;
use mtl_core::{
    Access, Error, Event, Link, Pace, Peer, Piece, Reach, Region, Remote, Rest, Result, Window,
};
use rustix::rand::{GetRandomFlags, getrandom};

use self::buffers::{BERTH_LEN, Buffers, PoolSize};
use self::traffic::{Standing, Traffic};
use crate::connect::{Address, Connector, LinkId, Opened, Origin, ack_timeout_within};
use crate::registry::Registry;
use crate::verbs::{CompletionQueue, QueuePairSpec, SharedQueue, blame_limit, sys};
use crate::{VerbsConfig, packet, survey};

/// The most work requests in flight to one peer, and to all.
const DEPTH: usize = 128;
const TOTAL_DEPTH: usize = 4096;
/// Room in the receive queue is made for twice the job, or for this many connections.
const FEWEST_CONNECTIONS: usize = 512;
/// Upkeep comes once in this many polls, or in the second many while a peer is being connected.
const POLLS_PER_UPKEEP: u32 = 4096;
const POLLS_WHILE_CONNECTING: u32 = 16;
const HEARTBEAT: Duration = Duration::from_secs(1);

/// The memory that a link pins, for `matchwire info`.
#[derive(Clone, Debug)]
pub struct Footprint {
    /// Bytes for the process.
    pub base: usize,
    /// Bytes for each peer that is connected.
    pub per_peer: usize,
    /// What is done with the program's own buffers.
    pub user_buffers: String,
}

/// A [`Link`] over reliable connections, which are made on first use.
pub struct VerbsLink {
    /// `None` once the link is closed. It goes first, with the queue pairs that it is setting up.
    connector: Option<Connector>,
    traffic: Traffic,
    address: Address,
    /// Our own port, while our device and every peer's have atomics.
    atomics: Option<Origin>,
    eager_limit: usize,
    pace: Pace,
    next_heartbeat: i64,
    is_closing: bool,
}

impl VerbsLink {
    /// The name that settings and statistics use.
    pub const NAME: &str = "verbs";

    /// A link with no peers yet, for a job of `ranks`.
    pub fn open(config: &VerbsConfig, ranks: u32) -> io::Result<Self> {
        if config.dead_host_timeout < 2 * HEARTBEAT {
            let reason = format!("the dead-host timeout must be at least {:?}", 2 * HEARTBEAT);
            return Err(io::Error::new(io::ErrorKind::InvalidInput, reason));
        }
        let port = survey(config).into_port()?;
        let opened = Opened::new(&port)?;
        let domain = Arc::clone(&opened.domain);
        let limits = domain.device.limits()?;

        // Every work request can complete at once, in error, and the one queue must hold them all.
        let total_depth = TOTAL_DEPTH.min(limits.max_cqe as usize / 2);
        let most_receives = (limits.max_srq_wr as usize).min(limits.max_cqe as usize - total_depth);
        let pool = PoolSize::within(most_receives);
        let receives =
            most_receives.min(pool.receives + FEWEST_CONNECTIONS.max(2 * ranks as usize));
        let mut spec = QueuePairSpec {
            completions: CompletionQueue::new(&domain, receives + total_depth)
                .map_err(blame_limit)?,
            receives: SharedQueue::new(&domain, receives).map_err(blame_limit)?,
            domain,
            kind: sys::IBV_QPT_RC,
            depth: DEPTH.min(limits.max_qp_wr as usize),
            inline: 0,
            ack_timeout: ack_timeout_within(config.dead_host_timeout - HEARTBEAT),
        };
        spec.find_inline_limit()?;
        let buffers = Buffers::new(&spec, pool, receives.saturating_sub(pool.receives))?;
        let registry = Registry::new(&spec.domain, limits.max_mr as usize);

        let mut id = LinkId::default();
        getrandom(&mut id, GetRandomFlags::empty())?;
        let connector = Connector::new(opened, &port, spec.clone(), id, config)?;
        tracing::debug!(%port, spec.inline, spec.depth, "opened");
        Ok(Self {
            address: connector.address(),
            atomics: port.origin.filter(|_| connector.address().has_atomics()),
            connector: Some(connector),
            traffic: Traffic::new(
                spec,
                buffers,
                registry,
                pool.receives,
                total_depth,
                port.longest_message,
            ),
            eager_limit: config.eager_limit,
            pace: Pace::default(),
            next_heartbeat: 0,
            is_closing: false,
        })
    }

    /// What the link pins.
    pub fn footprint(&self) -> Footprint {
        let base =
            self.traffic.buffers.pool_len() + self.connector.as_ref().map_or(0, Connector::pinned);
        Footprint { base, per_peer: BERTH_LEN, user_buffers: self.traffic.registry.policy() }
    }

    /// Makes connections, and tests those that are made.
    #[cold]
    fn keep_up(&mut self) {
        let now = coarse_millis();
        if self.pace.done_at(now) {
            self.traffic.wanted.append(&mut self.traffic.redials);
        }
        self.pace.again_in(if self.traffic.unconnected > 0 {
            POLLS_WHILE_CONNECTING
        } else {
            POLLS_PER_UPKEEP
        });
        let Self { connector: Some(connector), traffic, .. } = self else { return };
        while let Some(peer) = traffic.departed.pop() {
            connector.forget(peer);
            if let Some(berth) = traffic.neighbour(peer).berth.take() {
                traffic.buffers.vacate(berth);
            }
        }
        connector.poll(traffic);
        while let Some((peer, address)) = traffic.wanted.pop() {
            connector.dial(traffic, peer, address);
        }
        if now >= self.next_heartbeat {
            self.next_heartbeat = now + HEARTBEAT.as_millis() as i64;
            traffic.call_the_roll(&self.address);
            traffic.beat();
        }
        traffic.post_accesses();
    }
}

impl Link for VerbsLink {
    fn address(&self) -> Vec<u8> {
        bytemuck::bytes_of(&self.address).to_vec()
    }

    fn add_peer(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        let address: Address = bytemuck::try_pod_read_unaligned(address)
            .map_err(|_| Error::bad_address(peer, "its address is not a verbs one"))?;
        if !address.connects_like(&self.address) {
            return Err(Error::bad_address(
                peer,
                "one of us connects by GID and the other through rdma_cm; MATCHWIRE_VERBS_CONNECT chooses",
            ));
        }
        if !address.has_atomics() && self.atomics.is_some() {
            if self.traffic.windows.any_has_atomics() {
                return Err(Error::bad_address(
                    peer,
                    "its device has no atomics, and an open window relies on them",
                ));
            }
            self.atomics = None;
        }
        self.traffic.add(
            peer,
            address,
            if address.id == self.address.id { Standing::Ourselves } else { Standing::Unused },
        )
    }

    fn remove_peer(&mut self, peer: Peer) {
        self.traffic.remove(peer);
    }

    fn backend(&self, _: Peer) -> &'static str {
        Self::NAME
    }

    fn reach(&self, _: Peer) -> Reach {
        Reach::Card
    }

    fn watch(&mut self, peer: Peer) {
        self.traffic.want(peer);
    }

    #[inline]
    fn eager_limit(&self, _: Peer) -> usize {
        self.eager_limit
    }

    #[inline]
    fn fragment_len(&self, _: Peer, _: usize) -> usize {
        packet::LONGEST_PAYLOAD
    }

    #[inline(always)]
    fn send(&mut self, to: Peer, header: &[u64], payload: Piece<'_>) -> bool {
        self.traffic.send(to, header, payload)
    }

    #[inline(always)]
    fn flush(&mut self) {
        self.traffic.ring();
    }

    #[inline]
    fn prefers_to_batch(&self, to: Peer, message_len: usize) -> bool {
        message_len <= packet::LEN / 8 && self.traffic.has_rung_since_poll(to)
    }

    #[inline]
    fn is_mid_batch(&self) -> bool {
        self.traffic.is_mid_packet()
    }

    /// A payload that fits one packet is sooner copied.
    unsafe fn register(&mut self, peer: Peer, memory: *mut [u8]) -> Option<Region> {
        if memory.len() <= packet::LONGEST_PAYLOAD {
            return None;
        }
        let start = memory.cast::<u8>().expose_provenance();
        // SAFETY: the caller's promise.
        unsafe { self.traffic.lend(peer, start..start + memory.len()) }
    }

    fn deregister(&mut self, region: usize) {
        self.traffic.loans.remove(region);
    }

    fn put(&mut self, region: usize, target: Remote, range: Range<usize>) -> usize {
        self.traffic.put(region, target, range)
    }

    unsafe fn open_window(&mut self, memory: *mut [u8], is_only_way: bool) -> Option<Window> {
        let start = memory.cast::<u8>().expose_provenance();
        let way_back = self.atomics.as_ref().filter(|_| is_only_way);
        // SAFETY: the caller's promise.
        unsafe { self.traffic.open_window(start..start + memory.len(), way_back) }
            .inspect_err(|error| tracing::debug!(%error, "a window will be reached by messages"))
            .ok()
    }

    fn close_window(&mut self, window: usize) {
        self.traffic.windows.close(window);
    }

    fn access(&mut self, peer: Peer, target: Remote, access: Access, id: usize) -> bool {
        self.traffic.access(peer, target, access, id)
    }

    #[inline]
    fn poll(&mut self) -> Option<Event<'_>> {
        let has_event = self.traffic.prepare_event();
        if self.pace.is_due(0, !has_event, coarse_millis) || !self.traffic.wanted.is_empty() {
            self.keep_up();
        }
        if self.traffic.reading.is_none() && self.traffic.arrivals.is_empty() {
            return None;
        }
        self.traffic.next_event()
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let connecting = self.connector.iter().map(Connector::descriptor);
        connecting.chain([self.traffic.spec.completions.descriptor()]).collect()
    }

    fn arm(&mut self, stalled: &[Peer]) -> Rest {
        self.pace.again_in(0);
        let traffic = &mut self.traffic;
        let is_armed = traffic.spec.completions.arm().is_ok();
        // Credit comes by an RDMA write, which completes nothing on this side.
        let may_await_credit =
            !stalled.is_empty() || !traffic.owing.is_empty() || traffic.accesses.any_waits();
        if traffic.take_completions() || traffic.reading.is_some() || !traffic.arrivals.is_empty() {
            Rest::Refused
        } else if !is_armed
            || may_await_credit
            || traffic.unconnected > 0
            || !traffic.departed.is_empty()
        {
            Rest::Brief
        } else if traffic.peers_by_queue_pair.is_empty() {
            Rest::Unlimited
        } else {
            Rest::For(HEARTBEAT)
        }
    }

    fn close(&mut self) -> Poll<()> {
        if !std::mem::replace(&mut self.is_closing, true) {
            self.traffic.begin_draining();
        }
        if !self.traffic.is_drained() {
            return Poll::Pending;
        }
        self.connector = None;
        self.traffic.wanted.clear();
        self.traffic.disconnect_all();
        Poll::Ready(())
    }
}
