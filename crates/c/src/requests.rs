//! Ending requests: waiting, testing and cancelling.

use std::iter;
use std::mem::MaybeUninit;

use matchwire::Error;
use matchwire::mtl_core::{self, Status};
use matchwire::raw::Request;

use crate::arguments::{Out, items, offer, required};
use crate::error::mw_error::{MW_ERROR_HANDLE, MW_OK};
use crate::error::{Result, code_of, fail, mw_error};
use crate::handles::MW_NULL;
use crate::job::mw_job;
use crate::messages::MW_ANY_RANK;
use crate::seats::enter;
use crate::session::Session;

/// A send, a receive or a collective in flight. Each must be ended once, by a wait, a test or a
/// cancel, which stores `MW_NULL` over it whether it succeeded or failed.
pub type mw_request = u64;

/// How a request ended, or what a probe found.
#[repr(C)]
pub struct mw_status {
    /// The message's match bits.
    pub bits: u64,
    /// Its full length in bytes.
    pub len: usize,
    /// The sender, or a send's destination. It is `MW_ANY_RANK` where there is no message to
    /// describe: for a collective, after a cancel, and after any error but truncation.
    pub rank: u32,
    /// This request's own result.
    pub error: mw_error,
}

impl mw_status {
    const EMPTY: Self = Self { bits: 0, len: 0, rank: MW_ANY_RANK, error: MW_OK };
}

impl From<Status> for mw_status {
    #[inline(always)]
    fn from(Status { peer, bits, len }: Status) -> Self {
        Self { bits: bits.get(), len, rank: peer.0, error: MW_OK }
    }
}

/// Stores the status of a request that has ended, and passes its error on.
#[inline(always)]
pub(crate) fn report(
    outcome: matchwire::Result<Option<Status>>,
    status: Out<mw_status>,
) -> matchwire::Result<()> {
    match outcome {
        Ok(found) => {
            offer(status, found.map_or(mw_status::EMPTY, Into::into));
            Ok(())
        }
        Err(error) => Err(report_failure(error, status)),
    }
}

#[cold]
fn report_failure(error: Error, status: Out<mw_status>) -> Error {
    let known = match error {
        Error::Transport(mtl_core::Error::Truncated { status, .. }) => status.into(),
        _ => mw_status::EMPTY,
    };
    offer(status, mw_status { error: code_of(&error), ..known });
    error
}

/// Nulls the handle of a request that has come to `outcome`, unless that is a refusal to end it.
#[inline(always)]
fn end(
    request: &mut mw_request,
    outcome: matchwire::Result<Option<Status>>,
    status: Out<mw_status>,
) -> Result<matchwire::Result<()>> {
    if let Err(refusal @ (Error::UnknownRequest(_) | Error::CancelledCollective)) = outcome {
        return Err(refusal.into());
    }
    *request = MW_NULL;
    Ok(report(outcome, status))
}

impl Session {
    #[inline(never)]
    pub fn finish(&self, request: &mut mw_request, status: Out<mw_status>) -> Result {
        Ok(end(request, self.raw.finish(Request(*request)), status)??)
    }

    /// The outer error leaves the request as it was.
    #[inline(always)]
    fn finish_in_time(
        &self,
        request: &mut mw_request,
        status: Out<mw_status>,
    ) -> Result<matchwire::Result<()>> {
        if self.has_timeout {
            self.wait_for_end(*request)?;
        }
        end(request, self.raw.finish(Request(*request)), status)
    }

    #[inline(never)]
    fn wait_for_end(&self, request: mw_request) -> Result {
        Ok(self.raw.wait_for_any(iter::once(((), Request(request))))?)
    }
}

/// Waits for a request, ends it, and returns its result. `status` may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn mw_wait(
    job: mw_job,
    request: Option<&mut mw_request>,
    status: Option<&mut MaybeUninit<mw_status>>,
) -> mw_error {
    enter(
        job,
        #[inline(always)]
        |session| Ok(session.finish_in_time(required(request, "request")?, status)??),
    )
}

