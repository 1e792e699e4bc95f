//! Connecting through rdma_cm.
//!
//! If two requests cross, the one from the link with the higher name is accepted. A peer's kernel
//! refuses a request once the peer has ended, and lets it time out while the peer is only busy,
//! so a timeout is a reason to ask again. Meanwhile a [`Knocker`] checks that the host is there.

use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use hashbrown::HashMap;
use mtl_core::Peer;

use super::cm_handles::{Event, Id, IdKey, Listener};
use super::knock::Knocker;
use super::{Address, Connected, ENDED, Greeting, Host, Identity, LinkId, report};
use crate::verbs::{Path, QueuePair, QueuePairSpec, sys};

/// The data of a refusal that means "ask again".
const LATER: &[u8] = b"later";
const PAUSE: Duration = Duration::from_millis(20);
/// InfiniBand's reason for a refusal by a peer that gave up waiting for us.
const REJECTED_FOR_TIMEOUT: i32 = 4;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Request {
    from: LinkId,
    to: LinkId,
    greeting: Greeting,
}

fn parse<T: Pod>(data: &[u8]) -> Option<T> {
    data.get(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

/// A connection that is being made. The queue pair goes before its id.
struct Attempt {
    queue_pair: Option<QueuePair>,
    id: Id,
    /// Theirs, if we accepted their request.
    accepted: Option<Greeting>,
}

#[derive(Default)]
struct Call {
    /// Known once we have dialled.
    address: Option<Address>,
    attempt: Option<Attempt>,
    is_connected: bool,
}

pub struct Connector {
    pub address: Address,
    calls: HashMap<Peer, Call>,
    peers_by_id: HashMap<IdKey, Peer>,
    redials: Vec<(Instant, Peer)>,
    /// For each peer that has been dialled and is not connected.
    knockers: HashMap<Peer, Knocker>,
    _deaf_port: Id,
    pub listener: Listener,
    spec: QueuePairSpec,
    timeout: Duration,
}

impl Connector {
    pub fn new(
        spec: QueuePairSpec,
        id: LinkId,
        listener: Listener,
        timeout: Duration,
    ) -> io::Result<Self> {
        let ip = match listener.ip {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let path = Path { gid: ip.octets(), ..Path::default() };
        let deaf_port = listener.reserve_port()?;
        let ports = u32::from(deaf_port.port()) << 16 | u32::from(listener.listen()?);
        let address = Address::new(id, path, ports, true, &spec.domain.device)?;
        Ok(Self {
            address,
            calls: HashMap::new(),
            peers_by_id: HashMap::new(),
            redials: Vec::new(),
            knockers: HashMap::new(),
            _deaf_port: deaf_port,
            listener,
            spec,
            timeout,
        })
    }

    pub fn dial(&mut self, peer: Peer, address: Address) -> io::Result<()> {
        let call = self.calls.entry(peer).or_default();
        call.address = Some(address);
        if call.is_connected {
            return Ok(());
        }
        let at = |port: u32| {
            SocketAddr::new(Ipv6Addr::from(address.path.gid).to_canonical(), port as u16)
        };
        self.knockers
            .entry(peer)
            .or_insert_with(|| Knocker::new(at(address.number >> 16), self.timeout));
        if call.attempt.is_none() {
            let id = self.listener.resolve(at(address.number))?;
            self.peers_by_id.insert(id.key(), peer);
            call.attempt = Some(Attempt { queue_pair: None, id, accepted: None });
        }
        Ok(())
    }

    pub fn forget(&mut self, peer: Peer) {
        self.calls.remove(&peer);
        self.knockers.remove(&peer);
        self.peers_by_id.retain(|_, owner| *owner != peer);
    }

    pub fn poll(&mut self, host: &mut impl Host) {
        while let Some(mut event) = self.listener.next_event() {
            if let Some(id) = event.request.take() {
                self.on_request(host, id, &event.data);
            } else if let Some(&peer) = self.peers_by_id.get(&event.id) {
                let handled = self.on_event(host, peer, &event).inspect_err(|_| self.hang_up(peer));
                report(host, peer, handled);
            } else if let Some(knocker) = self.knockers.values_mut().find(|it| it.has_id(event.id))
            {
                knocker.on_event(&self.spec, &event);
            }
        }
        for (&peer, knocker) in &mut self.knockers {
            if knocker.is_deserted(&self.listener) {
                host.on_failed(peer, &format!("its host has not answered for {:?}", self.timeout));
            }
        }
        if !self.redials.is_empty() {
            let now = Instant::now();
            for (_, peer) in self.redials.extract_if(.., |(due, _)| *due <= now).collect::<Vec<_>>()
            {
                let address = self.calls.get(&peer).and_then(|call| call.address);
                report(host, peer, address.map_or(Ok(()), |address| self.dial(peer, address)));
            }
        }
    }

    fn on_request(&mut self, host: &mut impl Host, id: Id, data: &[u8]) {
        let Some(request) = parse::<Request>(data).filter(|request| request.to == self.address.id)
        else {
            return id.reject(&[]);
        };
        let peer = match host.identify(&request.from) {
            Identity::Peer(peer) => peer,
            Identity::Unknown => return id.reject(LATER),
            Identity::Gone => return id.reject(&[]),
        };
        let call = self.calls.entry(peer).or_default();
        let ours_wins = call
            .attempt
            .as_ref()
            .is_some_and(|ours| ours.accepted.is_some() || self.address.id > request.from);
        if ours_wins || call.is_connected {
            return id.reject(LATER);
        }
        self.hang_up(peer);
        let greeting = match host.greeting(peer) {
            Ok(greeting) => greeting,
            Err(error) => {
                id.reject(LATER);
                return host.on_error(peer, error);
            }
        };
        // SAFETY: the attempt, and then the connection, drop the queue pair before the id.
        match unsafe { id.open(&self.spec, true, bytemuck::bytes_of(&greeting)) } {
            Ok(queue_pair) => {
                self.peers_by_id.insert(id.key(), peer);
                let attempt =
                    Attempt { queue_pair: Some(queue_pair), id, accepted: Some(request.greeting) };
                self.calls.entry(peer).or_default().attempt = Some(attempt);
            }
            // Calling back tells whether the fault is ours, or the caller has stopped waiting.
            Err(error) => {
                tracing::debug!(%peer, %error, "a request could not be accepted");
                id.reject(LATER);
            }
        }
    }

    /// Drops the attempt, and makes another soon unless the peer does.
    fn hang_up(&mut self, peer: Peer) {
        if let Some(attempt) = self.calls.get_mut(&peer).and_then(|call| call.attempt.take()) {
            self.peers_by_id.remove(&attempt.id.key());
        }
        self.redials.push((Instant::now() + PAUSE, peer));
    }

    fn on_event(&mut self, host: &mut impl Host, peer: Peer, event: &Event) -> io::Result<()> {
        tracing::trace!(%peer, event = event.describe());
        let call = self.calls.entry(peer).or_default();
        let Some(attempt) = &mut call.attempt else {
            if matches!(
                event.kind,
                sys::RDMA_CM_EVENT_DISCONNECTED | sys::RDMA_CM_EVENT_DEVICE_REMOVAL
            ) {
                host.on_failed(peer, ENDED);
            }
            return Ok(());
        };
        match event.kind {
            sys::RDMA_CM_EVENT_ADDR_RESOLVED => attempt.id.resolve_route()?,
            sys::RDMA_CM_EVENT_ROUTE_RESOLVED => {
                let to = call.address.expect("we dialled").id;
                let request = Request { from: self.address.id, to, greeting: host.greeting(peer)? };
                // SAFETY: as in `on_request`.
                match unsafe { attempt.id.open(&self.spec, false, bytemuck::bytes_of(&request)) } {
                    Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                        host.on_failed(peer, ENDED)
                    }
                    opened => attempt.queue_pair = Some(opened?),
                }
            }
            sys::RDMA_CM_EVENT_ESTABLISHED => {
                let greeting = attempt
                    .accepted
                    .or_else(|| parse(&event.data))
                    .ok_or_else(|| io::Error::other("it sent no greeting"))?;
                let Attempt { queue_pair, id, accepted } =
                    call.attempt.take().expect("there is an attempt");
                call.is_connected = true;
                self.knockers.remove(&peer);
                let queue_pair = queue_pair.expect("it was opened");
                host.on_connected(
                    peer,
                    Connected {
                        queue_pair,
                        greeting,
                        speaks_first: accepted.is_none(),
                        _cm_id: Some(id),
                    },
                );
            }
            sys::RDMA_CM_EVENT_DEVICE_REMOVAL => return Err(io::Error::other(event.describe())),
            sys::RDMA_CM_EVENT_REJECTED if attempt.accepted.is_none() && is_final(event) => {
                host.on_failed(peer, ENDED)
            }
            _ => self.hang_up(peer),
        }
        Ok(())
    }
}

/// Whether a refusal means that the peer is not there. One that is cut short may have been meant
/// to say "later", and asking again tells.
fn is_final(refusal: &Event) -> bool {
    !refusal.data.starts_with(LATER)
        && ![REJECTED_FOR_TIMEOUT, -libc::ECONNRESET].contains(&refusal.status)
}
