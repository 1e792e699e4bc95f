//! The endpoint of a soak, which threads share, with the memory of its requests.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use mtl_core::{
    Cancel, Message, Mtl, Pattern, Peer, Progress, RequestId, Result, Started, Status, Token,
    Traffic,
};
use slab::Slab;

use crate::letter::Letter;
use crate::memory::Memory;

/// A token has the request's slot in these bits, and above them a number that no other has had.
const SLOT_BITS: u32 = 16;

pub struct Desk<M> {
    pub me: Peer,
    pub ranks: u32,
    state: Mutex<State<M>>,
    timeout: Duration,
    pulse: AtomicU64,
}

struct State<M> {
    /// First, so that it is dropped before the memory that it may still use.
    mtl: M,
    entries: Slab<Entry>,
    started: u64,
}

struct Entry {
    token: Token,
    memory: Memory,
    is_send: bool,
    id: Option<RequestId>,
    result: Option<Result<Status>>,
}

#[derive(Clone, Copy)]
pub struct Request(usize);

/// What a receive takes.
pub enum Wanted {
    Matching(Pattern),
    Probed(Message),
}

impl<M: Mtl> Desk<M> {
    pub fn new(mtl: M, me: Peer, ranks: u32, timeout: Duration) -> Self {
        let state = Mutex::new(State { mtl, entries: Slab::new(), started: 0 });
        Self { me, ranks, state, timeout, pulse: AtomicU64::new(0) }
    }

    /// Changes for as long as calls on the endpoint return.
    pub fn pulse(&self) -> &AtomicU64 {
        &self.pulse
    }

    pub fn add(&self, addresses: &[Vec<u8>]) {
        let procs: Vec<_> = (0..).map(Peer).zip(addresses.iter().map(Vec::as_slice)).collect();
        self.lock().mtl.add_procs(&procs).expect("add_procs failed");
    }

    /// `memory` has the letter's bytes in it.
    pub fn send(&self, to: Peer, letter: Letter, memory: Memory) -> Request {
        self.lock().start(memory, true, |mtl, memory, token| {
            // SAFETY: the entry keeps the memory until the send is over or the endpoint is dropped.
            mtl.isend(to, letter.bits, unsafe { memory.send_buf() }, letter.mode, token)
        })
    }

    pub fn receive(&self, wanted: Wanted, memory: Memory) -> Request {
        self.lock().start(memory, false, |mtl, memory, token| {
            // SAFETY: as in `send`, and nothing touches a receive's memory meanwhile.
            let buffer = unsafe { memory.recv_buf() };
            match wanted {
                Wanted::Matching(pattern) => mtl.irecv(pattern, buffer, token),
                Wanted::Probed(message) => mtl.imrecv(message, buffer, token),
            }
        })
    }

    /// Makes `steps` steps of progress first, so that the cancel races with the request's end.
    pub fn cancel(&self, request: Request, steps: u32) -> Cancel {
        let mut state = self.lock();
        (0..steps).for_each(|_| _ = state.step());
        state.entries[request.0].id.map_or(Cancel::TooLate, |id| state.mtl.cancel(id))
    }

    /// Overwrites the send's memory if the back end lets go of it.
    pub fn detach(&self, send: Request) {
        let mut state = self.lock();
        if state.entries[send.0].id.is_some_and(|id| state.mtl.detach(id)) {
            state.entries[send.0].memory.wipe();
        }
    }

    /// Repeats `probe`, and nothing else, until it finds something.
    pub fn probe<T>(&self, mut probe: impl FnMut(&mut M) -> Result<Option<T>>) -> T {
        self.retry("a probe", |state| probe(&mut state.mtl).expect("a probe failed"))
    }

    pub fn wait(&self, request: Request) -> (Result<Status>, Memory) {
        self.retry("a request", |state| {
            while state.entries[request.0].result.is_none() && state.step() {}
            let result = state.entries[request.0].result.take()?;
            Some((result, state.entries.remove(request.0).memory))
        })
    }

    pub fn finalize(&self) -> Vec<(&'static str, Traffic)> {
        self.retry("finalize", |state| state.mtl.finalize().is_ready().then_some(()));
        let mut state = self.lock();
        while state.step() {}
        state.mtl.traffic()
    }

    #[inline]
    fn retry<T>(&self, goal: &str, mut attempt: impl FnMut(&mut State<M>) -> Option<T>) -> T {
        let mut since = None;
        loop {
            self.pulse.store(self.pulse.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
            if let Some(value) = attempt(&mut self.lock()) {
                return value;
            }
            let waited = since.get_or_insert_with(Instant::now).elapsed();
            assert!(waited < self.timeout, "{goal} has hung for {:?}", self.timeout);
            thread::yield_now();
        }
    }

    /// A thread that has found a fault leaves the others to finish.
    fn lock(&self) -> MutexGuard<'_, State<M>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<M: Mtl> State<M> {
    fn start(
        &mut self,
        memory: Memory,
        is_send: bool,
        start: impl FnOnce(&mut M, &mut Memory, Token) -> Result<Started>,
    ) -> Request {
        let slot = self.entries.vacant_key();
        self.started += 1;
        let token = Token(self.started << SLOT_BITS | slot as u64);
        self.entries.insert(Entry { token, memory, is_send, id: None, result: None });
        let entry = &mut self.entries[slot];
        match start(&mut self.mtl, &mut entry.memory, token) {
            Ok(Started::Pending(id)) => entry.id = Some(id),
            Ok(Started::Done(status)) => entry.complete(Ok(status)),
            Err(error) => entry.complete(Err(error)),
        }
        Request(slot)
    }

    /// Returns whether `progress` did anything.
    fn step(&mut self) -> bool {
        let progress = self.mtl.progress();
        let Progress::Completed(completion) = progress else { return progress == Progress::Moved };
        match self.entries.get_mut(completion.token.0 as usize % (1 << SLOT_BITS)) {
            Some(entry) if entry.token == completion.token && entry.result.is_none() => {
                entry.complete(completion.result);
            }
            _ => panic!("{completion:?} belongs to no pending request"),
        }
        true
    }
}

impl Entry {
    fn complete(&mut self, result: Result<Status>) {
        self.result = Some(result);
        if self.is_send {
            // A back end that reads it after giving it back then sends the wrong bytes.
            self.memory.wipe();
        }
    }
}
