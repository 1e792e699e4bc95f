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

use std::time::Duration;

pub use matchwire_collectives::{Buffers, Call};
use mtl_core::{MatchBits, Message, Mtl, Pattern, Peer, RecvBuf, SendBuf, Started, Status, Token};

use crate::collectives::{Flight, Group};
use crate::requests::{Direction, Outcome, Requests, Ticket};
use crate::{Endpoint, Error, Job, Local, Rank, Result, SendMode, Sharing};

/// A job's messages by their match bits.
pub struct Raw<'job, S: Sharing = Local> {
    pub(crate) job: &'job Job<S>,
    pub(crate) timeout: Option<Duration>,
}

/// A send, a receive or a collective in flight, for the job that started it to
/// [finish](Raw::finish) or [cancel](Raw::cancel).
#[must_use = "its buffers are in use until it is finished or cancelled"]
pub struct Request(Work);

/// Flat, and in whole words: a value of mixed widths is copied in pieces that stall the processor.
#[repr(u64)]
enum Work {
    Done {
        peer: u64,
        bits: MatchBits,
        len: usize,
    },
    Send(usize),
    Receive(usize),
    /// A receive that took too long a message as it started.
    Truncated(Box<mtl_core::Error>),
    Collective(Flight),
}

impl From<Ticket> for Request {
    #[inline(always)]
    fn from(ticket: Ticket) -> Self {
        Self(match ticket {
            Ticket::Done(Status { peer, bits, len }) => {
                Work::Done { peer: peer.0.into(), bits, len }
            }
            Ticket::Pending { slot, direction: Direction::Send } => Work::Send(slot),
            Ticket::Pending { slot, direction: Direction::Receive } => Work::Receive(slot),
        })
    }
}

impl Request {
    /// Whether it is a collective, which cannot be cancelled.
    pub fn is_collective(&self) -> bool {
        matches!(self.0, Work::Collective(_))
    }

    fn has_ended(&self, requests: &Requests) -> bool {
        match self.0 {
            Work::Send(slot) | Work::Receive(slot) => requests.is_done(slot),
            Work::Collective(Flight::Pending(slot)) => requests.collectives.has_ended(slot),
            _ => true,
        }
    }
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
        Ok(self.isend(to, bits, data, mode)?.into())
    }

    /// Starts a receive. Truncation is reported by [`finish`](Self::finish), however early it is known.
    #[inline(always)]
    pub fn start_recv(&self, pattern: Pattern, buffer: RecvBuf) -> Result<Request> {
        self.receive(
            #[inline(always)]
            |endpoint, token| endpoint.irecv(pattern, buffer, token),
        )
    }

    /// Starts a receive of a message that a matched probe has taken.
    pub fn start_matched_recv(&self, message: Message, buffer: RecvBuf) -> Result<Request> {
        self.receive(|endpoint, token| endpoint.imrecv(message, buffer, token))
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
    pub fn test(&self, request: &Request) -> bool {
        self.job.lock().requests.test(|requests| request.has_ended(requests))
    }

    /// Waits until one of the candidates has ended, and returns its key.
    pub fn wait_for_any<'a, K>(
        &self,
        candidates: impl Iterator<Item = (K, &'a Request)> + Clone,
    ) -> Result<K> {
        let ended = |requests: &mut Requests| {
            candidates.clone().find_map(|(key, request)| request.has_ended(requests).then_some(key))
        };
        self.job.wait_for(self.timeout, ended).ok_or_else(|| self.timed_out(Error::Timeout))
    }

    /// Waits for a request, with no timeout. A collective has no status.
    #[inline(always)]
    pub fn finish(&self, request: Request) -> Result<Option<Status>> {
        match request.0 {
            Work::Done { peer, bits, len } => {
                Ok(Some(Status { peer: Peer(peer as u32), bits, len }))
            }
            Work::Send(slot) | Work::Receive(slot) => Ok(Some(self.collect(slot)?)),
            Work::Truncated(error) => Err((*error).into()),
            Work::Collective(flight) => self.job.land(flight).map(|()| None),
        }
    }

    /// Frees a request's buffers as soon as it can. A receive that has no message ends with
    /// [`Cancelled`](mtl_core::Error::Cancelled), and a send goes on from a copy, with no status.
    /// Any other is [finished](Self::finish).
    pub fn cancel(&self, request: Request) -> Result<Option<Status>> {
        let (slot, direction) = match request.0 {
            Work::Send(slot) => (slot, Direction::Send),
            Work::Receive(slot) => (slot, Direction::Receive),
            _ => return self.finish(request),
        };
        match self.job.give_up(slot, direction) {
            None if direction == Direction::Receive => Err(mtl_core::Error::Cancelled.into()),
            outcome => Ok(outcome.transpose()?),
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
    fn receive(
        &self,
        start: impl FnOnce(&mut Endpoint, Token) -> mtl_core::Result<Started>,
    ) -> Result<Request> {
        match self.job.lock().requests.start(Direction::Receive, start) {
            Ok(ticket) => Ok(ticket.into()),
            Err(cut @ mtl_core::Error::Truncated { .. }) => {
                Ok(Request(Work::Truncated(cut.into())))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Waits for a request, and gives up on it once the time is up. Either way its buffer is free.
    #[inline(always)]
    pub(crate) fn settle(&self, ticket: Ticket) -> Result<Status> {
        match ticket {
            Ticket::Done(status) => Ok(status),
            Ticket::Pending { slot, .. } if self.timeout.is_none() => Ok(self.collect(slot)?),
            Ticket::Pending { slot, direction } => self.collect_in_time(slot, direction),
        }
    }

    #[inline(never)]
    fn collect_in_time(&self, slot: usize, direction: Direction) -> Result<Status> {
        let too_late =
            if direction == Direction::Send { Error::SendTimeout } else { Error::RecvTimeout };
        let outcome = self.job.wait_for(self.timeout, |requests| requests.collect(slot));
        Ok(outcome
            .or_else(|| self.job.give_up(slot, direction))
            .ok_or_else(|| self.timed_out(too_late))??)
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

impl<S: Sharing> Group<'_, S> {
    /// Starts a collective on untyped memory.
    ///
    /// # Safety
    ///
    /// The buffers must stay, and be left alone, until the request is finished.
    #[inline(always)]
    pub unsafe fn start_raw(&self, call: &Call<'_>, buffers: Buffers) -> Request {
        // SAFETY: the caller's promise.
        Request(Work::Collective(unsafe { self.launch_call(|| Ok((*call, buffers)), None) }))
    }

    /// Takes this member's turn in a collective that it cannot make, so that the others get an
    /// error and do not wait. With `waits`, it returns once they have been told.
    #[cold]
    pub fn refuse(&self, waits: bool) {
        let refusal = || Err(matchwire_collectives::Error::Refused(self.job.rank.into()));
        // SAFETY: there are no buffers.
        match unsafe { self.launch_call(refusal, None) } {
            Flight::Pending(slot) if !waits => {
                self.job.lock().requests.collectives.abandon(slot, ())
            }
            flight => drop(self.job.land(flight)),
        }
    }
}
