//! The functions that the `cm` PML calls.
//!
//! Their pointers are valid for the call, and MPI lends a request and its buffer until the request
//! completes. Completing one can run code that calls back in, so it is done outside `with`.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{ptr, slice};

use matchwire::Backoff;
use mtl_core::{
    BitLayout, Completion, Error, Message, Mtl, Progress, RequestId, SendMode, Started, Status,
    Token,
};

use crate::complain;
use crate::exclusive::Exclusive;
use crate::ompi::{
    self, Communicator, Convertor, MpiMessage, MtlModule, MtlRequest, Proc, ProcName, SUCCESS, cm,
};
use crate::transport::{Code, Transport, code};

/// The most steps of progress for one call from Open MPI, which has other work too.
const STEPS: usize = 256;

pub const MODULE: MtlModule = MtlModule {
    max_context: 0,
    max_tag: c_int::MAX,
    request_size: MtlRequest::OUR_SIZE,
    flags: ompi::REQUIRE_WORLD,
    add_procs,
    del_procs,
    finalize,
    send,
    isend,
    irecv,
    iprobe,
    imrecv,
    improbe,
    cancel,
    add_comm,
    del_comm,
};

type Module = *mut MtlModule;

static TRANSPORT: Exclusive<Option<Transport>> = Exclusive::new(None);

#[inline(always)]
fn with<R>(body: impl FnOnce(&mut Transport) -> R) -> R {
    // SAFETY: only Open MPI calls this module, and no body calls Open MPI's progress or a callback.
    unsafe { TRANSPORT.with(|running| body(running.as_mut().expect("MPI is initialised"))) }
}

/// A token is the address of its request, whose lowest bit tells what kind it is.
const SEND: u64 = 1;

#[inline]
fn token(request: *mut MtlRequest, kind: u64) -> Token {
    Token(request.expose_provenance() as u64 | kind)
}

pub fn start(threaded: bool) -> Result<BitLayout, Box<dyn std::error::Error>> {
    let transport = Transport::open()?;
    let layout = transport.procs.layout;
    TRANSPORT.set_threaded(threaded);
    // SAFETY: `MPI_Init` runs on one thread.
    unsafe { TRANSPORT.with(|running| *running = Some(transport)) };
    ompi::register_progress(progress);
    Ok(layout)
}

extern "C" fn finalize(_: Module) -> c_int {
    ompi::unregister_progress(progress);
    // SAFETY: `MPI_Finalize` runs on one thread.
    if let Some(transport) = unsafe { TRANSPORT.with(Option::take) } {
        transport.close();
    }
    SUCCESS
}

/// Addresses are fetched with the transport released, because fetching can wait for the launcher.
fn add_all(names: impl Iterator<Item = ProcName>) -> c_int {
    let unknown: Vec<_> =
        with(|transport| names.filter(|&name| !transport.procs.knows(name)).collect());
    let added = unknown.into_iter().try_for_each(|name| {
        let published = ompi::fetch(name)?;
        with(|transport| transport.procs.add(&mut transport.endpoint, name, &published))
    });
    added.map_err(complain).map_or(ompi::ERROR, |()| SUCCESS)
}

unsafe extern "C" fn add_procs(_: Module, count: usize, procs: *const &Proc) -> c_int {
    // SAFETY: Open MPI passes an array of `count`, which may be null if that is zero.
    let procs = if count == 0 { &[] } else { unsafe { slice::from_raw_parts(procs, count) } };
    add_all(procs.iter().map(|process| process.name))
}

/// Open MPI calls this only just before `finalize`, which still has sends to deliver.
extern "C" fn del_procs(_: Module, _: usize, _: *const &Proc) -> c_int {
    SUCCESS
}

/// A communicator can hold processes that `add_procs` never saw, met through a third job.
extern "C" fn add_comm(_: Module, comm: &Communicator) -> c_int {
    if let Err(reason) = comm.check(with(|transport| transport.procs.layout.ranks())) {
        complain(reason);
        return ompi::ERROR;
    }
    add_all(comm.members())
}

extern "C" fn del_comm(_: Module, _: &Communicator) -> c_int {
    SUCCESS
}

/// Stands in for Open MPI's request while a blocking send waits.
#[repr(C)]
struct BlockedSend {
    request: MtlRequest,
    done: AtomicBool,
}

