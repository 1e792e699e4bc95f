//! Sending: frames fill a packet, packets and puts fill a batch, and a batch takes one doorbell.

use std::ops::Range;

use mtl_core::{Peer, Piece, Remote};

use super::connection::Holds;
use super::receive::Arrival;
use super::traffic::{Neighbour, Standing, Traffic, connection};
use crate::connect::Host;
use crate::packet::{self, Prefix};
use crate::verbs::{Batch, Span, Transfer};

/// Marks the id of a send; the rest of it is the peer and the count of its work so far.
pub const SEND_ID: u64 = 1 << 63;
/// How many arrivals may wait before a send to ourselves has to.
const OWN_FRAMES: usize = 64;
/// Puts are split here or at the device's limit, so that packets need not wait long behind one.
pub const LONGEST_PUT: usize = 64 << 20;

const MOST_OVERTAKING: usize = 512 << 10;

/// What has been taken for one peer since the last doorbell.
#[derive(Default)]
pub struct Staging {
    peer: Option<Peer>,
    batch: Batch,
    /// The send buffer that is being filled, and how far.
    open: Option<(usize, usize)>,
    /// The bytes that have been put since it was opened.
    overtaken_by: usize,
    /// The buffers of inline sends, which are free once they are posted.
    inline: Vec<usize>,
}

impl Traffic {
    #[inline(always)]
    pub fn send(&mut self, to: Peer, header: &[u64], payload: Piece<'_>) -> bool {
        let len = packet::frame_len(header.len(), payload.len());
        let open = self
            .staging
            .open
            .filter(|&(_, filled)| self.staging.peer == Some(to) && filled + len <= packet::LEN);
        let Some((buffer, filled)) = open.or_else(|| self.open_packet(to)) else {
            return self.send_unconnected(to, header, payload);
        };
        packet::write_frame(
            &mut self.buffers.filling(buffer)[filled..filled + len],
            header,
            payload,
        );
        self.staging.open = Some((buffer, filled + len));
        true
    }

    #[cold]
    fn send_unconnected(&mut self, to: Peer, header: &[u64], payload: Piece<'_>) -> bool {
        self.want(to);
        if !matches!(self.neighbour(to).standing, Standing::Ourselves)
            || self.arrivals.len() >= OWN_FRAMES
        {
            return false;
        }
        // The device is polled only when nothing waits, so others would starve without this.
        self.take_completions();
        let mut frame = vec![0; packet::frame_len(header.len(), payload.len()) / 8];
        packet::write_frame(bytemuck::cast_slice_mut(&mut frame), header, payload);
        self.arrivals.push_back((to, Arrival::Own(frame)));
        true
    }

    /// Readies the batch for one more work request to `to`, if there is room for it.
    #[inline(always)]
    pub fn make_room(&mut self, to: Peer) -> bool {
        if self.staging.peer.is_some() {
            self.settle_for(to);
        }
        let has_room = self.has_room(to, 1);
        self.staging.peer = self.staging.peer.or(has_room.then_some(to));
        has_room
    }

    /// Ends the open packet, and the whole batch if it is another peer's.
    #[inline(never)]
    fn settle_for(&mut self, to: Peer) {
        if self.staging.peer == Some(to) {
            self.close_packet(to);
        } else {
            self.ring();
        }
    }

    #[inline(always)]
    pub fn has_room(&mut self, to: Peer, requests: usize) -> bool {
        self.send_room >= requests
            && connection(&mut self.neighbours, to)
                .is_some_and(|(it, _)| it.in_flight.len() + requests <= self.spec.depth)
    }

    #[inline(always)]
    fn open_packet(&mut self, to: Peer) -> Option<(usize, usize)> {
        let has_room = self.make_room(to);
        let (connection, berth) = connection(&mut self.neighbours, to).filter(|_| has_room)?;
        if let Some(granted) = self.buffers.their_grant(berth) {
            connection.note_grant(granted);
        }
        let buffer = connection.has_credit().then(|| self.buffers.take_send())??;
        connection.spend_credit();
        self.staging.overtaken_by = 0;
        Some((buffer, packet::PREFIX))
    }

    #[inline(always)]
    fn close_packet(&mut self, to: Peer) {
        let Some((buffer, len)) = self.staging.open.take() else { return };
        let (connection, _) =
            connection(&mut self.neighbours, to).expect("a batch is rung before a connection ends");
        Prefix { granted: connection.tell(), is_last: !connection.has_credit() }
            .write(self.buffers.filling(buffer));
        let is_inline = len <= self.spec.inline;
        if is_inline {
            self.staging.inline.push(buffer);
        }
        let holds = if is_inline { Holds::Nothing } else { Holds::SendBuffer(buffer) };
        self.stage(to, Transfer::Send, self.buffers.send_span(buffer, len), holds, false);
    }

    /// Asks for a completion only if somebody waits for it, or for what it would free.
    #[inline(always)]
    pub fn stage(
        &mut self,
        to: Peer,
        transfer: Transfer,
        span: Span,
        holds: Holds,
        is_awaited: bool,
    ) {
        let (connection, _) = connection(&mut self.neighbours, to).expect("there was room");
        connection.in_flight.push_back(holds);
        connection.posted += 1;
        connection.unsignalled += 1;
        self.send_room -= 1;
        let is_scarce = self.buffers.is_short_of_sends() || self.send_room < self.total_depth / 2;
        let signalled = is_awaited || is_scarce || connection.unsignalled >= self.spec.depth / 4;
        if signalled {
            connection.unsignalled = 0;
        }
        let inline = matches!(transfer, Transfer::Send | Transfer::Write(_))
            && span.length as usize <= self.spec.inline;
        self.staging.batch.push(
            SEND_ID | u64::from(to.0) << 32 | u64::from(connection.posted as u32),
            transfer,
            span,
            signalled,
            inline,
        );
    }

