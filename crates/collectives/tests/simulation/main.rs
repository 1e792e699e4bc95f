//! Every collective, algorithm, type and operation on 1 to 9 members, against a serial fold.

mod network;

use bytemuck::bytes_of;
use datatype::reduce::{Located, LongDouble, Op, Reducer, Type};
use matchwire_collectives::{
    Algorithm, Buffers, Call, Collectives, Error, GroupOptions, Kind, Result,
};
use mtl_core::Peer;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use self::network::Network;

#[derive(Clone, Copy, Debug)]
struct Trial {
    size: usize,
    kind: Kind,
    algorithm: Algorithm,
    count: usize,
    /// A bit for each member.
    in_place: u16,
    chunk: usize,
    seed: u64,
}

fn trial() -> impl Strategy<Value = Trial> {
    let count = prop_oneof![0..4_usize, 0..150_usize];
    let (algorithm, chunk) = (select(&Algorithm::ALL[..]), select(&[0, 40, 200, 1 << 17][..]));
    (1..=9_usize, 0..9_usize, algorithm, count, any::<u16>(), chunk, any::<u64>()).prop_map(
        |(size, kind, algorithm, count, in_place, chunk, seed)| {
            let root = (seed % size as u64) as u32;
            let rooted = [Kind::Broadcast { root }, Kind::Reduce { root }, Kind::Gather { root }];
            let rest = [Kind::Barrier, Kind::Allgather, Kind::Scan];
            let kind = rooted.into_iter().chain(rest).nth(kind).unwrap_or(Kind::Allreduce);
            let count = if kind == Kind::Barrier { 0 } else { count };
            Trial { size, kind, algorithm, count, in_place, chunk, seed }
        },
    )
}

/// Floats are chosen so that no order of operations rounds, and no two members' pairs tie.
fn element(reducer: &Reducer, position: usize, network: &mut Network) -> Vec<u8> {
    let floats = [0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 0.5, 4.0, f64::INFINITY, f64::NAN, -f64::NAN];
    let (x, index) = (floats[network.random(floats.len())], position as i32 ^ 5);
    match reducer.builtin().map(|(_, of)| of) {
        Some(Type::F32) => bytes_of(&(x as f32)).into(),
        Some(Type::F64) => bytes_of(&x).into(),
        Some(Type::LongDouble) => bytes_of(&LongDouble::from(x)).into(),
        Some(Type::LocatedI16) => bytes_of(&Located::new(x as i16, index)).into(),
        Some(Type::LocatedI32) => bytes_of(&Located::new(x as i32, index)).into(),
        Some(Type::LocatedI64) => bytes_of(&Located::new(x as i64, index)).into(),
        Some(Type::LocatedF32) => bytes_of(&Located::new(x as f32, index)).into(),
        Some(Type::LocatedF64) => bytes_of(&Located::new(x, index)).into(),
        Some(Type::LocatedLongDouble) => bytes_of(&Located::new(LongDouble::from(x), index)).into(),
        _ if x == 0.0 => vec![0; reducer.size()],
        _ => (0..reducer.size()).map(|_| network.random(256) as u8).collect(),
    }
}

/// Composes maps `x → ax + b`, which is not commutative.
fn compose(f: [u8; 2], g: [u8; 2]) -> [u8; 2] {
    [f[0].wrapping_mul(g[0]), f[1].wrapping_mul(g[0]).wrapping_add(g[1])]
}

fn composing() -> Reducer {
    Reducer::accumulating(2, |left, right| {
        for (f, g) in left.as_chunks().0.iter().zip(right.as_chunks_mut().0) {
            *g = compose(*f, *g);
        }
    })
}

impl Trial {
    fn network(self, roll_call: bool) -> Network {
        Network::new(
            self.size,
            GroupOptions { chunk: self.chunk, roll_call, context: None },
            self.seed,
        )
    }

