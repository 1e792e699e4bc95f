//! Keeps each collective's result until it is asked for.

use std::mem;
use std::task::Poll;

use matchwire_collectives::{Collectives, Error, Result};
use mtl_core::Peer;
use slab::Slab;

use crate::Endpoint;
use crate::one_sided::OneSidedError;
use crate::requests::{Outcome, Requests};

pub(crate) struct Ledger {
    pub machine: Collectives,
    entries: Slab<Entry>,
}

/// A result in one word: moving a large one through memory stalls the processor.
pub(super) type Ending = std::result::Result<(), Box<Error>>;

struct Entry {
    /// What to announce it as.
    id: Option<u64>,
    state: State,
}

enum State {
    InFlight,
    Ended(Ending),
    /// Nobody waits for it, and these are its buffers.
    Abandoned {
        _buffers: Box<dyn Send>,
    },
}

/// A collective that has been started.
pub(crate) enum Flight {
    Ended(Ending),
    Pending(usize),
}

impl Ledger {
    pub fn new(me: Peer) -> Self {
        Self { machine: Collectives::new(me), entries: Slab::new() }
    }

    pub fn is_idle(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub(crate) fn has_ended(&self, slot: usize) -> bool {
        matches!(self.entries[slot].state, State::Ended(_))
    }

    /// Takes the result, if it has come.
    #[inline]
    pub(super) fn collect(&mut self, slot: usize) -> Option<Ending> {
        match self.has_ended(slot).then(|| self.entries.remove(slot).state)? {
            State::Ended(result) => Some(result),
            _ => None,
        }
    }

    /// Lets a collective end by itself, and keeps its buffers until then.
    pub(crate) fn abandon(&mut self, slot: usize, buffers: impl Send + 'static) {
        if self.collect(slot).is_none() {
            self.entries[slot].state = State::Abandoned { _buffers: Box::new(buffers) };
        }
    }
}

impl Requests {
    /// Has `start` begin a collective under the number that it is given.
    #[inline(always)]
    pub(super) fn start_collective(
        &mut self,
        id: Option<u64>,
        start: impl FnOnce(&mut Collectives, &mut Endpoint, u64) -> Poll<Result<()>>,
    ) -> Flight {
        let Ledger { machine, entries, .. } = &mut self.collectives;
        match start(machine, &mut self.endpoint, entries.vacant_key() as u64) {
            Poll::Pending => Flight::Pending(entries.insert(Entry { id, state: State::InFlight })),
            Poll::Ready(result) => {
                if let Some(id) = id {
                    self.announce(id, result.clone());
                }
                Flight::Ended(result.map_err(Box::new))
            }
        }
    }

    #[inline(never)]
    pub(crate) fn complete_collective(&mut self, own: u64, outcome: Outcome) {
        self.collectives.machine.complete(&mut self.endpoint, own, outcome);
        while let Some((slot, result)) = self.collectives.machine.finished() {
            let slot = slot as usize;
            if let Some(id) = self.collectives.entries[slot].id {
                self.announce(id, result.clone());
            }
            let entries = &mut self.collectives.entries;
            let before =
                mem::replace(&mut entries[slot].state, State::Ended(result.map_err(Box::new)));
            if let State::Abandoned { .. } = before {
                entries.remove(slot);
            }
        }
    }

    /// Queues the end of a nonblocking collective that was given an id.
    fn announce(&mut self, id: u64, result: Result<()>) {
        let failed = |error: Error| OneSidedError::Collective(error.to_string().into());
        self.rma().0.announce(id.into(), result.map(|()| 0).map_err(failed));
    }
}
