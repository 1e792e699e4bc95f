//! The PML: what MPI's point-to-point functions call, with no layer between.
//!
//! Their pointers are valid for the call, and MPI lends a buffer until its request completes.

mod persistent;
mod pool;
mod request;
mod wait;

use std::ffi::c_int;
use std::{ptr, slice};

use mtl_core::{Message, RecvBuf, SendBuf, SendMode, Started, Token};

use self::persistent::{irecv_init, isend_init, start};
pub use self::pool::Pool;
pub use self::request::Rest;
use self::request::{BUFFERED, activate};
pub use self::wait::restore_waits;
use self::wait::{wait, wait_and_free};
use crate::ompi::{self, Communicator, Datatype, MpiMessage, PmlModule, Proc, Request, SUCCESS};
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

type Handle<'a> = &'a mut *mut Request;
type Out<'a> = Option<&'a mut ompi::Status>;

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
            (transport.buffer(memory)?.for_receive(), request::take(transport, comm));
        activate(transport, request, |transport, token| start(transport, buffer, token));
        *handle = request;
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
    let mut place = request::new();
    let request = &raw mut place;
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
            SUCCESS => wait_and_free(request, out),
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
                (transport.buffer(memory)?.for_send(), request::token(transport.requests.next()));
            let Started::Pending(id) =
                transport.isend(comm, to, tag, data, ompi::send_mode(mode), token).map_err(code)?
            else {
                return Ok(None);
            };
            let request = request::take(transport, comm);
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
    let completed = || with(|transport| request::completed(transport, comm));
    started.map(|pending| *handle = pending.unwrap_or_else(completed)).err().unwrap_or(SUCCESS)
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
