//! The PML: what MPI's point-to-point functions call, with no layer between.
//!
//! Their pointers are valid for the call, and MPI lends a buffer until its request completes.

mod request;
mod wait;

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::{ptr, slice};

use mtl_core::{Message, RecvBuf, SendBuf, SendMode, Started, Token};

use self::request::{BUFFERED, Request};
pub use self::request::{Pool, Rest};
pub use self::wait::restore_waits;
use self::wait::{wait, wait_and_free};
use crate::ompi::{self, Communicator, Datatype, MpiMessage, PmlModule, Proc, SUCCESS};
use crate::running::{self, Adapter, with};
use crate::transport::{Buffer, Code, Transport, code};

pub fn module<const R: usize, const C: usize>(max_context: u32) -> PmlModule<R, C> {
    PmlModule {
        add_procs: running::add_procs,
        del_procs,
        enable,
        progress: None,
        add_comm: running::add_comm,
        del_comm: running::del_comm,
        revoke: [0; R],
        irecv_init,
        irecv,
        recv,
        isend_init,
        isend,
        send,
        iprobe: running::iprobe,
        probe,
        start,
        improbe: running::improbe,
        mprobe,
        imrecv,
        mrecv,
        dump,
        checkpoint: [0; C],
        max_context,
        max_tag: c_int::MAX,
        flags: ompi::REQUIRE_WORLD,
        transports: 0,
    }
}

type Handle<'a> = &'a mut *mut ompi::Request;
type Out<'a> = Option<&'a mut ompi::Status>;

/// The arguments of a persistent request.
pub struct Operation {
    buffer: Buffer,
    rank: c_int,
    tag: c_int,
    /// `None` for a receive.
    mode: Option<c_int>,
}

/// Open MPI calls this only just before it finalizes us, and sends may still be on their way.
extern "C" fn del_procs(_: *const &Proc, _: usize) -> c_int {
    SUCCESS
}

/// Only the PML that has been chosen is enabled.
extern "C" fn enable(_: bool) -> c_int {
    wait::replace_waits();
    SUCCESS
}

extern "C" fn dump(_: &Communicator, _: c_int) -> c_int {
    ompi::ERROR
}

/// Makes a request active with what `start` does, and completes it if that ends at once.
/// Returns whether it did.
#[inline(always)]
unsafe fn activate(
    transport: &mut Transport,
    request: *mut Request,
    start: impl FnOnce(&mut Transport, Token) -> mtl_core::Result<Started>,
) -> bool {
    let started = start(transport, Request::token(request));
    // SAFETY: the caller's request, which no completion can reach while we hold the transport.
    unsafe {
        (*request).pending = transport.conclude_start(started, &mut (*request).mpi.status);
        (*request).mpi.activate((*request).pending.is_none());
        (*request).pending.is_none()
    }
}

/// Starts a receive with a request from the pool.
#[inline(always)]
unsafe fn start_receive(
    memory: ompi::Memory<'_>,
    comm: &Communicator,
    handle: Handle,
    start: impl FnOnce(&mut Transport, RecvBuf, Token) -> mtl_core::Result<Started>,
) -> c_int {
    // SAFETY: the caller's buffer, and a request that is ours.
    let started = with(|transport| unsafe {
        let (buffer, request) =
            (transport.buffer(memory)?.for_receive(), Request::take(transport, comm));
        activate(transport, request, |transport, token| start(transport, buffer, token));
        *handle = request.cast();
        Ok(())
    });
    started.err().unwrap_or(SUCCESS)
}

unsafe extern "C" fn irecv(
    base: *mut u8,
    count: usize,
    datatype: &Datatype,
    from: c_int,
    tag: c_int,
    comm: &Communicator,
    handle: Handle,
) -> c_int {
    let start =
        |transport: &mut Transport, buffer, token| transport.irecv(comm, from, tag, buffer, token);
    // SAFETY: these are a receive's arguments.
    unsafe { start_receive(datatype.memory(base, count), comm, handle, start) }
}

