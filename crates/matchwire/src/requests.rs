//! Keeps each completion until the thread that started its request asks for it.

use std::{io, mem};

use matchwire_exchange::Exchanges;
use matchwire_onesided::Rma;
use mtl_core::parts::Table;
use mtl_core::{
    Completion, MatchBits, Mtl, Peer, Progress, RequestId, Service, Started, Status, Token,
};
use slab::Slab;

use crate::Endpoint;
use crate::collectives::{Flight, Ledger};

pub(crate) type Outcome = mtl_core::Result<Status>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Send,
    Receive,
}

/// A request that has been started.
#[derive(Clone, Copy)]
pub(crate) enum Ticket {
    Done(Status),
    Pending(usize),
}

/// Flat, and in whole words: a value of mixed widths is copied in pieces that stall the processor.
#[repr(u64)]
pub(crate) enum Slot {
    Sending(RequestId),
    Receiving(RequestId),
    Succeeded {
        peer: u64,
        bits: MatchBits,
        len: usize,
    },
    Failed(Box<mtl_core::Error>),
    /// A send that nobody waits for, and that has its own copy of the data.
    Abandoned,
    Collective(Flight),
}

impl From<Status> for Slot {
    #[inline(always)]
    fn from(Status { peer, bits, len }: Status) -> Self {
        Self::Succeeded { peer: peer.0.into(), bits, len }
    }
}

/// Bounds a test while other traffic keeps arriving.
const STEPS_PER_TEST: usize = 256;

/// How often a rank that has made no one-sided call looks for requests.
const IDLE_POLLS_PER_LOOK: u32 = 1 << 14;

pub(crate) struct Requests {
    pub endpoint: Endpoint,
    me: Peer,
    /// It keeps a receive posted, so it is made only once it is used.
    pub rma: Option<Box<Rma>>,
    /// After the endpoint, which has to be dropped before the memory that this lends it.
    pub collectives: Ledger,
    /// After the endpoint, too.
    pub exchanges: Exchanges,
    pub slots: Table<Slot>,
    idle_polls: u32,
    /// The lists of scopes that have ended, so that a new scope allocates nothing.
    pub spare_lists: Vec<Slab<usize>>,
}

