//! Puts, gets and atomics on peers' windows. Each has one part under way at a time, and they get
//! the slots that messages and notices leave.

use std::collections::{BTreeMap, VecDeque};
use std::{mem, ptr};

use mtl_core::parts::Table;
use mtl_core::{Access, Error, MatchBits, Peer, Remote, RequestId, Result, Started, Status, Token};

use super::flights::Cargo;
use super::{Endpoint, windows};
use crate::interface::{Fate, Interface, Loan, Target};
use crate::remote::{Local, OLD_VALUE};
use crate::wire::Notice;

/// An access can be neither cancelled nor detached, so its request names nothing.
const REQUEST: RequestId = RequestId(u64::MAX);

struct Pending {
    access: Access,
    target: Remote,
    status: Status,
    token: Token,
    moved: usize,
}

pub(super) struct Accesses {
    pending: Table<Pending>,
    /// Those with no part under way. No queue is empty.
    waiting: BTreeMap<Peer, VecDeque<usize>>,
    /// Where the next round of the queues starts.
    next_turn: Peer,
}

impl Accesses {
    pub fn new() -> Self {
        Self { pending: Table::new(0), waiting: BTreeMap::new(), next_turn: Peer(0) }
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn peers(&self) -> impl Iterator<Item = Peer> {
        self.pending.iter().map(|(_, it)| it.status.peer)
    }
}

impl<I: Interface> Endpoint<I> {
    pub(super) fn start_access(
        &mut self,
        peer: Peer,
        target: Remote,
        access: Access,
        token: Token,
    ) -> Option<Result<Started>> {
        let len = access.memory()?.len();
        match self.catch_up().and_then(|()| self.peers.alive(peer).map(|state| state.met)) {
            Err(error) => return Some(Err(error)),
            // Its goodbye is what keeps us from sending to a process that has ended.
            Ok(false) => {
                self.notify(peer, Notice::HELLO);
                self.advance();
                return self.start_access(peer, target, access, token);
            }
            Ok(true) => {}
        }
        let status = Status { peer, bits: MatchBits::default(), len };
        let (slot, _) =
            self.accesses.pending.insert(Pending { access, target, status, token, moved: 0 });
        if self.has_slot_for(peer) && !self.accesses.waiting.contains_key(&peer) {
            self.launch_part(slot);
        } else {
            self.accesses.waiting.entry(peer).or_default().push_back(slot);
        }
        Some(Ok(Started::Pending(REQUEST)))
    }

    #[inline]
    pub(super) fn tend_accesses(&mut self) {
        if !self.accesses.waiting.is_empty() {
            self.launch_waiting();
        }
    }

    fn launch_waiting(&mut self) {
        let mut waiting = mem::take(&mut self.accesses.waiting);
        let turn = self.accesses.next_turn;
        for is_first_half in [true, false] {
            for (&peer, queue) in
                waiting.iter_mut().filter(|(peer, _)| (**peer >= turn) == is_first_half)
            {
                while let Some(&slot) = queue.front() {
                    match self.peers.loss(peer) {
                        Some(error) => self.end_access(slot, Err(error)),
                        None if self.has_slot_for(peer) => self.launch_part(slot),
                        None => break,
                    }
                    queue.pop_front();
                    self.accesses.next_turn = Peer(peer.0 + 1);
                }
            }
        }
        waiting.retain(|_, queue| !queue.is_empty());
        self.accesses.waiting = waiting;
    }

    /// A short part goes through the slot, as a descriptor costs more than a copy.
    fn launch_part(&mut self, slot: usize) {
        let Pending { ref access, target, status: Status { peer, len, .. }, moved, .. } =
            self.accesses.pending[slot];
        let len = (len - moved).min(self.limits.message_len).min(windows::longest_for(target.key));
        let start = access.memory().expect("it is contiguous").cast::<u8>().wrapping_add(moved);
        let (is_short, is_put) = (len <= self.limits.slot_len, matches!(access, Access::Put(_)));
        let atomic = if let Access::Atomic(atomic, _) = *access { Some(atomic) } else { None };
        let offset = (target.address as usize).wrapping_add(moved);
        let target = Target { bits: target.key, ..self.peers[peer].address.for_pings() };
        // SAFETY: an access does not end while it has a part under way.
        let memory = unsafe { Loan::new(ptr::slice_from_raw_parts_mut(start, len)) };

        let cargo = Cargo::Access { handle: self.accesses.pending.handle(slot), len };
        let has_started = self.launch(peer, cargo, |nic, slot, tag| {
            let local = if is_short { Local::Slot { slot, len } } else { Local::Lent(memory) };
            if let Some(atomic) = atomic {
                return nic.atomic(slot, atomic, target, offset, tag);
            }
            if !is_put {
                return nic.read(local, target, offset, tag);
            }
            if is_short {
                // SAFETY: it is part of the put's buffer, which is readable.
                nic.slot(slot)[..len].copy_from_slice(unsafe { &*memory.get() });
            }
            nic.write(local, target, offset, tag)
        });
        if !has_started {
            self.end_access(
                slot,
                Err(self.peers.loss(peer).expect("a failed start loses the peer")),
            );
        }
    }

    /// The interface has answered for a part of `len` bytes, which had `flight_slot`.
    pub(super) fn on_accessed(&mut self, handle: u64, len: usize, flight_slot: usize, fate: Fate) {
        let slot = self.accesses.pending.slot(handle).expect("an access outlasts its parts");
        let it = &mut self.accesses.pending[slot];
        let (peer, is_put) = (it.status.peer, matches!(it.access, Access::Put(_)));
        if !matches!(fate, Fate::Accepted(moved) if is_put || moved == len) {
            self.expel(peer, "its endpoint has closed, or it has no such window");
            self.peers[peer].gone |= fate != Fate::Failed;
            return self.end_access(slot, Err(self.peers.loss(peer).expect("it has been lost")));
        }
        match &mut it.access {
            Access::Atomic(_, buffer) => {
                buffer.write(0, &self.nic.slot(flight_slot)[OLD_VALUE..][..len])
            }
            Access::Get(buffer) if len <= self.limits.slot_len => {
                buffer.write(it.moved, &self.nic.slot(flight_slot)[..len]);
            }
            _ => {}
        }
        it.moved += len;
        if it.moved == it.status.len {
            self.end_access(slot, Ok(()));
        } else {
            self.accesses.waiting.entry(peer).or_default().push_front(slot);
        }
    }

    fn end_access(&mut self, slot: usize, result: Result<()>) {
        let Pending { token, status, .. } = self.accesses.pending.remove(slot);
        self.completions.push(mtl_core::Completion { token, result: result.map(|()| status) });
    }

    pub(super) fn fail_accesses(&mut self, error: &Error) {
        self.accesses.waiting.clear();
        for slot in self.accesses.pending.slots_where(|_| true) {
            self.end_access(slot, Err(error.clone()));
        }
    }
}
