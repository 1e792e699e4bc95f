//! From a peer's address to the one proven connection with it, or to the reason why there is none.
//!
//! This file keeps the peers and dials them. [`attempt`] sees each socket through its handshake.

mod attempt;
mod dial;
pub(crate) mod handshake;
mod listeners;

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use matchwire_host::{HostId, coarse_now};
use mtl_core::Peer;
use slab::Slab;

use self::attempt::Attempt;
use self::dial::{Advice, Dial};
use self::listeners::{LOOPBACK, Listener, OUTER};
use crate::TcpConfig;
use crate::address::{Address, Identity, LinkId};
use crate::interfaces::Interfaces;
use crate::private_fd::PrivateFd;
use crate::socket::{Poller, Socket};

pub(crate) enum Outcome {
    Connected { socket: Socket, is_remote: bool },
    Failed(String),
}

struct Contact {
    identity: Identity,
    /// Best first; none for a peer on this host.
    ips: Box<[IpAddr]>,
    port: u16,
    /// From this time on, it has ended if it is not listening.
    listening_by: Duration,
    standing: Standing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Unconnected,
    Connected,
    Gone,
}

pub(crate) struct Connector {
    me: Identity,
    host: HostId,
    connect_timeout: Duration,
    dead_host_timeout: Duration,
    interfaces: Interfaces,
    poller: Arc<Poller>,
    /// A port that is missing, for this reason, is an error only once a peer needs it.
    listeners: [Result<Listener, String>; 2],
    /// Lets one more caller in when descriptors have run out, to be told so.
    placeholder: Option<PrivateFd>,
    contacts: Vec<Option<Contact>>,
    peers_by_id: HashMap<LinkId, Peer>,
    dials: HashMap<Peer, Dial>,
    attempts: Slab<Attempt>,
    /// The accepted attempts that have not proved anything, oldest first.
    unproven: VecDeque<usize>,
    /// A peer has come or gone or been connected, which some attempts may care about.
    needs_review: bool,
    is_closed: bool,
    /// At most one for each peer, for the owner to collect.
    pub outcomes: Vec<(Peer, Outcome)>,
}

impl Connector {
    pub fn open(config: &TcpConfig, poller: &Arc<Poller>) -> io::Result<Self> {
        let placeholder = Some(poller.placeholder()?);
        let (loopback, interfaces) = (Listener::on_loopback(poller), Interfaces::find(config)?);
        let outer = Listener::outer(poller, config, &interfaces);
        if let (Err(reason), true) = (&outer, config.spans_hosts) {
            return Err(io::Error::other(reason.as_str()));
        }
        Ok(Self {
            me: Identity::generate()?,
            host: HostId::here()?,
            connect_timeout: config.connect_timeout,
            dead_host_timeout: config.dead_host_timeout,
            interfaces,
            poller: Arc::clone(poller),
            listeners: [loopback, outer],
            placeholder,
            contacts: Vec::new(),
            peers_by_id: HashMap::new(),
            dials: HashMap::new(),
            attempts: Slab::new(),
            unproven: VecDeque::new(),
            needs_review: false,
            is_closed: false,
            outcomes: Vec::new(),
        })
    }

    pub fn address(&self) -> Address {
        let port = |slot: usize| self.listeners[slot].as_ref().map_or(0, |it| it.port);
        Address {
            identity: self.me,
            host: self.host,
            loopback_port: port(LOOPBACK),
            outer_port: port(OUTER),
            is_listening: self.listeners[OUTER].as_ref().is_ok_and(|it| it.is_listening),
            ips: self.interfaces.offered().collect(),
        }
    }