    /// Posts all that has been taken.
    #[inline]
    pub fn ring(&mut self) {
        let Some(peer) = self.staging.peer.take() else { return };
        self.close_packet(peer);
        let Some((connection, _)) =
            connection(&mut self.neighbours, peer).filter(|_| !self.staging.batch.is_empty())
        else {
            return;
        };
        connection.rung_at = self.polls;
        // SAFETY: `in_flight` holds each buffer and loan until its work completes or the queue pair is gone.
        let posted = unsafe { connection.wire.queue_pair.post(&mut self.staging.batch) };
        self.staging.inline.drain(..).for_each(|buffer| self.buffers.free_send(buffer));
        if let Err(error) = posted {
            self.on_failed(peer, &format!("its connection failed: {error}"));
        }
    }

    #[inline(always)]
    pub fn has_rung_since_poll(&self, peer: Peer) -> bool {
        matches!(&self.neighbours[peer.index()], Some(Neighbour { standing: Standing::Connected(it), .. }) if it.rung_at == self.polls)
    }

    pub fn put(&mut self, region: usize, target: Remote, range: Range<usize>) -> usize {
        let peer = self.loans[region].peer;
        // The open packet waits behind a few short puts, so that their notices share it.
        self.staging.overtaken_by += range.len();
        let overtakes = self.staging.peer == Some(peer)
            && self.staging.overtaken_by <= MOST_OVERTAKING
            && self.has_room(peer, 2);
        if !overtakes && !self.make_room(peer) {
            return 0;
        }
        let (loan, len) = (&self.loans[region], range.len().min(self.longest_put).min(LONGEST_PUT));
        assert!(range.end <= loan.memory.len());
        let (span, is_last) =
            (loan.registration.span(loan.memory.start + range.start, len), len == range.len());
        let target = Remote { address: target.address.wrapping_add(range.start as u64), ..target };
        self.stage(
            peer,
            Transfer::Write(target),
            span,
            if is_last { Holds::Region(region) } else { Holds::Nothing },
            is_last,
        );
        len
    }

    /// Writes our count of credit into the peer's memory, which takes none of its buffers.
    /// Returns `false` if it has to be tried again.
    pub fn send_grant(&mut self, to: Peer, is_awaited: bool) -> bool {
        self.send_word(to, is_awaited, |traffic, berth| {
            let (connection, _) = connection(&mut traffic.neighbours, to).expect("there was room");
            (
                Transfer::Write(connection.wire.greeting.into()),
                traffic.buffers.our_grant(berth, connection.tell()),
            )
        })
    }

    /// Reads a word from the peer, which completes only once all before it has been placed there.
    pub fn send_round_trip(&mut self, to: Peer) -> bool {
        self.send_word(to, true, |traffic, berth| {
            let (connection, _) = connection(&mut traffic.neighbours, to).expect("there was room");
            (Transfer::Read(connection.wire.greeting.into()), traffic.buffers.scratch(berth))
        })
    }

    fn send_word(
        &mut self,
        to: Peer,
        is_awaited: bool,
        work: impl FnOnce(&mut Self, usize) -> (Transfer, Span),
    ) -> bool {
        let Some((_, berth)) = connection(&mut self.neighbours, to) else { return true };
        if !self.may_speak(to) || !self.make_room(to) {
            return false;
        }
        self.apart_from_messages(to, |this| {
            let (transfer, span) = work(this, berth);
            let holds =
                if let Transfer::Read(_) = transfer { Holds::RoundTrip } else { Holds::Nothing };
            this.stage(to, transfer, span, holds, is_awaited);
        });
        true
    }

    /// Whether the peer is connected, and work that needs no credit may go to it.
    pub fn may_speak(&mut self, to: Peer) -> bool {
        connection(&mut self.neighbours, to).is_some_and(|(connection, berth)| {
            connection.wire.speaks_first |= self.buffers.their_grant(berth).is_some();
            connection.wire.speaks_first
        })
    }

    /// Posts what `stage` stages, with a doorbell that is no reason for the next message to wait.
    pub fn apart_from_messages(&mut self, to: Peer, stage: impl FnOnce(&mut Self)) {
        let Some(rung_at) = connection(&mut self.neighbours, to).map(|(it, _)| it.rung_at) else {
            return;
        };
        stage(self);
        self.ring();
        if let Some((connection, _)) = connection(&mut self.neighbours, to) {
            connection.rung_at = rung_at;
        }
    }

    /// Gives every connection work that is acknowledged, which fails if the peer is dead and frees
    /// the buffers of sends that asked for no completion.
    #[cold]
    pub fn beat(&mut self) {
        self.registry.drop_stale();
        for at in 0..self.neighbours.len() {
            self.send_grant(Peer(at as u32), true);
        }
    }

    pub fn begin_draining(&mut self) {
        self.draining = self.connected_peers();
    }

    /// Whether all that was sent has been placed, or its peer is gone.
    pub fn is_drained(&mut self) -> bool {
        let mut draining = std::mem::take(&mut self.draining);
        draining.retain(|&peer| {
            connection(&mut self.neighbours, peer).is_some_and(|(it, _)| it.has_posted())
                && !self.send_round_trip(peer)
        });
        self.draining = draining;
        self.take_completions();
        self.draining.is_empty() && self.send_room == self.total_depth
    }
}
