//! Matching and the protocols, written once over any [`Link`].
//!
//! A frame borrows the link's memory while it is handled, so handlers cannot send. They change
//! [`State`] and leave their answers in the peer's outbox, which is flushed after them.

mod credit;
mod eager;
mod inbox;
mod outbox;
mod peers;
mod rendezvous;
mod shutdown;
mod stash;
mod table;

use std::collections::VecDeque;
use std::task::Poll;

use self::credit::Budget;
use self::inbox::{Held, Receive};
use self::outbox::Send;
use self::peers::Peers;
use self::stash::StashPool;
use self::table::Table;
use crate::matcher::{PostedQueue, UnexpectedQueue};
use crate::wire::Header;
use crate::{
    Cancel, Completion, Error, Event, Link, MatchBits, Message, Mtl, Pattern, Peer, Progress,
    RecvBuf, RequestId, Result, SendBuf, SendMode, Started, Status, Token, Traffic,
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
    receives: Table<Receive>,
    held: Table<Held>,
    posted: PostedQueue,
    unexpected: UnexpectedQueue,
    budget: Budget,
    stashes: StashPool,
    /// The peers whose outboxes hold something.
    backlogged: Vec<Peer>,
    completions: VecDeque<Completion>,
    finalizing: bool,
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
            held: Table::new(2),
            posted: PostedQueue::default(),
            unexpected: UnexpectedQueue::default(),
            budget: Budget::new(config),
            stashes: StashPool::default(),
            backlogged: Vec::new(),
            completions: VecDeque::new(),
            finalizing: false,
        };
        Self { link, state }
    }

    /// Takes frames in and sends what waits. Returns whether anything moved.
    ///
    /// It stops at the first completion: the caller may then post the receive for the next
    /// frame, which would otherwise be copied twice.
    #[inline]
    fn advance(&mut self) -> bool {
        let completed = self.state.completions.len();
        let mut moved = false;
        for _ in 0..BURST {
            match self.link.poll() {
                None => break,
                Some(Event::Frame { from, header, payload }) => {
                    if let Err(Violation(cause)) = self.state.on_frame(from, header, payload) {
                        self.expel(from, cause);
                    }
                }
                Some(Event::Lost { peer, cause }) => self.state.lose(peer, cause),
            }
            moved = true;
            if self.state.completions.len() > completed || !self.state.backlogged.is_empty() {
                break;
            }
        }
        moved | self.flush_outboxes()
    }

    /// Checks the peer that a pattern names, and returns the error for when no message is held.
    #[inline]
    fn source_error(&mut self, pattern: &Pattern) -> Option<Error> {
        if self.state.finalizing {
            return Some(Error::Finalized);
        }
        let peer = pattern.peer()?;
        let error = self.state.peers.alive(peer).err();
        if error.is_none() {
            self.link.watch(peer);
        }
        error
    }

    fn probe(&mut self, pattern: &Pattern) -> Result<Option<usize>> {
        if self.state.finalizing {
            return Err(Error::Finalized);
        }
        if let Some(slot) = self.state.unexpected.find(pattern) {
            return Ok(Some(slot));
        }
        self.advance();
        match self.state.unexpected.find(pattern) {
            None => self.source_error(pattern).map_or(Ok(None), Err),
            found => Ok(found),
        }
    }

    fn receive_held(&mut self, slot: usize, buffer: RecvBuf, token: Token) -> Result<Started> {
        if self.state.finalizing {
            return Err(Error::Finalized);
        }
        let started = self.state.receive_held(slot, buffer, token);
        self.flush_outboxes();
        started
    }
}

impl State {
    #[inline]
    fn on_frame(&mut self, from: Peer, header: &[u64], payload: &[u8]) -> Handled {
        let status = |bits, len| Status { peer: from, bits, len };
        match Header::parse(header, payload.len()).ok_or(Violation("it sent a malformed frame"))? {
            Header::Eager { bits, len, answer, .. } => {
                self.on_eager(status(bits, len), answer, payload)
            }
            Header::More => self.on_more(from, payload),
            Header::Announce { bits, len, send } => self.on_announce(status(bits, len), send),
            Header::Matched { send, receive, wanted } => {
                self.on_matched(from, send, receive, wanted)
            }
            Header::Data { receive } => self.on_data(from, receive, payload),
            Header::Declined { send } => self.on_declined(from, send),
            Header::Starved { need } => self.on_starved(from, need),
            Header::Credit { bytes } => self.on_credit(from, bytes),
            Header::Relief { bytes, enough } => self.on_relief(from, bytes, enough),
        }
    }

    #[inline]
    fn complete(&mut self, token: Token, result: Result<Status>) {
        self.completions.push_back(Completion { token, result });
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

    #[inline]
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
            return Ok(Started::Done(status));
        }
        self.enqueue(status, data, mode, token)
    }

    #[inline]
    fn irecv(&mut self, pattern: Pattern, buffer: RecvBuf, token: Token) -> Result<Started> {
        if let Some(slot) = self.state.unexpected.find(&pattern) {
            return self.receive_held(slot, buffer, token);
        }
        match self.source_error(&pattern) {
            Some(error) => Err(error),
            None => Ok(Started::Pending(self.state.post(pattern, buffer, token))),
        }
    }

    fn iprobe(&mut self, pattern: Pattern) -> Result<Option<Status>> {
        Ok(self.probe(&pattern)?.map(|slot| self.state.held[slot].status))
    }

    fn improbe(&mut self, pattern: Pattern) -> Result<Option<(Message, Status)>> {
        Ok(self.probe(&pattern)?.map(|slot| {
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
        match self.state.receives.slot(request.0) {
            Some(slot) if self.state.posted.remove(slot) => {
                self.state.fail_receive(slot, Error::Cancelled);
                Cancel::Cancelled
            }
            _ => Cancel::TooLate,
        }
    }

    fn detach(&mut self, request: RequestId) -> bool {
        let Some(slot) = self.state.sends.slot(request.0) else { return false };
        let data = &mut self.state.sends[slot].data;
        data.try_to_owned().map(|copy| *data = copy).is_some()
    }

    #[inline]
    fn progress(&mut self) -> Progress {
        let moved = !self.state.completions.is_empty() || self.advance();
        match self.state.completions.pop_front() {
            Some(completion) => Progress::Completed(completion),
            None if moved => Progress::Moved,
            None => Progress::Idle,
        }
    }

    fn traffic(&self) -> Vec<(&'static str, Traffic)> {
        self.state.peers.traffic()
    }
}
