//! The same trials with fields on a GPU: the model, or with `EXCHANGE_TEST_GPU` the machine's own.

#[path = "../gpu_model/mod.rs"]
mod model;

use std::sync::LazyLock;

use datatype::reduce::{Op, Reducer, Type};
use libloading::Library;
use matchwire_exchange::cuda::cudarc::driver::{CudaContext, CudaSlice};
use matchwire_exchange::cuda::{Cuda, compile};
use matchwire_exchange::{Call, Device, Error};
use mtl_core::Peer;
use proptest::prelude::*;

use crate::lists::{Dice, Listed, Lists};
use crate::network::Wiring;
use crate::refusals::{pair, refusal};
use crate::trial::Trial;
use crate::world::World;
use crate::{agrees_with_the_oracle, config, cpus, plain};

/// Once it is loaded, it is what cudarc finds under the driver's name.
static MODEL: LazyLock<Option<Library>> = LazyLock::new(|| {
    // SAFETY: the model's initialisers make only empty containers.
    (!model::is_real()).then(|| unsafe { Library::new(model::build()) }.unwrap())
});

static GPU: LazyLock<Cuda> = LazyLock::new(|| {
    LazyLock::force(&MODEL);
    Cuda::open(0).unwrap()
});

fn gpus(ranks: usize) -> Vec<Device> {
    vec![Device::Cuda(GPU.clone()); ranks]
}

pub struct Field(Cuda, CudaSlice<u8>);

impl Field {
    pub fn new(cuda: &Cuda, bytes: &[u8]) -> Self {
        Self(cuda.clone(), cuda.upload(bytes).unwrap())
    }

    pub fn memory(&mut self) -> *mut [u8] {
        self.0.output(&mut self.1)
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.0.download(&self.1).unwrap()
    }
}

fn succeeds(trial: &Trial, world: &mut World) {
    let devices = gpus(trial.lists.len());
    let mut exchangers = trial.exchangers(&world.maps(trial.lists), &devices);
    assert_eq!(trial.play(world, &mut exchangers, &devices), vec![Ok(()); devices.len()]);
}

proptest! {
    #![proptest_config(config(60))]

    #[test]
    fn every_kind_of_exchange_between_gpus_and_cpus(wiring in Wiring::any(), ranks in 1..=8_usize) {
        let (mut world, mut devices) = (World::new(wiring, ranks), gpus(ranks));
        devices[1..].iter_mut().filter(|_| world.dice.below(3) == 0).for_each(|it| *it = Device::Cpu);
        agrees_with_the_oracle(&mut world, &devices);
    }
}

