//! Makes each call on an engine and on its model, and checks that they agree.
//!
//! The model learns from the network only *when* an envelope arrives and from whom. Which message
//! that has to be, it knows from the order of the sends.

use std::collections::VecDeque;

use mtl_core::{
    Cancel, Error, MatchBits, Message, Mtl, Peer, Progress, RecvBuf, RequestId, Result, SendMode,
    Started, Status, Token,
};

use crate::memory::{Memory, Shape, content};
use crate::model::{Envelope, Fate, Model, Wanted};
use crate::network::{Endpoint, Heard, Network, Wiring};

pub const RANKS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub enum Call {
    Send {
        to: Peer,
        bits: MatchBits,
        shape: Shape,
        mode: SendMode,
    },
    Receive(Wanted, Shape),
    Probe(Wanted),
    MatchedProbe(Wanted),
    ReceiveProbed(Shape),
    /// Of the rank's request this far back, whether or not it is still pending.
    Cancel(usize),
    Detach(usize),
    Progress(usize),
    /// Runs every rank until nothing is left to happen.
    Settle,
    Remove(Peer),
    Finalize,
    Crash,
}

struct Request {
    rank: usize,
    memory: Memory,
    /// The status that a send ends with, and its mode; `None` for a receive.
    send: Option<(Status, SendMode)>,
    id: Option<RequestId>,
    result: Option<Result<Status>>,
}

#[derive(Default)]
struct Rank {
    /// `None` once it has crashed or finalized.
    endpoint: Option<Endpoint>,
    model: Model,
    /// By sender, the envelopes that have yet to arrive.
    due: [VecDeque<Envelope>; RANKS],
    /// Taken by a matched probe, each with its send.
    probed: Vec<(Message, usize)>,
}

pub struct Simulation {
    network: Network,
    /// Dropped before the memory that their requests point to.
    ranks: Vec<Rank>,
    requests: Vec<Request>,
}

impl Simulation {
    pub fn new(wiring: Wiring, budget: usize) -> Self {
        let (network, endpoints) = Network::job(wiring, RANKS, budget);
        let rank = |endpoint| Rank { endpoint: Some(endpoint), ..Rank::default() };
        Self { network, ranks: endpoints.into_iter().map(rank).collect(), requests: Vec::new() }
    }

    pub fn call(&mut self, rank: usize, call: Call) {
        if !self.is_working(rank) {
            self.step(rank);
            return;
        }
        match call {
            Call::Send { to, bits, shape, mode } => self.send(rank, to, bits, shape, mode),
            Call::Receive(wanted, shape) => {
                self.ranks[rank].model.post(self.requests.len(), wanted);
                self.receive(rank, shape, |mtl, into, token| {
                    mtl.irecv(wanted.pattern(), into, token)
                });
            }
            Call::Probe(wanted) => {
                let found = self.endpoint(rank).iprobe(wanted.pattern());
                self.check_probe(rank, wanted, found);
            }
            Call::MatchedProbe(wanted) => self.matched_probe(rank, wanted),
            Call::ReceiveProbed(shape) => self.receive_probed(rank, shape),
            Call::Cancel(back) => self.cancel(rank, back),
            Call::Detach(back) => self.detach(rank, back),
            Call::Progress(steps) => (0..steps).for_each(|_| _ = self.step(rank)),
            Call::Settle => self.settle(),
            Call::Remove(peer) => {
                self.endpoint(rank).del_procs(&[peer]).unwrap();
                self.ranks[rank].model.lose(peer);
            }
            Call::Finalize => {
                self.ranks[rank].model.finalize();
                self.step(rank);
            }
            Call::Crash => {
                self.network.cut(rank);
                self.ranks[rank].endpoint = None;
            }
        }
    }

    /// Receives every message that is left, so that each one's bytes are checked.
    pub fn drain(&mut self) {
        self.settle();
        let (roomy, plain) = (Shape::contiguous(300), MatchBits::default());
        for rank in 0..RANKS {
            while self.is_working(rank) && !self.ranks[rank].probed.is_empty() {
                self.receive_probed(rank, roomy);
            }
            for bits in [plain, plain.internal()] {
                let any = Wanted { bits, ignore: !0, peer: None };
                while self.is_working(rank) && self.ranks[rank].model.find(any).is_some() {
                    self.call(rank, Call::Receive(any, roomy));
                }
            }
        }
        self.settle();
    }

    pub fn finalize(mut self) {
        (0..RANKS).for_each(|rank| self.call(rank, Call::Finalize));
        self.settle();
        assert!(self.ranks.iter().all(|rank| rank.endpoint.is_none()), "finalize hangs");
        // A second look, for bytes that were written after the completion.
        for (index, request) in self.requests.iter().enumerate() {
            if let (None, Some(result)) = (request.send, &request.result) {
                self.check_receive(index, result);
            }
        }
    }

    fn is_working(&self, rank: usize) -> bool {
        self.ranks[rank].endpoint.is_some() && !self.ranks[rank].model.finalizing
    }

