//! The rendezvous protocol: the payload stays with the sender until a receive wants it.
//!
//! `Announce` carries the envelope. `Matched` answers with how many bytes fit the buffer, and
//! `Data` frames bring them. A `Matched` that wants no bytes ends the send, so it also serves to
//! acknowledge a synchronous eager message.

use super::inbox::{Held, Receive, Transfer};
use super::outbox::{Send, Stage, Step};
use super::{Handled, State, Violation};
use crate::wire::Header;
use crate::{Error, Link, Peer, Piece, Status};

pub(super) fn announce(link: &mut impl Link, send: &Send, handle: u64) -> Step {
    let Status { peer, bits, len } = send.status;
    let header = Header::Announce { bits, len, send: handle };
    if header.send(link, peer, Piece::EMPTY) { Step::Unmatched } else { Step::Blocked }
}

/// Sends the next `Data` frame.
pub(super) fn step(link: &mut impl Link, send: &mut Send) -> Step {
    let Stage::Pulled { receive, wanted } = send.stage else {
        unreachable!("the send was matched")
    };
    send.stream(link, Header::Data { receive }, wanted)
}

impl Transfer {
    pub(super) fn pull(receive: Receive, status: Status) -> Self {
        let expected = status.len.min(receive.buffer.capacity());
        Self { receive, status, arrived: 0, expected, pulled: true }
    }
}

impl State {
    #[inline(never)]
    pub(super) fn on_announce(&mut self, status: Status, send: u64) -> Handled {
        self.peers[status.peer].count_received(status.len);
        let Some(receive) = self.take_receive(status) else {
            self.hold(Held { status, payload: None, send: Some(send) });
            return Ok(());
        };
        let transfer = Transfer::pull(receive, status);
        if transfer.expected == 0 {
            self.acknowledge(status.peer, Some(send));
            self.completions.push(transfer.receive.end(status));
        } else {
            self.ask_for_payload(transfer, send);
        }
        Ok(())
    }

    /// Returns the transfer's handle.
    pub(super) fn ask_for_payload(&mut self, transfer: Transfer, send: u64) -> u64 {
        let (from, wanted) = (transfer.status.peer, transfer.expected);
        let (_, receive) = self.transfers.insert(transfer);
        self.answer(from, Header::Matched { send, receive, wanted });
        receive
    }

    /// Tells a send that waits for its match, if there is one, that nothing more is wanted.
    #[inline]
    pub(super) fn acknowledge(&mut self, to: Peer, send: Option<u64>) {
        if let Some(send) = send {
            self.answer(to, Header::Matched { send, receive: 0, wanted: 0 });
        }
    }

    #[inline(never)]
    pub(super) fn on_matched(
        &mut self,
        from: Peer,
        send: u64,
        receive: u64,
        wanted: usize,
    ) -> Handled {
        let slot = self.unmatched_send(from, send)?;
        let send = &mut self.sends[slot];
        if wanted == 0 {
            self.finish_send(slot);
        } else if send.sent == 0 && wanted <= send.status.len {
            send.stage = Stage::Pulled { receive, wanted };
            self.outbox(from).pulled.push_back(slot);
        } else {
            return Err(Violation("it asked for more of a message than there is"));
        }
        Ok(())
    }

    #[cold]
    pub(super) fn on_declined(&mut self, from: Peer, send: u64) -> Handled {
        let slot = self.unmatched_send(from, send)?;
        self.fail_send(slot, Error::Unreceived(from));
        Ok(())
    }

    #[inline(never)]
    pub(super) fn on_data(&mut self, from: Peer, receive: u64, payload: &[u8]) -> Handled {
        let is_pulling =
            |&slot: &usize| self.transfers[slot].pulled && self.transfers[slot].status.peer == from;
        let slot = self.transfers.slot(receive).filter(is_pulling);
        self.continue_transfer(
            slot.ok_or(Violation("it sent data that was not asked for"))?,
            payload,
        )?;
        Ok(())
    }

    fn unmatched_send(&self, from: Peer, handle: u64) -> Result<usize, Violation> {
        let is_waiting = |&slot: &usize| {
            self.sends[slot].stage == Stage::Unmatched && self.sends[slot].status.peer == from
        };
        self.sends
            .slot(handle)
            .filter(is_waiting)
            .ok_or(Violation("it answered a message that was not sent to it"))
    }
}