    fn call(self, count: usize, reducer: &Reducer) -> Call<'_> {
        let bytes = count * reducer.size();
        let call = match self.kind {
            Kind::Barrier => Call::barrier(),
            Kind::Broadcast { root } => Call::broadcast(root, bytes),
            Kind::Reduce { root } => Call::reduce(root, count, reducer),
            Kind::Allreduce => Call::allreduce(count, reducer),
            Kind::Gather { root } => Call::gather(root, bytes),
            Kind::Allgather => Call::allgather(bytes),
            Kind::Scan => Call::scan(count, reducer),
        };
        call.by(self.algorithm)
    }

    fn expected(self, reducer: &Reducer, inputs: &[Vec<u8>], position: usize) -> Option<Vec<u8>> {
        let fold = |inputs: &[Vec<u8>]| {
            let mut totals = inputs[0].clone();
            inputs[1..].iter().for_each(|input| reducer.fold(&mut totals, input));
            totals
        };
        Some(match self.kind {
            Kind::Reduce { root } | Kind::Gather { root } if root as usize != position => {
                return None;
            }
            Kind::Broadcast { root } => inputs[root as usize].clone(),
            Kind::Gather { .. } | Kind::Allgather => inputs.concat(),
            Kind::Scan => fold(&inputs[..=position]),
            Kind::Barrier | Kind::Reduce { .. } | Kind::Allreduce => fold(inputs),
        })
    }

    /// Checks the data of each member that succeeds, and returns the survivors' results.
    fn play(
        self,
        network: &mut Network,
        reducer: &Reducer,
        count_of: impl Fn(usize) -> usize,
        death: Option<(usize, usize)>,
    ) -> Vec<Result<()>> {
        let input = |at| (0..count_of(at)).flat_map(|_| element(reducer, at, network)).collect();
        let inputs: Vec<Vec<u8>> = (0..self.size).map(input).collect();
        let (mut outputs, mut calls) = (vec![Vec::new(); self.size], Vec::new());
        for (at, (input, output)) in inputs.iter().zip(&mut outputs).enumerate() {
            let has_all = [Kind::Allgather, Kind::Gather { root: at as u32 }].contains(&self.kind);
            let (blocks, own) = if has_all { (self.size, at) } else { (1, 0) };
            *output = vec![0xee; blocks * input.len()];
            let buffers =
                if self.in_place >> at & 1 == 1 || matches!(self.kind, Kind::Broadcast { .. }) {
                    output[own * input.len()..][..input.len()].copy_from_slice(input);
                    Buffers::in_place(&raw mut output[..])
                } else {
                    Buffers::new(&raw const input[..], &raw mut output[..])
                };
            calls.push((self.call(count_of(at), reducer), buffers));
        }
        let before = outputs.clone();
        // SAFETY: each member has vectors of its own.
        let results = unsafe { network.run(&calls, death) };
        for at in (0..self.size).filter(|&at| results[at] == Some(Ok(()))) {
            let expected = self.expected(reducer, &inputs, at);
            assert_eq!(
                &outputs[at],
                expected.as_ref().unwrap_or(&before[at]),
                "{reducer:?} on {at}"
            );
        }
        results.into_iter().flatten().collect()
    }

    fn succeeds(self, network: &mut Network, reducer: &Reducer) {
        assert_eq!(self.play(network, reducer, |_| self.count, None), vec![Ok(()); self.size]);
    }
}

