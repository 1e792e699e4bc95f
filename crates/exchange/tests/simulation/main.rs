//! Maps and exchanges on 1 to 8 ranks of the in-memory network, against a serial oracle.

#[cfg(feature = "cuda")]
mod gpu;
mod lists;
#[allow(dead_code, reason = "the engine's tests use the rest")]
#[path = "../../../../mtl-core/tests/engine/network.rs"]
mod network;
mod refusals;
mod trial;
mod world;

use datatype::reduce::{Op, Reducer, Type};
use matchwire_exchange::{Device, Error, Strided};
use mtl_core::Peer;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use self::lists::{Dice, Listed, Lists, decomposition, winners};
use self::network::Wiring;
use self::trial::Trial;
use self::world::World;

/// The same cases on every run, unless `PROPTEST_RNG_SEED` asks for others.
fn config(cases: u32) -> ProptestConfig {
    let mut config = ProptestConfig {
        cases,
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Default::default()
    };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config
}

fn plain(lists: &Lists) -> Trial<'_> {
    Trial {
        lists,
        element: 8,
        levels: 1,
        fields: 1,
        reducer: None,
        transforms: true,
        values: Dice::bytes,
    }
}

fn cpus(ranks: usize) -> Vec<Device> {
    vec![Device::Cpu; ranks]
}

/// Builds a map, and uses each of two exchangers several times, in both directions.
fn agrees_with_the_oracle(world: &mut World, devices: &[Device]) {
    let lists = decomposition(devices.len(), &mut world.dice);
    let maps = world.maps(&lists);
    let add_bytes = |left: &[u8], right: &mut [u8]| {
        left.iter().zip(right).for_each(|(left, right)| *right = right.wrapping_add(*left));
    };
    for _ in 0..2 {
        let (element, of) = world.dice.one_of(&[
            (1, Some(Type::U8)),
            (4, Some(Type::I32)),
            (8, Some(Type::U64)),
            (8, Some(Type::I64)),
            (6, None),
            (48, None),
        ]);
        let sum = match of {
            Some(of) => Some(Reducer::new(Op::Sum, of).unwrap()),
            None => devices
                .iter()
                .all(|it| matches!(it, Device::Cpu))
                .then(|| Reducer::accumulating(element, add_bytes)),
        };
        let trial =
            Trial { element, levels: world.dice.one_of(&[1, 1, 1, 2, 3, 0]), ..plain(&lists) };
        let mut exchangers = trial.exchangers(&maps, devices);
        for reducer in [None, sum.as_ref(), None] {
            let trial =
                Trial { reducer, fields: world.dice.one_of(&[1, 1, 1, 1, 2, 3, 0]), ..trial };
            assert_eq!(trial.play(world, &mut exchangers, devices), vec![Ok(()); devices.len()]);
        }
    }
    world.assert_no_message_is_left();
}

proptest! {
    #![proptest_config(config(200))]

    #[test]
    fn every_kind_of_exchange(wiring in Wiring::any(), ranks in 1..=8_usize) {
        agrees_with_the_oracle(&mut World::new(wiring, ranks), &cpus(ranks));
    }
}