/// Waits for `count` requests, ends them all, and returns the first failure among them. It passes
/// over any that is `MW_NULL`, and stops early only at a bad handle or a timeout, after which it can
/// be called again. If one had failed before that, its failure is returned, and the handles that are
/// not `MW_NULL` have yet to be ended. `statuses` is NULL, or has room for one for each request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_wait_all(
    job: mw_job,
    count: usize,
    requests: *mut mw_request,
    statuses: *mut mw_status,
) -> mw_error {
    enter(
        job,
        #[inline(always)]
        |session| {
            let mut failure = None;
            // SAFETY: the caller's promise.
            let requests = unsafe { &mut *items(requests, count, "requests")? };
            // SAFETY: as above.
            let status =
                |at| (!statuses.is_null()).then(|| unsafe { &mut *statuses.add(at).cast() });
            let mut at = 0;
            while at < count {
                let succeeded =
                    |ahead, found: Status| offer(status(at + ahead), mw_status::from(found));
                let ready = session.raw.finish_ready(&requests[at..], succeeded);
                requests[at..at + ready].fill(MW_NULL);
                at += ready;
                if let Some(request) = requests.get_mut(at).filter(|request| **request != MW_NULL) {
                    match session.finish_in_time(request, status(at)) {
                        Ok(outcome) => failure = failure.or(outcome.err()),
                        Err(_) if failure.is_some() => break,
                        Err(refusal) => return Err(refusal),
                    }
                }
                at += 1;
            }
            failure.map_or(Ok(()), |error| Err(error.into()))
        },
    )
}

/// Waits for one of `count` requests, gives its index, ends it, and returns its result. It passes
/// over any that is `MW_NULL`, but one must not be. `status` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_wait_any(
    job: mw_job,
    count: usize,
    requests: *mut mw_request,
    index: Option<&mut MaybeUninit<usize>>,
    status: Option<&mut MaybeUninit<mw_status>>,
) -> mw_error {
    enter(job, |session| {
        let index = required(index, "index")?;
        // SAFETY: the caller's promise.
        let requests = unsafe { &mut *items(requests, count, "requests")? };
        let live = requests.iter().copied().enumerate().filter(|&(_, it)| it != MW_NULL);
        if live.clone().next().is_none() {
            return Err(fail(MW_ERROR_HANDLE, "there is no request to wait for: all are MW_NULL"));
        }
        let at = *index.write(session.raw.wait_for_any(live.map(|(at, it)| (at, Request(it))))?);
        session.finish(&mut requests[at], status)
    })
}

/// Makes progress, and says whether a request is done. If so it ends it, as `mw_wait` would.
#[unsafe(no_mangle)]
pub extern "C" fn mw_test(
    job: mw_job,
    request: Option<&mut mw_request>,
    done: Option<&mut MaybeUninit<bool>>,
    status: Option<&mut MaybeUninit<mw_status>>,
) -> mw_error {
    enter(job, |session| {
        let (request, done) = (required(request, "request")?, required(done, "done")?.write(false));
        *done = session.raw.test(Request(*request))?;
        if !*done {
            return Ok(());
        }
        session.finish(request, status)
    })
}

/// Ends a send or a receive as soon as its buffer can be free. No message is lost to it.
///
/// A receive that has no message is withdrawn, and only then is `cancelled` true; one that has a
/// message ends as in `mw_wait`. A send is never withdrawn: it goes on from a copy, and has one more
/// second when the job is left. A collective cannot be cancelled. `status` may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn mw_cancel(
    job: mw_job,
    request: Option<&mut mw_request>,
    cancelled: Option<&mut MaybeUninit<bool>>,
    status: Option<&mut MaybeUninit<mw_status>>,
) -> mw_error {
    enter(job, |session| {
        let request = required(request, "request")?;
        let cancelled = required(cancelled, "cancelled")?.write(false);
        let outcome = session.raw.cancel(Request(*request));
        *cancelled = matches!(outcome, Err(Error::Transport(mtl_core::Error::Cancelled)));
        Ok(end(request, if *cancelled { Ok(None) } else { outcome }, status)??)
    })
}
