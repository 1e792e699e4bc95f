//! Two engines that use every protocol, while the frames between them are changed.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::Poll;

use mtl_core::{
    Engine, EngineConfig, Event, Link, MatchBits, Mtl, Pattern, Peer, Piece, Progress, RecvBuf,
    Result, SendMode, Started, Token,
};

use crate::Mangle;

const LENS: [usize; 5] = [0, 8, 40, 40, 100];
const ROOM: usize = 100;

/// The header's bytes, and the payload.
type Frames = Rc<RefCell<VecDeque<(Vec<u8>, Vec<u8>)>>>;

/// Each side knows the other as peer 0.
#[derive(Default)]
struct Wire {
    outgoing: Frames,
    incoming: Frames,
    frame: (Vec<u64>, Vec<u8>),
    is_cut: bool,
}

impl Link for Wire {
    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn add_peer(&mut self, _: Peer, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn remove_peer(&mut self, _: Peer) {
        self.is_cut = true;
    }

    fn backend(&self, _: Peer) -> &'static str {
        "wire"
    }

    fn watch(&mut self, _: Peer) {}

    fn eager_limit(&self, _: Peer) -> usize {
        64
    }

    fn fragment_len(&self, _: Peer, _: usize) -> usize {
        32
    }

    fn send(&mut self, _: Peer, header: &[u64], payload: Piece<'_>) -> bool {
        let mut bytes = vec![0; payload.len()];
        payload.copy_to(&mut bytes);
        self.outgoing.borrow_mut().push_back((bytemuck::cast_slice(header).into(), bytes));
        true
    }

    fn poll(&mut self) -> Option<Event<'_>> {
        let (header, payload) = self.incoming.borrow_mut().pop_front().filter(|_| !self.is_cut)?;
        self.frame = (bytemuck::pod_collect_to_vec(&header), payload);
        Some(Event::Frame { from: Peer(0), header: &self.frame.0, payload: &self.frame.1 })
    }

    fn close(&mut self) -> Poll<()> {
        Poll::Ready(())
    }
}

pub fn between_engines(mangle: Mangle<'_>) -> bool {
    let mut guarded = [[[0_u8; 3 * ROOM]; LENS.len()]; 2];
    let wires = [Wire::default(), Wire::default()];
    let ends = wires.each_ref().map(|wire| (wire.outgoing.clone(), wire.incoming.clone()));
    // So small that senders have to ask for credit, and are sometimes refused.
    let config = EngineConfig { unexpected_budget: 1 << 10, expected_peers: 2 };
    let mut engines = wires.map(|wire| Engine::new(wire, config));
    let (address, mut outcomes) = (engines[0].address(), Vec::new());
    let mut note = |started: Result<Started>| {
        outcomes.extend((!matches!(started, Ok(Started::Pending(_)))).then(|| started.is_ok()));
    };
    for engine in &mut engines {
        engine.add_procs(&[(Peer(0), &address)]).expect("the address is good");
        for (len, mode) in
            LENS.into_iter().zip([SendMode::Standard, SendMode::Synchronous].into_iter().cycle())
        {
            note(engine.isend(Peer(0), MatchBits::default(), vec![1; len].into(), mode, Token(0)));
        }
    }
    let mut completed = Vec::new();
    for round in 0..30 {
        for (side, engine) in engines.iter_mut().enumerate() {
            for (mut header, mut payload) in ends[1 - side].0.take() {
                mangle(&mut header);
                mangle(&mut payload);
                ends[side].1.borrow_mut().push_back((header, payload));
            }
            // One side receives early and the other late.
            if let Some(memory) = guarded[side].get_mut(usize::wrapping_sub(round, 10 * side)) {
                // SAFETY: the memory is left alone until the engines have been dropped.
                let buffer = unsafe { RecvBuf::from_raw(memory[ROOM..].as_mut_ptr(), ROOM) };
                note(engine.irecv(Pattern::new(MatchBits::default(), !0), buffer, Token(0)));
            }
            loop {
                match engine.progress() {
                    Progress::Completed(completion) => completed.push(completion.result.is_ok()),
                    Progress::Moved => {}
                    Progress::Idle => break,
                }
            }
        }
    }
    outcomes.append(&mut completed);
    let is_whole = outcomes == [true; 4 * LENS.len()];

    for mut engine in engines {
        engine.del_procs(&[Peer(0)]).expect("the peer is known");
        assert!(engine.finalize().is_ready());
        while let Progress::Completed(completion) = engine.progress() {
            outcomes.push(completion.result.is_ok());
        }
    }
    assert_eq!(outcomes.len(), 4 * LENS.len(), "each request must end once");
    let is_guarded =
        |memory: &[u8; _]| memory[..ROOM] == [0; ROOM] && memory[2 * ROOM..] == [0; ROOM];
    assert!(guarded.as_flattened().iter().all(is_guarded), "a message left its buffer");
    is_whole
}
