//! Puts, gets and atomics on other ranks' memory, with completions at both ends.
//!
//! ```
//! use matchwire::one_sided::{Descriptor, Filter, Ids};
//! use matchwire::{Rank, Tag};
//!
//! let job = matchwire::join()?;
//! let (rma, Rank(me), size) = (job.one_sided(), job.rank(), job.size());
//! let inbox = rma.allocate(8)?;
//! job.world().send(Rank((me + size - 1) % size), Tag(0), &[inbox.descriptor()])?;
//! let (_, next) = job.world().recv_vec::<Descriptor>(Rank((me + 1) % size), Tag(0))?;
//!
//! rma.put(&[42_u64], next[0].at(0), Ids::remote(7))?;
//! let arrival = rma.wait(Filter::REMOTE)?;
//! assert_eq!((arrival.id, inbox.load::<u64>(0)?), (Some(7.into()), 42));
//! # matchwire::Result::Ok(())
//! ```

mod atomic;
mod region;

use std::task::Poll;
use std::time::Duration;

use bytemuck::Pod;
pub use matchwire_onesided::{
    Advert, Completion, Descriptor, Error as OneSidedError, Filter, Id, Ids, Part, Place, Scatter,
    Side,
};
use matchwire_onesided::{Issued, Rma};
use mtl_core::Peer;

pub use self::atomic::{Change, Word};
pub use self::region::{Origin, Region};
use crate::requests::Requests;
use crate::{Endpoint, Error, Job, Local, Rank, Result, Sharing};

/// A wait for one rank asks whether it is alive once in this many polls. On a crowded core each poll
/// can take a time slice.
const POLLS_PER_CHECK: u32 = 128;
/// Bounds a probe while other traffic keeps arriving.
const STEPS_PER_PROBE: usize = 64;

/// A job's one-sided operations. It is cheap to copy.
///
/// The [contract](matchwire_onesided::Rma#contract) is that of the layer below. A rank serves its
/// peers inside any call that waits, tests or probes. A call that finds a queue full makes some
/// progress, and returns an error for which [`Error::is_busy`] holds.
pub struct OneSided<'job, S: Sharing = Local> {
    job: &'job Job<S>,
    timeout: Option<Duration>,
}

impl<S: Sharing> Clone for OneSided<'_, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S: Sharing> Copy for OneSided<'_, S> {}

impl<S: Sharing> Job<S> {
    /// One-sided operations, with no timeout.
    pub fn one_sided(&self) -> OneSided<'_, S> {
        OneSided { job: self, timeout: None }
    }
}

impl<'job, S: Sharing> OneSided<'job, S> {
    /// The same, but [`wait`](Self::wait), [`wait_for_advert`](Self::wait_for_advert) and flushes
    /// give up after `timeout`, with [`Error::Timeout`].
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Writes a slice, or a [part](Region::part) of a region, to a place. With no bytes and a
    /// remote id, it is an active message.
    #[inline(always)]
    pub fn put(&self, data: impl Origin, to: Place, ids: Ids) -> Result<()> {
        self.start(
            #[inline(always)]
            |rma, endpoint| rma.put(endpoint, data.source(), to, &ids),
        )
        .map(drop)
    }

    /// Reads from a place into a [part](Region::part) of a region.
    #[inline]
    pub fn get(&self, into: Part, from: Place, ids: Ids) -> Result<()> {
        self.start(|rma, endpoint| rma.get(endpoint, into, from, &ids)).map(drop)
    }

    /// Changes a word. The local completion has its old value, for [`Word::from_bits`].
    #[inline]
    pub fn atomic<W: Word>(&self, change: Change<W>, word: Place, ids: Ids) -> Result<()> {
        self.start(|rma, endpoint| rma.atomic(endpoint, change.into(), word, &ids)).map(drop)
    }

    /// Delivers a remote id to a rank, after all that has been started on it. It needs no region.
    #[inline]
    pub fn notify(&self, to: Rank, id: impl Into<Id>) -> Result<()> {
        self.start(|rma, endpoint| rma.notify(endpoint, to.into(), &Ids::remote(id))).map(drop)
    }

    /// Reads from a place, and waits for the data.
    pub fn read<T: Pod>(&self, into: &mut [T], from: Place) -> Result<()> {
        let bytes = bytemuck::cast_slice_mut::<_, u8>(into);
        // SAFETY: the region is dropped, which waits for the get, before `into` is given back.
        let region = unsafe { Region::lent(self.job, bytes) }?;
        self.complete(|rma, endpoint| rma.get(endpoint, region.whole(), from, &Ids::NONE)).map(drop)
    }

    /// Changes a word, and waits for its old value.
    #[inline]
    pub fn fetch<W: Word>(&self, change: Change<W>, word: Place) -> Result<W> {
        self.complete(|rma, endpoint| rma.atomic(endpoint, change.into(), word, &Ids::NONE))
            .map(W::from_bits)
    }

    /// Makes progress, and takes the earliest completion that `filter` accepts, if there is one.
    #[inline]
    pub fn probe(&self, filter: Filter) -> Option<Completion> {
        let requests = &mut self.job.lock().requests;
        for _ in 0..STEPS_PER_PROBE {
            let has_moved = requests.progress_with_rma();
            let (rma, endpoint) = requests.rma();
            match rma.probe(endpoint, filter) {
                None if has_moved => {}
                found => return found,
            }
        }
        None
    }

