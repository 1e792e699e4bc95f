//! Receiving: completions become arrivals, and a packet is handed out frame by frame.

use std::mem;
use std::sync::Arc;

use mtl_core::{Event, Peer};

use super::connection::Holds;
use super::send::SEND_ID;
use super::traffic::{Traffic, connection};
use crate::connect::{ENDED, Host};
use crate::packet::{self, Prefix};
use crate::verbs::Finished;

/// Buffers are posted again together, at the end of a run of packets or after this many.
const MOST_UNREPAID: usize = 16;

/// What waits to be reported, in order.
pub enum Arrival {
    Packet {
        buffer: usize,
        len: usize,
    },
    /// A frame that we sent to ourselves.
    Own(Vec<u64>),
    Put {
        region: usize,
    },
    /// The work of an access has completed.
    Access {
        slot: usize,
    },
    /// An access to ourselves has been carried out.
    OwnAccess {
        id: usize,
    },
    /// Work has failed, and the connection has yet to be ended.
    Failure(&'static str),
    Lost(Arc<str>),
}

/// The arrival that is being handed out, and how many of its bytes have been.
pub struct Reading {
    from: Peer,
    arrival: Arrival,
    at: usize,
}

impl Traffic {
    /// Takes some completions from the device. Returns whether there may be more.
    #[inline(always)]
    pub fn take_completions(&mut self) -> bool {
        let Self {
            spec,
            neighbours,
            peers_by_queue_pair,
            last_sender,
            buffers,
            arrivals,
            send_room,
            ..
        } = self;
        spec.completions.poll(|Finished { id, queue_pair, result }| {
            if id & SEND_ID == 0 {
                let buffer = id as usize;
                if last_sender.is_none_or(|(last, _)| last != queue_pair) {
                    *last_sender =
                        peers_by_queue_pair.get(&queue_pair).map(|&peer| (queue_pair, peer));
                }
                match (*last_sender, result) {
                    (Some((_, from)), Ok(len)) => {
                        return arrivals.push_back((from, Arrival::Packet { buffer, len }));
                    }
                    (Some((_, from)), Err(cause)) => {
                        arrivals.push_back((from, Arrival::Failure(cause)))
                    }
                    (None, _) => {}
                }
                return buffers.spent.push(buffer);
            }
            let peer = Peer(((id & !SEND_ID) >> 32) as u32);
            let Some((connection, _)) = connection(neighbours, peer) else { return };
            if let Err(cause) = result {
                return arrivals.push_back((peer, Arrival::Failure(cause)));
            }
            let finished = connection
                .in_flight
                .len()
                .saturating_sub((connection.posted as u32).wrapping_sub(id as u32) as usize);
            let mut release = |holds| {
                *send_room += 1;
                match holds {
                    Holds::Nothing | Holds::RoundTrip => {}
                    Holds::SendBuffer(buffer) => buffers.free_send(buffer),
                    Holds::Region(region) => arrivals.push_back((peer, Arrival::Put { region })),
                    Holds::Access(slot) => arrivals.push_back((peer, Arrival::Access { slot })),
                }
            };
            for (behind, holds) in
                (0..finished as u32).rev().zip(connection.in_flight.drain(..finished))
            {
                if behind > 0 && holds.needs_own_completion() {
                    connection.overtaken.push(((id as u32).wrapping_sub(behind), holds));
                } else {
                    release(holds);
                }
            }
            if let Some(at) =
                connection.overtaken.iter().position(|&(number, _)| number == id as u32)
            {
                release(connection.overtaken.remove(at).1);
            }
        })
    }

    #[inline]
    pub fn is_mid_packet(&self) -> bool {
        matches!(self.reading, Some(Reading { arrival: Arrival::Packet { len, .. }, at, .. }) if at < len)
    }

