//! The link itself: the path that every frame takes.

mod connection;
mod echo;
mod focus;
mod upkeep;

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use mtl_core::{
    Error, Event, Link, MAX_HEADER_WORDS, Pace, Peer, Piece, Region, Remote, Rest, Result,
};
use rustix::io::Errno;
use slab::Slab;

use self::connection::Connection;
use self::echo::Echo;
use self::focus::Focus;
use crate::TcpConfig;
use crate::address::Address;
use crate::connect::Connector;
use crate::socket::{Poller, Socket};
use crate::stream::frame::LONGEST_PAYLOAD;
use crate::stream::{Memory, Outbound};

/// The longest message that gains by sharing a system call.
const LONGEST_BATCHED: usize = 16 << 10;
/// A shorter payload is sooner copied, along with its neighbours, than given a read of its own.
const SHORTEST_PUT: usize = 32 << 10;
/// The kernel's keepalive counts in seconds, and one lost packet must not be fatal.
const SHORTEST_DEAD_HOST_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
enum Route {
    Unused,
    Myself,
    Dialled,
    Open(usize),
    /// With what was never written.
    Ended(Range<u64>),
}

/// An event that waits for a poll to report it.
enum Notice {
    Put(usize),
    Lost(Arc<str>),
}

/// A [`Link`] over TCP, to any process that can be reached by IPv4 or IPv6.
pub struct TcpLink {
    eager_limit: usize,
    dead_host_timeout: Duration,
    poller: Arc<Poller>,
    connector: Connector,
    routes: Vec<Route>,
    connections: Slab<Connection>,
    /// The connections of peers that were removed, or of a link that is closing.
    parting: Vec<Connection>,
    echo: Echo,
    memory: Memory,

    /// The connection that frames have been taken for since the last flush.
    unflushed: Option<usize>,
    /// How many connections wait for room to write.
    blocked: usize,
    /// The connection whose last read may hold more frames.
    reading: Option<usize>,
    /// The connections that get one read each before epoll is asked again.
    readable: VecDeque<usize>,
    notices: VecDeque<(Peer, Notice)>,
    header: [u64; MAX_HEADER_WORDS],
    focus: Focus,
    polls: u64,
    pace: Pace,
    next_roll_call: Duration,
}

impl TcpLink {
    /// The name that settings and statistics use.
    pub const NAME: &str = "tcp";

    /// A link with no peers yet. Unless [`TcpConfig::spans_hosts`], it listens only on loopback.
    pub fn open(config: &TcpConfig) -> io::Result<Self> {
        if config.dead_host_timeout < SHORTEST_DEAD_HOST_TIMEOUT {
            let reason =
                format!("the dead-host timeout must be at least {SHORTEST_DEAD_HOST_TIMEOUT:?}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, reason));
        }
        let poller = Poller::new()?;
        Ok(Self {
            eager_limit: config.eager_limit,
            dead_host_timeout: config.dead_host_timeout,
            connector: Connector::open(config, &poller)?,
            poller,
            routes: Vec::new(),
            connections: Slab::new(),
            parting: Vec::new(),
            echo: Echo::default(),
            memory: Memory::default(),
            unflushed: None,
            blocked: 0,
            reading: None,
            readable: VecDeque::new(),
            notices: VecDeque::new(),
            header: [0; MAX_HEADER_WORDS],
            focus: Focus::default(),
            polls: 0,
            pace: Pace::default(),
            next_roll_call: Duration::ZERO,
        })
    }

    #[inline]
    fn slot(&self, peer: Peer) -> Option<usize> {
        if let Route::Open(slot) = self.routes[peer.index()] { Some(slot) } else { None }
    }

    /// Offers something to a connection. With one at a time unflushed, all can share one buffer.
    #[inline]
    fn offer<T: Default>(
        &mut self,
        slot: usize,
        take: impl FnOnce(&mut Outbound, &mut Socket, &mut Memory) -> rustix::io::Result<T>,
    ) -> T {
        if self.connections[slot].outbound.is_blocked() {
            return T::default();
        }
        if self.unflushed != Some(slot) {
            self.flush();
            self.unflushed = Some(slot);
        }
        self.connections[slot].sent_after = Some(self.polls);
        self.with_outbound(slot, take)
    }

    /// Runs what may write to a connection, and follows up on what came of it.
    #[inline]
    fn with_outbound<T: Default>(
        &mut self,
        slot: usize,
        work: impl FnOnce(&mut Outbound, &mut Socket, &mut Memory) -> rustix::io::Result<T>,
    ) -> T {
        let Some(connection) = self.connections.get_mut(slot).filter(|it| it.broken.is_none())
        else {
            return T::default();
        };
        let outcome = work(&mut connection.outbound, &mut connection.socket, &mut self.memory);
        let outcome = outcome.map_err(|error| connection.break_off(error)).unwrap_or_default();
        if !connection.outbound.returned.is_empty() {
            let (peer, returned) = (connection.peer, connection.outbound.returned.drain(..));
            self.notices.extend(returned.map(|region| (peer, Notice::Put(region))));
        }
        if connection.needs_room() != connection.awaits_room() {
            self.rewatch(slot);
        }
        outcome
    }

    /// The connection whose next frame is whole, after at most one look at the sockets.
    #[inline]
    fn find_frame(&mut self) -> Option<usize> {
        let mut has_looked = false;
        loop {
            if let Some(slot) = self.reading {
                let Connection { inbound, peer, .. } = &mut self.connections[slot];
                match inbound.seek_frame(&mut self.memory, *peer) {
                    Ok(true) => return Some(slot),
                    Ok(false) => self.reading = None,
                    Err(_) => self.lose(slot, Errno::PROTO),
                }
            }
            if !self.notices.is_empty() {
                return None;
            }
            match self.readable.pop_front() {
                Some(slot) => self.read(slot),
                None if has_looked => return None,
                None => {
                    self.look_around();
                    has_looked = true;
                }
            }
        }
    }

    #[inline]
    fn read(&mut self, slot: usize) {
        let Some(connection) = self.connections.get_mut(slot) else { return };
        let Connection { inbound, socket, peer, regions, .. } = connection;
        match inbound.read(socket, &mut self.memory, *peer, *regions > 0) {
            Ok(false) => {}
            Ok(true) => {
                self.reading = Some(slot);
                let before = self.focus.direct();
                if self.focus.note(slot) {
                    self.refocus(before);
                }
            }
            Err(error) => self.lose(slot, error),
        }
    }
}

impl Link for TcpLink {
    fn address(&self) -> Vec<u8> {
        self.connector.address().to_bytes()
    }

