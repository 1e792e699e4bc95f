//! A link that delays, fills up and dies on a seed, and does no more than `Link` promises.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem;
use std::rc::Rc;
use std::task::Poll;

use mtl_core::{
    Completion, Engine, EngineConfig, Error, Event, Link, MAX_HEADER_WORDS, MatchBits, Mtl, Peer,
    Piece, Progress, Result,
};
use proptest::prelude::*;

/// The limits of a network, and the seed of its delays.
#[derive(Clone, Copy, Debug)]
pub struct Wiring {
    pub seed: u64,
    pub eager_limit: usize,
    pub fragment_len: usize,
    /// The most frames in flight from one rank to another.
    pub capacity: usize,
    /// How often a frame is held back at a poll, in quarters.
    pub delay: usize,
}

impl Wiring {
    pub const PLAIN: Self =
        Self { seed: 0, eager_limit: 64, fragment_len: 16, capacity: 8, delay: 0 };

    pub fn any() -> impl Strategy<Value = Self> {
        (any::<u64>(), 0..100_usize, 1..80_usize, 1..12_usize, 0..4_usize).prop_map(
            |(seed, eager_limit, fragment_len, capacity, delay)| Self {
                seed,
                eager_limit,
                fragment_len,
                capacity,
                delay,
            },
        )
    }
}

/// What a link has told its engine, as far as matching goes.
pub enum Heard {
    Envelope(Peer),
    Lost(Peer),
}

#[derive(Default)]
struct Frame {
    header: Vec<u64>,
    payload: Vec<u8>,
}

/// The frames from one rank to another.
#[derive(Default)]
struct Wire {
    frames: VecDeque<Frame>,
    /// The receiver has added the sender, and has neither removed nor lost it.
    listening: bool,
    /// The receiver has asked to hear of the sender's death.
    watched: bool,
    /// The sender is dead, or has removed the receiver.
    closed: bool,
    /// Frames were lost with the sender.
    cut: bool,
}

impl Wire {
    fn has_event(&self) -> bool {
        self.listening && (!self.frames.is_empty() || self.closed && self.watched)
    }
}

struct Shared {
    wiring: Wiring,
    /// By receiver, then by sender.
    wires: Vec<Vec<Wire>>,
    heard: Vec<Heard>,
    /// A frame has been delivered in this round of [`Network::run`].
    stirred: bool,
}

impl Shared {
    fn below(&mut self, bound: usize) -> usize {
        let state = &mut self.wiring.seed;
        *state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (*state >> 33) as usize % bound
    }
}

/// All the wires of a job.
#[derive(Clone)]
pub struct Network(Rc<RefCell<Shared>>);

pub type Endpoint = Engine<MemoryLink>;

impl Network {
    pub fn new(wiring: Wiring, ranks: usize) -> Self {
        let wires = (0..ranks).map(|_| (0..ranks).map(|_| Wire::default()).collect()).collect();
        Self(Rc::new(RefCell::new(Shared { wiring, wires, heard: Vec::new(), stirred: false })))
    }

    /// A network, and an endpoint for each rank that has added them all.
    pub fn job(wiring: Wiring, ranks: usize, budget: usize) -> (Self, Vec<Endpoint>) {
        let network = Self::new(wiring, ranks);
        let mut endpoints: Vec<_> = (0..ranks).map(|rank| network.endpoint(rank, budget)).collect();
        let addresses: Vec<_> = endpoints.iter().map(Mtl::address).collect();
        let procs: Vec<_> = (0..).map(Peer).zip(addresses.iter().map(Vec::as_slice)).collect();
        for endpoint in &mut endpoints {
            endpoint.add_procs(&procs).unwrap();
        }
        (network, endpoints)
    }

    pub fn endpoint(&self, rank: usize, unexpected_budget: usize) -> Endpoint {
        let expected_peers = self.0.borrow().wires.len() as u32;
        let link = MemoryLink { network: self.clone(), rank, lent: Frame::default() };
        Engine::new(link, EngineConfig { unexpected_budget, expected_peers })
    }

    /// Puts a frame on a wire behind the sender's back.
    pub fn inject(&self, from: usize, to: usize, header: &[u64], payload: &[u8]) {
        let frame = Frame { header: header.to_vec(), payload: payload.to_vec() };
        self.0.borrow_mut().wires[to][from].frames.push_back(frame);
    }

    /// Takes the next frame off a wire behind the receiver's back, and returns its header.
    pub fn intercept(&self, from: usize, to: usize) -> Vec<u64> {
        self.0.borrow_mut().wires[to][from].frames.pop_front().unwrap().header
    }

    /// Loses some of the last frames that a rank has sent, as a crash may.
    pub fn cut(&self, rank: usize) {
        let shared = &mut *self.0.borrow_mut();
        for to in 0..shared.wires.len() {
            let lost = shared.below(3).min(shared.wires[to][rank].frames.len());
            let wire = &mut shared.wires[to][rank];
            wire.frames.truncate(wire.frames.len() - lost);
            wire.cut |= lost > 0;
        }
    }