unsafe extern "C" fn imrecv(
    base: *mut u8,
    count: usize,
    datatype: &Datatype,
    message: &mut *mut MpiMessage,
    handle: Handle,
) -> c_int {
    // SAFETY: as in `irecv`; the message came from `improbe`, and the request holds its communicator.
    unsafe {
        let comm = &*(**message).comm;
        let start = |transport: &mut Transport, buffer, token| {
            transport.imrecv(Message(MpiMessage::consume(message)), buffer, token)
        };
        start_receive(datatype.memory(base, count), comm, handle, start)
    }
}

unsafe extern "C" fn recv(
    base: *mut u8,
    count: usize,
    datatype: &Datatype,
    from: c_int,
    tag: c_int,
    comm: &Communicator,
    out: Out,
) -> c_int {
    let mut place = MaybeUninit::uninit();
    let request = Request::init(&mut place);
    // SAFETY: the buffer and the request stay until `wait` has seen the completion.
    unsafe {
        let started = with(|transport| {
            let buffer = transport.buffer(datatype.memory(base, count))?.for_receive();
            activate(transport, request, |transport, token| {
                transport.irecv(comm, from, tag, buffer, token)
            });
            Ok(())
        });
        started.err().unwrap_or_else(|| wait(request, out))
    }
}

unsafe extern "C" fn mrecv(
    base: *mut u8,
    count: usize,
    datatype: &Datatype,
    message: &mut *mut MpiMessage,
    out: Out,
) -> c_int {
    let mut request = ptr::null_mut();
    // SAFETY: these are a receive's arguments, and the request is ours.
    unsafe {
        match imrecv(base, count, datatype, message, &mut request) {
            SUCCESS => wait_and_free(request.cast(), out),
            code => code,
        }
    }
}

/// Sends from a copy in the buffer that the program attached.
#[cold]
unsafe fn send_buffered(
    buffer: Buffer,
    to: c_int,
    tag: c_int,
    comm: &Communicator,
) -> Result<(), Code> {
    // SAFETY: the caller's buffer is read here, and the copy stays until the send has ended.
    unsafe {
        let data = buffer.for_send();
        let (len, copy) =
            (data.len(), ompi::allocate_attached(data.len()).ok_or(ompi::ERR_BUFFER)?);
        if len > 0 {
            data.piece(0..len).copy_to(slice::from_raw_parts_mut(copy, len));
        }
        let (data, token) =
            (SendBuf::from_raw(copy, len), Token(copy.expose_provenance() as u64 | BUFFERED));
        let started =
            with(|transport| transport.isend(comm, to, tag, data, SendMode::Standard, token));
        if matches!(started, Ok(Started::Pending(_))) {
            // The program will not wait for it, so it must not be left for a batch.
            running::progress::<Rest>();
        } else {
            Rest::finish(Rest::FreeCopy(copy));
        }
        started.map(drop).map_err(code)
    }
}

/// Starts a send. Returns its request, if it has not ended.
#[inline(always)]
unsafe fn start_send(
    memory: ompi::Memory<'_>,
    to: c_int,
    tag: c_int,
    mode: c_int,
    comm: &Communicator,
) -> Result<Option<*mut Request>, Code> {
    if mode == ompi::SEND_BUFFERED {
        // SAFETY: the caller's buffer.
        return unsafe {
            send_buffered(with(|transport| transport.buffer(memory))?, to, tag, comm)
        }
        .map(|()| None);
    }
    // SAFETY: the caller's buffer, and the request that the pool will give next.
    with(
        #[inline(always)]
        |transport| unsafe {
            let (data, token) =
                (transport.buffer(memory)?.for_send(), Request::token(transport.requests.next()));
            let Started::Pending(id) =
                transport.isend(comm, to, tag, data, ompi::send_mode(mode), token).map_err(code)?
            else {
                return Ok(None);
            };
            let request = Request::take(transport, comm);
            activate(transport, request, |_, _| Ok(Started::Pending(id)));
            Ok(Some(request))
        },
    )
}

unsafe extern "C" fn send(
    base: *mut u8,
    count: usize,
    datatype: &Datatype,
    to: c_int,
    tag: c_int,
    mode: c_int,
    comm: &Communicator,
) -> c_int {
    // SAFETY: the buffer stays until `wait` has seen the completion.
    unsafe {
        match start_send(datatype.memory(base, count), to, tag, mode, comm) {
            Ok(None) => SUCCESS,
            Ok(Some(request)) => wait_and_free(request, None),
            Err(code) => code,
        }
    }
}