proptest! {
    #![proptest_config(config(150))]

    #[test]
    fn an_unheld_index_is_named_on_every_rank(wiring in Wiring::any(), ranks in 1..=8_usize) {
        let mut world = World::new(wiring, ranks);
        let sound = decomposition(ranks, &mut world.dice);
        let (mut lists, held) = (sound.clone(), winners(&sound));
        let (least, most) = (*held.keys().min().unwrap(), *held.keys().max().unwrap());
        let strangers = [least.wrapping_sub(1), least.wrapping_add(1), most.wrapping_add(1), 1 << 50];
        let strangers: Vec<_> = strangers.into_iter().filter(|index| !held.contains_key(index)).collect();
        for _ in 0..=world.dice.below(3) {
            let stranger = Strided { start: world.dice.one_of(&strangers), count: world.dice.one_of(&[1, 20]), stride: 0 };
            lists[world.dice.below(ranks)][1].push(stranger);
        }

        let wants_one = |rank: usize| lists[rank][1].indices.iter().any(|it| strangers.contains(it));
        for (rank, result) in world.try_maps(&lists).into_iter().enumerate() {
            let Some(Err(Error::Unheld { index, wanted_by })) = result else { panic!("{result:?}") };
            prop_assert!(strangers.contains(&index) && lists[wanted_by.index()][1].indices.contains(&index));
            prop_assert_eq!(wanted_by.index() == rank, wants_one(rank));
        }
        world.maps(&sound);
        world.assert_no_message_is_left();
    }

    #[test]
    fn a_death_leaves_right_data_or_an_error_that_names_it(
        wiring in Wiring::any(),
        ranks in 2..=8_usize,
        when in prop_oneof![Just(0), 0..100_usize, 0..3000_usize],
        in_set_up: bool,
    ) {
        let mut world = World::new(wiring, ranks);
        let (lists, victim) = (decomposition(ranks, &mut world.dice), world.dice.below(ranks));
        let errors: Vec<_> = if in_set_up {
            world.doom = Some((victim, when));
            let errors: Vec<_> = world.try_maps(&lists).into_iter().flatten().filter_map(Result::err).collect();
            prop_assert!(when > 0 || errors.len() == ranks - 1);
            errors
        } else {
            let mut exchangers = plain(&lists).exchangers(&world.maps(&lists), &cpus(ranks));
            world.doom = Some((victim, when / 10));
            plain(&lists).play(&mut world, &mut exchangers, &cpus(ranks)).into_iter().filter_map(Result::err).collect()
        };
        for error in errors {
            prop_assert!(error.to_string().starts_with(&Peer(victim as u32).to_string()), "{error}");
        }
    }

    #[test]
    fn members_that_never_got_the_cards_release_the_rest(wiring in Wiring::any(), ranks in 2..=8_usize, unlucky: u8) {
        let mut world = World::new(wiring, ranks);
        let (lists, victim) = (decomposition(ranks, &mut world.dice), world.dice.below(ranks));
        let (members, lost) = (Vec::from_iter((0..ranks as u32).map(Peer)), Peer(victim as u32));
        world.doom = Some((victim, 0));
        let maps = world.try_maps_by(&lists, |at, rank, draft, cards| {
            if unlucky >> at & 1 == 0 {
                return draft.start(cards);
            }
            // SAFETY: a rank has one endpoint, which it drops first.
            unsafe { draft.withdraw(&mut rank.exchanges, &mut rank.mtl, &members, lost) };
            Err(Error::MemberFailed(lost))
        });
        for map in maps.into_iter().flatten() {
            prop_assert!(map.unwrap_err().to_string().starts_with(&lost.to_string()));
        }
    }

    /// Rank 0 reads a changed card of a rank that then dies, and so has to end by itself.
    #[test]
    fn no_card_makes_a_member_panic_or_hang(
        changes in prop::collection::vec((prop_oneof![2..8_usize, 2..264_usize], any::<u32>(), 0..32), 1..4),
        wiring in Wiring::any(),
    ) {
        let mut world = World::new(wiring, 2);
        let lists = decomposition(2, &mut world.dice);
        world.doom = Some((1, 0));
        let maps = world.try_maps_by(&lists, |_, _, draft, cards| {
            let mut cards = cards.to_vec();
            let words: &mut [u32] = bytemuck::cast_slice_mut(&mut cards[1..]);
            changes.iter().for_each(|&(at, word, shift)| words[at] = !words[at] ^ word >> shift);
            draft.start(&cards)
        });
        prop_assert!(maps[0].as_ref().unwrap().as_ref().unwrap_err().to_string().starts_with("rank 1 "));
    }
}

