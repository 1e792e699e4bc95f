//! The protocol.
//!
//! An endpoint has three kinds of portal. Messages go to the *gate*, whose priority list holds the
//! posted receives and whose overflow list takes the rest. *Notices* go to a portal of their own.
//! A third *exposes* the payload of long sends and the windows, and answers pings.
//!
//! Handlers of events only change tables, and [`Endpoint::tend`] acts on them afterwards. So no
//! entry is appended while events are being read, which is what makes a later unlink safe.

mod accesses;
mod exposures;
mod flights;
mod gate;
mod held;
mod liveness;
mod notices;
mod outbox;
mod overflow;
mod peers;
mod posted;
mod pulls;
mod shutdown;
mod windows;

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::task::Poll;
use std::time::Duration;

use mtl_core::parts::{Completions, Patience, Table};
use mtl_core::{
    Access, Cancel, Error, MatchBits, Message, Mtl, Outstanding, Pattern, Peer, PendingSend,
    Progress, Reach, RecvBuf, Remote, RequestId, Rest, Result, SendBuf, SendMode, Started, Status,
    Token, Traffic, Window,
};

use self::accesses::Accesses;
use self::exposures::Exposures;
use self::flights::Flight;
use self::gate::Gate;
use self::held::Holding;
use self::liveness::Timers;
use self::outbox::{Send, Stage};
use self::overflow::Overflow;
use self::peers::Peers;
use self::posted::Posted;
use self::pulls::Pull;
use self::shutdown::Phase;
use crate::PortalsConfig;
use crate::interface::{Event, Failure, Interface, Limits, Loan, Portal, Queue, Role, Selector};
use crate::wire::Address;

/// Tags of entries and searches. Any other is a receive's handle, whose low half is a small slot.
const NOTICES: u64 = u64::MAX;
const SEARCH: u64 = u64::MAX - 1;
const ENVELOPES: u64 = u64::MAX - 2;
/// Blocks are numbered upwards from here.
const BLOCKS: u64 = 1 << 31;

/// The two mailboxes, the entry for envelopes, and one for a search.
const FIXED_ENTRIES: usize = 4;

/// A failure here is the end of the endpoint.
type Step<T = ()> = std::result::Result<T, Failure>;

/// An [`Mtl`] whose receives are match-list entries.
pub struct Endpoint<I: Interface> {
    nic: I,
    limits: Limits,
    address: Address,
    notices: Portal,
    notices_disabled: bool,
    /// The entries that take notices and pings.
    mailboxes: Vec<I::Entry>,
    gate: Gate,
    overflow: Overflow<I::Entry>,
    peers: Peers,
    sends: Table<Send<I::Entry>>,
    /// A flight's slot is also the interface's slot that it puts from.
    flights: Table<Flight>,
    /// Those that were given up on, which get other memory before their next use.
    abandoned_slots: Vec<usize>,
    exposures: Exposures,
    posted: Posted<I::Entry>,
    holding: Holding,
    pulls: Table<Pull>,
    ready_pulls: VecDeque<u64>,
    windows: Table<I::Entry>,
    accesses: Accesses,
    completions: Completions,
    timers: Timers,
    traffic: Traffic,
    phase: Phase,
    /// Something has happened since `progress` last looked.
    moved: bool,
    patience: Patience,
}

impl<I: Interface> Endpoint<I> {
    /// An endpoint with no peers yet. It holds at most `budget` bytes of payload for messages that
    /// no receive has matched.
    pub fn new(mut nic: I, config: &PortalsConfig, budget: usize) -> Step<Self> {
        let (config, limits) = (config.within(budget), nic.limits());
        let fixed = config.blocks + FIXED_ENTRIES;
        let spare =
            limits.entries.checked_sub(fixed).filter(|&spare| spare >= 4).ok_or_else(|| {
                let (entries, blocks) = (limits.entries, config.blocks);
                Failure::Other(format!(
                    "the interface has {entries} entries, too few for {blocks} blocks"
                ))
            })?;
        let overflow = Overflow::new(&config)?;
        let (notices, exposures) = (nic.open_portal(Some(Queue::Notices))?, nic.open_portal(None)?);
        let nonce = RandomState::new().hash_one(());
        let address = Address::new(nic.process(), [notices, exposures], nonce, config.eager_limit);
        let mut endpoint = Self {
            nic,
            limits,
            address,
            notices,
            notices_disabled: false,
            mailboxes: Vec::new(),
            gate: Gate::default(),
            overflow,
            peers: Peers::default(),
            sends: Table::new(0),
            flights: Table::new(0),
            abandoned_slots: Vec::new(),
            exposures: Exposures::new(exposures, spare / 4),
            posted: Posted::new(spare - spare / 4),
            holding: Holding::new(budget),
            pulls: Table::new(2),
            ready_pulls: VecDeque::new(),
            windows: Table::new(0),
            accesses: Accesses::new(),
            completions: Completions::default(),
            timers: Timers::new(config.timeout),
            traffic: Traffic::default(),
            phase: Phase::Open,
            moved: false,
            patience: Patience::default(),
        };
        let pings = Selector { bits: address.nonce, ignore: 0, ..Selector::ANY };
        for (portal, selector) in [(notices, Selector::ANY), (exposures, pings)] {
            let entry =
                endpoint.nic.append(portal, Role::Mailbox, selector, Loan::EMPTY, NOTICES)?;
            endpoint.mailboxes.push(entry);
        }
        endpoint.tend_gate()?;
        endpoint.gate.portal().ok_or(Failure::NoSpace)?;
        Ok(endpoint)
    }

