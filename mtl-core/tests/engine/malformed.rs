//! A peer that breaks the protocol is lost, with the reason, and harms nobody else.

use mtl_core::{
    Completion, MAX_HEADER_WORDS, MatchBits, Mtl, Pattern, Peer, SendMode, Started, Status, Token,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::memory::{Memory, Shape, content};
use crate::network::{Endpoint, Network, Wiring};
use crate::seeded;
use crate::simulation::lost_peer;

// The wire format, spelt out again so that a change to it fails here and gets a new version.
const SHORT: u64 = 1 << 60;
const LONG: u64 = 2 << 60;
const READY: u64 = 4 << 60;
const MORE: u64 = 1;
const MATCHED: u64 = 2;
const DATA: u64 = 3;
const DECLINED: u64 = 4;
const STARVED: u64 = 5;
const CREDIT: u64 = 6;
const RELIEF: u64 = 7;
const NO_ANSWER: u64 = u64::MAX;

const LEN: usize = 100;
const SOUND: Peer = Peer(1);
const FAULTY: Peer = Peer(2);

/// Rank 0, with a receive under way from each peer and an unmatched send to each.
struct Scene {
    network: Network,
    /// Dropped before the memory.
    endpoints: Vec<Endpoint>,
    memory: Vec<Memory>,
    /// The handles of those four requests.
    handles: Handles,
}

#[derive(Clone, Copy)]
struct Handles {
    sound_send: u64,
    sound_receive: u64,
    send: u64,
    receive: u64,
}

impl Scene {
    fn new() -> Self {
        let (network, mut endpoints) = Network::job(Wiring::PLAIN, 3, 1 << 20);
        let (bits, mut memory) = (MatchBits::default(), Vec::new());
        let mut receive = |endpoint: &mut Endpoint, from: Peer| {
            memory.push(Memory::new(Shape::contiguous(LEN), &[]));
            // SAFETY: the scene keeps the memory.
            let into = unsafe { memory.last_mut().unwrap().recv_buf() };
            let pattern = Pattern::exact(bits).sent_by(from);
            let started = endpoint.irecv(pattern, into, Token(from.0.into()));
            assert!(matches!(started, Ok(Started::Pending(_))));
        };
        let send = |endpoint: &mut Endpoint, to: Peer| {
            let data = content(0, LEN).into();
            match endpoint.isend(to, bits, data, SendMode::Standard, Token(to.0.into())) {
                Ok(Started::Pending(id)) => id.0,
                other => panic!("a long send needs a match, but gave {other:?}"),
            }
        };
        let [(sound_send, sound_receive), (send, receive)] = [SOUND, FAULTY].map(|peer| {
            receive(&mut endpoints[0], peer);
            send(&mut endpoints[peer.index()], Peer(0));
            let _ = endpoints[0].progress();
            let matched = network.intercept(0, peer.index());
            network.inject(0, peer.index(), &matched, &[]);
            let handles = (send(&mut endpoints[0], peer), matched[2]);
            match peer {
                SOUND => receive(&mut endpoints[peer.index()], Peer(0)),
                _ => (0..3).for_each(|_| receive(&mut endpoints[0], peer)),
            }
            handles
        });
        let handles = Handles { sound_send, sound_receive, send, receive };
        Self { network, endpoints, memory, handles }
    }

    /// Delivers the frames from the faulty peer, checks the damage, and returns why it was lost.
    fn suffer(mut self, frames: &[(Vec<u64>, usize)]) -> String {
        for (header, len) in frames {
            self.network.inject(FAULTY.index(), 0, header, &vec![0; *len]);
        }
        // Rank 0 goes alone at first, so that its requests with the sound peer are still open.
        let faulty = Pattern::exact(MatchBits::new(1 << 40).unwrap()).sent_by(FAULTY);
        let error = (0..1000).find_map(|_| self.endpoints[0].iprobe(faulty).err());
        let error = error.expect("the peer was not lost");
        assert_eq!(lost_peer(&error), Some(FAULTY));
        self.endpoints.pop();
        let completions = self.network.settle(&mut self.endpoints);

        let naming = |peer: Peer| {
            let named = move |it: &&Completion| it.token == Token(peer.0.into());
            completions.iter().filter(named).map(|it| it.result.clone()).collect::<Vec<_>>()
        };
        let status = Status { peer: SOUND, bits: MatchBits::default(), len: LEN };
        assert_eq!(naming(SOUND), [Ok(status), Ok(status)]);
        assert_eq!(naming(FAULTY).len(), 5);
        self.memory[..2].iter().for_each(|memory| memory.assert_holds(&content(0, LEN)));
        self.memory.iter().for_each(Memory::assert_guarded);
        assert!(self.endpoints[0].finalize().is_ready());
        error.to_string()
    }
}

#[test]
fn each_violation_is_named() {
    let Handles { sound_send, sound_receive, send, receive } = Scene::new().handles;
    let unfinished = |bits: u64| (vec![SHORT | bits, 10, NO_ANSWER], 5);
    let violations = [
        (vec![(vec![0], 0)], "it sent a malformed frame"),
        (vec![(vec![SHORT | LONG, 1, 1], 0)], "it sent a malformed frame"),
        (vec![(vec![SHORT, 4, NO_ANSWER], 5)], "it sent a malformed frame"),
        (vec![(vec![SHORT, 1 << 40, NO_ANSWER], 0)], "it sent more than it had credit for"),
        (vec![unfinished(0), unfinished(0)], "it sent the frames of a message out of order"),
        (vec![unfinished(0), (vec![MORE], 6)], "it sent more of a message than it announced"),
        (vec![unfinished(9), (vec![MORE], 6)], "it sent more of a message than it announced"),
        (vec![(vec![DATA, receive], LEN + 1)], "it sent more of a message than it announced"),
        (vec![(vec![MORE], 1)], "it continued a message that it had not begun"),
        (vec![(vec![DATA, sound_receive], 1)], "it sent data that was not asked for"),
        (vec![(vec![MATCHED, send, 0, 101], 0)], "it asked for more of a message than there is"),
        (
            vec![(vec![MATCHED, sound_send, 0, 0], 0)],
            "it answered a message that was not sent to it",
        ),
        (vec![(vec![DECLINED, send], 0); 2], "it answered a message that was not sent to it"),
    ];
    for (frames, cause) in violations {
        assert_eq!(Scene::new().suffer(&frames), format!("rank 2 is gone: {cause}"));
    }
}

/// Most are well formed, or the first of them would end every run.
fn frame() -> impl Strategy<Value = (Vec<u64>, usize)> {
    let Handles { sound_send, sound_receive, send, receive } = Scene::new().handles;
    let size = || prop_oneof![8 => 0..=LEN as u64, 1 => select(&[1 << 22, 1 << 63, u64::MAX])];
    let handle = |own, others| prop_oneof![8 => Just(own), 1 => Just(others), 1 => any::<u64>()];
    let (send, receive) = (|| handle(send, sound_send), || handle(receive, sound_receive));
    let eager = || select(&[SHORT, SHORT | 9, READY]);
    let three = |(first, second, third)| vec![first, second, third];
    let header = prop_oneof![
        eager().prop_map(|first| vec![first]),
        (eager(), size(), select(&[NO_ANSWER, 0])).prop_map(three),
        (select(&[LONG, LONG | 9]), size(), any::<u64>()).prop_map(three),
        Just(vec![MORE]),
        (send(), size()).prop_map(|(send, wanted)| vec![MATCHED, send, 0, wanted]),
        receive().prop_map(|receive| vec![DATA, receive]),
        send().prop_map(|send| vec![DECLINED, send]),
        (select(&[STARVED, CREDIT]), size()).prop_map(|(kind, bytes)| vec![kind, bytes]),
        (Just(RELIEF), size(), 0..2_u64).prop_map(three),
        vec(prop_oneof![0..8_u64, any::<u64>()], 1..=MAX_HEADER_WORDS),
    ];
    (header, prop_oneof![0..4_usize, 0..60_usize])
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn arbitrary_frames_cost_only_their_sender(mut frames in vec(frame(), 0..12)) {
        frames.push((vec![0], 0));
        let error = Scene::new().suffer(&frames);
        prop_assert!(error.starts_with("rank 2 is gone: it "), "{error}");
    }
}
