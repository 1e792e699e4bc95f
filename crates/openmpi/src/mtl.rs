//! The functions that the `cm` PML calls.
//!
//! Their pointers are valid for the call, and MPI lends a request and its buffer until the request
//! completes.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

use mtl_core::{Completion, Message, RequestId, SendMode, Started, Token};

use crate::ompi::{
    self, Communicator, Convertor, MpiMessage, MtlModule, MtlRequest, Proc, SUCCESS, cm,
};
use crate::running::{self, Adapter, with};
use crate::transport::{Code, Transport, code};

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

/// A token is the address of its request, with this bit set for a send.
const SEND: u64 = 1;

#[inline]
fn token(request: *mut MtlRequest, kind: u64) -> Token {
    Token(request.expose_provenance() as u64 | kind)
}

/// A request whose callback is due.
pub enum Ended {
    Receive(*mut MtlRequest),
    Send(*mut MtlRequest, Code),
}

impl Adapter for Ended {
    const NAME: &str = "mtl";

    #[inline(always)]
    unsafe fn record(
        transport: &mut Transport,
        Completion { token: Token(token), result }: Completion,
    ) -> Option<Self> {
        let request = ptr::with_exposed_provenance_mut::<MtlRequest>((token & !SEND) as usize);
        if token & SEND == 0 {
            // SAFETY: the token was made from a receive, whose status is ours until it is completed.
            transport.conclude(result, unsafe { &mut (*(*request).mpi).status });
            return Some(Self::Receive(request));
        }
        // A buffered send has been completed already.
        Some(Self::Send(request, result.map_or_else(code, |_| SUCCESS)))
            .filter(|_| !request.is_null())
    }

    #[inline(always)]
    unsafe fn finish(rest: Self) {
        // SAFETY: each token comes back once.
        unsafe {
            match rest {
                Self::Receive(request) => MtlRequest::complete(request),
                Self::Send(request, code) => cm::complete_send(request, code),
            }
        }
    }
}

extern "C" fn finalize(_: Module) -> c_int {
    running::stop::<Ended>()
}

unsafe extern "C" fn add_procs(_: Module, count: usize, procs: *const &Proc) -> c_int {
    // SAFETY: Open MPI passes an array of `count`.
    unsafe { running::add_procs(procs, count) }
}

/// Open MPI calls this only just before `finalize`, which still has sends to deliver.
extern "C" fn del_procs(_: Module, _: usize, _: *const &Proc) -> c_int {
    SUCCESS
}

extern "C" fn add_comm(_: Module, comm: &Communicator) -> c_int {
    running::add_comm(comm)
}

extern "C" fn del_comm(_: Module, comm: &Communicator) -> c_int {
    running::del_comm(comm)
}

extern "C" fn iprobe(
    _: Module,
    comm: &Communicator,
    from: c_int,
    tag: c_int,
    found: &mut c_int,
    out: Option<&mut ompi::Status>,
) -> c_int {
    running::iprobe(from, tag, comm, found, out)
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
    running::improbe(from, tag, comm, found, message, out)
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
        let data = unsafe { transport.buffer(convertor.memory())?.for_send() };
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
            running::wait_until::<Ended>(|| (*blocked).done.load(Ordering::Acquire));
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
            let data = transport.buffer((*convertor).memory())?.for_send();
            let started =
                transport.isend(comm, to, tag, data, ompi::send_mode(mode), token(request, SEND));
            let pending = matches!(started.map_err(code)?, Started::Pending(_));
            cm::begin_send(request, pending && running::is_threaded());
            Ok(pending)
        }
    });
    if pending == Ok(false) {
        // SAFETY: the request was begun, and is completed once.
        unsafe { cm::complete_send(request, SUCCESS) };
    } else {
        running::reap::<Ended>();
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
        let data = unsafe { transport.buffer((*convertor).memory())?.for_send() }
            .try_to_owned()
            .ok_or(ompi::ERR_NO_MEM)?;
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
    if let Ok(Started::Pending(_)) = sent {
        // The program will not wait for it, so it must not be left for a batch.
        running::progress::<Ended>();
    }
    sent.err().unwrap_or(SUCCESS)
}

/// Starts a receive, and completes it if it ends at once.
#[inline(always)]
unsafe fn receive(
    convertor: *const Convertor,
    request: *mut MtlRequest,
    start: impl FnOnce(&mut Transport, mtl_core::RecvBuf, Token) -> mtl_core::Result<Started>,
) -> c_int {
    // SAFETY: MPI lends the buffer and the request until the request completes, and no completion
    // can reach the request while we hold the transport.
    let ended = with(|transport| unsafe {
        let buffer = transport.buffer((*convertor).memory())?.for_receive();
        let started = start(transport, buffer, token(request, 0));
        let pending = transport.conclude_start(started, &mut (*(*request).mpi).status);
        Ok(pending.map(|id| (*request).id = id.0).is_none())
    });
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
    // SAFETY: these are a receive's arguments.
    unsafe {
        receive(convertor, request, |transport, buffer, token| {
            transport.irecv(comm, from, tag, buffer, token)
        })
    }
}

unsafe extern "C" fn imrecv(
    _: Module,
    convertor: *const Convertor,
    message: &mut *mut MpiMessage,
    request: *mut MtlRequest,
) -> c_int {
    // SAFETY: as in `irecv`; the message came from `improbe`, and `cm` now holds its communicator.
    unsafe {
        receive(convertor, request, |transport, buffer, token| {
            transport.imrecv(Message(MpiMessage::consume(message)), buffer, token)
        })
    }
}

/// A send is never cancelled, which MPI allows.
unsafe extern "C" fn cancel(_: Module, request: *mut MtlRequest, _: c_int) -> c_int {
    // SAFETY: the caller holds the request. If it is an active receive, `id` has been written.
    running::cancel::<Ended>(|| unsafe {
        cm::is_active_receive(request).then(|| RequestId((*request).id))
    })
}
