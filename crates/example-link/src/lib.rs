//! A [`Link`] over Unix datagram sockets, which are reliable and keep their order.
//!
//! A datagram is a frame: the receiver's key, the sender's name, the number of header words, the
//! header and the payload.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::task::Poll;

use mtl_core::{Error, Event, Link, MAX_HEADER_WORDS, Peer, Piece, Result};

const PREFIX_WORDS: usize = 3;
const LONGEST_PAYLOAD: usize = 32 << 10;
const LONGEST_WORDS: usize = PREFIX_WORDS + MAX_HEADER_WORDS + LONGEST_PAYLOAD / 8;

/// A link's name, which anyone on the host can see, and a key that only the job knows.
type Address = [u64; 2];

struct Neighbour {
    address: Address,
    /// Made on first use. Each peer has its own, so that one which is full holds up no other.
    socket: Option<UnixDatagram>,
}

/// A datagram, aligned for its header, and its length in bytes.
type Datagram = (Vec<u64>, usize);

/// Joins the processes of one host.
pub struct DatagramLink {
    address: Address,
    /// `None` once the link is closed.
    socket: Option<UnixDatagram>,
    neighbours: HashMap<Peer, Neighbour>,
    /// By name. A peer stays here once it is gone, so that its late frames are dropped.
    peers: HashMap<u64, Peer>,
    /// From senders that had not been added, and from those that now have.
    early: Vec<Datagram>,
    ready: VecDeque<Datagram>,
    /// The peers whose deaths are to be reported, in the order in which they are next checked.
    watched: VecDeque<Peer>,
    current: Datagram,
}

fn socket_name([name, _]: Address) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("example-link-{name:x}"))
}

fn connect(address: Address) -> io::Result<UnixDatagram> {
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket.connect_addr(&socket_name(address)?).map(|()| socket)
}

impl DatagramLink {
    /// A link with no peers yet.
    pub fn open() -> io::Result<Self> {
        let address = [0, 1].map(|seed| RandomState::new().hash_one(seed));
        let socket = UnixDatagram::bind_addr(&socket_name(address)?)?;
        socket.set_nonblocking(true)?;
        let (neighbours, peers, early, ready, watched, current) = Default::default();
        Ok(Self {
            address,
            socket: Some(socket),
            neighbours,
            peers,
            early,
            ready,
            watched,
            current,
        })
    }

    /// Makes the next frame of a live peer the current one, and returns that peer.
    fn receive(&mut self) -> Option<Peer> {
        loop {
            match self.ready.pop_front() {
                Some(datagram) => self.current = datagram,
                None => {
                    let (words, len) = &mut self.current;
                    words.resize(LONGEST_WORDS, 0);
                    *len = self.socket.as_ref()?.recv(bytemuck::cast_slice_mut(words)).ok()?;
                }
            }
            let (words, len) = &self.current;
            if *len < 8 * PREFIX_WORDS || words[0] != self.address[1] {
                continue;
            }
            match self.peers.get(&words[1]) {
                Some(peer) if self.neighbours.contains_key(peer) => return Some(*peer),
                Some(_) => {}
                None => self.early.push((words[..len.div_ceil(8)].into(), *len)),
            }
        }
    }

    /// Checks the next watched peer, and returns it if it has ended.
    fn find_dead(&mut self) -> Option<Peer> {
        let peer = self.watched.pop_front()?;
        self.watched.push_back(peer);
        let error = connect(self.neighbours[&peer].address).err()?;
        (error.kind() == ErrorKind::ConnectionRefused).then_some(peer)
    }
}

impl Link for DatagramLink {
    fn address(&self) -> Vec<u8> {
        bytemuck::bytes_of(&self.address).into()
    }

    fn add_peer(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        let address: Address = bytemuck::try_pod_read_unaligned(address)
            .map_err(|_| Error::bad_address(peer, "its address is not a datagram link's"))?;
        self.peers.insert(address[0], peer);
        self.neighbours.insert(peer, Neighbour { address, socket: None });
        self.ready.extend(self.early.extract_if(.., |(words, _)| words[1] == address[0]));
        Ok(())
    }

    fn remove_peer(&mut self, peer: Peer) {
        self.neighbours.remove(&peer);
        self.watched.retain(|&watched| watched != peer);
    }

    fn backend(&self, _: Peer) -> &'static str {
        "datagrams"
    }

    fn watch(&mut self, peer: Peer) {
        if !self.watched.contains(&peer) {
            self.watched.push_back(peer);
        }
    }

    fn eager_limit(&self, _: Peer) -> usize {
        LONGEST_PAYLOAD
    }

    fn fragment_len(&self, _: Peer, _: usize) -> usize {
        LONGEST_PAYLOAD
    }

    /// A peer that has ended looks full, until a poll finds it dead.
    fn send(&mut self, to: Peer, header: &[u64], payload: Piece<'_>) -> bool {
        self.watch(to);
        let Neighbour { address, socket } = self.neighbours.get_mut(&to).expect("it was added");
        *socket = socket.take().or_else(|| connect(*address).ok());
        let words = [&[address[1], self.address[0], header.len() as u64], header].concat();
        let mut bytes = bytemuck::cast_slice(&words).to_vec();
        bytes.resize(8 * words.len() + payload.len(), 0);
        payload.copy_to(&mut bytes[8 * words.len()..]);
        socket.as_ref().is_some_and(|socket| socket.send(&bytes).is_ok())
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        // In this order, so that a peer's last frames come before the news of its death.
        let dead = self.find_dead();
        if let Some(from) = self.receive() {
            self.watch(from);
            return Some(frame(from, &self.current));
        }
        let peer = dead?;
        self.remove_peer(peer);
        Some(Event::Lost { peer, cause: "it has ended or left the job".into() })
    }

    /// What was sent is in its receivers' sockets already.
    fn close(&mut self) -> Poll<()> {
        self.socket = None;
        Poll::Ready(())
    }
}

/// A malformed one gets an empty header, for which the engine gives up on its sender.
fn frame(from: Peer, (words, len): &Datagram) -> Event<'_> {
    let parts = || {
        let header = words[PREFIX_WORDS..].get(..words[2] as usize)?;
        Some((header, bytemuck::cast_slice(words).get(8 * (PREFIX_WORDS + header.len())..*len)?))
    };
    let (header, payload) = parts().unwrap_or_default();
    Event::Frame { from, header, payload }
}