    /// What the interface has granted.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// How often flow control has stopped the messages to this endpoint.
    pub fn recoveries(&self) -> u64 {
        self.gate.recoveries
    }

    /// Reads events until there are none.
    #[inline]
    fn absorb(&mut self) -> Step {
        while let Some(event) = self.nic.event()? {
            self.on_event(event);
        }
        Ok(())
    }

    fn on_event(&mut self, event: Event) {
        self.moved = true;
        match event {
            Event::Landed(NOTICES, put) => self.on_notice(&put),
            Event::Landed(tag, put) => {
                // Any message may say that an atomic has been done.
                if !self.windows.is_empty() {
                    self.nic.sync_atomics();
                }
                self.count_received(&put);
                match tag as u32 as u64 {
                    BLOCKS.. => self.overflow.on_landed(&put),
                    _ => self.on_match(tag, &put, false),
                }
            }
            Event::Taken(tag, put) => self.on_match(tag, &put, true),
            Event::Filled(tag) => self.overflow.on_filled(tag),
            Event::Freed(tag) => self.overflow.on_freed(tag),
            Event::Disabled(portal) if portal == self.notices => self.notices_disabled = true,
            Event::Disabled(portal) => self.gate.on_disabled(portal),
            Event::Searched(_) => {}
        }
    }

    /// Does all that the tables call for. The events must just have been read.
    fn tend(&mut self) -> Step {
        if mem::take(&mut self.notices_disabled) {
            self.nic.enable(self.notices)?;
        }
        self.collect_outcomes()?;
        self.bury()?;
        self.tend_gate()?;
        self.tend_unexpected()?;
        self.link_spilled()?;
        self.tend_exposures()?;
        self.start_pulls();
        self.tick();
        while let Some(slot) = self.abandoned_slots.pop() {
            self.nic.replace_slot(slot)?;
        }
        self.flush().map(|()| self.tend_accesses())
    }

    /// Runs `step` unless the endpoint is closed, and closes it if the step fails.
    #[inline]
    fn attempt<T>(&mut self, step: impl FnOnce(&mut Self) -> Step<T>) -> Result<T> {
        if let Phase::Closed(error) = &self.phase {
            return Err(error.clone());
        }
        step(self).map_err(|failure| self.collapse(&failure))
    }

    fn advance(&mut self) {
        // A failure has been given to every request.
        _ = self.attempt(|this| this.absorb().and_then(|()| this.tend()));
    }

    /// Brings the tables up to date for a call that looks for a message.
    #[inline]
    fn catch_up(&mut self) -> Result<()> {
        self.check_open()?;
        self.attempt(|this| this.absorb().and_then(|()| this.bury()))
    }

    #[inline]
    fn check_open(&self) -> Result<()> {
        match &self.phase {
            Phase::Open => Ok(()),
            Phase::Closed(error) => Err(error.clone()),
            _ => Err(Error::Finalized),
        }
    }
}

impl<I: Interface> Mtl for Endpoint<I> {
    fn address(&self) -> Vec<u8> {
        bytemuck::bytes_of(&self.address).to_vec()
    }

    fn add_procs(&mut self, procs: &[(Peer, &[u8])]) -> Result<()> {
        for &(peer, address) in procs {
            for notice in self.peers.add(peer, address)? {
                self.heed(peer, notice);
            }
        }
        Ok(())
    }

    fn del_procs(&mut self, peers: &[Peer]) -> Result<()> {
        for &peer in peers {
            if let Err(error @ Error::UnknownPeer(_)) = self.peers.alive(peer) {
                return Err(error);
            }
            self.expel(peer, "it was removed");
        }
        self.advance();
        Ok(())
    }

