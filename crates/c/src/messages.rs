//! Sending, receiving and probing.

use std::ffi::c_void;
use std::hint;
use std::mem::MaybeUninit;

use matchwire::mtl_core::{MatchBits, Message, Pattern, Status};
use matchwire::raw::Request;
use matchwire::{Rank, SendMode};

use crate::arguments::{Out, offer, required, unknown};
use crate::error::{Result, mw_error};
use crate::handles::MW_NULL;
use crate::job::mw_job;
use crate::layouts::{MW_BYTES, mw_layout};
use crate::requests::{mw_request, mw_status, report};
use crate::seats::enter;
use crate::session::Session;

/// In place of a rank to receive from, probe, take completions of or flush: any, or all.
pub const MW_ANY_RANK: u32 = u32::MAX;

/// The 60 match bits that are the caller's. As a mask to ignore, it accepts every message.
pub const MW_ALL_BITS: u64 = 0x0fff_ffff_ffff_ffff;

/// When a send completes.
pub type mw_mode = i32;
/// Once its buffer may be reused, which can be before or after a receive matches.
pub const MW_STANDARD: mw_mode = 0;
/// Only once a receive or a matched probe has taken the message.
pub const MW_SYNCHRONOUS: mw_mode = 1;
/// As `MW_STANDARD`, and the caller promises that the receive is already posted.
pub const MW_READY: mw_mode = 2;

/// A message that a matched probe has taken, for `mw_mrecv` or `mw_imrecv`.
pub type mw_message = u64;

impl Session {
    #[inline(always)]
    fn address(&self, to: u32, bits: u64, mode: mw_mode) -> Result<(Rank, MatchBits, SendMode)> {
        let mode = match mode {
            MW_STANDARD => SendMode::Standard,
            MW_SYNCHRONOUS => SendMode::Synchronous,
            MW_READY => SendMode::Ready,
            _ => return Err(unknown("mw_mode", mode)),
        };
        Ok((self.rank(to)?, MatchBits::new(bits)?, mode))
    }

    #[inline(always)]
    fn pattern(&self, from: u32, bits: u64, ignore: u64) -> Result<Pattern> {
        let pattern = Pattern::new(MatchBits::new(bits)?, ignore);
        Ok(if from == MW_ANY_RANK { pattern } else { pattern.sent_by(self.rank(from)?.into()) })
    }

    /// # Safety
    ///
    /// As for [`mw_imrecv`].
    unsafe fn start_matched(
        &mut self,
        message: Option<&mut mw_message>,
        buffer: *mut c_void,
        count: usize,
        layout: mw_layout,
    ) -> Result<Request> {
        // SAFETY: the caller's promise. It is checked first, so that a refusal keeps the message.
        let buffer = unsafe { self.layouts.incoming(buffer, count, layout) }?;
        let message = self.messages.take(required(message, "message")?)?;
        Ok(self.raw.start_matched_recv(message, buffer)?)
    }

    fn keep_message(
        &mut self,
        (message, found): (Message, Status),
        status: Out<mw_status>,
    ) -> mw_message {
        offer(status, found.into());
        self.messages.insert(message)
    }
}

/// As [`enter`], with a copy of the body for the usual layout and mode, from which the compiler drops
/// all that the others need.
#[inline(always)]
fn enter_specialised(
    job: mw_job,
    layout: mw_layout,
    mode: mw_mode,
    body: impl FnOnce(&mut Session, mw_layout, mw_mode) -> Result,
) -> mw_error {
    enter(
        job,
        #[inline(always)]
        |session| match (layout, mode) {
            (MW_BYTES, MW_STANDARD) => body(session, MW_BYTES, MW_STANDARD),
            _ => {
                hint::cold_path();
                body(session, layout, mode)
            }
        },
    )
}

/// Sends `count` elements of `layout` to a rank, and returns once `data` may be reused. `bits` may
/// have any of `MW_ALL_BITS`. Messages from one rank that match one receive arrive in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_send(
    job: mw_job,
    to: u32,
    bits: u64,
    data: *const c_void,
    count: usize,
    layout: mw_layout,
    mode: mw_mode,
) -> mw_error {
    enter_specialised(
        job,
        layout,
        mode,
        #[inline(always)]
        |session, layout, mode| {
            let (to, bits, mode) = session.address(to, bits, mode)?;
            // SAFETY: the caller's promise.
            let data = unsafe { session.layouts.outgoing(data, count, layout) }?;
            Ok(session.raw.send(to, bits, data, mode)?)
        },
    )
}

/// Starts a `mw_send`. `data` must stay unchanged until the request has been ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_isend(
    job: mw_job,
    to: u32,
    bits: u64,
    data: *const c_void,
    count: usize,
    layout: mw_layout,
    mode: mw_mode,
    request: Option<&mut MaybeUninit<mw_request>>,
) -> mw_error {
    enter_specialised(
        job,
        layout,
        mode,
        #[inline(always)]
        |session, layout, mode| {
            let request = required(request, "request")?;
            let (to, bits, mode) = session.address(to, bits, mode)?;
            // SAFETY: the caller's promise.
            let data = unsafe { session.layouts.outgoing(data, count, layout) }?;
            request.write(session.raw.start_send(to, bits, data, mode)?.0);
            Ok(())
        },
    )
}

