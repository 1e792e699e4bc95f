//! A proven connection, from its first frame to its end.

use std::os::fd::AsFd;
use std::time::Duration;

use mtl_core::Peer;
use rustix::event::epoll::EventFlags;
use rustix::io::{Errno, Result};
use rustix::net::{Shutdown, sockopt};

use crate::socket::{Socket, Token};
use crate::stream::{Inbound, Memory, Outbound, Pipe};
use crate::{ENDED, os};

pub(super) struct Connection {
    pub peer: Peer,
    pub socket: Socket,
    pub inbound: Inbound,
    pub outbound: Outbound,
    /// How many regions are registered for the peer.
    pub regions: usize,
    /// The number of the last poll before a frame was last taken for it.
    pub sent_after: Option<u64>,
    /// Why nothing more can be written. What has arrived is still read, up to the end of the stream.
    pub broken: Option<Errno>,
    /// What epoll has been asked to report.
    events: EventFlags,
    /// For a peer on another host: how much of the stream that host is known to have.
    acknowledged: Option<u64>,
}

impl Connection {
    pub fn new(peer: Peer, socket: Socket, is_remote: bool, dead_host_timeout: Duration) -> Self {
        let mut connection = Self {
            peer,
            socket,
            inbound: Inbound::default(),
            outbound: Outbound::default(),
            regions: 0,
            sent_after: None,
            broken: None,
            events: EventFlags::ET,
            acknowledged: is_remote.then_some(0),
        };
        if is_remote {
            connection.socket.keep_asking(dead_host_timeout);
            if let Err(error) = sockopt::set_tcp_user_timeout(&connection.socket, 0) {
                connection.break_off(error);
            }
        }
        connection
    }

    #[cold]
    pub fn break_off(&mut self, error: Errno) {
        self.broken.get_or_insert(error);
        self.socket.shut_down(Shutdown::Both);
    }

    #[inline]
    pub fn awaits_room(&self) -> bool {
        self.events.contains(EventFlags::OUT)
    }

    #[inline]
    pub fn needs_room(&self) -> bool {
        self.outbound.is_blocked() && self.broken.is_none()
    }

    /// Tells epoll what matters now. It is not asked about input that is read directly.
    pub fn watch(&mut self, slot: usize, is_direct: bool) -> Result<()> {
        let mut events = EventFlags::empty();
        events.set(EventFlags::IN, !is_direct);
        events.set(EventFlags::OUT, self.needs_room());
        if events != self.events {
            self.socket.watch(Token::Connection(slot), events)?;
            self.events = events;
        }
        Ok(())
    }

    /// Whether another host may not have all that was written.
    pub fn awaits_its_host(&self) -> bool {
        self.acknowledged.is_some_and(|it| it < self.outbound.unsent().start)
    }

    /// Breaks the connection off if its host ignores what was written. Keepalives cover an idle one.
    pub fn check_host(&mut self, timeout: Duration) {
        if !self.awaits_its_host() {
            return;
        }
        if matches!(os::unacknowledged(self.socket.as_fd()), Ok(0)) {
            self.acknowledged = Some(self.outbound.unsent().start);
        } else if self.socket.is_deserted(timeout) {
            self.break_off(Errno::TIMEDOUT);
        }
    }

    /// Works towards an end that loses nothing, and returns whether the socket can be dropped.
    ///
    /// Input that reaches a closed socket is answered with a reset, which discards all that the
    /// other kernel has not acknowledged. So this waits for that kernel, but not for the peer.
    pub fn part(&mut self, memory: &mut Memory) -> bool {
        self.broken.is_some() || self.try_to_part(memory).unwrap_or(true)
    }

    fn try_to_part(&mut self, memory: &mut Memory) -> std::io::Result<bool> {
        // Two that part at once must make room for each other.
        self.socket.read(&mut [0; 16 << 10])?;
        self.outbound.write(&mut self.socket, memory)?;
        if self.outbound.is_blocked() {
            return Ok(false);
        }
        self.socket.shut_down(Shutdown::Write);
        Ok(os::unacknowledged(self.socket.as_fd())? <= 1)
    }

    /// Why the peer is lost, given the error that ended the reading.
    pub fn cause(&self, error: Errno, dead_host_timeout: Duration) -> String {
        match self.broken.unwrap_or(error) {
            Errno::PIPE | Errno::CONNRESET => ENDED.into(),
            Errno::PROTO => "it sent a malformed frame".into(),
            Errno::TIMEDOUT | Errno::HOSTUNREACH | Errno::NETUNREACH | Errno::HOSTDOWN => {
                format!("its host has not answered for {dead_host_timeout:?}")
            }
            error => format!("the connection to it failed: {error}"),
        }
    }
}
