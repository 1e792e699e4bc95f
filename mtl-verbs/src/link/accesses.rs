//! Puts, gets and atomics on peers' windows, which wait in a lane for each peer.
//!
//! A short one goes through a send buffer, and a long one lends its own. They take only a share of
//! the buffers and of each connection's depth, so that messages keep moving.

use std::collections::VecDeque;
use std::mem;

use hashbrown::HashMap;
use mtl_core::{Access, Peer, Remote};
use slab::Slab;

use super::connection::Holds;
use super::receive::Arrival;
use super::send::LONGEST_PUT;
use super::traffic::{Standing, Traffic, connection};
use crate::atomics::Attempt;
use crate::connect::Host;
use crate::packet;
use crate::verbs::Transfer;

struct Pending {
    id: usize,
    peer: Peer,
    target: Remote,
    access: Access,
    len: usize,
    /// How much has been posted.
    posted: usize,
    loan: Option<usize>,
    buffer: Option<usize>,
    attempt: Option<Attempt>,
}

#[derive(Default)]
struct Lane {
    queue: VecDeque<usize>,
    flying: usize,
    /// The cells with a guess under way. A second guess at one would only spoil the first.
    guessed: Vec<u64>,
    /// The cell of the last atomic, and what that left in it.
    last_seen: Option<(u64, u64)>,
}

#[derive(Default)]
pub struct Accesses {
    pending: Slab<Pending>,
    lanes: HashMap<Peer, Lane>,
    /// The peers whose queues hold something.
    backlog: VecDeque<Peer>,
    /// How many send buffers they have.
    buffers: usize,
    /// iWARP completes a write when it has left. A read after it shows that it has been placed.
    confirms_writes: bool,
}

impl Accesses {
    pub fn new(confirms_writes: bool) -> Self {
        Self { confirms_writes, ..Self::default() }
    }

    #[inline(always)]
    pub fn any_waits(&self) -> bool {
        !self.backlog.is_empty()
    }

    fn lane(&mut self, peer: Peer) -> &mut Lane {
        self.lanes.entry(peer).or_default()
    }
}

impl Traffic {
    /// As `Link::access`.
    pub fn access(&mut self, peer: Peer, target: Remote, access: Access, id: usize) -> bool {
        let Some(memory) = access.memory() else { return false };
        if let Standing::Ourselves = self.neighbour(peer).standing {
            // The device is polled only when nothing waits, so others would starve without this.
            self.take_completions();
            match self.windows.apply(target, access) {
                Ok(()) => self.arrivals.push_back((peer, Arrival::OwnAccess { id })),
                Err(error) => self.on_failed(peer, &format!("an access to it failed: {error}")),
            }
            return true;
        }
        self.want(peer);
        let (start, len) = (memory.cast::<u8>().expose_provenance(), memory.len());
        let mut loan = None;
        if len > packet::LEN {
            // SAFETY: the buffer stays until the access ends, and the loan ends with it.
            let Some(region) = (unsafe { self.lend(peer, start..start + len) }) else {
                return false;
            };
            loan = Some(region.id);
        }
        let attempt = match access {
            Access::Atomic(atomic, _) => Some(Attempt::new(atomic, target)),
            _ => None,
        };
        let pending =
            Pending { id, peer, target, access, len, posted: 0, loan, buffer: None, attempt };
        let slot = self.accesses.pending.insert(pending);
        let queue = &mut self.accesses.lane(peer).queue;
        queue.push_back(slot);
        if queue.len() == 1 && !self.post_lane(peer) {
            self.accesses.backlog.push_back(peer);
        }
        true
    }

    /// Posts what there is room for. The lanes take turns at being first.
    #[inline(never)]
    pub fn post_accesses(&mut self) {
        let mut backlog = mem::take(&mut self.accesses.backlog);
        backlog.retain(|&peer| !self.post_lane(peer));
        backlog.rotate_left(backlog.len().min(1));
        self.accesses.backlog = backlog;
    }

    /// Returns whether the lane's queue is empty.
    fn post_lane(&mut self, peer: Peer) -> bool {
        self.apart_from_messages(peer, |this| {
            while let Some(&slot) = this.accesses.lane(peer).queue.front()
                && this.stage_access(peer, slot)
            {}
        });
        self.accesses.lane(peer).queue.is_empty()
    }

