//! The cases, by subject.

/// A case named after its module and function, with the sentence of the contract that it checks.
macro_rules! case {
    ($subject:literal, $play:ident, $promise:expr) => {
        $crate::cases::Case::new(concat!($subject, "::", stringify!($play)), $promise, $play)
    };
}

mod atomics;
mod cancel;
mod collectives;
mod exchange;
mod failure;
mod matching;
mod membership;
mod modes;
mod one_sided;
mod payload;
mod pressure;
mod probe;
mod process;
mod promise;
mod refusals;
mod waiting;

use mtl_core::SendMode;

use crate::endpoint::Endpoint;

/// Too long for any back end to send at once.
const LONG: usize = 1 << 20;

/// A length for each protocol that a back end is likely to have.
const LENS: [usize; 5] = [0, 8, 1000, 50_000, LONG];

/// The modes that need no receive to be posted first.
const UNPROMISED_MODES: [SendMode; 2] = [SendMode::Standard, SendMode::Synchronous];

const MODES: [SendMode; 3] = [SendMode::Standard, SendMode::Synchronous, SendMode::Ready];

pub struct Case {
    pub name: &'static str,
    pub promise: &'static str,
    pub play: fn(&mut Endpoint<'_>),
    pub fewest_ranks: u32,
    pub budget: usize,
    /// It calls `add_procs` itself.
    pub adds_peers: bool,
    /// Only a full run has it.
    pub is_huge: bool,
}

impl Case {
    const fn new(name: &'static str, promise: &'static str, play: fn(&mut Endpoint<'_>)) -> Self {
        let budget = 16 << 20;
        Self { name, promise, play, fewest_ranks: 1, budget, adds_peers: false, is_huge: false }
    }

    const fn needing_two_ranks(self) -> Self {
        Self { fewest_ranks: 2, ..self }
    }

    const fn with_budget(self, budget: usize) -> Self {
        Self { budget, ..self }
    }

    const fn adding_peers(self) -> Self {
        Self { adds_peers: true, ..self }
    }

    const fn huge(self) -> Self {
        Self { is_huge: true, ..self }
    }
}

pub fn all() -> impl Iterator<Item = &'static Case> {
    // `pressure` measures memory, which heap that other cases have freed would hide.
    [
        pressure::CASES,
        matching::CASES,
        modes::CASES,
        payload::CASES,
        probe::CASES,
        cancel::CASES,
        membership::CASES,
        failure::CASES,
        process::CASES,
        waiting::CASES,
        one_sided::CASES,
        atomics::CASES,
        refusals::CASES,
        collectives::CASES,
        exchange::CASES,
    ]
    .into_iter()
    .flatten()
}

/// Every pair of an item of `first` and an item of `second`.
fn pairs<A: Copy, B>(
    first: impl IntoIterator<Item = A>,
    second: impl IntoIterator<Item = B> + Clone,
) -> impl Iterator<Item = (A, B)> {
    first.into_iter().flat_map(move |a| second.clone().into_iter().map(move |b| (a, b)))
}