    fn add_peer(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        let address =
            Address::parse(address).map_err(|cause| Error::bad_address(peer, cause.to_string()))?;
        let is_me =
            self.connector.add(peer, address).map_err(|cause| Error::bad_address(peer, cause))?;
        self.routes.resize(self.routes.len().max(peer.index() + 1), Route::Unused);
        if is_me {
            (self.routes[peer.index()], self.echo.me) = (Route::Myself, Some(peer));
        }
        Ok(())
    }

    fn remove_peer(&mut self, peer: Peer) {
        self.part_with(peer);
        self.notices.retain(|&(about, _)| about != peer);
    }

    fn backend(&self, _: Peer) -> &'static str {
        Self::NAME
    }

    /// Only a connection shows that a peer lives, so this makes one.
    fn watch(&mut self, peer: Peer) {
        if matches!(self.routes[peer.index()], Route::Unused) {
            self.routes[peer.index()] = Route::Dialled;
            self.connector.dial(peer);
            self.take_outcomes();
        }
    }

    #[inline]
    fn eager_limit(&self, _: Peer) -> usize {
        self.eager_limit
    }

    #[inline]
    fn fragment_len(&self, _: Peer, _: usize) -> usize {
        LONGEST_PAYLOAD
    }

    /// Takes nothing before the connection is proven: it could not leave without further calls.
    fn send(&mut self, to: Peer, header: &[u64], payload: Piece<'_>) -> bool {
        match self.routes[to.index()] {
            Route::Open(slot) => self.offer(slot, |outbound, socket, memory| {
                outbound.send(socket, memory, header, payload)
            }),
            Route::Myself => self.echo.send(header, payload),
            Route::Unused | Route::Dialled | Route::Ended(_) => {
                self.watch(to);
                false
            }
        }
    }

    #[inline]
    fn flush(&mut self) {
        if let Some(slot) = self.unflushed.take() {
            self.write(slot);
        }
    }

    #[inline]
    fn unsent(&self, to: Peer) -> Range<u64> {
        match &self.routes[to.index()] {
            &Route::Open(slot) => self.connections[slot].outbound.unsent(),
            Route::Ended(unsent) => unsent.clone(),
            Route::Unused | Route::Myself | Route::Dialled => 0..0,
        }
    }

    #[inline]
    fn prefers_to_batch(&self, to: Peer, message_len: usize) -> bool {
        message_len <= LONGEST_BATCHED
            && self
                .slot(to)
                .is_some_and(|slot| self.connections[slot].sent_after == Some(self.polls))
    }

    #[inline]
    fn is_mid_batch(&self) -> bool {
        self.reading.is_some_and(|slot| self.connections[slot].inbound.has_frame())
    }

    unsafe fn register(&mut self, peer: Peer, memory: *mut [u8]) -> Option<Region> {
        let slot = self.slot(peer).filter(|_| memory.len() >= SHORTEST_PUT)?;
        self.connections[slot].regions += 1;
        // SAFETY: the caller's promise. The region is removed at each of the ends that it names.
        Some(unsafe { self.memory.regions.insert(peer, memory) })
    }

    fn deregister(&mut self, region: usize) {
        let peer = self.memory.regions.remove(region);
        if let Some(slot) = self.slot(peer) {
            self.connections[slot].regions -= 1;
        }
    }

    fn put(&mut self, region: usize, target: Remote, range: Range<usize>) -> usize {
        let (peer, key) = self.memory.regions.make_source(region);
        let Some(slot) = self.slot(peer) else { return 0 };
        self.offer(slot, |outbound, socket, memory| {
            outbound.put(socket, memory, key, target, range)
        })
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        self.polls += 1;
        // Frames to oneself take turns with the others.
        let is_own_turn = self.echo.has_frame() && self.polls.is_multiple_of(2);
        if !is_own_turn && let Some(slot) = self.find_frame() {
            let connection = &mut self.connections[slot];
            let (header, payload) = connection.inbound.take_frame(&mut self.header);
            return Some(Event::Frame { from: connection.peer, header, payload });
        }
        match self.notices.pop_front() {
            None => self.echo.take(&mut self.header),
            Some((_, Notice::Put(region))) => Some(Event::Put { region }),
            Some((peer, Notice::Lost(cause))) => {
                self.memory.regions.remove_all_of(peer);
                Some(Event::Lost { peer, cause })
            }
        }
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.poller.as_fd()]
    }

    /// A connection that lacks room has told epoll so already.
    fn arm(&mut self, _: &[Peer]) -> Rest {
        self.lie_down()
    }

    fn close(&mut self) -> Poll<()> {
        self.wind_down()
    }
}
