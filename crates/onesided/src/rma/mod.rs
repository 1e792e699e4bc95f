//! The layer's state, and the dispatch of its transport's completions.

mod adverts;
mod courier;
mod initiator;
mod leases;
mod operations;
mod regions;
mod target;

use std::collections::VecDeque;
use std::hash::RandomState;
use std::mem;
use std::ops::Range;

use hashbrown::HashMap;
use mtl_core::parts::Table;
use mtl_core::{MatchBits, Mtl, Peer, Progress, Service, Started, Status, Token};
use slab::Slab;

pub use self::adverts::Advert;
use self::courier::Letter;
pub use self::initiator::Source;
use self::leases::Leases;
use self::operations::Underway;
pub use self::operations::{Issued, Operation};
use self::regions::Region;
pub use self::regions::{Part, RegionId};
use self::target::{Deed, Errand};
use crate::in_order::InOrder;
use crate::memory::Words;
use crate::queue::Queue;
use crate::shared::Arena;
use crate::wire::{self, Follower, Request};
use crate::{Completion, Error, Filter, Folded, Id, Result, Scatter, Side};

const INBOX: u64 = Service::ROOM;
/// A peer hears of the remote ids that have been taken in batches of this many.
const IDS_PER_CREDIT: usize = 256;

type Outcome = mtl_core::Result<Status>;

/// One process's side of one-sided operations. Every call must be given the same endpoint, in
/// which each process has the number that it gave to [`new`](Self::new).
///
/// # Contract
///
/// - **Progress.** Call [`progress`](Self::progress) in place of the endpoint's. Operations that
///   travel as messages are carried out there.
/// - **Local ids.** One is reported once the local memory may be reused, or has been filled.
/// - **Remote ids.** One is reported once the data is visible at the target, or has been read.
///   Those from one peer come in the order of its calls, each after every operation that it had
///   started on this process before.
/// - **Order.** Operations are otherwise not ordered until [`flush`](Self::flush).
/// - **Atomics** of one width on one word are atomic among all processes.
/// - **Refusal.** An operation out of bounds, or with a descriptor that is not registered, touches
///   nothing and is an error at its initiator: from the call if it can tell, or else as a
///   completion and from the next flush.
/// - **Back-pressure.** A full queue is [`Error::Busy`], and loses nothing.
pub struct Rma {
    me: Peer,
    regions: Table<Region>,
    arena: Option<Arena>,
    secret: RandomState,
    leases: Leases,
    partners: Partners,
    operations: Table<Underway>,
    /// The requests that are pending in the transport, by token.
    tasks: Slab<Task>,
    serial: u64,
    inbox: Words,
    inbox_state: Inbox,
    /// Where the next request is written, and more such.
    paper: Words,
    spare_paper: Vec<Words>,
    /// The bytes of the copies that pending puts own.
    copied: usize,
    /// The layout that a peer sent last, which is likely to come again.
    last_scatter: Option<Scatter>,
    adverts: HashMap<(Peer, u64), VecDeque<Advert>>,
    queue: Queue,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Inbox {
    /// Posting waits for the next call, so that it does not delay an answer to the last request.
    Unposted,
    Posted,
    Closed,
}

enum Task {
    /// A request or an answer that is being sent.
    Letter(Peer, Words),
    /// A part of the operation in this slot.
    Leg(usize),
    /// The answer to a request for a lease on this key, with this serial.
    Lease(Peer, u64, u64),
    /// The answer that frees the region in this slot from a peer's card.
    Release(usize),
    /// The answer of a peer that has unmapped this part of the arena, or else its death.
    Vacate(RegionId, Range<u64>),
    Errand(Box<Errand>),
    Discard,
}

/// What is kept for each peer that operations go to or come from.
#[derive(Default)]
struct Partner {
    /// Our operations to it that have not ended, and our letters that have not left.
    operations: usize,
    letters: usize,
    /// Our remote ids that it has not yet been seen to take.
    ids_out: usize,
    /// Its remote ids that we have taken, and not yet told it of.
    ids_taken: usize,
    /// Some puts to it have not been answered.
    needs_flush: bool,
    /// The requests that flushes have made, whose answers they have yet to read.
    flushes: Vec<Operation>,
    /// The first failure since the last flush.
    failure: Option<Error>,
    /// We have refused a put of its that wanted no answer, since its last flush.
    was_refused: bool,
    /// Letters that wait for accesses by the card, and deeds that wait for transfers.
    outgoing: InOrder<Letter>,
    incoming: InOrder<Deed>,
}

#[derive(Default)]
struct Partners(Vec<Option<Box<Partner>>>);

impl Partners {
    /// The peer must be one that the transport knows.
    #[inline(always)]
    fn of(&mut self, peer: Peer) -> &mut Partner {
        if peer.index() >= self.0.len() {
            self.0.resize_with(peer.index() + 1, || None);
        }
        self.0[peer.index()].get_or_insert_default()
    }