    /// Waits for a completion that `filter` accepts. If that names a rank, its death is an error.
    #[inline(always)]
    pub fn wait(&self, filter: Filter) -> Result<Completion> {
        let folded = self.wait_for(
            filter.peer,
            #[inline(always)]
            |rma, endpoint| rma.probe_folded(endpoint, filter),
        )?;
        Ok(folded
            .into_plain()
            .unwrap_or_else(|folded| self.job.lock().requests.rma().0.unfold(folded)))
    }

    /// Waits until every operation on this rank has ended on both sides. It returns the first
    /// failure among them since the last flush.
    pub fn flush(&self, rank: Rank) -> Result<()> {
        Ok(self.wait_for(None, |rma, endpoint| ready(rma.flush(endpoint, rank.into())))??)
    }

    /// Flushes every rank.
    pub fn flush_all(&self) -> Result<()> {
        let (mut peers, mut failure) = (self.job.lock().requests.rma().0.partners(), None);
        self.wait_for(None, |rma, endpoint| {
            peers.retain(|&peer| {
                ready(rma.flush(endpoint, peer))
                    .map(|it| failure = failure.take().or(it.err()))
                    .is_none()
            });
            peers.is_empty().then_some(())
        })?;
        failure.map_or(Ok(()), |error| Err(error.into()))
    }

    /// Offers a region to a rank under a tag, for it to put to or get from. `finished` arrives as
    /// a remote id once that rank has called [`finish`](Self::finish).
    pub fn advertise(
        &self,
        to: Rank,
        tag: u64,
        region: &Descriptor,
        finished: impl Into<Id>,
    ) -> Result<()> {
        self.start(|rma, endpoint| rma.advertise(endpoint, to.into(), tag, region, finished.into()))
    }

    /// Waits for the earliest region that a rank has advertised under `tag`.
    pub fn wait_for_advert(&self, from: Rank, tag: u64) -> Result<Advert> {
        self.wait_for(Some(from.into()), |rma, endpoint| {
            rma.take_advert(endpoint, from.into(), tag)
        })
    }

    /// As [`wait_for_advert`](Self::wait_for_advert), without waiting.
    pub fn probe_advert(&self, from: Rank, tag: u64) -> Option<Advert> {
        let requests = &mut self.job.lock().requests;
        make_room(requests);
        let (rma, endpoint) = requests.rma();
        rma.take_advert(endpoint, from.into(), tag)
    }

    /// Tells the advertiser that we have finished, once our operations on it have taken effect.
    pub fn finish(&self, advert: &Advert) -> Result<()> {
        self.start(|rma, endpoint| rma.finish(endpoint, advert))
    }

    #[inline(always)]
    fn start<T>(
        &self,
        start: impl FnOnce(&mut Rma, &mut Endpoint) -> matchwire_onesided::Result<T>,
    ) -> Result<T> {
        let requests = &mut self.job.lock().requests;
        let (rma, endpoint) = requests.rma();
        start(rma, endpoint).map_err(|error| {
            make_room(requests);
            error.into()
        })
    }

    /// Starts an operation, waiting for room if need be, and waits for its result.
    #[inline]
    fn complete(
        &self,
        start: impl Fn(&mut Rma, &mut Endpoint) -> matchwire_onesided::Result<Issued>,
    ) -> Result<u64> {
        let mut underway = None;
        let result = self.job.wait_for(None, |requests| {
            let (rma, endpoint) = requests.rma();
            if underway.is_none() {
                match start(rma, endpoint) {
                    // A caller may spin on a word that a peer's request is to change.
                    Ok(Issued::Done(value)) => {
                        requests.progress();
                        return Some(Ok(value));
                    }
                    Ok(Issued::Pending(operation)) => underway = Some(operation),
                    Err(OneSidedError::Busy) => {}
                    Err(error) => return Some(Err(error)),
                }
            }
            ready(rma.collect(underway.as_ref()?))
        });
        Ok(result.expect("there is no timeout")?)
    }

    #[inline(always)]
    fn wait_for<T>(
        &self,
        from: Option<Peer>,
        mut check: impl FnMut(&mut Rma, &mut Endpoint) -> Option<T>,
    ) -> Result<T> {
        let mut polls = 0_u32;
        let found = self.job.wait_for(
            self.timeout,
            #[inline(always)]
            |requests| {
                let (rma, endpoint) = requests.rma();
                if let Some(value) = check(rma, endpoint) {
                    return Some(Ok(value));
                }
                polls = polls.wrapping_add(1);
                let peer = from.filter(|_| polls.is_multiple_of(POLLS_PER_CHECK))?;
                let error = death_of(requests, peer)?;
                let (rma, endpoint) = requests.rma();
                Some(check(rma, endpoint).ok_or(error))
            },
        );
        found.unwrap_or_else(|| {
            // A caller that only ever waits briefly must hear of the death too.
            let requests = &mut self.job.lock().requests;
            let error = from.and_then(|peer| death_of(requests, peer));
            let (rma, endpoint) = requests.rma();
            let timeout = Error::Timeout(self.timeout.unwrap_or_default());
            check(rma, endpoint).ok_or(error.unwrap_or(timeout))
        })
    }
}

/// If the peer is gone, serves what it sent before, and gives the error.
#[cold]
fn death_of(requests: &mut Requests, peer: Peer) -> Option<Error> {
    let error = Rma::check_alive(&mut requests.endpoint, peer).err()?;
    while requests.progress() {}
    Some(error.into())
}

#[cold]
fn make_room(requests: &mut Requests) {
    (0..STEPS_PER_PROBE).take_while(|_| requests.progress_with_rma()).count();
}

#[inline]
fn ready<T>(poll: Poll<T>) -> Option<T> {
    if let Poll::Ready(value) = poll { Some(value) } else { None }
}
