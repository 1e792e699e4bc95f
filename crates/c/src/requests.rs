//! Ending requests: waiting, testing and cancelling.

use std::iter;
use std::mem::MaybeUninit;

use matchwire::Error;
use matchwire::mtl_core::{self, Status};
use matchwire::raw::Request;

use crate::arguments::{Out, items, offer, required};
use crate::error::mw_error::{MW_ERROR_HANDLE, MW_OK};
use crate::error::{Result, bad_argument, code_of, fail, mw_error};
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

impl Session {
    /// Waits with no timeout. The paths that are not hot share this one copy of the loop.
    #[inline(never)]
    pub fn finish(&self, request: Request, status: Out<mw_status>) -> Result {
        Ok(report(self.raw.finish(request), status)?)
    }

    /// Takes a request to finish it, unless the timeout passes first.
    #[inline(always)]
    fn take_in_time(&mut self, request: &mut mw_request) -> Result<Request> {
        if self.has_timeout {
            self.wait_for_end(*request)?;
        }
        self.requests.take(request)
    }

    #[inline(never)]
    fn wait_for_end(&self, request: mw_request) -> Result {
        Ok(self.raw.wait_for_any(iter::once(((), self.requests.get(request)?)))?)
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
        |session| {
            let request = session.take_in_time(required(request, "request")?)?;
            Ok(report(session.raw.finish(request), status)?)
        },
    )
}

/// Waits for `count` requests, ends them all, and returns the first failure among them. It passes
/// over any that is `MW_NULL`, and stops early only at a bad handle or a timeout, after which it can
/// be called again. `statuses` is NULL, or has room for one for each request.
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
            for (at, request) in requests.iter_mut().enumerate() {
                if *request == MW_NULL {
                    continue;
                }
                // SAFETY: as above.
                let status =
                    (!statuses.is_null()).then(|| unsafe { &mut *statuses.add(at).cast() });
                let request = session.take_in_time(request)?;
                if let Err(error) = report(session.raw.finish(request), status) {
                    failure.get_or_insert(error);
                }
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
        live.clone().try_for_each(|(_, request)| session.requests.get(request).map(drop))?;
        let candidates = live.filter_map(|(at, it)| Some((at, session.requests.get(it).ok()?)));
        let at = *index.write(session.raw.wait_for_any(candidates)?);
        let request = session.requests.take(&mut requests[at])?;
        session.finish(request, status)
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
        *done = session.raw.test(session.requests.get(*request)?);
        if !*done {
            return Ok(());
        }
        let request = session.requests.take(request)?;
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
        if session.requests.get(*request)?.is_collective() {
            return Err(bad_argument("a collective cannot be cancelled"));
        }
        let outcome = session.raw.cancel(session.requests.take(request)?);
        *cancelled = matches!(outcome, Err(Error::Transport(mtl_core::Error::Cancelled)));
        Ok(report(if *cancelled { Ok(None) } else { outcome }, status)?)
    })
}
