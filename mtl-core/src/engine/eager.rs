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
use crate::{Link, Peer, SendBuf, SendMode, Status};

/// Where the `More` frames of a peer go.
#[derive(Clone, Copy)]
pub(super) enum Inflow {
    Receive(usize),
    Held(usize),
}

#[inline]
fn protocol(mode: SendMode) -> Protocol {
    if mode == SendMode::Ready { Protocol::READY } else { Protocol::SHORT }
}

#[inline]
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
    if answer.is_some() { Step::Unmatched } else { step }
}

impl<L: Link> Engine<L> {
    /// Sends a whole message as one frame with no request, if nothing stands in the way.
    #[inline]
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
            && header.send(&mut self.link, to, data.piece(0..len));
        if sent {
            peer.credit.bytes = credit_left;
            peer.count_sent(len);
        }
        sent
    }
}

impl State {
    #[inline]
    pub(super) fn on_eager(
        &mut self,
        status: Status,
        send: Option<u64>,
        payload: &[u8],
    ) -> Handled {
        let peer = &mut self.peers[status.peer];
        let whole = payload.len() == status.len;
        if peer.inflow.is_some() || (send.is_some() && !whole) {
            return Err(Violation("it sent the frames of a message out of order"));
        }
        if !peer.account.charge(credit::cost(status.len)) {
            return Err(Violation("it sent more than it had credit for"));
        }
        peer.count_received(status.len);
        let needs_credit = peer.account.is_low();

        match self.posted.take(status.peer, status.bits) {
            Some(slot) => {
                let receive = &mut self.receives[slot];
                receive.buffer.write(0, payload);
                if whole {
                    self.finish_receive(slot, status);
                    self.acknowledge(status.peer, send);
                } else {
                    receive.transfer = Some(Transfer {
                        status,
                        arrived: payload.len(),
                        expected: status.len,
                        pulled: false,
                    });
                    peer.inflow = Some(Inflow::Receive(slot));
                }
            }
            None => self.hold_eager(status, send, payload),
        }
        if needs_credit {
            self.top_up(status.peer);
        }
        Ok(())
    }

    #[inline(never)]
    fn hold_eager(&mut self, status: Status, send: Option<u64>, payload: &[u8]) {
        let mut stash = self.stashes.take(status.len);
        stash.extend_from_slice(payload);
        let slot = self.hold(Held { status, payload: Some(stash), send });
        let peer = &mut self.peers[status.peer];
        peer.account.hold(credit::cost(status.len));
        peer.inflow = (payload.len() < status.len).then_some(Inflow::Held(slot));
    }

    #[inline(never)]
    pub(super) fn on_more(&mut self, from: Peer, payload: &[u8]) -> Handled {
        let finished = match self.peers[from].inflow {
            Some(Inflow::Receive(slot)) => self.continue_receive(slot, payload)?,
            Some(Inflow::Held(slot)) => {
                let held = &mut self.held[slot];
                let stash = held.payload.as_mut().expect("the message is eager");
                fits(payload, held.status.len - stash.len())?;
                stash.extend_from_slice(payload);
                stash.len() == held.status.len
            }
            None => return Err(Violation("it continued a message that it had not begun")),
        };
        if finished {
            self.peers[from].inflow = None;
        }
        Ok(())
    }
}