    /// Returns whether the address is this link's own.
    pub fn add(&mut self, peer: Peer, address: Address) -> Result<bool, String> {
        let Address { identity, .. } = address;
        if let Some(twin) = self.peers_by_id.get(&identity.id) {
            return Err(format!("it has the address of {twin}"));
        }
        let is_me = identity == self.me;
        let mut contact = Contact {
            identity,
            ips: Box::default(),
            port: address.loopback_port,
            listening_by: Duration::ZERO,
            standing: if is_me { Standing::Connected } else { Standing::Unconnected },
        };
        if address.host != self.host {
            let outer = self.listeners[OUTER].as_mut().map_err(|reason| reason.clone())?;
            if address.outer_port == 0 || address.ips.is_empty() {
                return Err(
                    "it is on another host, where it found no address or port to offer".into()
                );
            }
            outer.listen(OUTER).map_err(listeners::cannot_listen)?;
            (contact.ips, contact.port) =
                (self.interfaces.rank(address.ips).into(), address.outer_port);
            if !address.is_listening {
                contact.listening_by = coarse_now().saturating_add(self.connect_timeout);
            }
        } else if !is_me {
            self.listeners[LOOPBACK].as_ref().map_err(String::clone)?;
            if contact.port == 0 {
                return Err("it could not listen on loopback".into());
            }
        }
        self.peers_by_id.insert(identity.id, peer);
        self.contacts.resize_with(self.contacts.len().max(peer.index() + 1), || None);
        self.contacts[peer.index()] = Some(contact);
        self.needs_review = true;
        Ok(is_me)
    }

    fn contact(&mut self, peer: Peer) -> &mut Contact {
        self.contacts[peer.index()].as_mut().expect("the peer was added")
    }

    /// Starts to connect to a peer that has had no outcome.
    pub fn dial(&mut self, peer: Peer) {
        let (now, timeout) = (coarse_now(), self.connect_timeout);
        if self.is_closed {
            return;
        }
        let Contact { ips, port, listening_by, .. } = self.contact(peer);
        let loopback = ips.is_empty().then_some(Ipv4Addr::LOCALHOST.into());
        let addresses = ips.iter().copied().chain(loopback).map(|ip| SocketAddr::new(ip, *port));
        let dial = Dial::new(addresses, now, timeout, *listening_by);
        self.dials.insert(peer, dial);
        self.follow_advice(peer, now);
    }

    fn follow_advice(&mut self, peer: Peer, now: Duration) {
        let mut has_looked_again = false;
        while let Some(dial) = self.dials.get_mut(&peer) {
            match dial.advise(now) {
                Advice::Wait => return,
                Advice::Try(candidate, address) => self.call(peer, candidate, address),
                // News may be waiting in a socket, even the last frames of a peer that has left.
                Advice::GiveUp(_) if !mem::replace(&mut has_looked_again, true) => {
                    self.advance_all_with(peer)
                }
                Advice::GiveUp(_) if self.is_called_by(peer) => return,
                Advice::GiveUp(cause) => self.conclude(peer, Outcome::Failed(cause)),
            }
        }
    }

    fn conclude(&mut self, peer: Peer, outcome: Outcome) {
        let is_connected = matches!(outcome, Outcome::Connected { .. });
        self.settle(peer, if is_connected { Standing::Connected } else { Standing::Gone });
        self.outcomes.push((peer, outcome));
    }

    fn settle(&mut self, peer: Peer, standing: Standing) {
        self.contact(peer).standing = standing;
        self.dials.remove(&peer);
        self.needs_review = true;
    }

    /// From now on the peer is turned away.
    pub fn forget(&mut self, peer: Peer) {
        self.settle(peer, Standing::Gone);
    }

    /// Does what has become due with time.
    pub fn keep_up(&mut self, now: Duration) {
        if mem::take(&mut self.needs_review) {
            self.review_attempts();
        }
        for peer in self.dials.keys().copied().collect::<Vec<_>>() {
            self.follow_advice(peer, now);
        }
        if self.placeholder.is_none() {
            self.placeholder = self.poller.placeholder().ok();
        }
    }

    /// Whether a peer is being connected to, or is calling.
    pub fn is_busy(&self) -> bool {
        self.attempts.len() > self.unproven.len()
    }

    /// Whether [`Self::keep_up`] has anything to do.
    pub fn needs_upkeep(&self) -> bool {
        self.needs_review || !self.dials.is_empty()
    }

    /// From now on callers are refused, and take this link for ended.
    pub fn close(&mut self) {
        self.listeners = [(); 2].map(|()| Err("this link is closed".into()));
        self.is_closed = true;
        self.dials.clear();
        self.attempts.clear();
        self.unproven.clear();
    }
}
