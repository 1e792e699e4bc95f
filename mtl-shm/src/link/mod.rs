//! The link itself: the path that every frame takes.

mod upkeep;

use std::collections::HashMap;
use std::io;
use std::os::fd::BorrowedFd;
use std::task::Poll;

use matchwire_host::Visible;
use mtl_core::{Error, Event, Link, Peer, Piece, Reach, Rest, Result};

use self::upkeep::Upkeep;
use crate::address::{Address, LinkId};
use crate::bell::Ringer;
use crate::door::Door;
use crate::lanes::Lanes;
use crate::ring::{Arrival, Corrupt, Memory, Writer};
use crate::segment::Segment;
use crate::shuttles::{self, Pair, Shuttles};

/// What every ring takes as one payload.
const NARROW_PAYLOAD: usize = Segment::NARROW.longest_payload();
const LONGEST_FRAGMENT: usize = 64 << 10;
/// How many of a process's outgoing rings may be wide, which bounds the memory of an all-to-all.
const MOST_WIDE_RINGS: usize = 32;

/// The most frames in a row that are taken from one peer while another has some.
const TURN: u32 = 32;

/// The settings of a [`ShmLink`].
#[derive(Clone, Copy, Debug)]
pub struct ShmConfig {
    /// The longest message that is sent without waiting for its receive.
    pub eager_limit: usize,
}

impl Default for ShmConfig {
    fn default() -> Self {
        Self { eager_limit: 256 << 10 }
    }
}

struct Neighbour {
    id: LinkId,
    process: Option<Visible>,
    standing: Standing,
    writer: Option<Box<Writer<Segment>>>,
    shuttles: Shuttles,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Unused,
    Watched,
    /// Its last frames are being read.
    Leaving,
    Gone,
}

/// A [`Link`] over shared memory, to the processes of the same user on the same host.
pub struct ShmLink {
    config: ShmConfig,
    address: Address,
    door: Door,
    ringer: Ringer,
    neighbours: Vec<Option<Neighbour>>,
    peers_by_id: HashMap<LinkId, Peer>,
    lanes: Lanes,
    /// Polls until the lane being read has to give way.
    turn_left: u32,
    /// A frame has been sent since one was last taken, so the next may be a reply.
    sent_last: bool,
    /// Counts the frames taken, and so numbers the bursts of frames that are sent between them.
    burst: u64,
    wide_rings: usize,
    upkeep: Upkeep,
}

impl ShmLink {
    /// The name that settings and statistics use.
    pub const NAME: &str = "shm";

    /// A link with no peers yet.
    pub fn open(config: ShmConfig) -> io::Result<Self> {
        let address = Address::generate()?;
        Ok(Self {
            config,
            address,
            door: Door::open(address.id)?,
            ringer: Ringer::new()?,
            neighbours: Vec::new(),
            peers_by_id: HashMap::new(),
            lanes: Lanes::default(),
            turn_left: TURN,
            sent_last: false,
            burst: 0,
            wide_rings: 0,
            upkeep: Upkeep::default(),
        })
    }

    /// Says why not, if the link at this address cannot be a peer.
    pub fn reaches(&self, address: &[u8]) -> std::result::Result<(), &'static str> {
        self.address.parse_reachable(address).map(drop)
    }

    #[inline(always)]
    fn neighbour(&mut self, peer: Peer) -> &mut Neighbour {
        self.neighbours[peer.index()].as_mut().expect("the peer was added")
    }

    /// Gives the other lanes and the upkeep their turn. Finds no frame if a peer has been lost.
    #[inline(never)]
    fn look_around(&mut self) -> Option<(usize, Arrival)> {
        let polls = TURN - std::mem::replace(&mut self.turn_left, TURN);
        let found = self.lanes.next_in_turn();
        if found.is_none() && self.sent_last {
            self.lanes.prefetch();
        }
        if !self.upkeep.is_due(polls, found.is_none()) {
            return found;
        }
        self.keep_up();
        self.lanes.next_in_turn().filter(|_| self.upkeep.lost.is_none())
    }

    /// For a payload that a narrow ring would slow down, or that found no room.
    #[inline(never)]
    fn send_slowly(&mut self, to: Peer, header: &[u64], payload: Piece<'_>) -> bool {
        if self.neighbour(to).writer.is_none() {
            self.connect(to);
        }
        let (may_widen, burst) = (self.wide_rings < MOST_WIDE_RINGS, self.burst);
        let Some(Neighbour { writer: Some(writer), shuttles, .. }) =
            &mut self.neighbours[to.index()]
        else {
            return false;
        };
        let sent = if payload.len() > NARROW_PAYLOAD
            && writer.has_cell()
            && let pair =
                (Pair { outgoing: Some(writer.memory()), incoming: self.lanes.segment_of(to) })
            && let Some(first) = shuttles.load(pair, payload)
        {
            writer.push_elsewhere(header, first, payload.len());
            true
        } else {
            writer.push(header, payload, burst)
        };
        writer.prefetch_ahead();
        let is_cramped = payload.len() >= NARROW_PAYLOAD || (!sent && !writer.lacks_cells());
        if is_cramped && may_widen && writer.area() == Segment::NARROW {
            writer.widen();
            writer.memory().populate_wide();
            shuttles.launch();
            self.wide_rings += 1;
        }
        sent
    }

    /// Takes a frame whose payload is in shuttles.
    #[inline(never)]
    fn take_shuttle(&mut self, at: usize, arrival: Arrival) -> Option<Event<'_>> {
        let ((number, len, header), lane) = (arrival.elsewhere()?, self.lanes.get(at));
        let Neighbour { writer, shuttles, .. } = self.neighbours[lane.peer.index()].as_mut()?;
        let outgoing = writer.as_ref().map(|writer| writer.memory());
        let pair = Pair { outgoing, incoming: Some(lane.reader.memory()) };
        Some(match (shuttles.unload(pair, number, len), lane.reader.take(header)) {
            (Some(payload), Ok((header, _))) => {
                // SAFETY: the peer has handed the blocks over, and loading or unmapping them needs `self`.
                Event::Frame { from: lane.peer, header, payload: unsafe { &*payload } }
            }
            _ => corrupt(lane.peer),
        })
    }
}

