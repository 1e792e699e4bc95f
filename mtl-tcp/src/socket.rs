//! Sockets that never block, and the epoll set that watches them.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::{Errno, Result};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType, sockopt,
};

use crate::os;
use crate::private_fd::PrivateFd;
use crate::stream::Pipe;

const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);

/// A silent host is asked this many times before it counts as dead.
const PROBES: u32 = 8;

/// Whose socket an event is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Token {
    Listener(usize),
    Attempt(usize),
    Connection(usize),
}

impl Token {
    fn pack(self) -> EventData {
        EventData::new_u64(match self {
            Self::Listener(slot) => slot << 2,
            Self::Attempt(slot) => slot << 2 | 1,
            Self::Connection(slot) => slot << 2 | 2,
        } as u64)
    }

    fn unpack(data: EventData) -> Self {
        let word = data.u64() as usize;
        [Self::Listener, Self::Attempt, Self::Connection][word & 3](word >> 2)
    }
}

pub(crate) struct Poller {
    epoll: PrivateFd,
}

/// Room for the events of one [`Poller::ready`].
pub(crate) type Events = [MaybeUninit<epoll::Event>; 64];

impl Poller {
    pub fn new() -> Result<Arc<Self>> {
        let epoll = PrivateFd::new(|| epoll::create(CreateFlags::CLOEXEC))?;
        Ok(Arc::new(Self { epoll }))
    }

    /// The sockets that are ready now. If there are too many, the rest come first next time.
    #[inline]
    pub fn ready<'a>(
        &self,
        room: &'a mut Events,
    ) -> impl Iterator<Item = (Token, EventFlags)> + use<'a> {
        let events = epoll::wait(&self.epoll, room, Some(&Timespec::default()));
        let events = events.map_or(&mut [][..], |(events, _)| events);
        events.iter().map(|event| (Token::unpack(event.data), event.flags))
    }

    /// A descriptor whose only use is to be given up when there is no other.
    pub fn placeholder(&self) -> Result<PrivateFd> {
        PrivateFd::new(|| rustix::io::fcntl_dupfd_cloexec(&self.epoll, 0))
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

pub(crate) struct Socket {
    fd: PrivateFd,
    poller: Arc<Poller>,
    is_watched: bool,
}

impl Socket {
    pub fn new(poller: &Arc<Poller>, address: SocketAddr) -> Result<Self> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let fd = PrivateFd::new(|| net::socket_with(family, SocketType::STREAM, FLAGS, None))?;
        // Accepted sockets inherit these from their listener.
        sockopt::set_tcp_nodelay(&fd, true)?;
        if address.ip().is_loopback() {
            // There is no network to be fair to, and pacing, as in BBR, only costs time.
            _ = sockopt::set_tcp_congestion(&fd, "reno");
        }
        Ok(Self { fd, poller: Arc::clone(poller), is_watched: false })
    }

    pub fn accept(&self) -> Result<Self> {
        let fd = PrivateFd::new(|| net::accept_with(&self.fd, FLAGS))?;
        Ok(Self { fd, poller: Arc::clone(&self.poller), is_watched: false })
    }

    /// Its own end, with an IPv4 address as such even on a socket of both families.
    pub fn local_address(&self) -> Result<SocketAddr> {
        let address = SocketAddr::try_from(net::getsockname(&self.fd)?)?;
        Ok(SocketAddr::new(address.ip().to_canonical(), address.port()))
    }

    /// Has the poller report these events, or with none, leave the socket alone.
    pub fn watch(&mut self, token: Token, events: EventFlags) -> Result<()> {
        let (epoll, fd) = (&self.poller.epoll, &self.fd);
        match (self.is_watched, events.is_empty()) {
            (false, false) => epoll::add(epoll, fd, token.pack(), events)?,
            (true, false) => epoll::modify(epoll, fd, token.pack(), events)?,
            (true, true) => epoll::delete(epoll, fd)?,
            (false, true) => {}
        }
        self.is_watched = !events.is_empty();
        Ok(())
    }

    /// Has the kernel end an idle connection whose other host has been silent for `timeout`.
    pub fn keep_alive(&self, timeout: Duration) -> Result<()> {
        let pause = Duration::from_secs((timeout / PROBES).as_secs().clamp(1, i16::MAX as u64));
        let probes = timeout.div_duration_f64(pause).ceil().clamp(2.0, 127.0) as u32 - 1;
        sockopt::set_tcp_keepidle(&self.fd, pause)?;
        sockopt::set_tcp_keepintvl(&self.fd, pause)?;
        sockopt::set_tcp_keepcnt(&self.fd, probes)?;
        sockopt::set_socket_keepalive(&self.fd, true)?;
        Ok(())
    }

    /// Has the kernel keep asking a busy connection's other host often enough for [`Self::is_deserted`].
    pub fn keep_asking(&self, timeout: Duration) {
        // An older kernel backs off to two minutes, and notices a loss that much later.
        _ = os::cap_backoff(self.as_fd(), timeout / PROBES);
    }

    /// Whether the other host has ignored our data for `timeout`. `TCP_USER_TIMEOUT` would also
    /// end the connection of a peer that is only too busy to read.
    pub fn is_deserted(&self, timeout: Duration) -> bool {
        matches!(os::unanswered_for(self.as_fd()), Ok(Some(silence)) if silence >= timeout)
    }

    /// What has already arrived can still be read.
    pub fn shut_down(&self, how: Shutdown) {
        // It fails only if the connection has ended already.
        _ = net::shutdown(&self.fd, how);
    }
}

impl Pipe for Socket {
    #[inline]
    fn read(&mut self, into: &mut [u8]) -> Result<usize> {
        count_read(net::recv(&self.fd, into, RecvFlags::empty()).map(|(len, _)| len))
    }

    fn scatter(&mut self, into: &mut [IoSliceMut<'_>]) -> Result<usize> {
        count_read(rustix::io::readv(&self.fd, into))
    }

    #[inline]
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        count(net::send(&self.fd, bytes, SendFlags::NOSIGNAL))
    }

    fn gather(&mut self, parts: &[IoSlice<'_>]) -> Result<usize> {
        count(net::sendmsg(&self.fd, parts, &mut Default::default(), SendFlags::NOSIGNAL))
    }
}

#[inline]
fn count(outcome: Result<usize>) -> Result<usize> {
    if matches!(outcome, Err(Errno::AGAIN | Errno::INTR)) { Ok(0) } else { outcome }
}

#[inline]
fn count_read(outcome: Result<usize>) -> Result<usize> {
    if outcome == Ok(0) { Err(Errno::PIPE) } else { count(outcome) }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Closing is not enough while a child that is about to `exec` holds the socket too.
impl Drop for Socket {
    fn drop(&mut self) {
        if self.is_watched {
            _ = epoll::delete(&self.poller.epoll, &self.fd);
        }
        self.shut_down(Shutdown::Both);
    }
}