unsafe extern "C" fn send(
    _: Module,
    comm: &Communicator,
    to: c_int,
    tag: c_int,
    convertor: &Convertor,
    mode: c_int,
) -> c_int {
    let mut blocked = MaybeUninit::<BlockedSend>::uninit();
    let mut mpi_request = MaybeUninit::<ompi::Request>::uninit();
    let (blocked, mpi_request) = (blocked.as_mut_ptr(), mpi_request.as_mut_ptr());
    let pending = with(|transport| {
        // SAFETY: this function returns only once the send has completed.
        let data = unsafe { transport.send_buf(convertor) }?;
        let started = transport.isend(
            comm,
            to,
            tag,
            data,
            ompi::send_mode(mode),
            token(blocked.cast(), SEND),
        );
        let pending = matches!(started.map_err(code)?, Started::Pending(_));
        if pending {
            // SAFETY: a local, which no other thread can learn of until the transport is released.
            unsafe {
                blocked.write(BlockedSend {
                    request: MtlRequest::new(mpi_request, unblock),
                    done: false.into(),
                })
            };
        }
        Ok(pending)
    });
    match pending {
        Ok(false) => SUCCESS,
        // SAFETY: `blocked` was written, and the error is written before `done` is.
        Ok(true) => unsafe {
            while !(*blocked).done.load(Ordering::Acquire) {
                ompi::progress();
            }
            (*mpi_request).status.error
        },
        Err(code) => code,
    }
}

unsafe extern "C" fn unblock(request: *mut MtlRequest) {
    // SAFETY: the request is the first field of a `BlockedSend`, which waits for this store.
    unsafe { (*request.cast::<BlockedSend>()).done.store(true, Ordering::Release) };
}

unsafe extern "C" fn isend(
    _: Module,
    comm: &Communicator,
    to: c_int,
    tag: c_int,
    convertor: *const Convertor,
    mode: c_int,
    _blocking: bool,
    request: *mut MtlRequest,
) -> c_int {
    if mode == ompi::SEND_BUFFERED {
        // SAFETY: these are the arguments of a buffered `isend`.
        return unsafe { send_buffered(comm, to, tag, convertor, request) };
    }
    let pending = with(|transport| {
        // SAFETY: MPI lends the buffer and the request until the request completes.
        unsafe {
            let data = transport.send_buf(&*convertor)?;
            let started =
                transport.isend(comm, to, tag, data, ompi::send_mode(mode), token(request, SEND));
            let pending = matches!(started.map_err(code)?, Started::Pending(_));
            cm::begin_send(request, pending && TRANSPORT.is_threaded());
            Ok(pending)
        }
    });
    if pending == Ok(false) {
        // SAFETY: the request was begun, and is completed once.
        unsafe { cm::complete_send(request, SUCCESS) };
    }
    pending.err().unwrap_or(SUCCESS)
}

/// Completes at once, and sends from a copy: `cm` mishandles a buffered send that is still in
/// flight when it is restarted, or when another thread completes it.
#[cold]
unsafe fn send_buffered(
    comm: &Communicator,
    to: c_int,
    tag: c_int,
    convertor: *const Convertor,
    request: *mut MtlRequest,
) -> c_int {
    let sent = with(|transport| {
        // SAFETY: the buffer is needed only for the copy.
        let data =
            unsafe { transport.send_buf(&*convertor) }?.try_to_owned().ok_or(ompi::ERR_NO_MEM)?;
        transport
            .isend(comm, to, tag, data, SendMode::Standard, token(ptr::null_mut(), SEND))
            .map_err(code)
    });
    if sent.is_ok() {
        // SAFETY: the request is a buffered send's, and is completed once.
        unsafe {
            cm::rewind_buffered(request);
            cm::begin_send(request, false);
            cm::complete_send(request, SUCCESS);
        }
    }
    sent.err().unwrap_or(SUCCESS)
}

/// Records how a receive was started. Returns whether it has already ended.
#[inline(always)]
unsafe fn record_start(
    transport: &Transport,
    request: *mut MtlRequest,
    started: mtl_core::Result<Started>,
) -> bool {
    let outcome = match started {
        Ok(Started::Pending(id)) => {
            // SAFETY: the caller's request, which no completion can reach while we hold the transport.
            unsafe { (*request).id = id.0 };
            return false;
        }
        Ok(Started::Done(status)) => Ok(status),
        Err(error) => Err(error),
    };
    // SAFETY: as above.
    unsafe { record_end(transport, request, outcome) };
    true
}

/// Fills in a receive's status.
#[inline(always)]
unsafe fn record_end(
    transport: &Transport,
    request: *mut MtlRequest,
    outcome: mtl_core::Result<Status>,
) {
    // SAFETY: the status is ours until the request is completed.
    let out = unsafe { &mut (*(*request).mpi).status };
    match outcome {
        Ok(status) => transport.describe(status, out),
        Err(error) => record_failure(transport, error, out),
    }
}

#[cold]
fn record_failure(transport: &Transport, error: Error, out: &mut ompi::Status) {
    (out.source, out.len) = (ompi::ANY_SOURCE, 0);
    if let Error::Truncated { status, capacity } = error {
        transport.describe(Status { len: capacity, ..status }, out);
    }
    if error == Error::Cancelled {
        out.cancelled = 1;
    } else {
        out.error = code(error);
    }
}

/// Completes a receive that ended as it was started.
#[inline(always)]
unsafe fn conclude(request: *mut MtlRequest, ended: Result<bool, Code>) -> c_int {
    if ended == Ok(true) {
        // SAFETY: its status is filled in, and no completion will follow.
        unsafe { MtlRequest::complete(request) };
    }
    ended.err().unwrap_or(SUCCESS)
}

