//! The state of all connections, and their beginnings and ends.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::{io, mem};

use hashbrown::HashMap;
use matchwire_host::Visible;
use mtl_core::{Error, Peer, Region, Remote};
use slab::Slab;

use super::accesses::Accesses;
use super::buffers::Buffers;
use super::connection::{Connection, Holds};
use super::receive::{Arrival, Reading};
use super::send::Staging;
use super::windows::Windows;
use crate::connect::{Address, Connected, ENDED, Greeting, Host, Identity, LinkId};
use crate::registry::Registry;
use crate::verbs::{QueuePairSpec, Registration, sys};

pub enum Standing {
    Unused,
    Connecting,
    Connected(Box<Connection>),
    /// What we send to ourselves never reaches the device.
    Ourselves,
    Gone,
}

pub struct Neighbour {
    address: Address,
    pub standing: Standing,
    pub berth: Option<usize>,
}

/// A buffer of the program's, while puts go to or from it.
pub struct Loan {
    pub peer: Peer,
    pub memory: Range<usize>,
    pub registration: Arc<Registration>,
}

/// The queue pairs come first, so that they are gone before the memory that they use.
pub struct Traffic {
    pub neighbours: Vec<Option<Neighbour>>,
    peers_by_id: HashMap<LinkId, Peer>,
    pub peers_by_queue_pair: HashMap<u32, Peer>,
    /// The entry of that map that was last looked up.
    pub last_sender: Option<(u32, Peer)>,
    pub buffers: Buffers,
    pub loans: Slab<Loan>,
    pub accesses: Accesses,
    pub windows: Windows,
    pub registry: Registry,
    pub spec: QueuePairSpec,
    pub longest_put: usize,

    pub staging: Staging,
    pub arrivals: VecDeque<(Peer, Arrival)>,
    pub reading: Option<Reading>,
    /// The senders of the buffers in `buffers.spent`.
    pub repaid: Vec<Peer>,
    /// Connections that owe credit, or a last round trip, and could not yet send it.
    pub owing: Vec<Peer>,
    pub draining: Vec<Peer>,
    /// Receive buffers that no connection has as credit.
    pub spare_credit: u32,
    /// How many more work requests the completion queue has room for, and had at first.
    pub send_room: usize,
    pub total_depth: usize,
    pub polls: u64,

    /// For the connector: peers to dial now and at the next tick, peers to forget, and how many it is working on.
    pub wanted: Vec<(Peer, Address)>,
    pub redials: Vec<(Peer, Address)>,
    pub departed: Vec<Peer>,
    pub unconnected: usize,
    /// A connection has lacked locked memory, so no buffer is lent until all are made.
    pub needs_memory: bool,
}

impl Traffic {
    pub fn new(
        spec: QueuePairSpec,
        buffers: Buffers,
        registry: Registry,
        credit: usize,
        total_depth: usize,
        longest_put: usize,
    ) -> Self {
        Self {
            neighbours: Vec::new(),
            peers_by_id: HashMap::new(),
            peers_by_queue_pair: HashMap::new(),
            last_sender: None,
            buffers,
            loans: Slab::new(),
            accesses: Accesses::new(spec.domain.device.is_iwarp()),
            windows: Windows::default(),
            registry,
            spec,
            longest_put,
            staging: Staging::default(),
            arrivals: VecDeque::new(),
            reading: None,
            repaid: Vec::new(),
            owing: Vec::new(),
            draining: Vec::new(),
            spare_credit: credit as u32,
            send_room: total_depth,
            total_depth,
            polls: 1,
            wanted: Vec::new(),
            departed: Vec::new(),
            redials: Vec::new(),
            unconnected: 0,
            needs_memory: false,
        }
    }

    pub fn add(
        &mut self,
        peer: Peer,
        address: Address,
        standing: Standing,
    ) -> mtl_core::Result<()> {
        if let Some(twin) = self.peers_by_id.get(&address.id) {
            return Err(Error::bad_address(peer, format!("it has the address of {twin}")));
        }
        self.peers_by_id.insert(address.id, peer);
        self.neighbours.resize_with(self.neighbours.len().max(peer.index() + 1), || None);
        self.neighbours[peer.index()] = Some(Neighbour { address, standing, berth: None });
        Ok(())
    }

    #[inline]
    pub fn neighbour(&mut self, peer: Peer) -> &mut Neighbour {
        self.neighbours[peer.index()].as_mut().expect("the peer was added")
    }

    pub fn connected_peers(&self) -> Vec<Peer> {
        self.peers_by_queue_pair.values().copied().collect()
    }

    /// Those that may yet be connected.
    pub fn peers_without_berths(&self) -> impl Iterator<Item = &Neighbour> {
        self.neighbours.iter().flatten().filter(|it| {
            it.berth.is_none() && matches!(it.standing, Standing::Unused | Standing::Connecting)
        })
    }

    /// Fails the peers in use on this host whose processes have ended, sooner than the card would.
    pub fn call_the_roll(&mut self, me: &Address) {
        for at in 0..self.neighbours.len() {
            if let Some(Neighbour {
                address,
                standing: Standing::Connecting | Standing::Connected(_),
                ..
            }) = &self.neighbours[at]
                && address.process_seen_by(me).is_some_and(Visible::has_ended)
            {
                self.on_failed(Peer(at as u32), ENDED);
            }
        }
    }

