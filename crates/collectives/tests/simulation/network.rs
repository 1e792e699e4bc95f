//! Engines joined in memory, and driven in an order that a seed chooses.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::Poll;

use matchwire_collectives::{Buffers, Call, Collectives, Group, GroupOptions, Result};
use mtl_core::{
    Engine, EngineConfig, Event, Link, MatchBits, Mtl, Pattern, Peer, Piece, Progress, SendMode,
    Service, Started, Token,
};

/// So short that most messages wait for their receives, and travel in several frames.
const FRAME: usize = 48;

/// With no header, it tells of the sender's death.
type Frame = (Peer, Vec<u64>, Vec<u8>);
type Inboxes = Rc<RefCell<Vec<VecDeque<Frame>>>>;

struct Wire {
    me: Peer,
    inboxes: Inboxes,
    current: Frame,
}

impl Link for Wire {
    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn add_peer(&mut self, _: Peer, _: &[u8]) -> mtl_core::Result<()> {
        Ok(())
    }

    fn remove_peer(&mut self, peer: Peer) {
        panic!("{peer} broke the protocol");
    }

    fn backend(&self, _: Peer) -> &'static str {
        "memory"
    }

    fn watch(&mut self, _: Peer) {}

    fn eager_limit(&self, _: Peer) -> usize {
        FRAME
    }

    fn fragment_len(&self, _: Peer, _: usize) -> usize {
        FRAME
    }

    fn send(&mut self, to: Peer, header: &[u64], payload: Piece<'_>) -> bool {
        let frame = (self.me, header.to_vec(), payload.as_bytes().unwrap().to_vec());
        self.inboxes.borrow_mut()[to.index()].push_back(frame);
        true
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        self.current = self.inboxes.borrow_mut()[self.me.index()].pop_front()?;
        Some(match &self.current {
            (peer, header, _) if header.is_empty() => {
                Event::Lost { peer: *peer, cause: "killed".into() }
            }
            (from, header, payload) => Event::Frame { from: *from, header, payload },
        })
    }

    fn close(&mut self) -> Poll<()> {
        Poll::Ready(())
    }
}

struct Member {
    engine: Engine<Wire>,
    collectives: Collectives,
    group: Group,
    result: Option<Poll<Result<()>>>,
    is_dead: bool,
}

/// A group in which the peers are in reverse order. Members are listed by position.
pub struct Network {
    members: Vec<Member>,
    inboxes: Inboxes,
    random: u64,
}

impl Network {
    pub fn new(size: usize, options: GroupOptions, seed: u64) -> Self {
        let peers: Vec<_> = (0..size as u32).rev().map(Peer).collect();
        let inboxes = Rc::new(RefCell::new(vec![VecDeque::new(); size]));
        let config = EngineConfig { unexpected_budget: 1 << 20, expected_peers: size as u32 };
        let member = |&me| {
            let wire = Wire { me, inboxes: Rc::clone(&inboxes), current: (me, vec![], vec![]) };
            let (mut engine, mut collectives) = (Engine::new(wire, config), Collectives::new(me));
            let address = engine.address();
            peers.iter().for_each(|&peer| engine.add_procs(&[(peer, &address)]).unwrap());
            let group = collectives.group(&peers, options).unwrap();
            Member { engine, collectives, group, result: None, is_dead: false }
        };
        Self { members: peers.iter().map(member).collect(), inboxes, random: seed }
    }

    pub fn random(&mut self, limit: usize) -> usize {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.random >> 33) as usize % limit
    }

    /// Runs one call on each member, and kills the member of `death` after so many steps.
    /// Returns the results, of which a dead member has none.
    ///
    /// # Safety
    ///
    /// The buffers must be valid and distinct.
    pub unsafe fn run(
        &mut self,
        calls: &[(Call<'_>, Buffers)],
        death: Option<(usize, usize)>,
    ) -> Vec<Option<Result<()>>> {
        let has_ended =
            |member: &Member| member.is_dead || matches!(member.result, Some(Poll::Ready(_)));
        for step in 0.. {
            assert!(step < 2_000_000, "the collective hangs");
            if let Some((position, _)) = death.filter(|&(_, when)| when == step) {
                self.kill(position);
            }
            let at = self.random(self.members.len());
            let Member { engine, collectives, group, result, is_dead } = &mut self.members[at];
            if *is_dead {
            } else if result.is_none() {
                // SAFETY: the caller's promise, and this returns once all have ended.
                *result =
                    Some(unsafe { collectives.start(engine, group, &calls[at].0, calls[at].1, 5) });
            } else if let Progress::Completed(completion) = engine.progress() {
                assert_eq!(*result, Some(Poll::Pending), "a request outlived its collective");
                let own = Service::Collectives.claim(completion.token).unwrap();
                collectives.complete(engine, own, completion.result);
                if let Some((id, ended)) = collectives.finished() {
                    assert_eq!(id, 5);
                    *result = Some(Poll::Ready(ended));
                }
            }
            if self.members.iter().all(has_ended) {
                break;
            }
        }
        let is_whole = !self.members.iter().any(|member| member.is_dead);
        self.members.iter_mut().map(|member| member.conclude(is_whole)).collect()
    }

    /// Takes the messages that the survivors have not received, and counts them.
    pub fn sweep(&mut self) -> usize {
        let anything = Pattern::new(Service::Collectives.bits(0), MatchBits::RUNTIME);
        let count = |member: &mut Member| {
            while member.engine.progress() != Progress::Idle {}
            std::iter::from_fn(|| member.engine.improbe(anything).unwrap()).count()
        };
        self.members.iter_mut().filter(|member| !member.is_dead).map(count).sum()
    }

    /// Sends an empty message from one member to another, with any track and note.
    pub fn forge(&mut self, from: usize, to: usize, low_bits: u32) {
        const FIRST_CONTEXT: u64 = 1 << 55;
        let (to, bits) =
            (self.peer(to), Service::Collectives.bits(FIRST_CONTEXT | u64::from(low_bits)));
        let sent = self.members[from].engine.isend(
            to,
            bits,
            Vec::new().into(),
            SendMode::Standard,
            Token(0),
        );
        assert!(matches!(sent, Ok(Started::Done(_))));
    }

    pub fn peer(&self, position: usize) -> Peer {
        Peer((self.members.len() - 1 - position) as u32)
    }

    fn kill(&mut self, position: usize) {
        self.members[position].is_dead = true;
        let peer = self.peer(position);
        for inbox in self.inboxes.borrow_mut().iter_mut() {
            inbox.push_back((peer, vec![], vec![]));
        }
    }
}

impl Member {
    /// Only a death may leave messages over, and only empty ones.
    fn conclude(&mut self, is_whole: bool) -> Option<Result<()>> {
        let Some(Poll::Ready(result)) = self.result.take().filter(|_| !self.is_dead) else {
            return None;
        };
        let anything = Pattern::new(Service::Collectives.bits(0), MatchBits::RUNTIME);
        let left_over = self.engine.iprobe(anything).unwrap().filter(|it| is_whole || it.len > 0);
        assert_eq!(left_over, None, "a message was left over");
        assert!(!matches!(self.engine.progress(), Progress::Completed(_)), "a request was too");
        Some(result)
    }
}