    /// Whether the receiver gets every frame that the link took from the sender.
    pub fn is_lossless(&self, from: usize, to: usize) -> bool {
        !self.0.borrow().wires[to][from].cut
    }

    /// What has been delivered since the last call.
    pub fn take_heard(&self) -> Vec<Heard> {
        mem::take(&mut self.0.borrow_mut().heard)
    }

    /// Repeats `round`, which says whether it did anything, until nothing is left to happen.
    pub fn run(&self, mut round: impl FnMut() -> bool) {
        for _ in 0..1_000_000 {
            let busy = round() | mem::take(&mut self.0.borrow_mut().stirred);
            if !busy && !self.0.borrow().wires.iter().flatten().any(Wire::has_event) {
                return;
            }
        }
        panic!("the endpoints never come to rest");
    }

    /// Runs the endpoints until nothing is left to happen, and returns their completions.
    pub fn settle(&self, endpoints: &mut [Endpoint]) -> Vec<Completion> {
        let mut completions = Vec::new();
        self.run(|| {
            let mut busy = false;
            for progress in endpoints.iter_mut().map(Mtl::progress) {
                busy |= progress != Progress::Idle;
                if let Progress::Completed(completion) = progress {
                    completions.push(completion);
                }
            }
            busy
        });
        completions
    }
}

pub struct MemoryLink {
    network: Network,
    rank: usize,
    /// The frame that the last event borrows.
    lent: Frame,
}

impl MemoryLink {
    /// The wiring, once it is checked that the engine may name `peer`.
    fn naming(&self, peer: Peer) -> Wiring {
        let shared = self.network.0.borrow();
        assert!(shared.wires[self.rank][peer.index()].listening, "{peer} is unknown or gone");
        shared.wiring
    }
}

impl Link for MemoryLink {
    fn address(&self) -> Vec<u8> {
        vec![self.rank as u8]
    }

    fn add_peer(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        if address != [peer.0 as u8] {
            return Err(Error::bad_address(peer, "it is not on this network"));
        }
        self.network.0.borrow_mut().wires[self.rank][peer.index()].listening = true;
        Ok(())
    }

    fn remove_peer(&mut self, peer: Peer) {
        self.naming(peer);
        let wires = &mut self.network.0.borrow_mut().wires;
        wires[peer.index()][self.rank].closed = true;
        wires[self.rank][peer.index()] = Wire { cut: true, ..Wire::default() };
    }

    fn backend(&self, peer: Peer) -> &'static str {
        self.naming(peer);
        "memory"
    }

    fn watch(&mut self, peer: Peer) {
        self.naming(peer);
        self.network.0.borrow_mut().wires[self.rank][peer.index()].watched = true;
    }

    fn eager_limit(&self, peer: Peer) -> usize {
        self.naming(peer).eager_limit
    }

    fn fragment_len(&self, peer: Peer, _message_len: usize) -> usize {
        self.naming(peer).fragment_len
    }

    fn send(&mut self, to: Peer, header: &[u64], payload: Piece<'_>) -> bool {
        let wiring = self.naming(to);
        assert!((1..=MAX_HEADER_WORDS).contains(&header.len()));
        assert!(payload.len() <= wiring.fragment_len);
        self.watch(to);
        let frames = &mut self.network.0.borrow_mut().wires[to.index()][self.rank].frames;
        let has_room = frames.len() < wiring.capacity;
        if has_room {
            let mut frame = Frame { header: header.to_vec(), payload: vec![0; payload.len()] };
            payload.copy_to(&mut frame.payload);
            frames.push_back(frame);
        }
        has_room
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        let shared = &mut *self.network.0.borrow_mut();
        if shared.below(4) < shared.wiring.delay {
            return None;
        }
        let ranks = shared.wires.len();
        let first = shared.below(ranks);
        let wires = &mut shared.wires[self.rank];
        let from = (first..ranks).chain(0..first).find(|&from| wires[from].has_event())?;
        let (wire, peer) = (&mut wires[from], Peer(from as u32));
        let Some(frame) = wire.frames.pop_front() else {
            wire.listening = false;
            shared.heard.push(Heard::Lost(peer));
            return Some(Event::Lost { peer, cause: "its link was closed".into() });
        };
        (wire.watched, shared.stirred) = (true, true);
        // Only the first frame of a message names a protocol.
        if MatchBits::from_wire(frame.header[0]).get() != frame.header[0] {
            shared.heard.push(Heard::Envelope(peer));
        }
        self.lent = frame;
        Some(Event::Frame { from: peer, header: &self.lent.header, payload: &self.lent.payload })
    }

    fn close(&mut self) -> Poll<()> {
        Poll::Ready(())
    }
}

impl Drop for MemoryLink {
    fn drop(&mut self) {
        let wires = &mut self.network.0.borrow_mut().wires;
        wires.iter_mut().for_each(|to| to[self.rank].closed = true);
        wires[self.rank].iter_mut().for_each(|from| from.listening = false);
    }
}