unsafe extern "C" fn irecv(
    _: Module,
    comm: &Communicator,
    from: c_int,
    tag: c_int,
    convertor: *const Convertor,
    request: *mut MtlRequest,
) -> c_int {
    // SAFETY: MPI lends the buffer and the request until the request completes.
    unsafe {
        let ended = with(|transport| {
            let buffer = transport.recv_buf(&*convertor)?;
            let started = transport.irecv(comm, from, tag, buffer, token(request, 0));
            Ok(record_start(transport, request, started))
        });
        conclude(request, ended)
    }
}

unsafe extern "C" fn imrecv(
    _: Module,
    convertor: *const Convertor,
    message: &mut *mut MpiMessage,
    request: *mut MtlRequest,
) -> c_int {
    // SAFETY: as in `irecv`, and the message came from `improbe`.
    unsafe {
        let ended = with(|transport| {
            let buffer = transport.recv_buf(&*convertor)?;
            let started =
                transport.imrecv(Message(MpiMessage::consume(message)), buffer, token(request, 0));
            Ok(record_start(transport, request, started))
        });
        conclude(request, ended)
    }
}

/// Runs a probe that gives a status and something more. When it finds nothing, other requests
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
    if *found == 0 {
        ompi::progress();
    }
    value
}

extern "C" fn iprobe(
    _: Module,
    comm: &Communicator,
    from: c_int,
    tag: c_int,
    found: &mut c_int,
    out: Option<&mut ompi::Status>,
) -> c_int {
    let search = |transport: &mut Transport| {
        Ok(transport
            .endpoint
            .iprobe(transport.pattern(comm, from, tag)?)?
            .map(|status| ((), status)))
    };
    probe(found, out, search).err().unwrap_or(SUCCESS)
}

extern "C" fn improbe(
    _: Module,
    comm: &Communicator,
    from: c_int,
    tag: c_int,
    found: &mut c_int,
    message: &mut *mut MpiMessage,
    out: Option<&mut ompi::Status>,
) -> c_int {
    let search = |transport: &mut Transport| {
        let taken = transport.endpoint.improbe(transport.pattern(comm, from, tag)?)?;
        Ok(taken.map(|(Message(handle), status)| {
            let source = transport.procs.layout.source(status.bits).0.cast_signed();
            (MpiMessage::create(comm, source, status.len, handle), status)
        }))
    };
    let taken = probe(found, out, search);
    *message = taken.ok().flatten().unwrap_or_else(MpiMessage::null);
    taken.err().unwrap_or(SUCCESS)
}

/// A send is never cancelled, which MPI allows.
unsafe extern "C" fn cancel(_: Module, request: *mut MtlRequest, _: c_int) -> c_int {
    // SAFETY: the caller holds the request. If it is an active receive, `id` has been written.
    with(|transport| unsafe {
        if cm::is_active_receive(request) {
            transport.endpoint.cancel(RequestId((*request).id));
        }
    });
    // `MPI_Test` looks at a request before it makes progress.
    progress();
    SUCCESS
}

/// What is left to do after a step of progress, once the transport is released.
enum Step {
    Received(*mut MtlRequest),
    Sent(*mut MtlRequest, Code),
    Moved,
    Idle,
}

#[inline(always)]
fn step(transport: &mut Transport) -> Step {
    let Completion { token: Token(token), result } = match transport.progress() {
        Progress::Completed(completion) => completion,
        Progress::Moved => return Step::Moved,
        Progress::Idle => return Step::Idle,
    };
    let request = ptr::with_exposed_provenance_mut::<MtlRequest>((token & !SEND) as usize);
    if token & SEND == 0 {
        // SAFETY: the token was made from a receive, which is lent until it is completed.
        unsafe { record_end(transport, request, result) };
        return Step::Received(request);
    }
    let code = result.map_or_else(code, |_| SUCCESS);
    // A buffered send has been completed already.
    if request.is_null() { Step::Moved } else { Step::Sent(request, code) }
}

/// Called in all of Open MPI's waits. Returns whether there was anything to do.
extern "C" fn progress() -> c_int {
    for steps in 0..STEPS {
        let (step, expects_more, is_time_to_yield) = with(|transport| {
            let step = step(transport);
            let is_time_to_yield = transport.note_poll(steps == 0 && matches!(step, Step::Idle));
            (step, transport.has_pending(), is_time_to_yield)
        });
        match step {
            // SAFETY: each token comes back once.
            Step::Received(request) => unsafe { MtlRequest::complete(request) },
            // SAFETY: as above.
            Step::Sent(request, code) => unsafe { cm::complete_send(request, code) },
            Step::Moved => continue,
            Step::Idle => {
                if is_time_to_yield && !ompi::yields_when_idle() {
                    Backoff::give_way();
                }
                return (steps > 0).into();
            }
        }
        // With nothing pending, the program may be about to post the receive for the next frame.
        if !expects_more {
            break;
        }
    }
    1
}