    fn finalize(&mut self) -> Poll<()> {
        if self.attempt(Self::wind_down) == Ok(false) { Poll::Pending } else { Poll::Ready(()) }
    }

    fn isend(
        &mut self,
        to: Peer,
        bits: MatchBits,
        data: SendBuf,
        mode: SendMode,
        token: Token,
    ) -> Result<Started> {
        self.check_open()?;
        self.start_send(Status { peer: to, bits, len: data.len() }, data, mode, token)
    }

    fn irecv(&mut self, pattern: Pattern, buffer: RecvBuf, token: Token) -> Result<Started> {
        self.catch_up()?;
        if let Some(slot) = self.holding.queue.find(pattern) {
            return self.receive_held(slot, buffer, token);
        }
        self.await_source(pattern)?;
        let request = self.post(pattern, buffer, token)?;
        // If it has taken a message, the sender may be waiting to hear of that.
        if self.overflow.waiting() > 0 {
            self.advance();
        }
        Ok(Started::Pending(request))
    }

    fn iprobe(&mut self, pattern: Pattern) -> Result<Option<Status>> {
        self.probe(pattern, |this, slot| this.holding.held[slot].status, Self::look)
    }

    fn improbe(&mut self, pattern: Pattern) -> Result<Option<(Message, Status)>> {
        self.probe(pattern, |this, slot| this.holding.set_aside(slot), Self::take_aside)
    }

    fn imrecv(&mut self, message: Message, buffer: RecvBuf, token: Token) -> Result<Started> {
        self.check_open()?;
        let Holding { held, queue, .. } = &self.holding;
        let slot = held.slot(message.0).filter(|&slot| !queue.contains(slot));
        self.receive_held(slot.ok_or(Error::UnknownMessage)?, buffer, token)
    }

    fn cancel(&mut self, request: RequestId) -> Cancel {
        let cancelled = self.attempt(|this| this.withdraw(vec![(request.0, Error::Cancelled)]));
        if cancelled == Ok(1) { Cancel::Cancelled } else { Cancel::TooLate }
    }

    fn detach(&mut self, request: RequestId) -> bool {
        self.sends.slot(request.0).is_some_and(|slot| self.detach_send(slot))
    }

    fn progress(&mut self) -> Progress {
        if self.completions.is_empty() {
            self.advance();
        }
        let completion = self.completions.pop();
        if !mem::take(&mut self.moved) && completion.is_none() {
            self.nic.rest();
            return Progress::Idle;
        }
        self.patience.stir();
        completion.map_or(Progress::Moved, Progress::Completed)
    }

    fn traffic(&self) -> Vec<(&'static str, Traffic)> {
        vec![("portals", self.traffic)]
    }

    fn outstanding(&mut self) -> Option<Outstanding> {
        // The interface's list cannot be walked, so its messages are moved out.
        _ = self.attempt(|this| this.absorb().and_then(|()| this.drain()));
        let sends = self.sends.iter().map(|(_, send)| PendingSend {
            status: send.status,
            mode: send.mode,
            is_unmatched: send.stage == Stage::Unmatched,
        });
        let receives =
            self.posted.receives.iter().map(|(_, it)| (it.pattern, it.buffer.capacity()));
        Some(Outstanding {
            sends: sends.collect(),
            receives: receives.collect(),
            arriving: self.pulls.iter().map(|(_, pull)| (pull.status, pull.arrived)).collect(),
            unexpected: self.holding.held.iter().map(|(_, held)| held.status).collect(),
        })
    }

    /// Portals has no descriptors: only a thread can wait for an event, and that takes it.
    fn arm(&mut self) -> Duration {
        let has_news = self.moved || !self.completions.is_empty();
        self.patience.allow(if has_news { Rest::Refused } else { Rest::Brief })
    }

    fn reach(&self, peer: Peer) -> Reach {
        if self.peers.knows(peer) { Reach::Card } else { Reach::Messages }
    }

    unsafe fn open_window(&mut self, memory: *mut [u8]) -> Option<Window> {
        // SAFETY: the memory stays until the window is closed, which unlinks its entry.
        self.link_window(unsafe { Loan::new(memory) })
    }

    fn close_window(&mut self, window: usize) -> Poll<()> {
        self.unlink_window(window)
    }

    fn access(
        &mut self,
        peer: Peer,
        target: Remote,
        access: Access,
        token: Token,
    ) -> Option<Result<Started>> {
        self.start_access(peer, target, access, token)
    }
}
