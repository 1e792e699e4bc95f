//! The budget bounds what a receiver holds, and senders can count on what it leaves.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use mtl_core::{
    MatchBits, Mtl, Pattern, Peer, Progress, SendBuf, SendMode, Started, Status, Token, Traffic,
};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::memory::{Memory, Shape};
use crate::network::{Endpoint, Network, Wiring};
use crate::seeded;

thread_local! {
    /// By thread, because tests run side by side.
    static HEAP_BYTES: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP_BYTES.set(HEAP_BYTES.get() + layout.size().cast_signed());
        // SAFETY: the caller's promise is passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HEAP_BYTES.set(HEAP_BYTES.get() - layout.size().cast_signed());
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

static ZEROS: [u8; 1 << 14] = [0; _];

fn zeros(len: usize) -> SendBuf {
    // SAFETY: the bytes are static.
    unsafe { SendBuf::from_raw(ZEROS[..len].as_ptr(), len) }
}

fn start_send(from: &mut Endpoint, to: usize, len: usize, mode: SendMode) -> Started {
    from.isend(Peer(to as u32), MatchBits::default(), zeros(len), mode, Token(0)).unwrap()
}

/// Receives `count` messages that have arrived at a rank.
fn drain(network: &Network, endpoints: &mut [Endpoint], rank: usize, count: usize) {
    let mut memory = Memory::new(Shape::contiguous(ZEROS.len()), &[]);
    let any = Pattern::new(MatchBits::default(), !0);
    for _ in 0..count {
        assert!(endpoints[rank].iprobe(any).unwrap().is_some(), "a message is missing");
        // SAFETY: the receive ends in `settle`.
        let _ = endpoints[rank].irecv(any, unsafe { memory.recv_buf() }, Token(0)).unwrap();
        assert!(network.settle(endpoints).iter().all(|completion| completion.result.is_ok()));
    }
}

/// The heap in use after each of two floods of rank 0, with the first received in between.
fn heap_after_floods(budget: usize, mode: SendMode) -> [isize; 2] {
    const EACH: usize = 100;
    let wiring = Wiring { eager_limit: ZEROS.len(), fragment_len: ZEROS.len(), ..Wiring::PLAIN };
    let before = HEAP_BYTES.get();
    let (network, mut endpoints) = Network::job(wiring, 4, budget);
    [ZEROS.len(), 10_000].map(|len| {
        for endpoint in &mut endpoints {
            (0..EACH).for_each(|_| _ = start_send(endpoint, 0, len, mode));
        }
        network.settle(&mut endpoints);
        let heap = HEAP_BYTES.get() - before;
        drain(&network, &mut endpoints, 0, 4 * EACH);
        heap
    })
}

#[test]
fn a_flood_fills_the_budget_and_no_more() {
    const BUDGET: isize = 1 << 20;
    for mode in [SendMode::Standard, SendMode::Synchronous, SendMode::Ready] {
        let envelopes_alone = heap_after_floods(0, mode);
        for (heap, envelopes) in
            heap_after_floods(BUDGET as usize, mode).iter().zip(envelopes_alone)
        {
            let payload = heap - envelopes;
            assert!((BUDGET / 2..=BUDGET).contains(&payload), "{mode:?} holds {payload} bytes");
        }
    }
}

#[test]
fn silent_peers_leave_a_quarter_of_the_budget_to_others() {
    const BUDGET: usize = 1 << 20;
    let wiring = Wiring { eager_limit: ZEROS.len(), fragment_len: ZEROS.len(), ..Wiring::PLAIN };
    let (network, mut endpoints) = Network::job(wiring, 32, BUDGET);
    for talker in 2..32 {
        (0..20).for_each(|_| {
            _ = start_send(&mut endpoints[talker], 1, ZEROS.len(), SendMode::Standard)
        });
        network.settle(&mut endpoints);
        drain(&network, &mut endpoints, 1, 20);
    }
    send_blocking(&network, &mut endpoints[..2], &[1024; BUDGET / 4 / (1024 + 256)]);
}

#[test]
fn peers_beyond_the_expected_cost_nothing_until_they_send() {
    const BUDGET: usize = 1 << 20;
    let (network, mut endpoints) = Network::job_expecting(Wiring::PLAIN, 100, 2, BUDGET);
    send_blocking(&network, &mut endpoints[..2], &[64; BUDGET / 4 / (64 + 256)]);
}

/// Ranks 0 and 1 send each other these lengths, each send only after the last has completed.
fn send_blocking(network: &Network, endpoints: &mut [Endpoint], lens: &[usize]) {
    let mut unsent = [lens.iter(), lens.iter()];
    let mut blocked = [false; 2];
    network.run(|| {
        let mut busy = false;
        for (rank, endpoint) in endpoints.iter_mut().enumerate() {
            if !blocked[rank]
                && let Some(&len) = unsent[rank].next()
            {
                let started = start_send(endpoint, 1 - rank, len, SendMode::Standard);
                blocked[rank] = matches!(started, Started::Pending(_));
                busy = true;
                continue;
            }
            let progress = endpoint.progress();
            blocked[rank] &= !matches!(progress, Progress::Completed(_));
            busy |= progress != Progress::Idle;
        }
        busy
    });
    assert_eq!(blocked, [false; 2], "deadlock");
}

proptest! {
    #![proptest_config(seeded(500))]

    /// A flood comes first, so that credit which was once refused has to flow again.
    #[test]
    fn blocking_sends_within_the_budget_need_no_receive(
        wiring in Wiring::any(),
        flood in 0..120_usize,
        lens in vec(0..100_usize, 1..60),
    ) {
        const ENVELOPE: usize = 256;
        let lens: Vec<_> = lens.into_iter().map(|len| len.min(wiring.eager_limit)).collect();
        let budget = lens.iter().map(|len| len + ENVELOPE).sum::<usize>() * 11 / 10;
        let (network, mut endpoints) = Network::job(wiring, 2, budget);

        for _ in 0..flood {
            let _ = start_send(&mut endpoints[0], 1, wiring.eager_limit, SendMode::Standard);
        }
        network.settle(&mut endpoints);
        drain(&network, &mut endpoints, 1, flood);
        for _ in 0..2 {
            send_blocking(&network, &mut endpoints, &lens);
            drain(&network, &mut endpoints, 0, lens.len());
            drain(&network, &mut endpoints, 1, lens.len());
        }
    }
}

#[test]
fn a_blocking_send_hands_over_the_completions_that_it_meets() {
    let (_network, mut endpoints) = Network::job(Wiring::PLAIN, 1, 1 << 20);
    let (endpoint, bits) = (&mut endpoints[0], MatchBits::default());
    let status = Status { peer: Peer(0), bits, len: 10 };
    let mut memory = Memory::new(Shape::contiguous(status.len), &[]);
    // SAFETY: the receive ends before the synchronous send does.
    let _ = endpoint.irecv(Pattern::exact(bits), unsafe { memory.recv_buf() }, Token(7)).unwrap();

    let mut met = Vec::new();
    let sent = endpoint.send(Peer(0), bits, zeros(10), SendMode::Synchronous, &mut |progress| {
        if let Progress::Completed(completion) = progress {
            met.push((completion.token, completion.result));
        }
    });
    assert_eq!((sent, met), (Ok(status), vec![(Token(7), Ok(status))]));
    memory.assert_holds(&[0; 10]);
    let traffic = Traffic { sent: 1, sent_bytes: 10, received: 1, received_bytes: 10 };
    assert_eq!(endpoint.traffic(), [("memory", traffic)]);
}