#[test]
fn a_reduction_takes_the_ranks_in_order() {
    let lists: Lists = (0..5).map(|rank| [Listed::of([rank]), Listed::of([2, 4, 0])]).collect();
    let mut world = World::new(Wiring { delay: 2, ..Wiring::PLAIN }, 5);
    let append = Reducer::custom(|a: u64, b: u64| a.wrapping_mul(31) ^ b);
    let trial = Trial { reducer: Some(&append), ..plain(&lists) };
    let mut exchangers = trial.exchangers(&world.maps(&lists), &cpus(5));
    assert_eq!(trial.play(&mut world, &mut exchangers, &cpus(5)), vec![Ok(()); 5]);
}

#[test]
fn indices_that_step_evenly_across_the_end_of_the_numbers_are_no_run() {
    let around = || Listed::of((0..50).map(|at| (u64::MAX - 24).wrapping_add(at)));
    let halves = || Listed::of((0..40).map(|at| (at % 2) << 63));
    let lists = vec![[around(), halves()], [halves(), around()]];
    let mut world = World::new(Wiring::PLAIN, 2);
    let mut exchangers = plain(&lists).exchangers(&world.maps(&lists), &cpus(2));
    assert_eq!(plain(&lists).play(&mut world, &mut exchangers, &cpus(2)), [Ok(()), Ok(())]);
}

#[test]
fn a_large_transpose_goes_in_bands() {
    let (rows, columns) = (400, 70);
    let lists: Lists = (0..2)
        .map(|rank| {
            let mut wanted = Listed::default();
            let column = |start| Strided { start, count: rows, stride: columns as i64 };
            (rank * 35..rank * 35 + 35).for_each(|start| wanted.push(column(start)));
            [Listed::of(rank * 200 * columns..(rank + 1) * 200 * columns), wanted]
        })
        .collect();
    let mut world = World::new(Wiring { fragment_len: 100, ..Wiring::PLAIN }, 2);
    let (maps, sum) = (world.maps(&lists), Reducer::new(Op::Sum, Type::U64).unwrap());
    for reducer in [None, Some(&sum)] {
        let trial = Trial { levels: 2, reducer, transforms: false, ..plain(&lists) };
        let results = trial.play(&mut world, &mut trial.exchangers(&maps, &cpus(2)), &cpus(2));
        assert_eq!(results, [Ok(()), Ok(())]);
    }
}

#[test]
fn long_shuffled_lists_are_joined_in_parts() {
    for step in [1, 1 << 40] {
        let mut world = World::new(Wiring { fragment_len: 2000, ..Wiring::PLAIN }, 2);
        let mut shuffled = |cells: std::ops::Range<u64>| {
            let mut indices: Vec<_> = cells.map(|cell| u64::MAX - cell * step).collect();
            world.dice.shuffle(&mut indices);
            Listed::of(indices)
        };
        let mut lists = vec![
            [shuffled(0..90_000), shuffled(0..150_000)],
            [shuffled(80_000..150_000), shuffled(70_000..99_000)],
        ];
        let mut exchangers = plain(&lists).exchangers(&world.maps(&lists), &cpus(2));
        assert_eq!(plain(&lists).play(&mut world, &mut exchangers, &cpus(2)), [Ok(()), Ok(())]);

        lists[1][1].indices.push(5);
        let unheld = Error::Unheld { index: 5, wanted_by: Peer(1) };
        assert!(world.try_maps(&lists).into_iter().all(|it| it.unwrap().unwrap_err() == unheld));
    }
}

/// Eight thousand million indices, which could not be listed one by one.
#[test]
fn runs_cost_the_same_however_long_they_are() {
    const SIDE: u64 = 1 << 30;
    let lists: Lists = (0..8)
        .map(|rank| {
            let halves =
                [rank, 8 + rank].map(|half| (half * SIDE / 2..(half + 1) * SIDE / 2).into());
            let cyclic = Strided { start: rank, count: SIDE, stride: 8 };
            [Listed::of_ranges(&halves), Listed::of_ranges(&[cyclic])]
        })
        .collect();
    let mut world = World::new(Wiring::PLAIN, 8);
    world.maps(&lists);
    for rank in world.ranks.iter().flatten() {
        assert!(mtl_core::Mtl::traffic(&rank.mtl).iter().all(|(_, it)| it.received_bytes < 10_000));
    }
}
