//! The process's one transport, and what the components all do with it.
//!
//! Completing a request can run code that calls back in, so that is done outside [`with`].

mod progress;

use std::ffi::c_int;
use std::slice;

use mtl_core::{BitLayout, Completion, Message, Mtl, RequestId, Status};

pub use self::progress::{progress, wait_unless, wait_until};
use crate::complain;
use crate::exclusive::Exclusive;
use crate::ompi::{self, Communicator, MpiMessage, Proc, ProcName, SUCCESS};
use crate::procs::Procs;
use crate::transport::{Code, Transport, code};

static TRANSPORT: Exclusive<Option<Transport>> = Exclusive::new(None);

/// `body` must not call Open MPI's progress, nor anything that runs a callback or a destructor.
#[inline(always)]
pub fn with<R>(body: impl FnOnce(&mut Transport) -> R) -> R {
    // SAFETY: only Open MPI calls into the plug-in, and no body leads back here.
    unsafe {
        TRANSPORT.with(
            #[inline(always)]
            |running| body(running.as_mut().expect("MPI is initialised")),
        )
    }
}

/// Whether another thread can be in the plug-in.
#[inline]
pub fn is_threaded() -> bool {
    TRANSPORT.is_threaded()
}

/// Whether the caller is the thread that initialised MPI, or no other can be in the plug-in.
#[inline(always)]
pub fn is_first_thread() -> bool {
    TRANSPORT.is_first_thread()
}

/// Whether Open MPI has chosen the PML or the MTL.
pub fn is_running() -> bool {
    // SAFETY: as in `with`.
    unsafe { TRANSPORT.with(|running| running.is_some()) }
}

/// How a component completes its requests. A value is what is left to do once the transport is
/// released.
pub trait Adapter: Sized {
    const NAME: &'static str;

    /// # Safety
    ///
    /// The completion must be of a request that this adapter started.
    unsafe fn record(transport: &mut Transport, completion: Completion) -> Option<Self>;

    /// # Safety
    ///
    /// `rest` must come from `record`.
    unsafe fn finish(rest: Self);
}

/// Both components may be started before Open MPI chooses one, so the transport counts its users.
pub fn start<A: Adapter>(threaded: bool) -> Result<BitLayout, Box<dyn std::error::Error>> {
    TRANSPORT.set_threaded(threaded);
    let start = |running: &mut Option<Transport>| {
        let transport = match running {
            Some(transport) => transport,
            None => running.insert(Transport::open()?),
        };
        transport.users.push(A::NAME);
        ompi::register_progress(progress::<A>);
        Ok(transport.procs.layout)
    };
    // SAFETY: `MPI_Init` runs on one thread.
    unsafe { TRANSPORT.with(start) }
}

pub fn stop<A: Adapter>() -> c_int {
    ompi::unregister_progress(progress::<A>);
    let leave = |transport: &mut Transport| {
        transport.users.retain(|&user| user != A::NAME);
        transport.users.is_empty()
    };
    // SAFETY: `MPI_Init` and `MPI_Finalize` run on one thread.
    if let Some(transport) = unsafe { TRANSPORT.with(|running| running.take_if(leave)) } {
        transport.close();
    }
    SUCCESS
}

/// Addresses are fetched with the transport released, because fetching can wait for the launcher.
fn add_all(names: impl Iterator<Item = ProcName>) -> Result<(), String> {
    let unknown: Vec<_> =
        with(|transport| names.filter(|&name| !transport.procs.knows(name)).collect());
    unknown.into_iter().try_for_each(|name| {
        let published = Procs::fetch(name)?;
        with(|transport| transport.procs.add(&mut transport.endpoint, name, &published))
    })
}

fn report(added: Result<(), String>) -> c_int {
    added.map_err(complain).map_or(ompi::ERROR, |()| SUCCESS)
}

