//! The launcher's side of start-up: it collects each round and answers it, and never blocks.

use std::io::{self, ErrorKind, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::wire::{self, Reply, Request};

pub(crate) struct Rendezvous {
    name: String,
    size: u32,
    listener: UnixListener,
    connections: Vec<Connection>,
    first_exited: Option<u32>,
}

struct Connection {
    socket: UnixStream,
    state: State,
}

enum State {
    Receiving(Vec<u8>),
    Waiting(Request, Instant),
    Replying { reply: Rc<[u8]>, sent: usize },
}

impl Rendezvous {
    pub fn new(size: u32) -> io::Result<Self> {
        let mut random = [0; 16];
        rustix::io::retry_on_intr(|| getrandom(&mut random, GetRandomFlags::empty()))?;
        let name = format!("matchwire-{:032x}", u128::from_ne_bytes(random));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self { name, size, listener, connections: Vec::new(), first_exited: None })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn rank_exited(&mut self, rank: u32) {
        self.first_exited.get_or_insert(rank);
    }

    /// What to wait for before the next [`serve`](Self::serve).
    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let connections = self.connections.iter().map(|Connection { socket, state }| match state {
            State::Replying { .. } => PollFd::new(socket, PollFlags::OUT),
            _ => PollFd::new(socket, PollFlags::IN),
        });
        connections.chain([PollFd::new(&self.listener, PollFlags::IN)])
    }

    /// When the round times out, and after how long a wait.
    pub fn deadline(&self) -> Option<(Instant, Duration)> {
        self.waiting().filter_map(|(request, since)| request.timeout.map(|t| (since + t, t))).min()
    }

    /// Does what can be done now. `ready` says which of the interests have an event.
    pub fn serve(&mut self, ready: &[bool]) -> io::Result<()> {
        let mut ready = ready.iter();
        self.connections.retain_mut(|connection| {
            ready.next() != Some(&true) || connection.advance(self.size).is_ok()
        });
        if ready.next() == Some(&true) {
            self.accept()?;
        }
        if let Some(reply) = self.end_round() {
            let reply = Rc::<[u8]>::from(reply.encode());
            for Connection { state, .. } in &mut self.connections {
                if let State::Waiting(..) = state {
                    *state = State::Replying { reply: reply.clone(), sent: 0 };
                }
            }
        }
        Ok(())
    }

    fn accept(&mut self) -> io::Result<()> {
        match self.listener.accept() {
            Ok((socket, _)) if wire::is_same_user(&socket) => {
                socket.set_nonblocking(true)?;
                self.connections.push(Connection { socket, state: State::Receiving(Vec::new()) });
                Ok(())
            }
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => Ok(()),
        }
    }

    fn waiting(&self) -> impl Iterator<Item = (&Request, Instant)> {
        self.connections.iter().filter_map(|connection| match &connection.state {
            State::Waiting(request, since) => Some((request, *since)),
            _ => None,
        })
    }

    /// The reply to all who wait, if the round is over.
    fn end_round(&self) -> Option<Reply> {
        if let Some(rank) = self.first_exited {
            return Some(Reply::Exited(rank));
        }
        let mut arrived = vec![None; self.size as usize];
        for (request, _) in self.waiting() {
            if arrived[request.rank as usize].replace(&request.contribution).is_some() {
                return Some(Reply::Duplicate(request.rank));
            }
        }
        if arrived.iter().all(Option::is_some) {
            return Some(Reply::Gathered(arrived.into_iter().flatten().cloned().collect()));
        }
        let (_, timeout) = self.deadline().filter(|&(deadline, _)| deadline <= Instant::now())?;
        let absent = (0..self.size).filter(|&rank| arrived[rank as usize].is_none());
        Some(Reply::TimedOut(absent.collect(), timeout))
    }
}

impl Connection {
    /// Reads or writes once. An error means that the connection is finished with.
    fn advance(&mut self, size: u32) -> io::Result<()> {
        let progress = match &mut self.state {
            State::Receiving(bytes) => {
                let mut chunk = [0; 16 << 10];
                self.socket.read(&mut chunk).inspect(|&len| bytes.extend(&chunk[..len]))
            }
            State::Replying { reply, sent } => {
                self.socket.write(&reply[*sent..]).inspect(|len| *sent += len)
            }
            // A rank that waits says nothing, so it has hung up.
            State::Waiting(..) => Ok(0),
        };
        match progress {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            _ => {}
        }
        match &self.state {
            State::Receiving(bytes) => {
                let refuse = |_: &_| _ = self.socket.write(&Reply::Refused.encode());
                if let Some(request) = Request::decode(bytes, size).inspect_err(refuse)? {
                    self.state = State::Waiting(request, Instant::now());
                }
            }
            State::Replying { reply, sent } if *sent == reply.len() => {
                self.state = State::Receiving(Vec::new());
            }
            _ => {}
        }
        Ok(())
    }
}