#[test]
fn every_type_and_operation_gives_the_hosts_bits() {
    const FLOATS: [f64; 10] =
        [0.0, -0.0, 1.0, -1.5, 0.1, 1e38, 1e-40, f64::INFINITY, f64::NAN, -f64::NAN];
    let lists: Lists =
        (0..3).map(|rank| [Listed::of(rank * 99..rank * 99 + 99), Listed::of(0..297)]).collect();
    let mut world = World::new(Wiring::PLAIN, 3);
    use Type::{Byte, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
    for of in [Byte, I8, I16, I32, I64, U8, U16, U32, U64, F32, F64] {
        let values: fn(&mut Dice, usize) -> Vec<u8> = match of {
            F32 => |dice, len| {
                (0..len / 4).flat_map(|_| (dice.one_of(&FLOATS) as f32).to_ne_bytes()).collect()
            },
            F64 => {
                |dice, len| (0..len / 8).flat_map(|_| dice.one_of(&FLOATS).to_ne_bytes()).collect()
            }
            _ => |dice, len| {
                dice.bytes(len)
                    .chunks(8)
                    .flat_map(|it| if it[0] < 64 { &[0; 8][..it.len()] } else { it })
                    .copied()
                    .collect()
            },
        };
        for reducer in Op::ALL.iter().filter_map(|&op| Reducer::new(op, of).ok()) {
            let trial =
                Trial { element: reducer.size(), reducer: Some(&reducer), values, ..plain(&lists) };
            // A transform that repeats an offset would leave the order of rounding open.
            succeeds(&Trial { transforms: false, ..trial }, &mut world);
        }
    }
}

#[test]
fn one_ranks_repeats_are_rounded_as_on_a_cpu() {
    let wanted = || Listed::of((0..200).chain((0..600).map(|at| at * at % 199)));
    let lists: Lists = (0..2).map(|at| [Listed::of(at * 100..at * 100 + 100), wanted()]).collect();
    // Of many sizes, so that a sum in another order has other bits.
    let values: fn(&mut Dice, usize) -> Vec<u8> = |dice, len| {
        let value = |_| (dice.below(2001) as f64 - 1000.0) / (1 + dice.below(999)) as f64;
        (0..len / 8).map(value).flat_map(f64::to_ne_bytes).collect()
    };
    let sum = Reducer::new(Op::Sum, Type::F64).unwrap();
    let trial = Trial { reducer: Some(&sum), values, transforms: false, ..plain(&lists) };
    for devices in [cpus(2), gpus(2)] {
        let mut world = World::new(Wiring::PLAIN, 2);
        let mut exchangers = trial.exchangers(&world.maps(&lists), &devices);
        assert_eq!(trial.play(&mut world, &mut exchangers, &devices), [Ok(()), Ok(())]);
    }
}

#[test]
fn long_runs_among_single_cells() {
    let rows = |first: u64| {
        let row = move |row: u64| {
            let start = first + 400 * row;
            [start + 399].into_iter().chain(start..start + 50 * row + 21).chain([start + 390])
        };
        Listed::of(
            (0..8).flat_map(row).chain((0..8).flat_map(row).map(|cell| (cell + 3200) % 6400)),
        )
    };
    let lists = vec![[Listed::of(0..3200), rows(0)], [Listed::of(3200..6400), rows(3200)]];
    let mut world = World::new(Wiring { fragment_len: 100, ..Wiring::PLAIN }, 2);
    for (element, levels) in [(8, 1), (6, 3), (48, 2), (520, 1)] {
        succeeds(&Trial { element, levels, transforms: false, ..plain(&lists) }, &mut world);
    }
}

#[test]
fn messages_of_several_chunks() {
    let cells = 140_000;
    let lists = vec![
        [Listed::of(0..cells), Listed::of([7])],
        [Listed::default(), Listed::of((0..cells).rev())],
    ];
    let sum = Reducer::new(Op::Sum, Type::U64).unwrap();
    for reducer in [None, Some(&sum)] {
        let mut world = World::new(Wiring { fragment_len: 2000, ..Wiring::PLAIN }, 2);
        succeeds(&Trial { fields: 2, reducer, ..plain(&lists) }, &mut world);
    }
}

#[test]
fn what_a_gpu_cannot_do_is_refused_before_anything_is_sent() {
    let (mut world, lists, maps) = pair();
    let mut exchangers = plain(&lists).exchangers(&maps, &gpus(2));
    for reducer in [Reducer::custom(u64::max), Reducer::new(Op::MinLoc, Type::LocatedF32).unwrap()]
    {
        let call = Call { reducer: Some(&reducer), ..Call::default() };
        let message = refusal(&mut world, &mut exchangers[0], call, [&[16], &[24]]);
        assert!(message.starts_with("CUDA: a GPU cannot reduce by"), "{message}");
    }
    let stranger = CudaContext::new(0).unwrap().default_stream().clone_htod(&[0_u8]).unwrap();
    assert!(GPU.download(&stranger).unwrap_err().to_string().contains("another context"));
    assert!(Cuda::open(99).unwrap_err().to_string().contains("there is no GPU 99"));
}

#[test]
fn a_failed_launch_fails_the_partners_and_no_later_exchange() {
    let Some(model) = &*MODEL else { return eprintln!("NOT RUN: only the model fails on request") };
    // SAFETY: the model defines it so.
    let fail_launches =
        unsafe { model.get::<extern "C" fn(bool) -> i32>(b"model_fail_launches") }.unwrap();
    let ((mut world, lists, maps), devices) = (pair(), [Device::Cuda(GPU.clone()), Device::Cpu]);
    let mut exchangers = plain(&lists).exchangers(&maps, &devices);
    fail_launches(true);
    let results = plain(&lists).play(&mut world, &mut exchangers, &devices);
    assert!(
        matches!(&results[0], Err(Error::Cuda(why)) if why.contains("LAUNCH_FAILED")),
        "{results:?}"
    );
    assert_eq!(results[1], Err(Error::MemberFailed(Peer(0))));
    fail_launches(false);
    assert_eq!(plain(&lists).play(&mut world, &mut exchangers, &devices), [Ok(()), Ok(())]);
}

/// The model asks for sm_90.
#[test]
fn the_kernels_compile_for_other_gpus_and_an_unknown_one_is_named() {
    assert!(compile(7, 5).unwrap().starts_with(b"\x7fELF"));
    assert!(compile(1, 0).unwrap_err().to_string().contains("cannot compile for sm_10"));
}
