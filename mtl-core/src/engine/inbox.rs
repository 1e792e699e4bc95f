//! The receiving side: receives that wait, messages that wait, and bringing the two together.

use super::eager::Inflow;
use super::{Handled, State, Violation, credit};
use crate::{Error, Pattern, RecvBuf, RequestId, Result, Started, Status, Token};

pub(super) struct Receive {
    pub buffer: RecvBuf,
    pub token: Token,
    /// `None` while the receive is posted.
    pub transfer: Option<Transfer>,
}

/// A matched message whose payload is still arriving.
#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub status: Status,
    pub arrived: usize,
    pub expected: usize,
    /// Whether it arrives as `Data` frames, not as `More`.
    pub pulled: bool,
}

/// A message that arrived before its receive.
pub(super) struct Held {
    pub status: Status,
    /// What has arrived of an eager message, or `None` if the payload is with the sender.
    pub payload: Option<Vec<u8>>,
    /// The send that waits to hear of the match.
    pub send: Option<u64>,
}

/// How a receive ends once all of its payload is in.
#[inline]
pub(super) fn outcome(status: Status, buffer: &RecvBuf) -> Result<Status> {
    match buffer.capacity() {
        capacity if capacity < status.len => Err(Error::Truncated { status, capacity }),
        _ => Ok(status),
    }
}

impl State {
    #[inline]
    pub(super) fn post(&mut self, pattern: Pattern, buffer: RecvBuf, token: Token) -> RequestId {
        let slot = self.receives.insert(Receive { buffer, token, transfer: None });
        self.posted.push(slot, pattern);
        RequestId(self.receives.handle(slot))
    }

    #[inline]
    pub(super) fn hold(&mut self, held: Held) -> usize {
        let Status { peer, bits, .. } = held.status;
        let slot = self.held.insert(held);
        self.unexpected.push(slot, peer, bits);
        slot
    }

    /// Gives a held message to a receive.
    pub(super) fn receive_held(
        &mut self,
        slot: usize,
        mut buffer: RecvBuf,
        token: Token,
    ) -> Result<Started> {
        let Held { status, payload, send } = self.unhold(slot);
        let from = status.peer;
        let arrived = payload.map(|payload| {
            buffer.write(0, &payload);
            let arrived = payload.len();
            self.stashes.give_back(payload);
            arrived
        });
        let transfer = match arrived {
            Some(arrived) => Transfer { status, arrived, expected: status.len, pulled: false },
            None => Transfer::pull(status, &buffer),
        };
        if transfer.arrived == transfer.expected {
            self.acknowledge(from, send);
            return outcome(status, &buffer).map(Started::Done);
        }

        self.peers.alive(from)?;
        let slot = self.receives.insert(Receive { buffer, token, transfer: Some(transfer) });
        match send {
            Some(send) if transfer.pulled => self.ask_for_payload(slot, send, transfer),
            _ => self.peers[from].inflow = Some(Inflow::Receive(slot)),
        }
        Ok(Started::Pending(RequestId(self.receives.handle(slot))))
    }

    /// Takes a message out of the unexpected queue and the budget.
    pub(super) fn unhold(&mut self, slot: usize) -> Held {
        self.unexpected.remove(slot);
        let held = self.held.remove(slot);
        if held.payload.is_some() {
            self.budget
                .release(&mut self.peers[held.status.peer].account, credit::cost(held.status.len));
        }
        held
    }

    /// Adds a fragment to a matched receive. Returns whether that completed it.
    #[inline]
    pub(super) fn continue_receive(
        &mut self,
        slot: usize,
        payload: &[u8],
    ) -> std::result::Result<bool, Violation> {
        let Receive { buffer, transfer, .. } = &mut self.receives[slot];
        let transfer = transfer.as_mut().expect("the receive is matched");
        fits(payload, transfer.expected - transfer.arrived)?;
        buffer.write(transfer.arrived, payload);
        transfer.arrived += payload.len();
        let (finished, status) = (transfer.arrived == transfer.expected, transfer.status);
        if finished {
            self.finish_receive(slot, status);
        }
        Ok(finished)
    }

    #[inline]
    pub(super) fn finish_receive(&mut self, slot: usize, status: Status) {
        let receive = self.receives.remove(slot);
        self.complete(receive.token, outcome(status, &receive.buffer));
    }

    #[cold]
    pub(super) fn fail_receive(&mut self, slot: usize, error: Error) {
        self.posted.remove(slot);
        let receive = self.receives.remove(slot);
        self.complete(receive.token, Err(error));
    }
}

#[inline]
pub(super) fn fits(payload: &[u8], missing: usize) -> Handled {
    if payload.len() > missing {
        return Err(Violation("it sent more of a message than it announced"));
    }
    Ok(())
}