impl Requests {
    pub fn new(endpoint: Endpoint, me: Peer) -> Self {
        Self {
            endpoint,
            me,
            rma: None,
            collectives: Ledger::new(me),
            exchanges: Exchanges::new(me),
            slots: Table::new(0),
            idle_polls: 0,
            spare_lists: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn start(
        &mut self,
        direction: Direction,
        start: impl FnOnce(&mut Endpoint, Token) -> mtl_core::Result<Started>,
    ) -> mtl_core::Result<Ticket> {
        let token = Token(self.slots.next_slot() as u64);
        Ok(match start(&mut self.endpoint, token)? {
            Started::Done(status) => Ticket::Done(status),
            Started::Pending(request) => {
                let slot = || {
                    if direction == Direction::Send {
                        Slot::Sending(request)
                    } else {
                        Slot::Receiving(request)
                    }
                };
                Ticket::Pending(self.slots.insert_with(slot).0)
            }
        })
    }

    #[inline(always)]
    pub fn rma(&mut self) -> (&mut Rma, &mut Endpoint) {
        (self.rma.get_or_insert_with(|| new_rma(self.me)), &mut self.endpoint)
    }

    #[inline]
    pub fn progress_with_rma(&mut self) -> bool {
        self.rma();
        self.progress()
    }

    /// Drives the endpoint one step. Returns whether it had anything to do.
    ///
    /// It can run the user's destructors and loggers. C's ABI makes their panics abort, since
    /// unwinding would end the borrows of buffers that the endpoint still has.
    #[inline]
    pub extern "C" fn progress(&mut self) -> bool {
        let progress = match &mut self.rma {
            None => self.endpoint.progress(),
            Some(rma) => progress_with(rma, &mut self.endpoint),
        };
        match progress {
            Progress::Completed(Completion { token, result: Ok(status) })
                if !Service::owns(token) =>
            {
                self.end(token, || status.into());
                true
            }
            Progress::Completed(completion) => {
                self.complete_other(completion);
                true
            }
            Progress::Moved => true,
            Progress::Idle => {
                self.idle_polls = self.idle_polls.wrapping_add(1);
                self.idle_polls.is_multiple_of(IDLE_POLLS_PER_LOOK)
                    && self.start_rma_if_called_for()
            }
        }
    }

    #[inline(always)]
    fn end(&mut self, Token(slot): Token, ended: impl FnOnce() -> Slot) {
        match &mut self.slots[slot as usize] {
            Slot::Abandoned => drop(self.slots.remove(slot as usize)),
            // It holds nothing to drop, and looking would cost a branch.
            pending => mem::forget(mem::replace(pending, ended())),
        }
    }

    #[inline(always)]
    fn complete_other(&mut self, Completion { token, result }: Completion) {
        if let Some(own) = Service::Collectives.claim(token) {
            self.complete_collective(own, result);
        } else if let Some(own) = Service::Exchange.claim(token) {
            self.exchanges.complete(own, result);
        } else if let Err(error) = result {
            self.end(token, || Slot::Failed(error.into()));
        }
    }

    /// Makes progress until `is_done`, or there is none to make. Returns whether it is done.
    #[inline]
    pub fn test(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) -> bool {
        for _ in 0..STEPS_PER_TEST {
            if is_done(self) || !self.progress() {
                break;
            }
        }
        is_done(self)
    }

    pub fn may_sleep(&mut self) -> io::Result<bool> {
        Ok(!self.progress() && !self.start_rma_if_called_for() && self.endpoint.may_sleep()?)
    }

    #[cold]
    fn start_rma_if_called_for(&mut self) -> bool {
        self.rma.is_none() && Rma::is_called_for(&mut self.endpoint) && self.progress_with_rma()
    }

    #[inline(always)]
    pub fn is_done(&self, slot: usize) -> bool {
        match self.slots[slot] {
            Slot::Sending(_) | Slot::Receiving(_) => false,
            Slot::Collective(Flight::Pending(slot)) => self.collectives.has_ended(slot),
            _ => true,
        }
    }

    /// Takes the outcome of a send or a receive, if it has come.
    #[inline(always)]
    pub fn collect(&mut self, slot: usize) -> Option<Outcome> {
        match self.slots[slot] {
            Slot::Failed(_) => self.collect_failure(slot).map(Err),
            _ => self.collect_success(slot).map(Ok),
        }
    }

    #[inline(always)]
    pub fn collect_success(&mut self, slot: usize) -> Option<Status> {
        let Slot::Succeeded { peer, bits, len } = self.slots[slot] else { return None };
        mem::forget(self.slots.remove(slot));
        Some(Status { peer: Peer(peer as u32), bits, len })
    }

    #[cold]
    fn collect_failure(&mut self, slot: usize) -> Option<mtl_core::Error> {
        if let Slot::Failed(error) = self.slots.remove(slot) { Some(*error) } else { None }
    }

    /// Frees the request's buffer if it can, and then returns `true` and forgets the slot.
    /// Otherwise the outcome has to be waited for; a receive that has no message is cancelled.
    pub fn give_up(&mut self, slot: usize) -> bool {
        match self.slots[slot] {
            Slot::Receiving(request) => _ = self.endpoint.cancel(request),
            Slot::Sending(request) if self.endpoint.detach(request) => {
                self.slots[slot] = Slot::Abandoned
            }
            _ => {}
        }
        matches!(self.slots[slot], Slot::Abandoned)
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty() && self.collectives.is_idle() && self.exchanges.is_idle()
    }
}

#[cold]
fn new_rma(me: Peer) -> Box<Rma> {
    // SAFETY: a job has one endpoint, and gives no other request a token of this service's.
    Box::new(unsafe { Rma::new(me) })
}

#[inline(never)]
fn progress_with(rma: &mut Rma, endpoint: &mut Endpoint) -> Progress {
    rma.progress(endpoint)
}
