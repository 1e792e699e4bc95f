//! A process's membership of a job, and how it waits.

use std::ops::DerefMut;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use matchwire_launch::Bootstrap;
use mtl_core::{BitLayout, Mtl, Rank};

use crate::requests::{Outcome, Requests};
use crate::{
    Backoff, Channel, Error, Local, Result, Settings, Shared, Sharing, join_endpoint,
    report_traffic,
};

/// How long leaving waits for sends that have already been reported as failed.
const LINGER: Duration = Duration::from_secs(1);

/// Joins the job that this process was started in, with the settings in its environment.
///
/// It returns once every rank has called it. A program started alone is a job of one.
pub fn join() -> Result<Job> {
    let settings = Settings::from_env()?;
    Job::join_with(&settings, &mut *matchwire_launch::from_environment(settings.join_timeout)?)
}

/// This process's part in a job. Dropping it leaves the job; what it has sent still arrives.
pub struct Job<S: Sharing = Local> {
    pub(crate) rank: Rank,
    pub(crate) size: u32,
    pub(crate) layout: BitLayout,
    /// Mixed into the handles of raw requests, to tell them from another job's.
    pub(crate) salt: u64,
    membership: S::Cell<Membership>,
}

/// Leaves the job when it is dropped.
pub(crate) struct Membership {
    pub requests: Requests,
    report_as: Option<Rank>,
}

impl Job {
    /// As [`join`], with the caller's settings and way of finding the other ranks.
    pub fn join_with(settings: &Settings, bootstrap: &mut dyn Bootstrap) -> Result<Self> {
        let (rank, size) = (Rank(bootstrap.rank()), bootstrap.size());
        let layout = BitLayout::for_ranks(size.max(BitLayout::default().ranks()))?;
        let mut requests = Requests::new(join_endpoint(settings, bootstrap)?, rank.into());
        requests.endpoint.report_as(rank, Some(layout));
        let membership = Membership { requests, report_as: settings.stats.then_some(rank) };
        Ok(Self { rank, size, layout, salt: crate::raw::salt(), membership: membership.into() })
    }

    /// The same job, for threads to use together.
    ///
    /// ```
    /// use matchwire::Tag;
    ///
    /// let job = matchwire::join()?.share();
    /// std::thread::scope(|threads| {
    ///     let receiver = threads.spawn(|| job.world().recv_vec::<u8>(job.rank(), Tag(1)));
    ///     job.world().send(job.rank(), Tag(1), b"hello")?;
    ///     assert_eq!(receiver.join().unwrap()?.1, b"hello");
    ///     matchwire::Result::Ok(())
    /// })?;
    /// # matchwire::Result::Ok(())
    /// ```
    pub fn share(self) -> Job<Shared> {
        let Self { rank, size, layout, salt, membership } = self;
        Job { rank, size, layout, salt, membership: membership.into_inner().into() }
    }
}

impl<S: Sharing> Job<S> {
    /// This process's rank.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// The channel to every rank in context 0, with standard sends and no timeout.
    pub fn world(&self) -> Channel<'_, S> {
        Channel::new(self)
    }

    /// A descriptor for an event loop to watch. After [`may_sleep`](Self::may_sleep) has said yes, it
    /// becomes readable once the job has work to do. Never read from it.
    pub fn wake_fd(&self) -> Result<OwnedFd> {
        self.lock().requests.endpoint.wake_fd().map_err(Error::Wake)
    }

    /// Makes progress, and tells whether the caller may now wait for the [`wake_fd`](Self::wake_fd).
    /// If not, it looks again at all that it is waiting for, and then asks again. A yes holds until the
    /// next other call on the job.
    pub fn may_sleep(&self) -> Result<bool> {
        self.lock().requests.may_sleep().map_err(Error::Wake)
    }

    #[inline]
    pub(crate) fn lock(&self) -> impl DerefMut<Target = Membership> {
        S::lock(&self.membership)
    }

    /// Makes progress until `check` gives a value, or `None` once the time is up.
    #[inline(always)]
    pub(crate) fn wait_for<T>(
        &self,
        timeout: Option<Duration>,
        mut check: impl FnMut(&mut Requests) -> Option<T>,
    ) -> Option<T> {
        if let Some(value) = check(&mut self.lock().requests) {
            return Some(value);
        }
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut backoff = Backoff::new();
        loop {
            let mut membership = self.lock();
            let moved = membership.requests.progress();
            if let Some(value) = check(&mut membership.requests) {
                return Some(value);
            }
            drop(membership);
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                return None;
            }
            if !moved {
                backoff.idle();
            }
        }
    }

    /// Frees a request's buffer as soon as it can. With `None`, a send goes on from a copy.
    #[cold]
    pub(crate) fn give_up(&self, slot: usize) -> Option<Outcome> {
        if self.lock().requests.give_up(slot) {
            return None;
        }
        self.wait_for(None, |requests| requests.collect(slot))
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut backoff = Backoff::new();
        while self.requests.rma.as_ref().is_some_and(|rma| rma.is_holding_back()) {
            if !self.requests.progress() {
                backoff.idle();
            }
        }
        // An exchange whose handle was dropped has not failed, so its sends have no time limit.
        // Finalizing refuses what other ranks send, so two that both leave do not wait for each other.
        while self.requests.exchanges.is_exchanging()
            && self.requests.endpoint.finalize().is_pending()
        {
            if !self.requests.progress() {
                backoff.idle();
            }
        }
        let deadline = (!self.requests.is_empty()).then(|| Instant::now() + LINGER);
        while self.requests.endpoint.finalize().is_pending()
            && deadline.is_none_or(|deadline| Instant::now() < deadline)
        {
            backoff.idle();
        }
        // The last completions give the one-sided layer its memory back.
        while self.requests.rma.is_some() && self.requests.progress() {}
        if let Some(rank) = self.report_as {
            report_traffic(rank, self.requests.endpoint.traffic());
        }
    }
}