    pub fn want(&mut self, peer: Peer) {
        let Neighbour { address, standing: standing @ Standing::Unused, .. } = self.neighbour(peer)
        else {
            return;
        };
        *standing = Standing::Connecting;
        let address = *address;
        self.wanted.push((peer, address));
        self.unconnected += 1;
    }

    /// # Safety
    ///
    /// As for `Link::register`.
    pub unsafe fn lend(&mut self, peer: Peer, memory: Range<usize>) -> Option<Region> {
        self.needs_memory &= self.unconnected > 0;
        connection(&mut self.neighbours, peer).filter(|_| !self.needs_memory)?;
        // SAFETY: the caller's promise.
        let registration = unsafe { self.registry.register(memory.clone()) }?;
        let remote = Remote { address: memory.start as u64, key: registration.remote_key().into() };
        Some(Region { id: self.loans.insert(Loan { peer, memory, registration }), remote })
    }

    /// Ends the connection, after which the device touches nothing for it. What had arrived stays.
    #[cold]
    pub fn disconnect(&mut self, peer: Peer) {
        if let Some((connection, _)) = connection(&mut self.neighbours, peer) {
            // Destroying a queue pair may take its completions with it, so they are read first.
            connection.wire.queue_pair.enter(sys::IBV_QPS_ERR, Default::default(), 0).ok();
            while self.take_completions() {}
        }
        match mem::replace(&mut self.neighbour(peer).standing, Standing::Gone) {
            Standing::Connected(connection) => {
                self.peers_by_queue_pair.remove(&connection.wire.queue_pair.number());
                self.last_sender = None;
                self.spare_credit += connection.shared_credit();
                self.send_room += connection.in_flight.len() + connection.overtaken.len();
                let Connection { wire, in_flight, .. } = *connection;
                drop(wire);
                for holds in in_flight {
                    if let Holds::SendBuffer(buffer) = holds {
                        self.buffers.free_send(buffer);
                    }
                }
            }
            Standing::Connecting => self.unconnected -= 1,
            _ => {}
        }
        self.wanted.retain(|&(wanted, _)| wanted != peer);
        self.redials.retain(|&(wanted, _)| wanted != peer);
        self.departed.push(peer);
    }

    /// Disconnects, and drops all that has to do with the peer.
    pub fn remove(&mut self, peer: Peer) {
        self.disconnect(peer);
        self.release(peer);
    }

    /// Drops what is held for a peer that has been disconnected.
    pub fn release(&mut self, peer: Peer) {
        self.discard_arrivals(peer);
        self.drop_accesses(peer);
        self.loans.retain(|_, loan| loan.peer != peer);
    }

    pub fn disconnect_all(&mut self) {
        for peer in self.connected_peers() {
            self.remove(peer);
        }
    }
}

/// A peer's connection and its berth. It takes the one field, so that the others stay free.
#[inline(always)]
pub fn connection(
    neighbours: &mut [Option<Neighbour>],
    peer: Peer,
) -> Option<(&mut Connection, usize)> {
    match neighbours.get_mut(peer.index())? {
        Some(Neighbour {
            standing: Standing::Connected(connection), berth: Some(berth), ..
        }) => Some((connection, *berth)),
        _ => None,
    }
}

impl Host for Traffic {
    fn identify(&self, id: &LinkId) -> Identity {
        let Some(&peer) = self.peers_by_id.get(id) else { return Identity::Unknown };
        match self.neighbours[peer.index()] {
            Some(Neighbour { standing: Standing::Gone | Standing::Ourselves, .. }) => {
                Identity::Gone
            }
            _ => Identity::Peer(peer),
        }
    }

    fn greeting(&mut self, peer: Peer) -> io::Result<Greeting> {
        self.want(peer);
        let berth = match self.neighbour(peer).berth {
            Some(berth) => berth,
            None => self.buffers.take_berth(&self.spec)?,
        };
        self.neighbour(peer).berth = Some(berth);
        Ok(self.buffers.greeting(berth))
    }

    fn on_connected(&mut self, peer: Peer, wire: Connected) {
        if !matches!(self.neighbour(peer).standing, Standing::Connecting) {
            return;
        }
        tracing::debug!(%peer, "connected");
        self.unconnected -= 1;
        self.peers_by_queue_pair.insert(wire.queue_pair.number(), peer);
        self.neighbour(peer).standing =
            Standing::Connected(Box::new(Connection::new(wire, &mut self.spare_credit)));
        self.buffers.cover_credit(&self.spec, self.spare_credit);
        // The peer sends nothing until it has this credit, so no packet comes before we know whose it is.
        self.owing.push(peer);
    }

    fn on_error(&mut self, peer: Peer, error: io::Error) {
        // The program's buffers can take all the locked memory, but not for long.
        if error.kind() == io::ErrorKind::OutOfMemory
            && (self.registry.release_idle() || !self.loans.is_empty())
        {
            let address = self.neighbour(peer).address;
            self.redials.push((peer, address));
            self.needs_memory = true;
        } else {
            self.on_failed(peer, &format!("connecting to it failed: {error}"));
        }
    }

    fn on_failed(&mut self, peer: Peer, cause: &str) {
        if !matches!(self.neighbour(peer).standing, Standing::Gone) {
            self.disconnect(peer);
            self.arrivals.push_back((peer, Arrival::Lost(cause.into())));
        }
    }
}
