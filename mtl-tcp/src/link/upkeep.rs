//! The link's work between frames: asking epoll, and taking connections in and out of use.

use std::mem::{self, MaybeUninit};
use std::task::Poll;
use std::time::Duration;

use matchwire_host::coarse_now;
use mtl_core::{Link, Peer, Rest};
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;

use super::connection::Connection;
use super::echo::Echo;
use super::focus::Focus;
use super::{Notice, Route, TcpLink};
use crate::connect::Outcome;
use crate::socket::{Events, Token};
use crate::stream::Outbound;

/// While the busy connections are read directly, the others are heard once in this many looks.
const LOOKS_PER_EPOLL: u32 = 16;
/// The same for callers, while there is no connection at all.
const LOOKS_PER_EPOLL_WHEN_ALONE: u32 = 1024;
const ROLL_CALL: Duration = Duration::from_millis(500);

fn tick(now: Duration) -> i64 {
    now.as_nanos() as i64
}

impl TcpLink {
    /// Finds the connections that may have something to read.
    #[inline]
    pub(super) fn look_around(&mut self) {
        let is_due = self.pace.is_due(0, true, || tick(coarse_now()));
        if is_due {
            return self.keep_up();
        }
        let direct = self.focus.next();
        self.readable.extend(direct);
        if self.blocked > 0 || direct.is_none() && !self.connections.is_empty() {
            self.ask_epoll();
        }
    }

    /// A caller that polls rarely comes here each time, and so misses no socket.
    #[inline(never)]
    fn keep_up(&mut self) {
        self.readable.extend(self.focus.direct().into_iter().flatten());
        self.ask_epoll();
        let now = coarse_now();
        if self.pace.done_at(tick(now)) {
            self.connector.keep_up(now);
            self.take_outcomes();
            self.call_the_roll(now);
            self.parting.retain_mut(|connection| !connection.part(&mut self.memory));
        }
        let is_alone = self.connections.is_empty() && !self.connector.is_busy();
        self.pace.again_in(if is_alone { LOOKS_PER_EPOLL_WHEN_ALONE } else { LOOKS_PER_EPOLL });
    }

    fn ask_epoll(&mut self) {
        let mut room: Events = [MaybeUninit::uninit(); _];
        for (token, events) in self.poller.ready(&mut room) {
            match token {
                Token::Listener(slot) => self.connector.accept(slot),
                Token::Attempt(slot) => self.connector.advance(slot),
                Token::Connection(slot) => {
                    if events.contains(EventFlags::OUT) {
                        self.write(slot);
                    }
                    if events != EventFlags::OUT {
                        self.readable.push_back(slot);
                    }
                }
            }
        }
        self.take_outcomes();
    }

    pub(super) fn write(&mut self, slot: usize) {
        self.with_outbound(slot, Outbound::write);
    }

    fn call_the_roll(&mut self, now: Duration) {
        if now >= self.next_roll_call {
            self.next_roll_call = now + ROLL_CALL;
            let open = self.connections.iter_mut().map(|(_, connection)| connection);
            open.chain(&mut self.parting).for_each(|it| it.check_host(self.dead_host_timeout));
        }
    }

    pub(super) fn take_outcomes(&mut self) {
        while let Some((peer, outcome)) = self.connector.outcomes.pop() {
            match outcome {
                Outcome::Connected { socket, is_remote } => {
                    let connection =
                        Connection::new(peer, socket, is_remote, self.dead_host_timeout);
                    let slot = self.connections.insert(connection);
                    self.routes[peer.index()] = Route::Open(slot);
                    self.rewatch(slot);
                    self.readable.push_back(slot);
                }
                Outcome::Failed(cause) => {
                    self.routes[peer.index()] = Route::Ended(0..0);
                    self.notices.push_back((peer, Notice::Lost(cause.into())));
                }
            }
        }
    }

    /// Brings epoll up to date with a connection's needs.
    #[cold]
    pub(super) fn rewatch(&mut self, slot: usize) {
        let Some(connection) = self.connections.get_mut(slot) else { return };
        self.blocked -= usize::from(connection.awaits_room());
        let outcome = connection.watch(slot, self.focus.direct().contains(&Some(slot)));
        self.blocked += usize::from(connection.awaits_room());
        if let Err(error) = outcome {
            self.lose(slot, error);
        }
    }

    #[cold]
    pub(super) fn refocus(&mut self, before: [Option<usize>; 2]) {
        before.into_iter().chain(self.focus.direct()).flatten().for_each(|slot| self.rewatch(slot));
    }

    fn unfocus(&mut self) {
        let before = mem::take::<Focus>(&mut self.focus).direct();
        self.refocus(before);
    }

    pub(super) fn lie_down(&mut self) -> Rest {
        self.unfocus();
        self.pace.again_in(0);
        let has_input =
            self.reading.is_some() || !self.readable.is_empty() || self.echo.has_frame();
        if has_input || !self.notices.is_empty() {
            Rest::Refused
        } else if self.connector.needs_upkeep() || !self.parting.is_empty() {
            Rest::Brief
        } else if self.connections.iter().any(|(_, it)| it.awaits_its_host()) {
            Rest::For(ROLL_CALL)
        } else {
            Rest::Unlimited
        }
    }

    fn take_out_of_use(&mut self, slot: usize) -> Connection {
        let connection = self.connections.remove(slot);
        self.routes[connection.peer.index()] = Route::Ended(connection.outbound.unsent());
        self.connector.forget(connection.peer);
        self.blocked -= usize::from(connection.awaits_room());
        self.reading.take_if(|reading| *reading == slot);
        self.unflushed.take_if(|unflushed| *unflushed == slot);
        self.unfocus();
        connection
    }

    #[cold]
    pub(super) fn lose(&mut self, slot: usize, error: Errno) {
        let connection = self.take_out_of_use(slot);
        let cause = connection.cause(error, self.dead_host_timeout);
        self.notices.push_back((connection.peer, Notice::Lost(cause.into())));
    }

    /// Stops dealing with a peer. What was sent to it still arrives.
    #[cold]
    pub(super) fn part_with(&mut self, peer: Peer) {
        if let Some(slot) = self.slot(peer) {
            let mut connection = self.take_out_of_use(slot);
            connection.outbound.abandon_put();
            // Its slot may go to another connection.
            _ = connection.socket.watch(Token::Connection(slot), EventFlags::empty());
            if !connection.part(&mut self.memory) {
                self.parting.push(connection);
            }
        }
        if self.echo.me == Some(peer) {
            self.echo = Echo::default();
        }
        self.routes[peer.index()] = Route::Ended(self.unsent(peer));
        self.connector.forget(peer);
        self.memory.regions.remove_all_of(peer);
    }

    #[cold]
    pub(super) fn wind_down(&mut self) -> Poll<()> {
        self.connector.close();
        for peer in self.connections.iter().map(|(_, it)| it.peer).collect::<Vec<_>>() {
            self.part_with(peer);
        }
        self.call_the_roll(coarse_now());
        self.parting.retain_mut(|connection| !connection.part(&mut self.memory));
        if self.parting.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }
}
