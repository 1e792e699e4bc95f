//! The receiving side: receives that wait, messages that wait, and bringing the two together.

use super::eager::Inflow;
use super::stash::Stash;
use super::{Handled, State, Violation, credit};
use crate::{
    Completion, Error, Pattern, RecvBuf, Region, RequestId, Result, Started, Status, Token,
};

pub(super) struct Receive {
    pub buffer: RecvBuf,
    pub token: Token,
}

/// A matched receive whose payload is still arriving.
pub(super) struct Transfer {
    pub receive: Receive,
    pub status: Status,
    pub arrived: usize,
    pub expected: usize,
    /// Whether it arrives as `Data` frames, not as `More`.
    pub pulled: bool,
    /// The buffer, if it is registered for the sender to put the payload in.
    pub region: Option<Region>,
}

/// A message that arrived before its receive.
pub(super) struct Held {
    pub status: Status,
    /// What has arrived of an eager message, or `None` if the payload is with the sender.
    pub payload: Option<Stash>,
    /// The send that waits to hear of the match.
    pub send: Option<u64>,
}

impl Receive {
    #[inline(always)]
    pub fn end(self, status: Status) -> Completion {
        Completion { token: self.token, result: self.buffer.outcome(status) }
    }
}

impl State {
    #[inline(always)]
    pub(super) fn post(&mut self, pattern: Pattern, buffer: RecvBuf, token: Token) -> RequestId {
        let (slot, handle) = self.receives.insert(Receive { buffer, token });
        self.posted.push(slot, pattern);
        RequestId(handle)
    }

    /// The earliest posted receive that accepts the message.
    #[inline(always)]
    pub(super) fn take_receive(&mut self, status: Status) -> Option<Receive> {
        self.posted.take(status.peer, status.bits).map(|slot| self.receives.remove(slot))
    }

    #[inline(always)]
    pub(super) fn hold(&mut self, held: Held) -> usize {
        let Status { peer, bits, .. } = held.status;
        let (slot, _) = self.held.insert(held);
        self.unexpected.push(slot, peer, bits);
        slot
    }

    /// Receives a held message, if all of it is here and its sender waits for nothing.
    #[inline(always)]
    pub(super) fn receive_whole(
        &mut self,
        slot: usize,
        buffer: &mut RecvBuf,
    ) -> Option<Result<Status>> {
        let Held { status, payload: Some(ref payload), send: None } = self.held[slot] else {
            return None;
        };
        buffer.write(0, Some(payload.bytes()).filter(|bytes| bytes.len() == status.len)?);
        self.unhold(slot);
        Some(buffer.outcome(status))
    }

    /// Gives any held message to a receive.
    #[inline(never)]
    pub(super) fn receive_held(&mut self, slot: usize, mut receive: Receive) -> Result<Started> {
        let Held { status, ref payload, send } = self.held[slot];
        let transfer = match payload {
            Some(payload) => {
                receive.buffer.write(0, payload.bytes());
                Transfer {
                    receive,
                    status,
                    arrived: payload.bytes().len(),
                    expected: status.len,
                    pulled: false,
                    region: None,
                }
            }
            None => Transfer::pull(receive, status),
        };
        self.unhold(slot);
        if transfer.arrived == transfer.expected {
            self.acknowledge(status.peer, send);
            return transfer.receive.end(status).result.map(Started::Done);
        }

        self.peers.alive(status.peer)?;
        let handle = match send {
            Some(send) if transfer.pulled => self.ask_for_payload(transfer, send),
            _ => {
                let (slot, handle) = self.transfers.insert(transfer);
                self.peers[status.peer].inflow = Some(Inflow::Transfer(slot));
                handle
            }
        };
        Ok(Started::Pending(RequestId(handle)))
    }

    /// Takes a message out of the unexpected queue and the budget.
    #[inline(always)]
    pub(super) fn unhold(&mut self, slot: usize) {
        self.unexpected.remove(slot);
        let Held { status, payload: Some(payload), .. } = self.held.remove(slot) else { return };
        self.budget.release(&mut self.peers[status.peer].account, credit::cost(status.len));
        self.stashes.give_back(payload);
    }

    /// Adds a fragment to a transfer. Returns whether that completed it.
    pub(super) fn continue_transfer(
        &mut self,
        slot: usize,
        payload: &[u8],
    ) -> std::result::Result<bool, Violation> {
        let transfer = &mut self.transfers[slot];
        fits(payload, transfer.expected - transfer.arrived)?;
        transfer.receive.buffer.write_fragment(transfer.arrived, payload);
        transfer.arrived += payload.len();
        let finished = transfer.arrived == transfer.expected;
        if finished {
            self.finish_transfer(slot);
        }
        Ok(finished)
    }

    pub(super) fn finish_transfer(&mut self, slot: usize) {
        let Transfer { receive, status, region, .. } = self.transfers.remove(slot);
        self.spent_region = region.map(|region| region.id);
        self.completions.push(receive.end(status));
    }

    #[cold]
    pub(super) fn fail_receive(&mut self, slot: usize, error: Error) {
        self.posted.remove(slot);
        let receive = self.receives.remove(slot);
        self.completions.fail(receive.token, error);
    }
}

#[inline]
pub(super) fn fits(payload: &[u8], missing: usize) -> Handled {
    if payload.len() > missing {
        return Err(Violation("it sent more of a message than it announced"));
    }
    Ok(())
}
