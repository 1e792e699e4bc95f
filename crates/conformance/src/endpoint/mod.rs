//! The endpoint under test, behind calls that are safe and that panic when the contract is broken.
//!
//! This file has its life in the job. [`requests`] keeps the memory in flight and checks that each
//! request completes once, and [`letters`] has the calls that cases are mostly made of.

mod letters;
mod one_sided;
mod requests;

use std::collections::BTreeMap;
use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use matchwire_launch::Bootstrap;
use matchwire_onesided::Rma;
use mtl_core::{MatchBits, Mtl, Peer, Traffic};

pub use self::one_sided::{Area, Origin};
use self::requests::Ledger;
pub use self::requests::Request;
use crate::letter::{Letter, anything};
use crate::meeting;

pub struct Endpoint<'a> {
    pub me: Peer,
    /// The ranks below this number take part. A case lowers it when the last one has left.
    pub ranks: u32,
    /// `None` once it is dropped, which comes before the memory in `ledger`.
    mtl: Option<Box<dyn Mtl>>,
    ledger: Ledger,
    /// Made when a case first uses it, with the memory that the case has registered.
    rma: Option<Rma>,
    registered: Vec<Vec<u64>>,
    bootstrap: &'a mut dyn Bootstrap,
    traffic: &'a mut BTreeMap<&'static str, Traffic>,
    addresses: Vec<Vec<u8>>,
    start: Instant,
    limit: Duration,
}

impl<'a> Endpoint<'a> {
    /// Swaps addresses with the other ranks, and adds none of them.
    pub fn new(
        mtl: Box<dyn Mtl>,
        bootstrap: &'a mut dyn Bootstrap,
        traffic: &'a mut BTreeMap<&'static str, Traffic>,
        limit: Duration,
    ) -> Self {
        Self {
            me: Peer(bootstrap.rank()),
            ranks: bootstrap.size(),
            addresses: meeting::meet(bootstrap, &mtl.address()),
            mtl: Some(mtl),
            ledger: Ledger::default(),
            rma: None,
            registered: Vec::new(),
            bootstrap,
            traffic,
            start: Instant::now(),
            limit,
        }
    }

    pub fn mtl(&mut self) -> &mut dyn Mtl {
        self.mtl.as_deref_mut().expect("the endpoint is open")
    }

    pub fn peers(&self) -> impl DoubleEndedIterator<Item = Peer> + use<> {
        (0..self.ranks).map(Peer)
    }

    /// The rank that this one sends to in a ring.
    pub fn next(&self) -> Peer {
        Peer((self.me.0 + 1) % self.ranks)
    }

    /// The rank that this one receives from in a ring.
    pub fn previous(&self) -> Peer {
        Peer((self.me.0 + self.ranks - 1) % self.ranks)
    }

    pub fn last(&self) -> Peer {
        Peer(self.ranks - 1)
    }

    pub fn address(&self, peer: Peer) -> Vec<u8> {
        self.addresses[peer.index()].clone()
    }

    #[track_caller]
    pub fn add(&mut self, ranks: Range<u32>) {
        let addresses: Vec<_> = ranks.clone().map(|rank| self.address(Peer(rank))).collect();
        let procs: Vec<_> = ranks.map(Peer).zip(addresses.iter().map(Vec::as_slice)).collect();
        self.mtl().add_procs(&procs).expect("add_procs failed");
    }

    /// Repeats `attempt`, and nothing else, until it gives a value.
    #[track_caller]
    pub fn retry<T>(&mut self, goal: &str, mut attempt: impl FnMut(&mut Self) -> Option<T>) -> T {
        loop {
            if let Some(value) = attempt(self) {
                return value;
            }
            self.check_watchdog(goal);
            thread::yield_now();
        }
    }

    /// Makes progress until `is_reached`.
    #[track_caller]
    pub fn drive(&mut self, goal: &str, is_reached: impl Fn(&Self) -> bool) {
        while !is_reached(self) {
            if !self.step() {
                thread::yield_now();
            }
            self.check_watchdog(goal);
        }
    }

    /// One call of `progress`. Returns whether it did anything.
    pub fn step(&mut self) -> bool {
        let progress = match self.rma {
            Some(_) => self.rma(|rma, mtl| rma.progress(mtl)),
            None => self.mtl().progress(),
        };
        self.ledger.note(progress)
    }

    #[track_caller]
    fn check_watchdog(&self, goal: &str) {
        let limit = self.limit;
        assert!(self.start.elapsed() < limit, "watchdog: still waiting for {goal} after {limit:?}");
    }

    /// Waits for every rank by messages, so that the endpoint makes progress meanwhile.
    #[track_caller]
    pub fn barrier(&mut self) {
        // No case's wildcard can take these bits.
        let note = Letter::new(0, 0).with_bits(MatchBits::from_wire(MatchBits::RUNTIME).internal());
        let (root, others) = (Peer(0), self.peers().skip(1).collect::<Vec<_>>());
        let partners = if self.me == root { &others[..] } else { &[root] };
        for is_sending in [self.me != root, self.me == root] {
            for &partner in partners {
                if is_sending {
                    let send = self.send_to(partner, note);
                    self.expect_sent(send);
                } else {
                    self.receive_from(partner, note);
                }
            }
        }
    }

    /// Waits for every rank of the job, with no call on the endpoint.
    pub fn meet(&mut self) {
        self.allgather(&[]);
    }

    /// As [`meet`](Self::meet), and gives what each rank brought.
    pub fn allgather(&mut self, mine: &[u8]) -> Vec<Vec<u8>> {
        meeting::meet(self.bootstrap, mine)
    }

    /// Finalizes and drops the endpoint. Every request must have ended by then.
    #[track_caller]
    pub fn finalize(&mut self) {
        self.retry("finalize", |this| this.mtl().finalize().is_ready().then_some(()));
        while self.step() {}
        assert_eq!(self.ledger.pending(), 0, "requests are still pending after finalize");
        self.vanish();
    }

    /// Drops the endpoint without a word.
    pub fn vanish(&mut self) {
        for (backend, traffic) in self.mtl.take().iter().flat_map(|mtl| mtl.traffic()) {
            *self.traffic.entry(backend).or_default() += traffic;
        }
    }

    /// Ends a case that has kept its endpoint: all sends have succeeded, and no message is left.
    pub fn close(mut self) {
        if self.mtl.is_some() {
            self.expect_all_sent();
            self.barrier();
            assert_eq!(self.mtl().iprobe(anything()), Ok(None), "a stray message has arrived");
            self.finalize();
        }
    }
}

impl Drop for Endpoint<'_> {
    fn drop(&mut self) {
        self.mtl = None;
        if let Some(rma) = self.rma.take() {
            // SAFETY: the endpoint has just been dropped, and the case is over.
            unsafe { rma.drop_after_endpoint() };
        }
    }
}