/// No frame has an empty header, so the engine gives up on the peer.
#[inline]
fn corrupt(from: Peer) -> Event<'static> {
    Event::Frame { from, header: &[], payload: &[] }
}

impl Link for ShmLink {
    fn address(&self) -> Vec<u8> {
        bytemuck::bytes_of(&self.address).to_vec()
    }

    fn add_peer(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        let address = self
            .address
            .parse_reachable(address)
            .map_err(|cause| Error::bad_address(peer, cause))?;
        if let Some(twin) = self.peers_by_id.get(&address.id) {
            return Err(Error::bad_address(peer, format!("it has the address of {twin}")));
        }
        self.peers_by_id.insert(address.id, peer);
        self.neighbours.resize_with(self.neighbours.len().max(peer.index() + 1), || None);
        self.neighbours[peer.index()] = Some(Neighbour {
            id: address.id,
            process: address.process.seen_by(&self.address.process),
            standing: Standing::Unused,
            writer: None,
            shuttles: Shuttles::default(),
        });
        self.admit_early_ring(address.id);
        Ok(())
    }

    fn remove_peer(&mut self, peer: Peer) {
        self.release(peer);
    }

    fn backend(&self, _: Peer) -> &'static str {
        Self::NAME
    }

    fn reach(&self, _: Peer) -> Reach {
        Reach::SharedMemory
    }

    #[inline]
    fn watch(&mut self, peer: Peer) {
        if self.neighbour(peer).standing == Standing::Unused {
            self.start_watching(peer);
        }
    }

    #[inline]
    fn eager_limit(&self, _: Peer) -> usize {
        self.config.eager_limit
    }

    /// Each fragment costs a line crossing, and the receiver starts only after the first one. That is
    /// no loss once it has a whole message's worth to get on with.
    #[inline(always)]
    fn fragment_len(&self, peer: Peer, message_len: usize) -> usize {
        if message_len <= NARROW_PAYLOAD {
            return NARROW_PAYLOAD;
        }
        let writer =
            self.neighbours[peer.index()].as_ref().and_then(|neighbour| neighbour.writer.as_ref());
        let longest = writer
            .map_or(NARROW_PAYLOAD, |writer| writer.area().longest_payload().min(LONGEST_FRAGMENT));
        if writer.is_some_and(|writer| writer.taken_in(self.burst) >= message_len) {
            return longest;
        }
        (message_len / 8).next_multiple_of(shuttles::LEN).min(longest)
    }

    #[inline(always)]
    fn send(&mut self, to: Peer, header: &[u64], payload: Piece<'_>) -> bool {
        // Between the turns of a ping-pong, asking for lines early only delays the frame.
        let streams = std::mem::replace(&mut self.sent_last, true);
        let burst = self.burst;
        if payload.len() < NARROW_PAYLOAD
            && let Some(writer) = &mut self.neighbour(to).writer
            && writer.push(header, payload, burst)
        {
            if streams {
                writer.prefetch_ahead();
            }
            return true;
        }
        self.send_slowly(to, header, payload)
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Event<'_>> {
        self.turn_left -= 1;
        let (at, arrival) = match self.lanes.same_again() {
            Some(found) if self.turn_left > 0 => found,
            _ => match self.look_around() {
                Some(found) => found,
                None => {
                    return self
                        .upkeep
                        .lost
                        .take()
                        .map(|(peer, cause)| Event::Lost { peer, cause });
                }
            },
        };
        (self.sent_last, self.burst) = (false, self.burst + 1);
        if arrival.elsewhere().is_some() {
            return self.take_shuttle(at, arrival);
        }
        let lane = self.lanes.get(at);
        match lane.reader.take(arrival) {
            Ok((header, payload)) => Some(Event::Frame { from: lane.peer, header, payload }),
            Err(Corrupt) => Some(corrupt(lane.peer)),
        }
    }

    #[inline(always)]
    fn is_quiet(&mut self) -> bool {
        self.lanes.are_quiet()
            && !(self.sent_last && self.lanes.expects_payload())
            && self.upkeep.pace.lets_pass()
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.door.descriptors()
    }

    fn arm(&mut self, stalled: &[Peer]) -> Rest {
        self.lie_down(stalled)
    }

    /// A ring outlives its writer, so there is nothing to wait for.
    fn close(&mut self) -> Poll<()> {
        self.door.close();
        Poll::Ready(())
    }
}