    fn endpoint(&mut self, rank: usize) -> &mut Endpoint {
        self.ranks[rank].endpoint.as_mut().unwrap()
    }

    fn send(&mut self, rank: usize, to: Peer, bits: MatchBits, shape: Shape, mode: SendMode) {
        let (send, status) = (self.requests.len(), Status { peer: to, bits, len: shape.len() });
        let memory = Memory::new(shape, &content(send, shape.len()));
        // SAFETY: the memory is kept in `requests`, untouched until it is done or detached.
        let data = unsafe { memory.send_buf() };
        let started = self.endpoint(rank).isend(to, bits, data, mode, Token(send as u64));
        self.catch_up(rank);
        assert_eq!(started.is_err(), self.ranks[rank].model.lost.contains(&to), "{started:?}");
        if started.is_ok() {
            let envelope = Envelope { send, from: Peer(rank as u32), bits };
            self.ranks[to.index()].due[rank].push_back(envelope);
        }
        let send = Some((status, mode));
        self.start(Request { rank, memory, send, id: None, result: None }, started);
    }

    fn receive(
        &mut self,
        rank: usize,
        shape: Shape,
        start: impl FnOnce(&mut Endpoint, RecvBuf, Token) -> Result<Started>,
    ) {
        let (mut memory, token) = (Memory::new(shape, &[]), Token(self.requests.len() as u64));
        // SAFETY: the memory is kept in `requests`, untouched until it is done.
        let started = start(self.endpoint(rank), unsafe { memory.recv_buf() }, token);
        self.start(Request { rank, memory, send: None, id: None, result: None }, started);
    }

    fn start(&mut self, request: Request, started: Result<Started>) {
        let index = self.requests.len();
        self.requests.push(request);
        match started {
            Ok(Started::Pending(id)) => self.requests[index].id = Some(id),
            Ok(Started::Done(status)) => self.complete(index, Ok(status)),
            Err(error) => self.complete(index, Err(error)),
        }
    }

    fn matched_probe(&mut self, rank: usize, wanted: Wanted) {
        let found = self.endpoint(rank).improbe(wanted.pattern());
        let status = found.as_ref().map(|found| found.as_ref().map(|&(_, status)| status));
        self.check_probe(rank, wanted, status.map_err(Error::clone));
        if let Ok(Some((message, _))) = found {
            let Rank { model, probed, .. } = &mut self.ranks[rank];
            probed.push((message, model.take(wanted).unwrap()));
        }
    }

    fn receive_probed(&mut self, rank: usize, shape: Shape) {
        let Some((message, send)) = self.ranks[rank].probed.pop() else { return };
        self.ranks[rank].model.fates.insert(self.requests.len(), Fate::Takes { send });
        self.receive(rank, shape, |mtl, into, token| mtl.imrecv(message, into, token));
    }

    fn recent(&self, rank: usize, back: usize) -> Option<(usize, RequestId)> {
        let own = self.requests.iter().enumerate().filter(|(_, request)| request.rank == rank);
        own.filter_map(|(index, request)| Some((index, request.id?))).nth_back(back)
    }

    fn cancel(&mut self, rank: usize, back: usize) {
        let Some((index, id)) = self.recent(rank, back) else { return };
        let cancelled = self.endpoint(rank).cancel(id) == Cancel::Cancelled;
        assert_eq!(cancelled, self.ranks[rank].model.cancel(index), "cancel of {index}");
    }

    fn detach(&mut self, rank: usize, back: usize) {
        let Some((index, id)) = self.recent(rank, back) else { return };
        let detached = self.endpoint(rank).detach(id);
        let request = &mut self.requests[index];
        if detached {
            assert!(request.send.is_some() && request.result.is_none(), "detach of {index}");
            request.memory.wipe();
        }
    }

    /// One call of `progress`, after one of `finalize` if that has begun. Returns whether the
    /// rank did anything.
    fn step(&mut self, rank: usize) -> bool {
        let Rank { endpoint: Some(endpoint), model, .. } = &mut self.ranks[rank] else {
            return false;
        };
        if !(model.finalizing && endpoint.finalize().is_ready()) {
            return self.progress(rank) != Progress::Idle;
        }
        while let Progress::Completed(_) = self.progress(rank) {}
        self.ranks[rank].endpoint = None;
        let pending = self.requests.iter().position(|it| it.rank == rank && it.result.is_none());
        assert_eq!(pending, None, "a request outlived finalize");
        true
    }

    fn progress(&mut self, rank: usize) -> Progress {
        let progress = self.endpoint(rank).progress();
        self.catch_up(rank);
        if let Progress::Completed(completion) = &progress {
            let index = completion.token.0 as usize;
            assert_eq!(self.requests[index].rank, rank);
            self.complete(index, completion.result.clone());
        }
        progress
    }

