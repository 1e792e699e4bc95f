//! Wrong lists, wrong fields, and ranks that disagree.

use std::ptr;

use datatype::reduce::{Op, Reducer, Type};
use matchwire_exchange::{Call, Device, Error, Exchanger, List, MAX_INDICES, Map, Result, Strided};
use mtl_core::Peer;

use crate::lists::{Listed, Lists};
use crate::network::Wiring;
use crate::world::{Rank, World};
use crate::{cpus, plain};

/// Two ranks, each of which holds three values and wants two of the other's.
pub fn pair() -> (World, Lists, Vec<Map>) {
    let lists =
        vec![[Listed::of(0..3), Listed::of([5, 3])], [Listed::of(3..6), Listed::of([0, 1])]];
    let mut world = World::new(Wiring::PLAIN, 2);
    let maps = world.maps(&lists);
    (world, lists, maps)
}

/// Begins on rank 0, with fields of these lengths in bytes.
pub fn refusal(
    world: &mut World,
    exchanger: &mut Exchanger,
    call: Call,
    lens: [&[usize]; 2],
) -> String {
    let sent = world.messages_sent();
    let Rank { mtl, exchanges } = world.ranks[0].as_mut().unwrap();
    let [inputs, outputs] = lens
        .map(|lens| lens.iter().map(|&len| ptr::slice_from_raw_parts_mut(ptr::null_mut(), len)));
    // SAFETY: a call that is refused touches no field.
    let result = unsafe {
        exchanger.begin(exchanges, mtl, call, inputs.map(<*mut [u8]>::cast_const), outputs)
    };
    assert!(exchanges.is_idle() && world.messages_sent() == sent);
    result.unwrap_err().to_string()
}

#[test]
fn wrong_lists_fail_every_rank_at_once() {
    let too_long = Strided { start: 0, count: MAX_INDICES as u64, stride: 0 };
    for (ranges, message) in [
        (
            &[Strided { start: 5, count: 3, stride: -3 }][..],
            "3 wanted indices from 5 in steps of -3",
        ),
        (&[Strided { start: u64::MAX, count: 2, stride: 1 }], "do not all fit in 64 bits"),
        (&[too_long, (0..1).into()], "the wanted list has more than 2147483647 indices"),
        (&[(0..u64::MAX).into()], "more than 2147483647 indices"),
    ] {
        let mut world = World::new(Wiring::PLAIN, 2);
        let lists = vec![Default::default(), [Listed::of(0..9), Listed::of_ranges(ranges)]];
        let errors: Vec<_> =
            world.try_maps(&lists).into_iter().map(|it| it.unwrap().unwrap_err()).collect();
        assert_eq!(errors[0], Error::Refused(Peer(1)));
        assert!(errors[1].to_string().contains(message), "{}", errors[1]);
        world.assert_no_message_is_left();
    }
}

#[test]
fn wrong_fields_are_refused_before_anything_is_sent() {
    let (mut world, lists, maps) = pair();
    let mut exchangers = plain(&lists).exchangers(&maps, &cpus(2));
    let spread = exchangers[0].transform(Some(&[0, 9, 4]), Some(&[7, 1])).unwrap();
    let foreign = exchangers[1].transform(None, None).unwrap();
    let [wide, narrow] = [Type::U64, Type::U8].map(|of| Reducer::new(Op::Sum, of).unwrap());
    let forward = Call { lends: true, ..Call::default() };
    let through = |transform| Call { transform: Some(transform), ..forward };
    let reverse = |reducer| Call { reducer: Some(reducer), ..forward };
    for (call, lens, message) in [
        (forward, [&[23][..], &[16]], "a field of 2 elements is too short for 3 held values"),
        (forward, [&[24, 24], &[16, 8]], "a field of 1 elements is too short for 2 wanted values"),
        (forward, [&[24, 24], &[16]], "an exchange of 2 input fields has 1 output fields"),
        (reverse(&wide), [&[24], &[16]], "a field of 2 elements is too short for 3 held values"),
        (reverse(&narrow), [&[16], &[24]], "a reduction on 1 bytes cannot take elements of 8"),
        (
            through(&spread),
            [&[72], &[64]],
            "offset 9 of the held transform is outside a field of 9 elements",
        ),
        (
            through(&spread),
            [&[80], &[56]],
            "offset 7 of the wanted transform is outside a field of 7 elements",
        ),
        (through(&foreign), [&[24], &[16]], "the transform was made by another exchanger"),
    ] {
        assert_eq!(refusal(&mut world, &mut exchangers[0], call, lens), message);
    }
    assert_eq!(plain(&lists).play(&mut world, &mut exchangers, &cpus(2)), [Ok(()), Ok(())]);
}

