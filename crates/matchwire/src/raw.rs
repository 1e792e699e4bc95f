//! A job for bindings and runtimes: match bits in place of tags, and requests that borrow nothing.
//!
//! Making a [`SendBuf`] or a [`RecvBuf`] from a pointer is the unsafe step, and promises that the
//! memory outlives the [`Request`]. These messages share their 60 bits with every
//! [`Channel`](crate::Channel)'s, which divides them as [`BitLayout`](mtl_core::BitLayout) does.
//!
//! ```
//! use matchwire::SendMode;
//! use matchwire::mtl_core::{MatchBits, Pattern, RecvBuf};
//!
//! let job = matchwire::join()?;
//! let (raw, mut room) = (job.raw(), [0_u8; 2]);
//! // SAFETY: `room` is left alone until the request is finished.
//! let buffer = unsafe { RecvBuf::from_raw(room.as_mut_ptr(), room.len()) };
//! let request = raw.start_recv(Pattern::new(MatchBits::new(0xa0)?, 0x0f), buffer)?;
//! raw.send(job.rank(), MatchBits::new(0xa7)?, vec![1, 2].into(), SendMode::Standard)?;
//! assert_eq!((raw.finish(request)?.unwrap().bits.get(), room), (0xa7, [1, 2]));
//! # matchwire::Result::Ok(())
//! ```

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

pub use matchwire_collectives::{Buffers, Call};
use mtl_core::{MatchBits, Message, Mtl, Pattern, RecvBuf, SendBuf, Started, Status, Token};

use crate::requests::{Direction, Outcome, Requests, Slot, Ticket};
use crate::{Endpoint, Error, Job, Local, Rank, Result, SendMode, Sharing};

/// A job's messages by their match bits.
pub struct Raw<'job, S: Sharing = Local> {
    pub(crate) job: &'job Job<S>,
    pub(crate) timeout: Option<Duration>,
}

/// A send, a receive or a collective in flight, for the job that started it to
/// [finish](Raw::finish) or [cancel](Raw::cancel).
///
/// It is a number that is looked up, so one that has ended or is made up is only an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "its buffers are in use until it is finished or cancelled"]
pub struct Request(pub u64);

/// Random bits to mix into the handles of one table. Bit 31 is set, so no handle is a small number.
pub fn salt() -> u64 {
    RandomState::new().hash_one(()) | 1 << 31
}

impl<S: Sharing> Job<S> {
    /// Messages by their match bits, with no timeout.
    #[inline]
    pub fn raw(&self) -> Raw<'_, S> {
        Raw { job: self, timeout: None }
    }
}