    /// Tells the model what the link has just told the engine.
    fn catch_up(&mut self, rank: usize) {
        let Rank { model, due, .. } = &mut self.ranks[rank];
        for heard in self.network.take_heard() {
            match heard {
                Heard::Envelope(from) => {
                    model.arrive(due[from.index()].pop_front().expect("a message was doubled"));
                }
                Heard::Lost(peer) => model.lose(peer),
            }
        }
    }

    /// Runs to rest, and checks that nothing waits which could have ended.
    fn settle(&mut self) {
        self.network.clone().run(|| (0..RANKS).fold(false, |busy, rank| self.step(rank) | busy));
        for (index, request) in self.requests.iter().enumerate() {
            let own = &self.ranks[request.rank];
            if request.result.is_some() || own.endpoint.is_none() {
                continue;
            }
            let Some((Status { peer: to, .. }, _)) = request.send else {
                assert_eq!(own.model.fates.get(&index), None, "receive {index} hangs");
                let source = own.model.source(index);
                let gone = source.filter(|peer| self.ranks[peer.index()].endpoint.is_none());
                assert_eq!(gone, None, "receive {index} waits for a peer that is gone");
                continue;
            };
            let other = &self.ranks[to.index()];
            let may_wait = self.is_working(to.index())
                && !other.model.has_received(index)
                && other.due[request.rank].is_empty();
            assert!(may_wait, "send {index} hangs");
        }
    }

    fn complete(&mut self, index: usize, result: Result<Status>) {
        assert_eq!(self.requests[index].result, None, "request {index} completed twice");
        if self.requests[index].send.is_some() {
            self.check_send(index, &result);
            self.requests[index].memory.wipe();
        } else {
            self.check_receive(index, &result);
        }
        self.requests[index].result = Some(result);
    }

    /// The status of a send's message, as its receiver sees it.
    fn arrival(&self, send: usize) -> Status {
        let request = &self.requests[send];
        Status { peer: Peer(request.rank as u32), ..request.send.unwrap().0 }
    }

    fn check_probe(&mut self, rank: usize, wanted: Wanted, found: Result<Option<Status>>) {
        self.catch_up(rank);
        let model = &self.ranks[rank].model;
        let expected = match (model.find(wanted), model.lost_source(wanted)) {
            (None, Some(peer)) => Err(Some(peer)),
            (send, _) => Ok(send.map(|send| self.arrival(send))),
        };
        assert_eq!(found.map_err(|error| lost_peer(&error)), expected, "probe for {wanted:?}");
    }

    fn check_send(&self, index: usize, result: &Result<Status>) {
        let Request { rank, send, .. } = self.requests[index];
        let (status, mode) = send.unwrap();
        let (own, other) = (&self.ranks[rank].model, &self.ranks[status.peer.index()]);
        let received = other.model.has_received(index);
        let probed = other.probed.iter().any(|&(_, send)| send == index);
        let allowed = match result {
            Ok(seen) => *seen == status && (mode != SendMode::Synchronous || received || probed),
            Err(Error::Unreceived(peer)) => {
                *peer == status.peer && other.model.finalizing && !received
            }
            // A receiver that leaves in good order first ends the sends that it has taken.
            Err(Error::PeerLost { peer, .. }) => {
                let left_in_order = other.model.finalizing
                    && !other.model.lost.contains(&Peer(rank as u32))
                    && self.network.is_lossless(peer.index(), rank);
                *peer == status.peer && own.lost.contains(peer) && !(received && left_in_order)
            }
            Err(_) => false,
        };
        assert!(allowed, "send {index} ended with {result:?}");
    }

    fn check_receive(&self, index: usize, result: &Result<Status>) {
        let Request { rank, memory, .. } = &self.requests[index];
        let model = &self.ranks[*rank].model;
        let lost = result.as_ref().err().and_then(lost_peer);
        match *model.fates.get(&index).expect("a receive that nothing matched has ended") {
            Fate::Takes { send } if lost.is_some() => {
                let from = self.arrival(send).peer;
                let arrived_whole = matches!(self.requests[send].result, Some(Ok(_)))
                    && self.network.is_lossless(from.index(), *rank);
                assert!(lost == Some(from) && model.lost.contains(&from), "{result:?}");
                assert!(!arrived_whole, "receive {index} lost a message that had arrived");
                memory.assert_guarded();
            }
            Fate::Takes { send } => {
                let (status, capacity) = (self.arrival(send), memory.shape.len());
                let truncated = Err(Error::Truncated { status, capacity });
                let expected = if status.len > capacity { truncated } else { Ok(status) };
                assert_eq!(*result, expected, "receive {index} of send {send}");
                memory.assert_holds(&content(send, status.len));
            }
            Fate::Cancelled => {
                assert_eq!(*result, Err(Error::Cancelled));
                memory.assert_holds(&[]);
            }
            Fate::Lost(peer) => {
                assert_eq!(lost, Some(peer), "{result:?}");
                memory.assert_holds(&[]);
            }
        }
    }
}

pub fn lost_peer(error: &Error) -> Option<Peer> {
    match error {
        Error::PeerLost { peer, .. } => Some(*peer),
        _ => None,
    }
}