    /// Finishes with the last event, and returns whether there is another.
    #[inline(always)]
    pub fn prepare_event(&mut self) -> bool {
        self.polls += 1;
        if self.is_mid_packet() {
            return true;
        }
        if let Some(Reading { from, arrival: Arrival::Packet { buffer, .. }, .. }) =
            self.reading.take()
        {
            self.buffers.spent.push(buffer);
            self.repaid.push(from);
        }
        let owes =
            !(self.buffers.spent.is_empty() && self.repaid.is_empty() && self.owing.is_empty());
        let packet_follows = matches!(self.arrivals.front(), Some((_, Arrival::Packet { .. })));
        if owes && (!packet_follows || self.repaid.len() >= MOST_UNREPAID) {
            self.repay();
        }
        if self.arrivals.is_empty() {
            if self.accesses.any_waits() {
                self.post_accesses();
            }
            self.take_completions();
        }
        !self.arrivals.is_empty()
    }

    /// Posts the buffers that have been read, and gives their senders the credit.
    #[inline(never)]
    fn repay(&mut self) {
        self.buffers.post_spent(&self.spec).expect("the receive queue has room for every buffer");
        for peer in self.repaid.drain(..) {
            let Some((connection, _)) = connection(&mut self.neighbours, peer) else { continue };
            connection.granted = connection.granted.wrapping_add(1);
            if connection.must_tell() && !self.owing.contains(&peer) {
                self.owing.push(peer);
            }
        }
        let mut owing = mem::take(&mut self.owing);
        owing.retain(|&peer| !self.send_grant(peer, false));
        self.owing = owing;
    }

    #[inline(always)]
    pub fn next_event(&mut self) -> Option<Event<'_>> {
        while self.reading.is_none() {
            let (from, arrival) = self.arrivals.pop_front()?;
            match arrival {
                Arrival::Packet { buffer, len } => {
                    self.note_prefix(from, buffer, len);
                    self.reading = Some(Reading { from, arrival, at: packet::PREFIX });
                }
                Arrival::Own(_) => self.reading = Some(Reading { from, arrival, at: 0 }),
                Arrival::Put { region } => return Some(Event::Put { region }),
                Arrival::Access { slot } => {
                    if let Some(id) = self.on_access_completed(slot) {
                        return Some(Event::Accessed { id });
                    }
                }
                Arrival::OwnAccess { id } => return Some(Event::Accessed { id }),
                Arrival::Failure(cause) => self.on_failure(from, cause),
                Arrival::Lost(cause) => {
                    self.release(from);
                    return Some(Event::Lost { peer: from, cause });
                }
            }
        }
        let Reading { from, arrival, at } = self.reading.as_mut()?;
        let bytes = match arrival {
            Arrival::Packet { buffer, len } => self.buffers.received(*buffer, *len),
            Arrival::Own(frame) => bytemuck::cast_slice(frame),
            _ => unreachable!("only frames are read"),
        };
        // No frame has an empty header, so the engine gives up on a peer whose frame is malformed.
        let (header, payload) = bytes.get(*at..).and_then(packet::read_frame).unwrap_or_default();
        *at += packet::frame_len(header.len(), payload.len());
        Some(Event::Frame { from: *from, header, payload })
    }

    #[inline(always)]
    fn note_prefix(&mut self, from: Peer, buffer: usize, len: usize) {
        if let Some((connection, _)) = connection(&mut self.neighbours, from)
            && let Some(Prefix { granted, is_last }) =
                Prefix::read(self.buffers.received(buffer, len))
        {
            connection.note_grant(granted);
            if is_last {
                connection.widen(&mut self.spare_credit);
                self.buffers.cover_credit(&self.spec, self.spare_credit);
            }
        }
    }

    #[cold]
    fn on_failure(&mut self, peer: Peer, cause: &str) {
        self.on_failed(peer, &format!("{ENDED}, or its connection failed: {cause}"));
    }

    pub fn discard_arrivals(&mut self, peer: Peer) {
        let reading = self.reading.take_if(|reading| reading.from == peer);
        self.arrivals.extend(reading.map(|reading| (peer, reading.arrival)));
        self.arrivals.retain(|(from, arrival)| {
            if let (true, Arrival::Packet { buffer, .. }) = (*from == peer, arrival) {
                self.buffers.spent.push(*buffer);
            }
            *from != peer
        });
    }
}
