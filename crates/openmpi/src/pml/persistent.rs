//! Persistent requests.

use std::ffi::c_int;
use std::slice;

use super::request::{self, activate};
use super::{Handle, send_buffered};
use crate::ompi::{self, Communicator, Datatype, Request, SUCCESS};
use crate::running::with;
use crate::transport::Buffer;

/// A request, and what it does at each start.
#[repr(C)]
struct Persistent {
    request: Request,
    buffer: Buffer,
    rank: c_int,
    tag: c_int,
    /// `None` for a receive.
    mode: Option<c_int>,
}

/// # Safety
///
/// The request must be a persistent one of ours, and be used by nobody from now on.
#[cold]
pub unsafe fn destroy(request: *mut Request) {
    // SAFETY: the caller's promise.
    drop(unsafe { Box::from_raw(request.cast::<Persistent>()) });
}

fn create(
    memory: ompi::Memory<'_>,
    rank: c_int,
    tag: c_int,
    mode: Option<c_int>,
    comm: &Communicator,
    handle: Handle,
) -> c_int {
    let made = with(|transport| {
        let (buffer, mut request) = (transport.buffer(memory)?, request::new());
        request.make_persistent();
        request::bind(transport, &mut request, comm);
        *handle = Box::into_raw(Box::new(Persistent { request, buffer, rank, tag, mode })).cast();
        Ok(())
    });
    made.err().unwrap_or(SUCCESS)
}

pub extern "C" fn irecv_init(
    base: *mut u8,
    count: usize,
    datatype: &Datatype,
    from: c_int,
    tag: c_int,
    comm: &Communicator,
    handle: Handle,
) -> c_int {
    create(datatype.memory(base, count), from, tag, None, comm, handle)
}

pub extern "C" fn isend_init(
    base: *mut u8,
    count: usize,
    datatype: &Datatype,
    to: c_int,
    tag: c_int,
    mode: c_int,
    comm: &Communicator,
    handle: Handle,
) -> c_int {
    create(datatype.memory(base, count), to, tag, Some(mode), comm, handle)
}

/// A failure to start is reported when the request is waited for, as `MPI_Startall` drops ours.
pub unsafe extern "C" fn start(count: usize, handles: *mut *mut Request) -> c_int {
    // SAFETY: Open MPI passes `count` of our inactive requests, whose buffers MPI lends again.
    unsafe {
        for &request in slice::from_raw_parts(handles, count) {
            if !(*request).persistent {
                return ompi::ERR_REQUEST;
            }
            let whole = request.cast::<Persistent>();
            let (buffer, rank, tag, comm) =
                ((*whole).buffer.clone(), (*whole).rank, (*whole).tag, &*(*request).comm);
            (*request).clear_status();
            let ended = match (*whole).mode {
                Some(ompi::SEND_BUFFERED) => {
                    (*request).status.error =
                        send_buffered(buffer, rank, tag, comm).err().unwrap_or(SUCCESS);
                    (*request).activate(true);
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
            if ended && (*request).callback.is_some() {
                (*request).activate(false);
                Request::call_back(request);
            }
        }
    }
    SUCCESS
}