fn config(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

fn sum() -> Reducer {
    Reducer::new(Op::Sum, Type::U32).unwrap()
}

proptest! {
    #![proptest_config(config(40))]

    #[test]
    fn every_type_and_operation(trial in trial(), kind in select(&[Kind::Allreduce, Kind::Scan, Kind::Reduce { root: 0 }][..])) {
        let trial = Trial { kind, count: trial.count % 20 + 1, ..trial };
        let mut network = trial.network(true);
        for &of in Type::ALL {
            for reducer in Op::ALL.iter().filter_map(|&op| Reducer::new(op, of).ok()) {
                trial.succeeds(&mut network, &reducer);
            }
        }
    }
}

proptest! {
    #![proptest_config(config(40))]

    /// More calls than there are sequence numbers, so that they meet what the first left over.
    #[test]
    fn a_group_that_has_lost_a_member_fails_for_ever_and_piles_nothing_up(trial in trial(), when in 0..20_usize) {
        let mut network = trial.network(true);
        trial.play(&mut network, &sum(), |_| trial.count, Some((0, when)));
        for call in 0..200 {
            let results = trial.play(&mut network, &sum(), |at| trial.count + at * (call % 2), Some((0, 0)).filter(|_| call == 0));
            prop_assert!(results.iter().all(Result::is_err), "{results:?}");
        }
        prop_assert!(network.sweep() <= 4 * trial.size * trial.size);
    }
}

#[test]
fn a_group_past_the_limit_is_refused() {
    let peers: Vec<_> = (0..1 << 21).map(Peer).collect();
    let error = Collectives::new(Peer(0)).group(&peers, GroupOptions::default()).unwrap_err();
    assert_eq!(error.to_string(), "group size 2097152 is out of range: it must be below 2097152");
    let options = GroupOptions { context: Some(1 << 23), ..GroupOptions::default() };
    let error = Collectives::new(Peer(0)).group(&peers[..1], options).unwrap_err();
    assert!(error.to_string().starts_with("group context 8388608 is out of range"));
}

proptest! {
    #![proptest_config(config(1500))]

    #[test]
    fn every_collective_and_algorithm(trial in trial(), roll_call: bool) {
        let mut network = trial.network(roll_call);
        for reducer in [sum(), Reducer::custom(compose), composing()] {
            trial.succeeds(&mut network, &reducer);
        }
    }

    #[test]
    fn a_death_at_any_moment_leaves_right_data_or_an_error(
        trial in trial(),
        victim in 0..9_usize,
        when in prop_oneof![Just(0), 0..100_usize, 0..2000_usize],
    ) {
        let death = Some((victim % trial.size, when));
        let mut network = trial.network(true);
        let results = trial.play(&mut network, &sum(), |_| trial.count, death);
        prop_assert!(when > 0 || results.iter().all(Result::is_err), "{results:?}");
        let name = format!("{} ", network.peer(victim % trial.size));
        prop_assert!(results.iter().filter_map(|it| it.as_ref().err()).all(|it| it.to_string().starts_with(&name)));
    }

    #[test]
    fn a_death_among_members_that_disagree_fails_all(
        trial in trial(),
        (victim, odd) in (0..9_usize, 0..9_usize),
        more in select(&[1, 3000][..]),
        when in prop_oneof![Just(0), 0..100_usize],
    ) {
        let kind = if trial.kind == Kind::Barrier { Kind::Allreduce } else { trial.kind };
        let trial = Trial { kind, size: trial.size.max(2), ..trial };
        let count_of = |at| trial.count + if at == odd % trial.size { more } else { 0 };
        let death = Some((victim % trial.size, when));
        let results = trial.play(&mut trial.network(true), &sum(), count_of, death);
        prop_assert!(results.iter().all(Result::is_err), "{results:?}");
    }

    #[test]
    fn any_notes_from_a_member_that_then_dies_fail_all(
        trial in trial(),
        notes in prop::collection::vec((1..9_usize, 0..1_u32 << 26), 0..30),
    ) {
        let mut network = trial.network(true);
        for (to, bits) in notes.into_iter().filter(|&(to, _)| to < trial.size) {
            network.forge(0, to, bits);
        }
        let results = trial.play(&mut network, &sum(), |_| trial.count + 1, Some((0, 0)));
        prop_assert!(results.iter().all(Result::is_err), "{results:?}");
    }

    #[test]
    fn a_panic_among_members_that_disagree_fails_all(trial in trial(), more in select(&[1, 3000][..])) {
        let trial = Trial { size: trial.size.max(2), kind: Kind::Allreduce, count: trial.count + 1, ..trial };
        let mut network = trial.network(true);
        let panics = Reducer::custom(|_: u32, _| std::panic::resume_unwind(Box::new(())));
        let count_of = |at| trial.count + if at < trial.size / 2 { 0 } else { more };
        prop_assert!(trial.play(&mut network, &panics, count_of, None).iter().all(Result::is_err));
        trial.succeeds(&mut network, &sum());
    }

    #[test]
    fn a_different_count_fails_all(trial in trial(), odd in 0..9_usize, more in select(&[1, 3000][..])) {
        prop_assume!(trial.size > 1 && trial.kind != Kind::Barrier);
        let mut network = trial.network(true);
        let count_of = |at| trial.count + if at == odd % trial.size { more } else { 0 };
        for result in trial.play(&mut network, &sum(), count_of, None) {
            prop_assert!(matches!(result, Err(Error::Disagreement(_))), "{result:?}");
        }
        trial.succeeds(&mut network, &sum());
    }
}