/// Receives the earliest message from a rank, or `MW_ANY_RANK`, for which
/// `((its bits ^ bits) & ~ignore) == 0`. One that is longer than `count` elements fills them, and is
/// `MW_ERROR_TRUNCATED` with its full length in the status. `status` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_recv(
    job: mw_job,
    from: u32,
    bits: u64,
    ignore: u64,
    buffer: *mut c_void,
    count: usize,
    layout: mw_layout,
    status: Option<&mut MaybeUninit<mw_status>>,
) -> mw_error {
    enter_specialised(
        job,
        layout,
        MW_STANDARD,
        #[inline(always)]
        |session, layout, _| {
            let pattern = session.pattern(from, bits, ignore)?;
            // SAFETY: the caller's promise.
            let buffer = unsafe { session.layouts.incoming(buffer, count, layout) }?;
            Ok(report(session.raw.recv(pattern, buffer).map(Some), status)?)
        },
    )
}

/// Starts a `mw_recv`. `buffer` must be left alone until the request has been ended. A message takes
/// the earliest started receive that it matches.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_irecv(
    job: mw_job,
    from: u32,
    bits: u64,
    ignore: u64,
    buffer: *mut c_void,
    count: usize,
    layout: mw_layout,
    request: Option<&mut MaybeUninit<mw_request>>,
) -> mw_error {
    enter_specialised(
        job,
        layout,
        MW_STANDARD,
        #[inline(always)]
        |session, layout, _| {
            let request = required(request, "request")?;
            let pattern = session.pattern(from, bits, ignore)?;
            // SAFETY: the caller's promise.
            let buffer = unsafe { session.layouts.incoming(buffer, count, layout) }?;
            request.write(session.raw.start_recv(pattern, buffer)?.0);
            Ok(())
        },
    )
}

/// Waits for the message that `mw_recv` would take, and describes it. `status` may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn mw_probe(
    job: mw_job,
    from: u32,
    bits: u64,
    ignore: u64,
    status: Option<&mut MaybeUninit<mw_status>>,
) -> mw_error {
    enter(job, |session| {
        offer(status, session.raw.probe(session.pattern(from, bits, ignore)?)?.into());
        Ok(())
    })
}

/// As `mw_probe`, without waiting. The status is stored only if there is a message.
#[unsafe(no_mangle)]
pub extern "C" fn mw_iprobe(
    job: mw_job,
    from: u32,
    bits: u64,
    ignore: u64,
    found: Option<&mut MaybeUninit<bool>>,
    status: Option<&mut MaybeUninit<mw_status>>,
) -> mw_error {
    enter(job, |session| {
        let found = required(found, "found")?.write(false);
        if let Some(message) = session.raw.try_probe(session.pattern(from, bits, ignore)?)? {
            *found = true;
            offer(status, message.into());
        }
        Ok(())
    })
}

/// As `mw_probe`, and takes the message, so that no other receive can.
#[unsafe(no_mangle)]
pub extern "C" fn mw_mprobe(
    job: mw_job,
    from: u32,
    bits: u64,
    ignore: u64,
    message: Option<&mut MaybeUninit<mw_message>>,
    status: Option<&mut MaybeUninit<mw_status>>,
) -> mw_error {
    enter(job, |session| {
        let message = required(message, "message")?;
        let found = session.raw.matched_probe(session.pattern(from, bits, ignore)?)?;
        message.write(session.keep_message(found, status));
        Ok(())
    })
}

/// As `mw_mprobe`, without waiting. If there is no message, it gives `MW_NULL` and no status.
#[unsafe(no_mangle)]
pub extern "C" fn mw_improbe(
    job: mw_job,
    from: u32,
    bits: u64,
    ignore: u64,
    message: Option<&mut MaybeUninit<mw_message>>,
    status: Option<&mut MaybeUninit<mw_status>>,
) -> mw_error {
    enter(job, |session| {
        let message = required(message, "message")?;
        let found = session.raw.try_matched_probe(session.pattern(from, bits, ignore)?)?;
        message.write(found.map_or(MW_NULL, |found| session.keep_message(found, status)));
        Ok(())
    })
}

/// Receives a message that a matched probe took, with no timeout, and frees its handle. `status` may
/// be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_mrecv(
    job: mw_job,
    message: Option<&mut mw_message>,
    buffer: *mut c_void,
    count: usize,
    layout: mw_layout,
    status: Option<&mut MaybeUninit<mw_status>>,
) -> mw_error {
    enter(job, |session| {
        // SAFETY: the caller's promise.
        let request = unsafe { session.start_matched(message, buffer, count, layout) }?;
        session.finish(&mut { request.0 }, status)
    })
}

/// Starts a `mw_mrecv`. `buffer` must be left alone until the request has been ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_imrecv(
    job: mw_job,
    message: Option<&mut mw_message>,
    buffer: *mut c_void,
    count: usize,
    layout: mw_layout,
    request: Option<&mut MaybeUninit<mw_request>>,
) -> mw_error {
    enter(job, |session| {
        let request = required(request, "request")?;
        // SAFETY: the caller's promise.
        let started = unsafe { session.start_matched(message, buffer, count, layout) }?;
        request.write(started.0);
        Ok(())
    })
}