impl<S: Sharing> Raw<'_, S> {
    /// The same, but its waits give up as a [`Channel`](crate::Channel::with_timeout)'s do.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Sends a message, and returns once `data` is no longer needed.
    #[inline(always)]
    pub fn send(&self, to: Rank, bits: MatchBits, data: SendBuf, mode: SendMode) -> Result<()> {
        self.settle(self.isend(to, bits, data, mode)?).map(drop)
    }

    /// Receives the earliest message that matches.
    #[inline(always)]
    pub fn recv(&self, pattern: Pattern, buffer: RecvBuf) -> Result<Status> {
        self.settle(self.irecv(pattern, buffer)?)
    }

    /// Starts a send.
    #[inline(always)]
    pub fn start_send(
        &self,
        to: Rank,
        bits: MatchBits,
        data: SendBuf,
        mode: SendMode,
    ) -> Result<Request> {
        self.start(
            Direction::Send,
            #[inline(always)]
            |endpoint, token| endpoint.isend(to.into(), bits, data, mode, token),
        )
    }

    /// Starts a receive. Truncation is reported by [`finish`](Self::finish), however early it is known.
    #[inline(always)]
    pub fn start_recv(&self, pattern: Pattern, buffer: RecvBuf) -> Result<Request> {
        self.start(
            Direction::Receive,
            #[inline(always)]
            |endpoint, token| endpoint.irecv(pattern, buffer, token),
        )
    }

    /// Starts a receive of a message that a matched probe has taken.
    pub fn start_matched_recv(&self, message: Message, buffer: RecvBuf) -> Result<Request> {
        self.start(Direction::Receive, |endpoint, token| endpoint.imrecv(message, buffer, token))
    }

    /// Waits for a message that matches, and describes it.
    pub fn probe(&self, pattern: Pattern) -> Result<Status> {
        self.wait_for_probe(|endpoint| Ok(endpoint.iprobe(pattern)?))
    }

    /// As [`probe`](Self::probe), without waiting.
    pub fn try_probe(&self, pattern: Pattern) -> Result<Option<Status>> {
        self.probe_once(|endpoint| endpoint.iprobe(pattern))
    }

    /// As [`probe`](Self::probe), and takes the message, so that no other receive can.
    pub fn matched_probe(&self, pattern: Pattern) -> Result<(Message, Status)> {
        self.wait_for_probe(|endpoint| Ok(endpoint.improbe(pattern)?))
    }

    /// As [`matched_probe`](Self::matched_probe), without waiting.
    pub fn try_matched_probe(&self, pattern: Pattern) -> Result<Option<(Message, Status)>> {
        self.probe_once(|endpoint| endpoint.improbe(pattern))
    }

    /// Moves whatever can move, for a bounded time.
    pub fn progress(&self) {
        self.job.lock().requests.test(|_| false);
    }

    /// Makes progress, and says whether [`finish`](Self::finish) would return at once.
    pub fn test(&self, request: Request) -> Result<bool> {
        let requests = &mut self.job.lock().requests;
        let slot = self.slot(requests, request)?;
        Ok(requests.test(|requests| requests.is_done(slot)))
    }

    /// Waits until one of the candidates has ended, and returns its key. Having none is an error.
    pub fn wait_for_any<K>(
        &self,
        candidates: impl Iterator<Item = (K, Request)> + Clone,
    ) -> Result<K> {
        if candidates.clone().next().is_none() {
            return Err(Error::UnknownRequest(0));
        }
        let first_ended = |requests: &mut Requests| {
            candidates.clone().try_fold(None, |found, (key, request)| {
                let slot = self.slot(requests, request)?;
                Ok(found.or_else(|| requests.is_done(slot).then_some(key)))
            })
        };
        let found = self.job.wait_for(self.timeout, |requests| first_ended(requests).transpose());
        found.ok_or_else(|| self.timed_out(Error::Timeout))?
    }

    /// Waits for a request, with no timeout. A collective has no status.
    #[inline(always)]
    pub fn finish(&self, request: Request) -> Result<Option<Status>> {
        // It is looked up under each lock, as another thread may have ended it meanwhile.
        let ended = self.job.wait_for(
            None,
            #[inline(always)]
            |requests| match self.slot(requests, request) {
                Ok(slot) => match requests.collect_success(slot) {
                    Some(status) => Some(Ok(status)),
                    None => requests.is_done(slot).then(|| Err(Some(requests.slots.remove(slot)))),
                },
                Err(_) => Some(Err(None)),
            },
        );
        match ended.expect("the wait has no time limit") {
            Ok(status) => Ok(Some(status)),
            Err(Some(Slot::Collective(flight))) => self.job.land(flight).map(|()| None),
            Err(Some(Slot::Failed(error))) => Err((*error).into()),
            Err(_) => Err(Error::UnknownRequest(request.0)),
        }
    }

    /// Finishes sends and receives in order, at less cost, for as long as each succeeds without a wait.
    /// Gives `succeeded` each one's position and status, and returns how many there were.
    #[inline(always)]
    pub fn finish_ready(&self, handles: &[u64], mut succeeded: impl FnMut(usize, Status)) -> usize {
        let (requests, salt) = (&mut self.job.lock().requests, self.job.salt);
        for (at, handle) in handles.iter().enumerate() {
            let Some(slot) = requests.slots.published(handle ^ salt) else { return at };
            if let Slot::Sending(_) | Slot::Receiving(_) = requests.slots[slot] {
                requests.progress();
            }
            let Some(status) = requests.collect_success(slot) else { return at };
            succeeded(at, status);
        }
        handles.len()
    }

    /// Frees a send's or a receive's buffer as soon as it can. A receive that has no message ends with
    /// [`Cancelled`](mtl_core::Error::Cancelled), and a send goes on from a copy, with no status.
    pub fn cancel(&self, request: Request) -> Result<Option<Status>> {
        let mut membership = self.job.lock();
        let slot = self.slot(&membership.requests, request)?;
        if let Slot::Collective(_) = membership.requests.slots[slot] {
            return Err(Error::CancelledCollective);
        }
        let is_detached = membership.requests.give_up(slot);
        drop(membership);
        if is_detached { Ok(None) } else { self.finish(request) }
    }

    /// How many requests have been neither finished nor cancelled.
    pub fn unfinished(&self) -> usize {
        let requests = &self.job.lock().requests;
        requests.slots.iter().filter(|(_, slot)| !matches!(slot, Slot::Abandoned)).count()
    }

    #[inline(always)]
    fn slot(&self, requests: &Requests, Request(handle): Request) -> Result<usize> {
        match requests.slots.published(handle ^ self.job.salt) {
            Some(slot) if !matches!(requests.slots[slot], Slot::Abandoned) => Ok(slot),
            _ => Err(Error::UnknownRequest(handle)),
        }
    }

    #[inline(always)]
    pub(crate) fn isend(
        &self,
        to: Rank,
        bits: MatchBits,
        data: SendBuf,
        mode: SendMode,
    ) -> Result<Ticket> {
        Ok(self.job.lock().requests.start(
            Direction::Send,
            #[inline(always)]
            |endpoint, token| endpoint.isend(to.into(), bits, data, mode, token),
        )?)
    }

    #[inline(always)]
    pub(crate) fn irecv(&self, pattern: Pattern, buffer: RecvBuf) -> Result<Ticket> {
        Ok(self.job.lock().requests.start(
            Direction::Receive,
            #[inline(always)]
            |endpoint, token| endpoint.irecv(pattern, buffer, token),
        )?)
    }

    #[inline(always)]
    fn start(
        &self,
        direction: Direction,
        start: impl FnOnce(&mut Endpoint, Token) -> mtl_core::Result<Started>,
    ) -> Result<Request> {
        let requests = &mut self.job.lock().requests;
        let slot = match requests.start(direction, start) {
            Ok(Ticket::Pending(slot)) => slot,
            Ok(Ticket::Done(status)) => requests.slots.insert_with(|| status.into()).0,
            Err(cut @ mtl_core::Error::Truncated { .. }) => {
                requests.slots.insert(Slot::Failed(cut.into())).0
            }
            Err(error) => return Err(error.into()),
        };
        Ok(Request(requests.slots.publish(slot) ^ self.job.salt))
    }

    /// Waits for a request, and gives up on it once the time is up. Either way its buffer is free.
    #[inline(always)]
    pub(crate) fn settle(&self, ticket: Ticket) -> Result<Status> {
        match ticket {
            Ticket::Done(status) => Ok(status),
            Ticket::Pending(slot) if self.timeout.is_none() => Ok(self.collect(slot)?),
            Ticket::Pending(slot) => self.collect_in_time(slot),
        }
    }

    #[inline(never)]
    fn collect_in_time(&self, slot: usize) -> Result<Status> {
        match self
            .job
            .wait_for(self.timeout, |requests| requests.collect(slot))
            .or_else(|| self.job.give_up(slot))
        {
            None => Err(self.timed_out(Error::SendTimeout)),
            Some(Err(mtl_core::Error::Cancelled)) => Err(self.timed_out(Error::RecvTimeout)),
            Some(outcome) => Ok(outcome?),
        }
    }

    #[inline(always)]
    fn collect(&self, slot: usize) -> Outcome {
        let outcome = self.job.wait_for(
            None,
            #[inline(always)]
            |requests| requests.collect(slot),
        );
        outcome.expect("the wait has no time limit")
    }

    fn probe_once<T>(&self, probe: impl FnOnce(&mut Endpoint) -> mtl_core::Result<T>) -> Result<T> {
        let requests = &mut self.job.lock().requests;
        // A loop that only probes must move the collectives and serve one-sided operations too.
        requests.progress();
        Ok(probe(&mut requests.endpoint)?)
    }

    pub(crate) fn wait_for_probe<T>(
        &self,
        probe: impl Fn(&mut Endpoint) -> Result<Option<T>>,
    ) -> Result<T> {
        let found =
            self.job.wait_for(self.timeout, |requests| probe(&mut requests.endpoint).transpose());
        found.ok_or_else(|| self.timed_out(Error::RecvTimeout))?
    }

    #[cold]
    fn timed_out(&self, error: fn(Duration) -> Error) -> Error {
        error(self.timeout.unwrap_or_default())
    }
}
