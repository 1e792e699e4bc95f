//! Owned handles on librdmacm's objects.

use std::ffi::{CStr, c_int};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::{io, ptr, slice};

use rustix::fs::{OFlags, fcntl_setfl};
use socket2::SockAddr;

use super::{RETRIES, RETRY_FOR_EVER};
use crate::signals;
use crate::verbs::{Device, QueuePair, QueuePairSpec, done, made, sys, thread_safe};

thread_safe!(Channel, Id);

const RESOLVE_MILLISECONDS: c_int = 2000;

/// Whether rdma_cm takes a local address to be on this port.
pub fn reaches(address: IpAddr, device: &str, port: u8) -> bool {
    // SAFETY: the id is live.
    let port_of = |listener: &Listener| unsafe { listener.id.raw.as_ref() }.port_num;
    Listener::bind(address)
        .is_ok_and(|listener| listener.device().name() == device && port_of(&listener) == port)
}

struct Channel(NonNull<sys::rdma_event_channel>);

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: its ids held it.
        unsafe { sys::rdma_destroy_event_channel(self.0.as_ptr()) };
    }
}

/// What tells one live id from another.
pub type IdKey = usize;

pub struct Id {
    raw: NonNull<sys::rdma_cm_id>,
    channel: Arc<Channel>,
}

impl Id {
    fn new(channel: &Arc<Channel>) -> io::Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the channel is live.
        done("make an rdma_cm id", unsafe {
            sys::rdma_create_id(channel.0.as_ptr(), &mut raw, ptr::null_mut(), sys::RDMA_PS_TCP)
        })?;
        Ok(Self { raw: made("make an rdma_cm id", raw)?, channel: Arc::clone(channel) })
    }

    fn bound(channel: &Arc<Channel>, ip: IpAddr) -> io::Result<Self> {
        let (id, address) = (Self::new(channel)?, SockAddr::from(SocketAddr::new(ip, 0)));
        // SAFETY: the id is live, and the address is whole.
        unsafe {
            done(
                "bind rdma_cm",
                sys::rdma_bind_addr(id.raw.as_ptr(), address.as_ptr().cast_mut().cast()),
            )?;
            made("find the address's device", id.raw.as_ref().verbs)?;
        }
        Ok(id)
    }

    pub fn port(&self) -> u16 {
        // SAFETY: the id is live.
        u16::from_be(unsafe { sys::rdma_get_src_port(self.raw.as_ptr()) })
    }

    pub fn key(&self) -> IdKey {
        self.raw.addr().get()
    }

    pub fn resolve_route(&self) -> io::Result<()> {
        // SAFETY: the id is live.
        done("find a route", unsafe {
            sys::rdma_resolve_route(self.raw.as_ptr(), RESOLVE_MILLISECONDS)
        })
    }

    /// Asks for a connection, or accepts the request that made this id.
    ///
    /// # Safety
    ///
    /// The id must outlive the queue pair.
    pub unsafe fn open(
        &self,
        spec: &QueuePairSpec,
        accepts: bool,
        data: &[u8],
    ) -> io::Result<QueuePair> {
        let (id, mut timeout) = (self.raw.as_ptr(), spec.ack_timeout);
        let mut parameters = sys::rdma_conn_param {
            private_data: data.as_ptr().cast(),
            private_data_len: data.len() as u8,
            // As many reads under way as both devices allow.
            responder_resources: sys::RDMA_MAX_RESP_RES as u8,
            initiator_depth: sys::RDMA_MAX_INIT_DEPTH as u8,
            retry_count: RETRIES,
            rnr_retry_count: RETRY_FOR_EVER,
            ..Default::default()
        };
        // SAFETY: the id is live, and the calls copy what they are given.
        unsafe {
            // iWARP has no such timeout, and refuses it.
            sys::rdma_set_option(
                id,
                sys::RDMA_OPTION_ID as _,
                sys::RDMA_OPTION_ID_ACK_TIMEOUT as _,
                (&raw mut timeout).cast(),
                1,
            );
            let queue_pair = QueuePair::for_cm_id(spec, self.raw)?;
            // Soft iWARP makes its TCP connection inside the call, and a signal would end that.
            let open = if accepts { sys::rdma_accept } else { sys::rdma_connect };
            signals::held_back(|| done("connect", open(id, &mut parameters)))?;
            Ok(queue_pair)
        }
    }

    /// If this fails, the caller has already given up.
    pub fn reject(self, data: &[u8]) {
        // SAFETY: the id is live, and the call copies the data.
        unsafe { sys::rdma_reject(self.raw.as_ptr(), data.as_ptr().cast(), data.len() as u8) };
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: it is ours, has no queue pair, and each of its events was acknowledged.
        unsafe { sys::rdma_destroy_id(self.raw.as_ptr()) };
    }
}