#[test]
fn wrong_transforms_and_sizes_are_refused() {
    let map = &pair().2[0];
    let mut exchanger = Exchanger::new(&map.with_levels(2).unwrap(), 8, Device::Cpu).unwrap();
    let mut error = |held, wanted| exchanger.transform(held, wanted).unwrap_err();
    assert_eq!(
        error(Some(&[0, 1, 2]), None),
        Error::TransformLength { list: List::Held, len: 3, needed: 6 }
    );
    assert_eq!(error(None, Some(&[3, 8, 1, 8])), Error::RepeatedOffset(8));
    assert_eq!(error(None, Some(&[0, 1, 2, usize::MAX])), Error::TooLarge(List::Wanted));
    assert!(exchanger.transform(None, Some(&[0, 1 << 40, 2, 1 << 32])).is_ok());

    let made = |levels, element| -> Result<_> {
        Exchanger::new(&map.with_levels(levels)?, element, Device::Cpu)
    };
    assert_eq!(made(1, 0).err(), Some(Error::EmptyElement));
    assert_eq!(made(usize::MAX, 1).err(), Some(Error::TooLarge(List::Held)));
    assert_eq!(made(1 << 60, 8).err(), Some(Error::TooLarge(List::Held)));
}

#[test]
fn ranks_that_differ_in_element_levels_or_fields_are_told() {
    // The last pair's messages are as long as each other.
    for shapes in [
        [(8, 1, 1), (4, 1, 1)],
        [(8, 1, 1), (8, 2, 1)],
        [(8, 1, 2), (8, 1, 1)],
        [(8, 0, 1), (8, 1, 1)],
        [(8, 1, 0), (8, 1, 1)],
        [(8, 1, 1), (4, 2, 1)],
    ] {
        let (mut world, _, maps) = pair();
        let mut memory = [[[0_u8; 48]; 4]; 2];
        let mut exchangers = [0, 1].map(|at| {
            let ((element, levels, fields), rank) = (shapes[at], world.ranks[at].as_mut().unwrap());
            let map = maps[at].with_levels(levels).unwrap();
            let mut exchanger = Exchanger::new(&map, element, Device::Cpu).unwrap();
            let (inputs, outputs) = memory[at][..2 * fields].split_at_mut(fields);
            let (inputs, outputs) = (
                inputs.iter().map(|it| &raw const it[..]),
                outputs.iter_mut().map(|it| &raw mut it[..]),
            );
            // SAFETY: the fields are apart, and outlive the exchange.
            unsafe {
                exchanger.begin(
                    &mut rank.exchanges,
                    &mut rank.mtl,
                    Call::default(),
                    inputs,
                    outputs,
                )
            }
            .unwrap();
            exchanger
        });
        // SAFETY: as above.
        let results = world.run(|at, rank| unsafe { exchangers[at].end(&mut rank.exchanges) });
        assert_eq!(results, [1, 0].map(|other| Some(Err(Error::Disagreement(Peer(other))))));
    }
}

#[test]
fn a_lane_is_used_again_only_once_its_exchanger_is_gone() {
    let (mut world, lists, maps) = pair();
    let made = |map| Exchanger::new(map, 8, Device::Cpu);
    let pass_a_lap = |map| (0..65_532).for_each(|_| drop(made(map).unwrap()));
    drop(plain(&lists).exchangers(&maps, &cpus(2)));
    maps.iter().for_each(pass_a_lap);
    let mut kept = plain(&lists).exchangers(&maps, &cpus(2));

    pass_a_lap(&maps[0]);
    let message = made(&maps[0]).err().unwrap().to_string();
    assert!(message.starts_with("an exchanger has outlived 65532 later ones"), "{message}");
    assert_eq!(plain(&lists).play(&mut world, &mut kept, &cpus(2)), [Ok(()), Ok(())]);
    drop(kept);
    assert_eq!(made(&maps[0]).err(), Some(Error::TooManyExchangers));
}