unsafe extern "C" fn isend(
    base: *mut u8,
    count: usize,
    datatype: &Datatype,
    to: c_int,
    tag: c_int,
    mode: c_int,
    comm: &Communicator,
    handle: Handle,
) -> c_int {
    // SAFETY: these are a send's arguments.
    let started = unsafe { start_send(datatype.memory(base, count), to, tag, mode, comm) };
    if let Ok(Some(_)) = started {
        running::reap::<Rest>();
    }
    let completed = || with(|transport| Request::completed(transport, comm));
    started
        .map(|pending| *handle = pending.unwrap_or_else(completed).cast())
        .err()
        .unwrap_or(SUCCESS)
}

fn persistent(
    memory: ompi::Memory<'_>,
    rank: c_int,
    tag: c_int,
    mode: Option<c_int>,
    comm: &Communicator,
    handle: Handle,
) -> c_int {
    let made = with(|transport| {
        let operation = Operation { buffer: transport.buffer(memory)?, rank, tag, mode };
        let request = Request::take(transport, comm);
        // SAFETY: the request is ours.
        unsafe {
            (*request).operation = Some(Box::new(operation));
            (*request).mpi.make_persistent();
        }
        *handle = request.cast();
        Ok(())
    });
    made.err().unwrap_or(SUCCESS)
}

extern "C" fn irecv_init(
    base: *mut u8,
    count: usize,
    datatype: &Datatype,
    from: c_int,
    tag: c_int,
    comm: &Communicator,
    handle: Handle,
) -> c_int {
    persistent(datatype.memory(base, count), from, tag, None, comm, handle)
}

extern "C" fn isend_init(
    base: *mut u8,
    count: usize,
    datatype: &Datatype,
    to: c_int,
    tag: c_int,
    mode: c_int,
    comm: &Communicator,
    handle: Handle,
) -> c_int {
    persistent(datatype.memory(base, count), to, tag, Some(mode), comm, handle)
}

/// A failure to start is reported when the request is waited for, as `MPI_Startall` drops ours.
unsafe extern "C" fn start(count: usize, handles: *mut *mut ompi::Request) -> c_int {
    // SAFETY: Open MPI passes `count` of our inactive requests, whose buffers MPI lends again.
    unsafe {
        for &handle in slice::from_raw_parts(handles, count) {
            let request = handle.cast::<Request>();
            let Some(Operation { buffer, rank, tag, mode }) = (*request).operation.as_deref()
            else {
                return ompi::ERR_REQUEST;
            };
            let (buffer, rank, tag, comm) = (buffer.clone(), *rank, *tag, &*(*request).mpi.comm);
            (*request).mpi.clear_status();
            let ended = match *mode {
                Some(ompi::SEND_BUFFERED) => {
                    (*request).mpi.status.error =
                        send_buffered(buffer, rank, tag, comm).err().unwrap_or(SUCCESS);
                    (*request).mpi.activate(true);
                    true
                }
                mode => with(|transport| {
                    activate(transport, request, |transport, token| match mode {
                        Some(mode) => transport.isend(
                            comm,
                            rank,
                            tag,
                            buffer.for_send(),
                            ompi::send_mode(mode),
                            token,
                        ),
                        None => transport.irecv(comm, rank, tag, buffer.for_receive(), token),
                    })
                }),
            };
            // Open MPI's own components set a callback, and then start the request.
            if ended && (*request).mpi.callback.is_some() {
                (*request).mpi.activate(false);
                ompi::Request::call_back(handle);
            }
        }
    }
    SUCCESS
}

fn until_found(mut probe: impl FnMut(&mut c_int) -> c_int) -> c_int {
    let mut found = 0;
    loop {
        let code = probe(&mut found);
        if code != SUCCESS || found != 0 {
            return code;
        }
    }
}

extern "C" fn probe(from: c_int, tag: c_int, comm: &Communicator, mut out: Out) -> c_int {
    until_found(|found| running::iprobe(from, tag, comm, found, out.as_deref_mut()))
}

extern "C" fn mprobe(
    from: c_int,
    tag: c_int,
    comm: &Communicator,
    message: &mut *mut MpiMessage,
    mut out: Out,
) -> c_int {
    until_found(|found| running::improbe(from, tag, comm, found, message, out.as_deref_mut()))
}
