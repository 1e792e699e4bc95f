//! Matching and the protocols, written once over any [`Link`].
//!
//! A frame borrows the link's memory while it is handled, so handlers cannot send. They change
//! [`State`] and leave their answers in the peer's outbox, which is flushed after them.

mod credit;
mod eager;
mod inbox;
mod outbox;
mod outstanding;
mod peers;
mod rendezvous;
mod shutdown;
mod stash;
mod windows;

use std::os::fd::BorrowedFd;
use std::task::Poll;
use std::time::Duration;

use hashbrown::HashMap;
use slab::Slab;

use self::credit::Budget;
use self::inbox::{Held, Receive, Transfer};
use self::outbox::Send;
use self::peers::Peers;
use self::rendezvous::Pull;
use self::stash::StashPool;
use crate::parts::{Completions, Patience, PostedQueue, Table, UnexpectedQueue};
use crate::wire::Header;
use crate::{
    Access, Cancel, Completion, Error, Event, Link, MatchBits, Message, Mtl, Outstanding, Pattern,
    Peer, Progress, Reach, RecvBuf, Remote, RequestId, Result, SendBuf, SendMode, Started, Status,
    Token, Traffic, Window,
};

/// The most frames that one step of progress takes in, or sends to one peer.
const BURST: usize = 32;

/// What an [`Engine`] has to know beforehand.
#[derive(Clone, Copy, Debug)]
pub struct EngineConfig {
    /// The most bytes of payload that are held for messages which no receive has matched.
    pub unexpected_budget: usize,
    /// The size of the job. Half of the budget is shared out among this many peers in advance.
    pub expected_peers: u32,
}

/// An [`Mtl`] that matches in software, over any [`Link`].
pub struct Engine<L> {
    link: L,
    state: State,
}

struct State {
    peers: Peers,
    sends: Table<Send>,
    /// The receives in `posted`.
    receives: Table<Receive>,
    transfers: Table<Transfer>,
    held: Table<Held>,
    posted: PostedQueue,
    unexpected: UnexpectedQueue,
    budget: Budget,
    stashes: StashPool,
    /// The peers whose outboxes hold something.
    backlogged: Vec<Peer>,
    completions: Completions,
    /// The sends whose memory the link is reading, by region.
    puts: HashMap<usize, usize>,
    /// The region of a transfer that the last frame has ended.
    spent_region: Option<usize>,
    /// The accesses that the link has taken.
    accesses: Slab<(Token, Status)>,
    patience: Patience,
    finalizing: bool,
}

/// What came of asking the link for an event.
#[derive(Clone, Copy)]
enum Taken {
    Nothing,
    Handled,
    /// A frame completed a receive. That is the commonest case, and bypasses `completions`.
    Received(Token, Status),
}