pub struct Event {
    pub kind: sys::rdma_cm_event_type,
    pub status: c_int,
    pub id: IdKey,
    /// The new id of a request.
    pub request: Option<Id>,
    pub data: Vec<u8>,
}

impl Event {
    pub fn describe(&self) -> String {
        // SAFETY: it returns a static string.
        let name = unsafe { CStr::from_ptr(sys::rdma_event_str(self.kind)) };
        format!("{} (status {})", name.to_string_lossy(), self.status)
    }
}

/// An id that is bound to a device, and the channel of all our ids.
pub struct Listener {
    id: Id,
    pub ip: IpAddr,
}

/// That of its channel, which is readable while there is an event.
impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the id holds the channel, whose descriptor it is.
        unsafe { BorrowedFd::borrow_raw(self.id.channel.0.as_ref().fd) }
    }
}

impl Listener {
    pub fn bind(ip: IpAddr) -> io::Result<Self> {
        // SAFETY: it takes nothing.
        let channel = Channel(made("open rdma_cm", unsafe { sys::rdma_create_event_channel() })?);
        let listener = Self { id: Id::bound(&Arc::new(channel), ip)?, ip };
        fcntl_setfl(&listener, OFlags::NONBLOCK)?;
        Ok(listener)
    }

    /// Another port of our address, on which nobody listens for as long as the id is kept.
    pub fn reserve_port(&self) -> io::Result<Id> {
        Id::bound(&self.id.channel, self.ip)
    }

    pub fn device(&self) -> Device {
        // SAFETY: `bind` saw that there is a context, and librdmacm keeps it open for good.
        unsafe { Device::borrowed(NonNull::new_unchecked(self.id.raw.as_ref().verbs)) }
    }

    /// Returns the port.
    pub fn listen(&self) -> io::Result<u16> {
        // SAFETY: the id is live.
        done("listen", unsafe { sys::rdma_listen(self.id.raw.as_ptr(), 0) })
            .map(|()| self.id.port())
    }

    /// A new id that is looking for `to`.
    pub fn resolve(&self, to: SocketAddr) -> io::Result<Id> {
        let (id, from, to) = (
            Id::new(&self.id.channel)?,
            SockAddr::from(SocketAddr::new(self.ip, 0)),
            SockAddr::from(to),
        );
        let raw = |address: &SockAddr| address.as_ptr().cast_mut().cast();
        // SAFETY: the id is live, and the addresses are whole.
        done("resolve the address", unsafe {
            sys::rdma_resolve_addr(id.raw.as_ptr(), raw(&from), raw(&to), RESOLVE_MILLISECONDS)
        })?;
        Ok(id)
    }

    pub fn next_event(&self) -> Option<Event> {
        // SAFETY: the event is read before it is acknowledged, and a request's id is the reader's.
        unsafe {
            let mut raw = ptr::null_mut();
            if sys::rdma_get_cm_event(self.id.channel.0.as_ptr(), &mut raw) != 0 {
                return None;
            }
            let sys::rdma_cm_event { id, event: kind, status, param, .. } = *raw;
            let data = NonNull::new(param.conn.private_data.cast_mut().cast::<u8>()).map_or(
                Vec::new(),
                |data| {
                    slice::from_raw_parts(data.as_ptr(), param.conn.private_data_len.into())
                        .to_vec()
                },
            );
            sys::rdma_ack_cm_event(raw);
            let is_request = kind == sys::RDMA_CM_EVENT_CONNECT_REQUEST;
            let request = NonNull::new(id)
                .filter(|_| is_request)
                .map(|raw| Id { raw, channel: Arc::clone(&self.id.channel) });
            Some(Event { kind, status, id: id.addr(), request, data })
        }
    }
}