    /// Stages the next piece of the access at the head of the lane, if there is room.
    fn stage_access(&mut self, peer: Peer, slot: usize) -> bool {
        let is_put = matches!(self.accesses.pending[slot].access, Access::Put(_));
        let is_confirmed = is_put && self.accesses.confirms_writes;
        if self.accesses.lane(peer).flying >= self.spec.depth.div_ceil(4)
            || !self.may_speak(peer)
            || !self.make_room(peer)
            || !self.has_room(peer, 1 + usize::from(is_confirmed))
        {
            return false;
        }
        let Accesses { pending, lanes, buffers, .. } = &mut self.accesses;
        let (it, lane) = (&mut pending[slot], lanes.entry(peer).or_default());
        let guessed = it.attempt.filter(Attempt::may_repeat).map(|attempt| attempt.cell.address);
        if guessed.is_some_and(|cell| lane.guessed.contains(&cell)) {
            return false;
        }
        if it.loan.is_none() {
            it.buffer =
                (*buffers < self.buffers.sends() / 2).then(|| self.buffers.take_send()).flatten();
            *buffers += usize::from(it.buffer.is_some());
        }
        let len = (it.len - it.posted).min(self.longest_put).min(LONGEST_PUT);
        let span = match (it.loan, it.buffer) {
            (Some(loan), _) => {
                let loan = &self.loans[loan];
                loan.registration.span(loan.memory.start + it.posted, len)
            }
            (None, Some(buffer)) => {
                if let Access::Put(data) = &it.access {
                    data.piece(0..len).copy_to(&mut self.buffers.filling(buffer)[..len]);
                }
                self.buffers.send_span(buffer, if it.attempt.is_some() { 8 } else { len })
            }
            (None, None) => return false,
        };
        let target =
            Remote { address: it.target.address.wrapping_add(it.posted as u64), ..it.target };
        let transfer = match &mut it.attempt {
            Some(attempt) => {
                if let Some((_, value)) =
                    lane.last_seen.filter(|&(cell, _)| cell == attempt.cell.address)
                {
                    attempt.assume(value);
                }
                attempt.request()
            }
            None if is_put => Transfer::Write(target),
            None => Transfer::Read(target),
        };
        it.posted += len;
        if it.posted < it.len {
            self.stage(peer, transfer, span, Holds::Nothing, false);
            return true;
        }
        lane.queue.pop_front();
        lane.flying += 1;
        lane.guessed.extend(guessed);
        let (mut transfer, mut span) = (transfer, span);
        if is_confirmed {
            self.stage(peer, transfer, span, Holds::Nothing, false);
            let (connection, berth) =
                connection(&mut self.neighbours, peer).expect("there was room");
            (transfer, span) =
                (Transfer::Read(connection.wire.greeting.into()), self.buffers.scratch(berth));
        }
        self.stage(peer, transfer, span, Holds::Access(slot), true);
        true
    }

    /// The last work of an access has completed. Returns its id, unless it is queued again.
    #[inline(never)]
    pub fn on_access_completed(&mut self, slot: usize) -> Option<usize> {
        let Accesses { pending, lanes, backlog, buffers, .. } = &mut self.accesses;
        let it = &mut pending[slot];
        let lane = lanes.entry(it.peer).or_default();
        lane.flying -= 1;
        match (&mut it.access, it.buffer, &mut it.attempt) {
            (Access::Get(sink), Some(buffer), _) => {
                sink.write(0, &self.buffers.filling(buffer)[..it.len])
            }
            (Access::Atomic(_, sink), Some(buffer), Some(attempt)) => {
                let found = bytemuck::pod_read_unaligned(&self.buffers.filling(buffer)[..8]);
                let cell = attempt.cell.address;
                if attempt.may_repeat() {
                    lane.guessed.retain(|&guessed| guessed != cell);
                }
                let Some(old) = attempt.conclude(found) else {
                    (it.posted, lane.last_seen) = (0, Some((cell, found)));
                    // The head of another lane may be waiting for the buffer.
                    self.buffers.free_send(buffer);
                    (it.buffer, *buffers) = (None, *buffers - 1);
                    backlog.extend(lane.queue.is_empty().then_some(it.peer));
                    lane.queue.push_front(slot);
                    return None;
                };
                lane.last_seen = Some((cell, attempt.applied_to(found)));
                sink.write(0, &old.to_ne_bytes());
            }
            _ => {}
        }
        Some(self.end_access(slot))
    }

    fn end_access(&mut self, slot: usize) -> usize {
        let Pending { id, loan, buffer, .. } = self.accesses.pending.remove(slot);
        if let Some(loan) = loan {
            self.loans.remove(loan);
        }
        if let Some(buffer) = buffer {
            self.buffers.free_send(buffer);
            self.accesses.buffers -= 1;
        }
        id
    }

    /// Once the peer's queue pair is gone.
    pub fn drop_accesses(&mut self, peer: Peer) {
        if self.accesses.lanes.remove(&peer).is_none() {
            return;
        }
        self.accesses.backlog.retain(|&waiting| waiting != peer);
        let theirs = self.accesses.pending.iter().filter(|(_, it)| it.peer == peer);
        for slot in theirs.map(|(slot, _)| slot).collect::<Vec<_>>() {
            self.end_access(slot);
        }
    }
}