/// A peer broke the protocol, in the way that the text ends a sentence with.
struct Violation(&'static str);

type Handled = std::result::Result<(), Violation>;

impl<L: Link> Engine<L> {
    /// An endpoint with no peers yet.
    pub fn new(link: L, config: EngineConfig) -> Self {
        let state = State {
            peers: Peers::default(),
            sends: Table::new(0),
            receives: Table::new(1),
            transfers: Table::new(2),
            held: Table::new(3),
            posted: PostedQueue::default(),
            unexpected: UnexpectedQueue::default(),
            budget: Budget::new(config),
            stashes: StashPool::default(),
            backlogged: Vec::with_capacity(BURST),
            completions: Completions::default(),
            puts: HashMap::new(),
            spent_region: None,
            accesses: Slab::new(),
            patience: Patience::default(),
            finalizing: false,
        };
        Self { link, state }
    }

    /// Handles the link's next event, if it has one.
    #[inline(always)]
    fn take_event(&mut self) -> Taken {
        let (from, handled) = match self.link.poll() {
            None => return Taken::Nothing,
            Some(Event::Frame { from, header, payload }) => match Header::parse_whole(header) {
                Some(bits) => {
                    let status = Status { peer: from, bits, len: payload.len() };
                    match self.state.on_whole(status, payload) {
                        Ok(Some(token)) => return Taken::Received(token, status),
                        other => (from, other.map(drop)),
                    }
                }
                None => {
                    let handled = self.state.on_frame(from, header, payload);
                    if let Some(region) = self.state.spent_region.take() {
                        self.link.deregister(region);
                    }
                    (from, handled)
                }
            },
            Some(Event::Put { region }) => {
                self.link.deregister(region);
                self.state.on_put(&self.link, region);
                return Taken::Handled;
            }
            Some(Event::Accessed { id }) => {
                self.state.on_accessed(id);
                return Taken::Handled;
            }
            Some(Event::Lost { peer, cause }) => {
                self.state.finish_departed(&self.link, peer);
                self.state.lose(peer, cause);
                return Taken::Handled;
            }
        };
        if let Err(Violation(cause)) = handled {
            self.expel(from, cause);
        }
        Taken::Handled
    }

    /// Makes progress for a call that cannot report completions.
    fn advance(&mut self) {
        for _ in 0..BURST {
            match self.take_event() {
                Taken::Received(token, status) => self.state.completions.succeed(token, status),
                Taken::Handled => {}
                Taken::Nothing => break,
            }
            self.state.patience.stir();
        }
        self.flush_outboxes();
    }

    /// Fails if no message can come from `source` any more.
    #[cold]
    fn check_source(&mut self, source: Option<Peer>) -> Result<()> {
        if self.state.finalizing {
            return Err(Error::Finalized);
        }
        if let Some(peer) = source
            && !self.state.peers.is_watched(peer)
        {
            self.state.peers.alive(peer)?.watched = true;
            self.link.watch(peer);
        }
        Ok(())
    }

    fn probe(&mut self, pattern: Pattern) -> Result<Option<usize>> {
        if self.state.finalizing {
            return Err(Error::Finalized);
        }
        self.advance();
        match self.state.unexpected.find(pattern) {
            None => self.check_source(pattern.peer()).map(|()| None),
            found => Ok(found),
        }
    }

    #[inline(always)]
    fn receive_held(&mut self, slot: usize, mut buffer: RecvBuf, token: Token) -> Result<Started> {
        if self.state.finalizing {
            return Err(Error::Finalized);
        }
        if let Some(outcome) = self.state.receive_whole(slot, &mut buffer) {
            return outcome.map(Started::Done);
        }
        let started = self.state.receive_held(slot, Receive { buffer, token });
        self.flush_outboxes();
        started
    }
}

impl State {
    #[inline(never)]
    fn on_frame(&mut self, from: Peer, header: &[u64], payload: &[u8]) -> Handled {
        let status = |bits, len| Status { peer: from, bits, len };
        match Header::parse(header, payload.len()).ok_or(Violation("it sent a malformed frame"))? {
            Header::Eager { bits, len, answer, .. } => {
                self.on_eager(status(bits, len), answer, payload)
            }
            Header::More => self.on_more(from, payload),
            Header::Announce { bits, len, send } => self.on_announce(status(bits, len), send),
            Header::Matched { send, receive, wanted, target } => {
                self.on_matched(from, send, Pull { receive, wanted, target })
            }
            Header::Written { receive } => self.on_written(from, receive),
            Header::Data { receive } => self.on_data(from, receive, payload),
            Header::Declined { send } => self.on_declined(from, send),
            Header::Starved { need } => self.on_starved(from, need),
            Header::Credit { bytes } => self.on_credit(from, bytes),
            Header::Relief { bytes, enough } => self.on_relief(from, bytes, enough),
        }
    }
}

impl<L: Link> Mtl for Engine<L> {
    fn address(&self) -> Vec<u8> {
        peers::address(self.state.budget.floor(), &self.link.address())
    }

    fn add_procs(&mut self, procs: &[(Peer, &[u8])]) -> Result<()> {
        procs.iter().try_for_each(|&(peer, address)| self.add_peer(peer, address))
    }

    fn del_procs(&mut self, peers: &[Peer]) -> Result<()> {
        for &peer in peers {
            match self.state.peers.alive(peer) {
                Ok(_) => self.expel(peer, "it was removed"),
                Err(Error::PeerLost { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn finalize(&mut self) -> Poll<()> {
        self.wind_down()
    }

    #[inline(always)]
    fn isend(
        &mut self,
        to: Peer,
        bits: MatchBits,
        data: SendBuf,
        mode: SendMode,
        token: Token,
    ) -> Result<Started> {
        let status = Status { peer: to, bits, len: data.len() };
        if self.send_at_once(status, &data, mode) {
            if !self.link.unsent(to).is_empty() {
                return Ok(Started::Pending(self.await_departure(status, mode, token)));
            }
            return Ok(Started::Done(status));
        }
        match self.enqueue(to, bits, data, mode, token) {
            Ok(None) => Ok(Started::Done(status)),
            Ok(Some(request)) => Ok(Started::Pending(request)),
            Err(error) => Err(error),
        }
    }

    #[inline(always)]
    fn irecv(&mut self, pattern: Pattern, buffer: RecvBuf, token: Token) -> Result<Started> {
        if let Some(slot) = self.state.unexpected.find(pattern) {
            return self.receive_held(slot, buffer, token);
        }
        if self.state.finalizing
            || pattern.peer().is_some_and(|peer| !self.state.peers.is_watched(peer))
        {
            self.check_source(pattern.peer())?;
        }
        Ok(Started::Pending(self.state.post(pattern, buffer, token)))
    }

    fn iprobe(&mut self, pattern: Pattern) -> Result<Option<Status>> {
        Ok(self.probe(pattern)?.map(|slot| self.state.held[slot].status))
    }

    fn improbe(&mut self, pattern: Pattern) -> Result<Option<(Message, Status)>> {
        Ok(self.probe(pattern)?.map(|slot| {
            self.state.unexpected.remove(slot);
            (Message(self.state.held.handle(slot)), self.state.held[slot].status)
        }))
    }

    fn imrecv(&mut self, message: Message, buffer: RecvBuf, token: Token) -> Result<Started> {
        let slot =
            self.state.held.slot(message.0).filter(|&slot| !self.state.unexpected.contains(slot));
        self.receive_held(slot.ok_or(Error::UnknownMessage)?, buffer, token)
    }

    fn cancel(&mut self, request: RequestId) -> Cancel {
        let Some(slot) = self.state.receives.slot(request.0) else { return Cancel::TooLate };
        self.state.fail_receive(slot, Error::Cancelled);
        Cancel::Cancelled
    }

    fn detach(&mut self, request: RequestId) -> bool {
        let Some(slot) = self.state.sends.slot(request.0) else { return false };
        let Send { data, source, .. } = &mut self.state.sends[slot];
        source.is_none() && data.try_to_owned().map(|copy| *data = copy).is_some()
    }

    /// Takes one frame at a time: the caller may be about to post the receive for the next one,
    /// which would otherwise be copied twice.
    #[inline(always)]
    fn progress(&mut self) -> Progress {
        if self.state.completions.is_empty() {
            let taken = self.take_event();
            let answers_can_wait = matches!(taken, Taken::Handled)
                && self.link.is_mid_batch()
                && self.state.completions.is_empty();
            let flushed = !answers_can_wait && self.flush_outboxes();
            match taken {
                Taken::Received(token, status) => {
                    self.state.patience.stir();
                    return Progress::Completed(Completion { token, result: Ok(status) });
                }
                Taken::Nothing if !flushed => return Progress::Idle,
                _ => {}
            }
        }
        self.state.patience.stir();
        self.state.completions.pop().map_or(Progress::Moved, Progress::Completed)
    }

    #[inline(always)]
    fn is_quiet(&mut self) -> bool {
        self.state.completions.is_empty()
            && self.state.backlogged.is_empty()
            && self.link.is_quiet()
    }

    fn traffic(&self) -> Vec<(&'static str, Traffic)> {
        self.state.peers.traffic()
    }

    fn outstanding(&mut self) -> Option<Outstanding> {
        Some(self.state.outstanding())
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.link.descriptors()
    }

    fn arm(&mut self) -> Duration {
        let rest = self.link.arm(&self.state.backlogged);
        // The link announces only the room that is made from now on.
        if self.flush_outboxes() || !self.state.completions.is_empty() {
            self.state.patience.stir();
        }
        self.state.patience.allow(rest)
    }

    fn reach(&self, peer: Peer) -> Reach {
        if self.state.peers.knows(peer) { self.link.reach(peer) } else { Reach::Messages }
    }

    unsafe fn open_window(&mut self, memory: *mut [u8]) -> Option<Window> {
        // SAFETY: the caller's promise.
        (!self.state.finalizing).then(|| unsafe { self.link.open_window(memory, true) })?
    }

    fn close_window(&mut self, window: usize) -> Poll<()> {
        self.link.close_window(window);
        Poll::Ready(())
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
