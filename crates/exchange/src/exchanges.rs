//! Keeps count of an endpoint's requests, in batches that end together.

use mtl_core::{MatchBits, Mtl, Pattern, Peer, RecvBuf, SendBuf, SendMode, Service, Started};
use mtl_core::{Status, Token};

use crate::wire::{Address, Note};
use crate::{Error, Exchanger, Result};

/// The maps and exchanges of one endpoint.
pub struct Exchanges {
    me: Peer,
    maps: u32,
    batches: Vec<Requests>,
    /// The batches that are closed, and keep their memory for the next.
    spare: Vec<usize>,
}

/// An open batch.
pub(crate) struct Batch(usize);

#[derive(Default)]
pub(crate) struct Requests {
    slot: usize,
    /// What every message is expected to say.
    note: Note,
    pending: usize,
    /// Each receive's label and length.
    receives: Vec<(usize, usize)>,
    /// The labels of the receives that have succeeded, and have not been asked for.
    arrivals: Vec<usize>,
    failure: Option<Error>,
    /// With this nobody waits for the batch, and it is the memory that the requests use.
    estate: Option<Box<dyn Send>>,
}

/// In a token, what stands for a send where a receive has its number.
const SEND: usize = Peer::LIMIT as usize;
const SLOT_SHIFT: u32 = SEND.ilog2() + 1;

impl Exchanges {
    /// The exchanges of the endpoint that its peers know as `me`.
    pub fn new(me: Peer) -> Self {
        Self { me, maps: 0, batches: Vec::new(), spare: Vec::new() }
    }

    /// Takes a completion, whose token [`Service::claim`] made `own` of.
    pub fn complete(&mut self, own: u64, result: mtl_core::Result<Status>) {
        let (slot, request) = ((own >> SLOT_SHIFT) as usize, own as usize % (1 << SLOT_SHIFT));
        let requests = &mut self.batches[slot];
        requests.pending = requests.pending.checked_sub(1).expect("the request is pending");
        requests.settle(request, result);
        if requests.pending == 0 && requests.estate.take().is_some() {
            self.spare.push(slot);
        }
    }

    /// Whether the endpoint has none of its requests.
    pub fn is_idle(&self) -> bool {
        self.batches.iter().all(Requests::is_over)
    }

    /// Whether an exchange has requests left. Partners count on those, unlike a failed map's.
    pub fn is_exchanging(&self) -> bool {
        self.batches.iter().any(|requests| !requests.is_over() && requests.note != Note::SETUP)
    }

    /// Drops an exchanger, once the endpoint has let go of its memory.
    pub fn retire(&mut self, mut exchanger: Exchanger) {
        if let Some(batch) = exchanger.withdraw() {
            self.bequeath(batch, exchanger);
        }
    }

    /// This rank's address in a new map. No two have the same, so that a message which a failure
    /// has left over is never received. The last number stands for having run out.
    pub(crate) fn new_address(&mut self) -> Address {
        let address = Address { peer: self.me, map: self.maps };
        self.maps = self.maps.saturating_add(1);
        address
    }

    #[inline]
    pub(crate) fn open(&mut self, note: Note) -> Batch {
        let slot = self.spare.pop().unwrap_or_else(|| {
            self.batches.push(Requests { slot: self.batches.len(), ..Requests::default() });
            self.batches.len() - 1
        });
        let requests = &mut self.batches[slot];
        (requests.note, requests.failure) = (note, None);
        requests.receives.clear();
        requests.arrivals.clear();
        Batch(slot)
    }

    #[inline]
    pub(crate) fn requests(&mut self, batch: &Batch) -> &mut Requests {
        &mut self.batches[batch.0]
    }

    /// Closes a batch that is over, with its first failure.
    #[inline]
    pub(crate) fn close(&mut self, batch: Batch) -> Result<()> {
        assert!(self.requests(&batch).is_over());
        self.spare.push(batch.0);
        self.requests(&batch).failure.take().map_or(Ok(()), Err)
    }

    /// Lets a batch end by itself, and keeps `memory` until then.
    pub(crate) fn bequeath(&mut self, batch: Batch, memory: impl Send + 'static) {
        match self.requests(&batch) {
            requests if requests.is_over() => self.spare.push(batch.0),
            requests => requests.estate = Some(Box::new(memory)),
        }
    }
}

impl Requests {
    #[inline]
    pub fn send<M: Mtl + ?Sized>(&mut self, mtl: &mut M, to: Peer, bits: MatchBits, data: SendBuf) {
        let started = mtl.isend(to, bits, data, SendMode::Standard, self.token(SEND));
        self.track(SEND, started);
    }

    /// Starts a receive that has to fill `room` exactly.
    #[inline]
    pub fn receive<M: Mtl + ?Sized>(
        &mut self,
        mtl: &mut M,
        pattern: Pattern,
        room: RecvBuf,
        label: usize,
    ) {
        let request = self.receives.len();
        self.receives.push((label, room.capacity()));
        self.arrivals.reserve(self.receives.len());
        let started = mtl.irecv(pattern, room, self.token(request));
        self.track(request, started);
    }

    /// The label of a receive that has succeeded. Each is given once.
    #[inline]
    pub fn next_arrival(&mut self) -> Option<usize> {
        self.arrivals.pop()
    }

    #[inline]
    pub fn is_over(&self) -> bool {
        self.pending == 0
    }

    #[inline]
    pub fn has_arrivals(&self) -> bool {
        !self.arrivals.is_empty()
    }

    /// Keeps the first failure.
    #[cold]
    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    #[inline]
    fn token(&self, request: usize) -> Token {
        Service::Exchange.token((self.slot << SLOT_SHIFT | request) as u64)
    }

    #[inline]
    fn track(&mut self, request: usize, started: mtl_core::Result<Started>) {
        match started {
            Ok(Started::Pending(_)) => self.pending += 1,
            Ok(Started::Done(status)) => self.settle(request, Ok(status)),
            Err(error) => self.fail(error.into()),
        }
    }

    #[inline]
    fn settle(&mut self, request: usize, result: mtl_core::Result<Status>) {
        match result {
            Ok(_) if request == SEND => {}
            Ok(status) | Err(mtl_core::Error::Truncated { status, .. }) => {
                let (label, len) = self.receives[request];
                match Note::of(status.bits) {
                    note if note == self.note && status.len == len => self.arrivals.push(label),
                    Note::FAILED => self.fail(Error::MemberFailed(status.peer)),
                    _ => self.fail(Error::Disagreement(status.peer)),
                }
            }
            Err(error) => self.fail(error.into()),
        }
    }
}