    #[inline(always)]
    fn get(&self, peer: Peer) -> Option<&Partner> {
        self.0.get(peer.index())?.as_deref()
    }
}

impl Rma {
    /// For the process that its peers number `me`.
    ///
    /// # Safety
    ///
    /// It must always be given the same endpoint, on which no other request may have a token of
    /// [`Service::OneSided`].
    pub unsafe fn new(me: Peer) -> Self {
        Self {
            me,
            regions: Table::new(0),
            arena: None,
            secret: RandomState::new(),
            leases: Leases::default(),
            partners: Partners::default(),
            operations: Table::new(0),
            tasks: Slab::new(),
            serial: 0,
            inbox: courier::new_paper(),
            inbox_state: Inbox::Unposted,
            paper: courier::new_paper(),
            spare_paper: Vec::new(),
            copied: 0,
            last_scatter: None,
            adverts: HashMap::new(),
            queue: Queue::default(),
        }
    }

    /// One step of the endpoint's progress. A completion that is this layer's becomes `Moved`.
    #[inline(always)]
    pub fn progress<M: Mtl + ?Sized>(&mut self, mtl: &mut M) -> Progress {
        let (own, outcome) = match self.post_inbox(mtl) {
            Some(outcome) => (INBOX, outcome),
            None => match mtl.progress() {
                Progress::Completed(completion) => {
                    match Service::OneSided.claim(completion.token) {
                        Some(own) => (own, completion.result),
                        None => return Progress::Completed(completion),
                    }
                }
                other => return other,
            },
        };
        match own {
            INBOX => self.open_inbox(mtl, outcome),
            slot => self.end_task(mtl, slot as usize, outcome),
        }
        Progress::Moved
    }

    /// Takes the earliest completion that `filter` accepts. It makes no progress.
    #[inline(always)]
    pub fn probe<M: Mtl + ?Sized>(&mut self, mtl: &mut M, filter: Filter) -> Option<Completion> {
        self.probe_folded(mtl, filter).map(|folded| self.unfold(folded))
    }

    /// The first half of [`probe`](Self::probe), for a loop whose result is moved about.
    #[inline(always)]
    pub fn probe_folded<M: Mtl + ?Sized>(&mut self, mtl: &mut M, filter: Filter) -> Option<Folded> {
        if self.queue.is_empty() {
            return None;
        }
        let folded = self.queue.pop(filter)?;
        if folded.side == Side::Remote {
            self.give_credit(mtl, folded.peer);
        }
        Some(folded)
    }

    /// The second half.
    #[inline(always)]
    pub fn unfold(&mut self, folded: Folded) -> Completion {
        self.queue.unfold(folded)
    }

    /// Reports something of the caller's own, such as a collective, among the local completions.
    pub fn announce(&mut self, id: Id, result: Result<u64>) {
        self.queue.push(Completion { side: Side::Local, peer: self.me, id: Some(id), result });
    }

    /// Fails if the peer has died or left. A caller that waits for it asks now and then.
    pub fn check_alive<M: Mtl + ?Sized>(mtl: &mut M, peer: Peer) -> Result<()> {
        // No serial number is zero, so this finds nothing.
        Ok(mtl.iprobe(Follower::Answer.pattern(0, peer)).map(drop)?)
    }

    /// Drops it and frees all that it has, even what the endpoint was still using.
    ///
    /// # Safety
    ///
    /// The endpoint must have been dropped, and no allocated region may be used again.
    pub unsafe fn drop_after_endpoint(mut self) {
        (self.inbox, self.tasks) = Default::default();
        (self.operations, self.regions) = (Table::new(0), Table::new(0));
    }

    /// Whether a peer is waiting for an answer. A process that makes its `Rma` only when it needs
    /// one asks now and then, as a wrong descriptor can name any process.
    pub fn is_called_for<M: Mtl + ?Sized>(mtl: &mut M) -> bool {
        matches!(mtl.iprobe(wire::REQUESTS), Ok(Some(_)))
    }