/// # Safety
///
/// `procs` must be an array of `count`, or `count` zero.
pub unsafe extern "C" fn add_procs(procs: *const &Proc, count: usize) -> c_int {
    // SAFETY: the caller's promise.
    let procs = if count == 0 { &[] } else { unsafe { slice::from_raw_parts(procs, count) } };
    report(add_all(procs.iter().map(|process| process.name)))
}

/// A communicator can hold processes that `add_procs` never saw, met through a third job.
pub extern "C" fn add_comm(comm: &Communicator) -> c_int {
    // If one of 5.0's sessions has started us, `MPI_Init` can still raise the thread level. It adds
    // the world afterwards, before any other thread may call.
    if !is_threaded() && ompi::allows_threads() {
        TRANSPORT.set_threaded(true);
    }
    let add_channel = |transport: &mut Transport| {
        let peers = comm.remotes().map(|name| transport.procs.peer(name)).collect();
        transport.channels.add(comm, peers);
    };
    report(
        comm.check(with(|transport| transport.procs.layout.ranks()))
            .and_then(|()| add_all(comm.members()))
            .map(|()| with(add_channel)),
    )
}

pub extern "C" fn del_comm(comm: &Communicator) -> c_int {
    with(|transport| transport.discard(comm)).map_or_else(code, |()| SUCCESS)
}

/// Runs a probe that gives a status and something more. Other requests then
/// get their turn, since a program may wait for them by probing alone.
fn probe<T>(
    found: &mut c_int,
    out: Option<&mut ompi::Status>,
    search: impl FnOnce(&mut Transport) -> mtl_core::Result<Option<(T, Status)>>,
) -> Result<Option<T>, Code> {
    let value = with(|transport| {
        let Some((value, status)) = search(transport).map_err(code)? else { return Ok(None) };
        if let Some(out) = out {
            transport.describe(status, out);
        }
        Ok(Some(value))
    });
    *found = matches!(value, Ok(Some(_))).into();
    if *found == 0 || with(|transport| transport.has_pending()) {
        ompi::progress();
    }
    value
}

pub extern "C" fn iprobe(
    from: c_int,
    tag: c_int,
    comm: &Communicator,
    found: &mut c_int,
    out: Option<&mut ompi::Status>,
) -> c_int {
    let search = |transport: &mut Transport| {
        let pattern = transport.pattern(comm, from, tag)?;
        Ok(transport.endpoint.iprobe(pattern)?.map(|status| ((), status)))
    };
    probe(found, out, search).err().unwrap_or(SUCCESS)
}

pub extern "C" fn improbe(
    from: c_int,
    tag: c_int,
    comm: &Communicator,
    found: &mut c_int,
    message: &mut *mut MpiMessage,
    out: Option<&mut ompi::Status>,
) -> c_int {
    let search = |transport: &mut Transport| {
        let pattern = transport.pattern(comm, from, tag)?;
        let taken = transport.endpoint.improbe(pattern)?;
        Ok(taken.map(|(Message(handle), status)| {
            let source = transport.procs.layout.source(status.bits).0.cast_signed();
            (MpiMessage::create(comm, source, status.len, handle), status)
        }))
    };
    let taken = probe(found, out, search);
    *message = taken.ok().flatten().unwrap_or_else(MpiMessage::null);
    taken.err().unwrap_or(SUCCESS)
}

/// Follows a send that is pending. A program that frees such requests may never wait for any.
#[cold]
pub fn reap<A: Adapter>() {
    if with(|transport| transport.has_piled_up()) {
        progress::<A>();
    }
}

/// Cancels what `pending` gives, which runs with the transport held.
pub fn cancel<A: Adapter>(pending: impl FnOnce() -> Option<RequestId>) -> c_int {
    // Before, so that a loop of posting and cancelling gets its message in the end.
    progress::<A>();
    with(|transport| pending().map(|request| transport.endpoint.cancel(request)));
    // After, because `MPI_Test` looks at a request before it makes progress.
    progress::<A>();
    SUCCESS
}
