//! The eager protocol: the payload follows the envelope at once, paid for with credit.
//!
//! The send mode changes two things. A *ready* send has a receive waiting for it, so it is eager
//! at any length that credit covers; if the promise was false, the message is held like any
//! other. A *synchronous* send is eager only as a single frame, and waits for `Matched`.

use super::credit::{self, Credit};
use super::inbox::{Held, Transfer, fits};
use super::outbox::{Send, Stage, Step};
use super::{Engine, Handled, State, Violation};
use crate::wire::{Header, Protocol};
use crate::{Link, MatchBits, Peer, SendBuf, SendMode, Status, Token};

/// Where the `More` frames of a peer go.
#[derive(Clone, Copy)]
pub(super) enum Inflow {
    Transfer(usize),
    Held(usize),
}

#[inline]
fn protocol(mode: SendMode) -> Protocol {
    if mode == SendMode::Ready { Protocol::READY } else { Protocol::SHORT }
}

#[inline(always)]
fn fits_one_frame(link: &impl Link, status: Status) -> bool {
    status.len <= link.eager_limit(status.peer).min(link.fragment_len(status.peer, status.len))
}

pub(super) fn suits(link: &impl Link, send: &Send) -> bool {
    credit::affordable(send.status.len)
        && match send.mode {
            SendMode::Standard => send.status.len <= link.eager_limit(send.status.peer),
            SendMode::Synchronous => fits_one_frame(link, send.status),
            SendMode::Ready => true,
        }
}

/// Sends the first frame.
pub(super) fn open(
    link: &mut impl Link,
    credit: &mut Credit,
    send: &mut Send,
    handle: u64,
) -> Step {
    let Status { bits, len, .. } = send.status;
    let answer = (send.mode == SendMode::Synchronous).then_some(handle);
    let step =
        send.stream(link, Header::Eager { protocol: protocol(send.mode), bits, len, answer }, len);
    if step == Step::Blocked {
        return step;
    }
    credit.bytes -= credit::cost(len);
    send.stage = Stage::Continuing;
    if answer.is_some() { Step::Waiting(Stage::Unmatched) } else { step }
}

impl<L: Link> Engine<L> {
    /// Sends a whole message as one frame with no request, if nothing stands in the way.
    #[inline(always)]
    pub(super) fn send_at_once(&mut self, status: Status, data: &SendBuf, mode: SendMode) -> bool {
        let Status { peer: to, bits, len } = status;
        // A peer that is lost has no credit, so it needs no check of its own.
        let Some(peer) = self.state.peers.active(to) else { return false };
        let Some(credit_left) = peer.credit.bytes.checked_sub(credit::cost(len)) else {
            return false;
        };
        let header = Header::Eager { protocol: protocol(mode), bits, len, answer: None };
        let sent = mode != SendMode::Synchronous
            && peer.outbox.ordered.is_empty()
            && !self.state.finalizing
            && fits_one_frame(&self.link, status)
            && !self.link.prefers_to_batch(to, len)
            && header.send(&mut self.link, to, data.piece(0..len));
        if sent {
            self.link.flush();
            peer.credit.bytes = credit_left;
            peer.count_sent(len);
        }
        sent
    }
}

impl State {
    /// Takes in a whole message. If a receive succeeds, its token is returned and not queued.
    #[inline(always)]
    pub(super) fn on_whole(
        &mut self,
        status: Status,
        payload: &[u8],
    ) -> Result<Option<Token>, Violation> {
        self.admit(status)?;
        let Some(mut receive) = self.take_receive(status) else {
            self.hold_eager(status.peer, status.bits, status.len, None, payload);
            return Ok(None);
        };
        receive.buffer.write(0, payload);
        if status.len > receive.buffer.capacity() {
            self.completions.push(receive.end(status));
            return Ok(None);
        }
        Ok(Some(receive.token))
    }

    /// Takes in the first frame of a message that is synchronous, or has more frames.
    pub(super) fn on_eager(
        &mut self,
        status: Status,
        send: Option<u64>,
        payload: &[u8],
    ) -> Handled {
        let whole = payload.len() == status.len;
        if send.is_some() && !whole {
            return Err(Violation("it sent the frames of a message out of order"));
        }
        self.admit(status)?;
        let Some(receive) = self.take_receive(status) else {
            self.hold_eager(status.peer, status.bits, status.len, send, payload);
            return Ok(());
        };
        let (slot, _) = self.transfers.insert(Transfer {
            receive,
            status,
            arrived: 0,
            expected: status.len,
            pulled: false,
            region: None,
        });
        if !self.continue_transfer(slot, payload)? {
            self.peers[status.peer].inflow = Some(Inflow::Transfer(slot));
        }
        self.acknowledge(status.peer, send);
        Ok(())
    }

    /// Charges the sender for a message.
    #[inline(always)]
    fn admit(&mut self, status: Status) -> Handled {
        let peer = &mut self.peers[status.peer];
        if peer.inflow.is_some() {
            return Err(Violation("it sent the frames of a message out of order"));
        }
        if !peer.account.charge(credit::cost(status.len)) {
            return Err(Violation("it sent more than it had credit for"));
        }
        peer.count_received(status.len);
        if peer.account.is_low() {
            self.top_up(status.peer, credit::cost(status.len));
        }
        Ok(())
    }

    #[inline(always)]
    fn hold_eager(
        &mut self,
        peer: Peer,
        bits: MatchBits,
        len: usize,
        send: Option<u64>,
        payload: &[u8],
    ) {
        let status = Status { peer, bits, len };
        let stash = self.stashes.take(status.len);
        let slot = self.hold(Held { status, payload: Some(stash), send });
        self.held[slot].payload.iter_mut().for_each(|stash| stash.extend(payload));
        let peer = &mut self.peers[status.peer];
        peer.account.hold(credit::cost(status.len));
        peer.inflow = (payload.len() < status.len).then_some(Inflow::Held(slot));
    }

    #[inline(never)]
    pub(super) fn on_more(&mut self, from: Peer, payload: &[u8]) -> Handled {
        let finished = match self.peers[from].inflow {
            Some(Inflow::Transfer(slot)) => self.continue_transfer(slot, payload)?,
            Some(Inflow::Held(slot)) => {
                let held = &mut self.held[slot];
                let stash = held.payload.as_mut().expect("the message is eager");
                fits(payload, held.status.len - stash.bytes().len())?;
                stash.extend(payload);
                stash.bytes().len() == held.status.len
            }
            None => return Err(Violation("it continued a message that it had not begun")),
        };
        if finished {
            self.peers[from].inflow = None;
        }
        Ok(())
    }
}