    /// Whether anything that was started here has yet to be handed to the transport. Make progress
    /// until it has before the endpoint is finalized.
    pub fn is_holding_back(&self) -> bool {
        self.leases.has_waiting()
            || self.partners.0.iter().flatten().any(|it| !it.outgoing.is_clear())
    }

    /// Returns the outcome if a request was there already.
    #[inline(always)]
    fn post_inbox<M: Mtl + ?Sized>(&mut self, mtl: &mut M) -> Option<Outcome> {
        if self.inbox_state != Inbox::Unposted {
            return None;
        }
        self.inbox_state = Inbox::Posted;
        let buffer = self.inbox.view(wire::LONGEST_REQUEST).sink();
        ended(mtl.irecv(wire::REQUESTS, buffer, Service::OneSided.token(INBOX)))
    }

    #[inline(always)]
    fn open_inbox<M: Mtl + ?Sized>(&mut self, mtl: &mut M, outcome: Outcome) {
        use mtl_core::Error::{PeerLost, Truncated};
        self.inbox_state = Inbox::Unposted;
        match outcome {
            Ok(Status { peer, bits, len }) => {
                if !self.serve_plainly(peer, bits, len) {
                    self.serve_any(mtl, peer, bits, len);
                }
            }
            Err(Truncated { status, .. }) => _ = mtl.del_procs(&[status.peer]),
            Err(PeerLost { .. }) => {}
            Err(_) => self.inbox_state = Inbox::Closed,
        }
    }

    #[inline(never)]
    fn serve_any<M: Mtl + ?Sized>(&mut self, mtl: &mut M, peer: Peer, bits: MatchBits, len: usize) {
        let inbox = mem::take(&mut self.inbox);
        match wire::decode(bits, &inbox, len) {
            Some((request, id, data)) => self.serve(mtl, peer, request, id, data),
            None => _ = mtl.del_procs(&[peer]),
        }
        self.inbox = inbox;
    }

    /// Starts a request in the transport, whose end goes to `task`.
    fn start<M: Mtl + ?Sized>(
        &mut self,
        mtl: &mut M,
        task: Task,
        start: impl FnOnce(&mut M, Token) -> mtl_core::Result<Started>,
    ) {
        let slot = self.tasks.insert(task);
        if let Some(outcome) = ended(start(mtl, Service::OneSided.token(slot as u64))) {
            self.end_task(mtl, slot, outcome);
        }
    }

    #[inline(never)]
    fn end_task<M: Mtl + ?Sized>(&mut self, mtl: &mut M, slot: usize, outcome: Outcome) {
        match self.tasks.remove(slot) {
            Task::Letter(peer, paper) => self.on_letter_left(peer, paper, outcome),
            Task::Leg(operation) => self.on_leg(mtl, operation, outcome),
            Task::Lease(peer, key, serial) => {
                self.on_lease_answered(mtl, (peer, key, serial), outcome)
            }
            Task::Release(region) => self.regions[region].users -= 1,
            Task::Vacate(region, extent) => self.reclaim(region, extent),
            Task::Errand(errand) => self.continue_errand(mtl, errand, outcome),
            Task::Discard => {}
        }
    }

    #[inline]
    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    #[inline(always)]
    fn give_credit<M: Mtl + ?Sized>(&mut self, mtl: &mut M, peer: Peer) {
        let taken = &mut self.partners.of(peer).ids_taken;
        *taken += 1;
        if *taken == IDS_PER_CREDIT {
            *taken = 0;
            self.tell(mtl, peer, Request::Credit(IDS_PER_CREDIT));
        }
    }
}

#[inline(always)]
fn ended(started: mtl_core::Result<Started>) -> Option<Outcome> {
    match started {
        Ok(Started::Pending(_)) => None,
        Ok(Started::Done(status)) => Some(Ok(status)),
        Err(error) => Some(Err(error)),
    }
}

impl Drop for Rma {
    /// The endpoint may outlive this, so whatever it could still use is leaked. That is nothing if
    /// every region has been deregistered, and progress has been made after `finalize`.
    fn drop(&mut self) {
        if self.inbox_state == Inbox::Posted {
            mem::forget(mem::take(&mut self.inbox));
        }
        if !self.tasks.is_empty() {
            mem::forget((
                mem::take(&mut self.tasks),
                mem::replace(&mut self.operations, Table::new(0)),
            ));
        }
        if !self.regions.is_empty() {
            mem::forget(mem::replace(&mut self.regions, Table::new(0)));
        }
    }
}
