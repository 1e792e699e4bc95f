//! Random programs, run against the model.

use mtl_core::{MatchBits, Peer, SendMode};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::memory::Shape;
use crate::model::Wanted;
use crate::network::Wiring;
use crate::seeded;
use crate::simulation::{Call, RANKS, Simulation};

type Script = Vec<(usize, Call)>;

fn peer() -> impl Strategy<Value = Peer> {
    (0..RANKS as u32).prop_map(Peer)
}

/// Few values, so that they meet, spread from the lowest bit to the highest.
fn bits(variety: u64) -> impl Strategy<Value = MatchBits> {
    (0..variety, prop::bool::weighted(0.1)).prop_map(|(value, internal)| {
        let bits = MatchBits::new(spread(value)).unwrap();
        if internal { bits.internal() } else { bits }
    })
}

fn spread(value: u64) -> u64 {
    value >> 1 | (value & 1) << 59
}

fn wanted(variety: u64) -> impl Strategy<Value = Wanted> {
    let ignore = prop_oneof![2 => Just(0), 1 => Just(!0), 6 => (0..variety).prop_map(spread)];
    (bits(variety), ignore, prop::option::weighted(0.4, peer()))
        .prop_map(|(bits, ignore, peer)| Wanted { bits, ignore, peer })
}

/// A ready send whose promise is false is delivered like any other, so scripts need not keep it.
fn send(to: impl Strategy<Value = Peer>, variety: u64) -> impl Strategy<Value = Call> {
    let mode = select(&[SendMode::Standard, SendMode::Synchronous, SendMode::Ready]);
    (to, bits(variety), Shape::any(), mode).prop_map(|(to, bits, shape, mode)| Call::Send {
        to,
        bits,
        shape,
        mode,
    })
}

fn receive(variety: u64) -> impl Strategy<Value = Call> {
    (wanted(variety), Shape::any()).prop_map(|(wanted, shape)| Call::Receive(wanted, shape))
}

fn ordinary_call() -> impl Strategy<Value = Call> {
    prop_oneof![
        12 => send(peer(), 4),
        10 => receive(4),
        2 => wanted(4).prop_map(Call::Probe),
        2 => wanted(4).prop_map(Call::MatchedProbe),
        2 => Shape::any().prop_map(Call::ReceiveProbed),
        2 => (0..6_usize).prop_map(Call::Cancel),
        2 => (0..6_usize).prop_map(Call::Detach),
        14 => (1..8_usize).prop_map(Call::Progress),
        1 => Just(Call::Settle),
    ]
}

fn call_or_departure() -> impl Strategy<Value = Call> {
    prop_oneof![
        100 => ordinary_call(),
        1 => Just(Call::Crash),
        1 => Just(Call::Finalize),
        1 => peer().prop_map(Call::Remove),
    ]
}

/// Runs of sends to rank 0 and runs of its searches, so that both its queues grow and shrink. A
/// run of searches has more masks than the matcher keeps indexes for.
fn deep_script() -> impl Strategy<Value = Script> {
    const VARIETY: u64 = 256;
    let search = prop_oneof![
        6 => receive(VARIETY),
        6 => wanted(VARIETY).prop_map(Call::Probe),
        1 => wanted(VARIETY).prop_map(Call::MatchedProbe),
        1 => (0..60_usize).prop_map(Call::Cancel),
    ];
    let sends = vec((0..RANKS, send(Just(Peer(0)), VARIETY)), 0..120);
    let searches = vec((Just(0), search), 0..240);
    vec(prop_oneof![sends, searches], 2..8).prop_map(|runs| runs.join(&(0, Call::Settle)))
}

/// From no credit at all, through credit for a message or two, to plenty.
fn budget() -> impl Strategy<Value = usize> {
    prop_oneof![Just(0), 256..2000_usize, 2000..60_000_usize, Just(1 << 20)]
}

fn run(wiring: Wiring, budget: usize, script: Script) -> Simulation {
    let mut simulation = Simulation::new(wiring, budget);
    for (rank, call) in script {
        simulation.call(rank, call);
    }
    simulation
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn every_message_reaches_the_receive_that_the_model_picks(
        wiring in Wiring::any(),
        budget in budget(),
        script in vec((0..RANKS, ordinary_call()), 0..200),
    ) {
        let mut simulation = run(wiring, budget, script);
        simulation.drain();
        simulation.finalize();
    }

    #[test]
    fn a_departure_fails_only_the_requests_that_name_the_peer(
        wiring in Wiring::any(),
        budget in budget(),
        script in vec((0..RANKS, call_or_departure()), 0..200),
    ) {
        let mut simulation = run(wiring, budget, script);
        simulation.drain();
        simulation.finalize();
    }

    #[test]
    fn finalize_ends_every_request_at_any_moment(
        wiring in Wiring::any(),
        budget in budget(),
        script in vec((0..RANKS, ordinary_call()), 0..80),
    ) {
        run(wiring, budget, script).finalize();
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn deep_queues_with_many_masks_match_as_a_scan_does(
        wiring in Wiring::any(),
        budget in budget(),
        script in deep_script(),
    ) {
        let mut simulation = run(wiring, budget, script);
        simulation.drain();
        simulation.finalize();
    }
}
