//! Requests and descriptors that are random or nearly right, and input past the limits.
//!
//! `PROPTEST_CASES` and `PROPTEST_RNG_SEED` ask for more cases, and for others.

#[allow(dead_code, reason = "the engine's tests use the rest")]
#[path = "../../../mtl-core/tests/engine/network.rs"]
mod network;

use std::ptr;

use datatype::{Block, Layout};
use matchwire_onesided::{Descriptor, Filter, Ids, Rma, Scatter, Source};
use mtl_core::{Atomic, AtomicOp, Mtl, Peer, Progress, SendMode, Service, Token};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use self::network::{Endpoint, Network, Wiring};

const WORDS: usize = size_of::<Descriptor>() / 8;
const GUARD: u64 = 0xa5a5;

fn rma_of(rank: u32) -> Rma {
    // SAFETY: each is kept with one endpoint, whose other requests have a runtime's tokens.
    unsafe { Rma::new(Peer(rank)) }
}

/// Three ranks, of which rank 0 has registered the middle third of its memory.
struct World {
    network: Network,
    ranks: Vec<(Endpoint, Rma)>,
    descriptor: Descriptor,
    memory: Vec<u64>,
}

impl World {
    fn new() -> Self {
        let (network, endpoints) = Network::job(Wiring::PLAIN, 3, 1 << 16);
        let mut ranks: Vec<_> = endpoints.into_iter().zip((0..).map(rma_of)).collect();
        let (mut memory, (mtl, rma)) = (vec![GUARD; 96], &mut ranks[0]);
        let middle =
            ptr::slice_from_raw_parts_mut(memory.as_mut_ptr().wrapping_add(32).cast(), 256);
        // SAFETY: the endpoints are dropped before the memory.
        let region = unsafe { rma.register(mtl, middle) }.unwrap();
        Self { network, descriptor: rma.descriptor(region).unwrap(), ranks, memory }
    }

    fn settle(&mut self) {
        let step = |(mtl, rma): &mut (Endpoint, Rma)| rma.progress(mtl) != Progress::Idle;
        self.network.run(|| self.ranks.iter_mut().map(step).filter(|&moved| moved).count() > 0);
    }

    /// Nothing outside the region has changed, and rank 2 is served as ever.
    fn expect_unharmed(mut self) {
        self.settle();
        let (mtl, rma) = &mut self.ranks[2];
        rma.put(mtl, Source::Bytes(&[7; 8]), self.descriptor.at(0), &Ids::remote(1)).unwrap();
        self.settle();
        let (mtl, rma) = &mut self.ranks[0];
        assert!(rma.probe(mtl, Filter::REMOTE.with(Peer(2))).is_some());
        drop(self.ranks);
        assert_eq!(self.memory[32], u64::from_ne_bytes([7; 8]));
        assert!(self.memory[..32].iter().chain(&self.memory[64..]).all(|&word| word == GUARD));
    }
}

/// Small numbers, which make sense as offsets, lengths and serials, and those at the edges.
fn word() -> impl Strategy<Value = u64> {
    let near = |edge: u64| (0..3_u64).prop_map(move |step| edge.wrapping_add(step).wrapping_sub(1));
    let edges = select(&[0, 256, 1 << 22, 1 << 32, 1 << 63][..]).prop_flat_map(near);
    prop_oneof![4 => 0..3_u64, 2 => 0..300_u64, 2 => edges, 1 => any::<u64>()]
}

/// The match bits of a request, or of what follows one.
fn bits() -> impl Strategy<Value = u64> {
    let id_len = prop_oneof![Just(0), Just(9), 0..256_u64];
    prop_oneof![
        4 => (prop_oneof![0..4_u64, 0..13_u64], id_len, 0..24_u64)
            .prop_map(|(kind, id_len, flags)| kind | id_len << 8 | flags << 16),
        2 => (8..16_u64, 0..3_u64).prop_map(|(kind, serial)| kind << 52 | serial),
        1 => 0..=Service::ROOM,
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn no_request_reaches_outside_a_region(
        messages in vec((bits(), vec(word(), 4..16), prop::bool::weighted(0.8)), 1..8),
    ) {
        let mut world = World::new();
        let [key, ..]: [u64; WORDS] = bytemuck::cast(world.descriptor);
        for (bits, mut words, has_key) in messages {
            if has_key && bits >> 55 == 0 {
                words[0] = key;
            }
            let (bits, bytes) = (Service::OneSided.bits(bits), bytemuck::cast_slice(&words).to_vec());
            // It fails once the owner has given up on this rank.
            _ = world.ranks[1].0.isend(Peer(0), bits, bytes.into(), SendMode::Standard, Token(0));
            world.settle();
        }
        world.expect_unharmed();
    }

    #[test]
    fn no_descriptor_does(changes in vec((0..WORDS, word()), 1..3), offset in word()) {
        let mut world = World::new();
        let mut words: [u64; WORDS] = bytemuck::cast(world.descriptor);
        changes.into_iter().for_each(|(at, change)| words[at] ^= change);
        let descriptor: Descriptor = bytemuck::cast(words);
        let add = Atomic { op: AtomicOp::Add, is_wide: true, operand: 1, expected: 0 };
        // The second time, a lease has been granted or refused.
        for _ in 0..2 {
            let ((mtl, rma), place) = (&mut world.ranks[1], descriptor.at(offset as usize));
            _ = rma.put(mtl, Source::Bytes(&[1; 24]), place, &Ids::NONE);
            _ = rma.atomic(mtl, add, place, &Ids::NONE);
            world.settle();
        }
        world.expect_unharmed();
    }
}

#[test]
fn a_region_past_the_limit_is_refused() {
    let mut rma = rma_of(0);
    // SAFETY: there are no bytes.
    let mut lend = || unsafe { rma.lend(ptr::slice_from_raw_parts_mut(ptr::dangling_mut(), 0)) };
    assert!((0..1 << 20).all(|_| lend().is_ok()));
    assert_eq!(lend().unwrap_err().to_string(), "at most 1048576 regions can be registered");
}

/// Visiting all of its blocks would take hours.
#[test]
fn a_layout_past_the_limit_is_refused_at_the_limit() {
    let blocks = [Block { len: 1, offset: 0 }, Block { len: 2, offset: 2 }];
    let uneven = Layout::indexed(&blocks, &Layout::of::<u8>()).unwrap();
    let error = Scatter::new(&Layout::byte_vector(1 << 44, 1, 8, &uneven).unwrap()).unwrap_err();
    assert_eq!(error.to_string(), "a layout may have at most 4194304 uneven runs of blocks");
}
