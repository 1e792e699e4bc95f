//! Runs one blocking collective on the transport.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::{AtomicI32, Ordering};
use std::task::Poll;

use matchwire_collectives::{Buffers, Call, Error, GroupOptions, Result};
use mtl_core::Status;

use super::Module;
use crate::ompi::{self, Communicator, SUCCESS};
use crate::running::{self, Adapter, with};
use crate::transport::{Code, Transport};

/// Where ranks take turns on the cores, each chunk costs turns, and nothing overlaps.
const CROWDED_CHUNK: usize = 1 << 20;

/// No error class has this number.
const PENDING: Code = Code::MIN;

/// # Safety
///
/// The buffers must be the program's, for this call.
#[inline(always)]
pub unsafe fn run<A: Adapter>(
    comm: &Communicator,
    module: &Module,
    call: &Call<'_>,
    buffers: Buffers,
) -> c_int {
    let outcome = AtomicI32::new(PENDING);
    let id = ptr::from_ref(&outcome).expose_provenance() as u64;
    let started = with(|Transport { channels, collectives, endpoint, .. }| {
        let channel = channels.of(comm);
        if channel.group.is_none() {
            // MPI has no call on which members may disagree, and ends the job when one dies.
            let context = Some(channel.context.0);
            let mut options = GroupOptions { context, roll_call: false, ..GroupOptions::default() };
            if module.is_crowded {
                options.chunk = CROWDED_CHUNK;
            }
            channel.group = Some(collectives.group(&Vec::from_iter(channel.peers()), options)?);
        }
        let group = channel.group.as_ref().expect("it has been made");
        // SAFETY: the caller's promise, and this function waits for the collective to report.
        unsafe { collectives.start(endpoint, group, call, buffers, id) }
    });
    if let Poll::Ready(result) = started {
        return result.map_or_else(code, |()| SUCCESS);
    }
    running::wait_until::<A>(|| outcome.load(Ordering::Acquire) != PENDING);
    outcome.into_inner()
}

/// Takes the completion of a collective's request, on whichever thread has met it.
#[inline(never)]
pub fn resume(transport: &mut Transport, own: u64, result: mtl_core::Result<Status>) {
    transport.collectives.complete(&mut transport.endpoint, own, result);
    while let Some((id, result)) = transport.collectives.finished() {
        report(id, result);
    }
}

#[inline(always)]
fn report(id: u64, result: Result<()>) {
    // SAFETY: an id is the address of the outcome in `run`, which waits for this store.
    let outcome = unsafe { &*ptr::with_exposed_provenance::<AtomicI32>(id as usize) };
    outcome.store(result.map_or_else(code, |()| SUCCESS), Ordering::Release);
}

#[cold]
fn code(error: Error) -> Code {
    crate::complain(error);
    ompi::ERR_OTHER
}
