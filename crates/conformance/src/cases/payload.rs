//! Every byte arrives, and no other changes.

use std::rc::Rc;

use mtl_core::{Peer, SendMode};

use super::{Case, LENS, LONG, MODES, UNPROMISED_MODES, pairs, promise};
use crate::endpoint::Endpoint;
use crate::letter::Letter;
use crate::memory::{Memory, Shape};

pub const CASES: &[Case] = &[
    case!("payload", every_short_length, promise::SIZES),
    case!("payload", lengths_around_powers_of_two, promise::SIZES),
    case!("payload", zero_bytes_and_null_buffers, promise::SIZES),
    case!("payload", to_oneself, promise::SIZES),
    case!("payload", truncation, promise::TRUNCATION),
    case!("payload", truncation_past_the_budget, promise::TRUNCATION).with_budget(0),
    case!("payload", layouts, promise::LAYOUTS),
    case!("payload", past_2_gib, promise::SIZES).huge(),
    case!("payload", past_4_gib, promise::SIZES).huge(),
];

/// A letter, with its shape at the sender and its room at the receiver.
#[derive(Clone, Copy)]
struct Parcel {
    letter: Letter,
    from: Shape,
    into: Shape,
    capacity: usize,
}

impl Parcel {
    /// At alignments that differ with the length and between the two sides.
    fn new(letter: Letter, capacity: usize) -> Self {
        let [from, into] = [17, 13].map(|period| Shape::Contiguous { skew: letter.len % period });
        Self { letter, from, into, capacity }
    }
}

/// Sends the parcels round the ring to receives that are posted first. Those that are not ready
/// sends then go again, and arrive unexpected.
#[track_caller]
fn deliver(ep: &mut Endpoint<'_>, parcels: impl IntoIterator<Item = Parcel>) {
    let mut parcels: Vec<_> = parcels.into_iter().collect();
    for is_posted_first in [true, false] {
        let post = |ep: &mut Endpoint<'_>, parcel: &Parcel| {
            ep.post_memory(parcel.letter.pattern(), Memory::shaped(parcel.capacity, parcel.into))
        };
        let post_all = |ep: &mut Endpoint<'_>| parcels.iter().map(|it| post(ep, it)).collect();
        let early: Option<Vec<_>> = is_posted_first.then(|| post_all(ep));
        ep.barrier();
        for &Parcel { letter, from, .. } in &parcels {
            let memory = Memory::shaped(letter.len, from).filled(letter.content(ep.me));
            ep.send_memory(ep.next(), letter, Rc::new(memory));
        }
        let end = Letter::new(2, 100);
        ep.send(end);
        ep.receive(end);

        let receives = early.unwrap_or_else(|| post_all(ep));
        for (receive, parcel) in receives.into_iter().zip(&parcels) {
            ep.expect(receive, parcel.letter);
        }
        ep.expect_all_sent();
        parcels.retain(|parcel| parcel.letter.mode != SendMode::Ready);
    }
}

fn exact_fit((len, mode): (usize, SendMode)) -> Parcel {
    Parcel::new(Letter::new(1, len).in_mode(mode), len)
}

fn every_short_length(ep: &mut Endpoint<'_>) {
    deliver(ep, pairs(0..=320, MODES).map(exact_fit));
}

/// A protocol switches at a power of two, or at one less the length of some header.
fn lengths_around_powers_of_two(ep: &mut Endpoint<'_>) {
    for limit in (9..=17).map(|power| 1 << power) {
        let headers = (0..=64).step_by(8).chain([128]);
        let lens = headers.flat_map(|header| limit - header - 1..=limit - header + 1);
        deliver(ep, pairs(lens, UNPROMISED_MODES).map(exact_fit));
    }
    for limit in (18..=22).map(|power| 1 << power) {
        deliver(ep, (limit - 1..=limit + 1).map(|len| exact_fit((len, SendMode::Standard))));
    }
}

fn zero_bytes_and_null_buffers(ep: &mut Endpoint<'_>) {
    let strided = Shape::Strided { block_len: 4, gap: 4 };
    for mode in MODES {
        let (letter, null) = (Letter::new(1, 0).in_mode(mode), exact_fit((0, mode)));
        let no_elements = Parcel { from: strided, into: strided, ..null };
        deliver(ep, [null, no_elements, Parcel::new(letter, 8), Parcel::new(letter, LONG)]);
    }
}

fn to_oneself(ep: &mut Endpoint<'_>) {
    for (len, mode) in pairs(LENS, MODES) {
        let letter = Letter::new(1, len).in_mode(mode);
        let receive = ep.post(letter.pattern(), len);
        ep.send_to(ep.me, letter);
        ep.expect_from(receive, ep.me, letter);
    }
    for (len, mode) in pairs(LENS, UNPROMISED_MODES) {
        let letter = Letter::new(1, len).in_mode(mode);
        ep.send_to(ep.me, letter);
        ep.probe(letter.pattern());
        ep.receive_from(ep.me, letter);
    }
}

fn truncation(ep: &mut Endpoint<'_>) {
    for (&len, mode) in pairs(&LENS[1..], MODES) {
        let letter = Letter::new(1, len).in_mode(mode);
        let short = [0, 1, len / 2 + 1, len - 1].map(|capacity| Parcel::new(letter, capacity));
        let into = Shape::Strided { block_len: 1, gap: 2 };
        let strided = Parcel { into, ..Parcel::new(letter, len / 8) };
        deliver(ep, short.into_iter().chain([strided, Parcel::new(letter, len + 1)]));
    }
}

fn truncation_past_the_budget(ep: &mut Endpoint<'_>) {
    let cut = |(len, capacity)| Parcel::new(Letter::new(1, len), capacity);
    deliver(ep, pairs([8, 1000], [0, 7, 1000]).map(cut));
}

fn layouts(ep: &mut Endpoint<'_>) {
    /// A multiple of every block's length.
    const UNIT: usize = 840;
    let strided = |block_len, gap| Shape::Strided { block_len, gap };
    let shapes = [Shape::Contiguous { skew: 1 }, strided(8, 8), strided(7, 1), strided(UNIT, 3)];
    for len in [UNIT, 40 * UNIT, 400 * UNIT] {
        let parcel = |(number, (from, into))| {
            let letter = Letter::new(1, len).in_mode(MODES[number % MODES.len()]).numbered(number);
            Parcel { letter, from, into, capacity: len + UNIT }
        };
        deliver(ep, pairs(shapes, shapes).enumerate().map(parcel));
    }
}

fn past_2_gib(ep: &mut Endpoint<'_>) {
    from_first_to_last(ep, Letter::new(1, (2 << 30) + 4097));
}

fn past_4_gib(ep: &mut Endpoint<'_>) {
    from_first_to_last(ep, Letter::new(1, (4 << 30) + 4097));
}

/// One pair alone, so that the memory does not grow with the job.
fn from_first_to_last(ep: &mut Endpoint<'_>, letter: Letter) {
    if ep.me == Peer(0) {
        ep.send_to(ep.last(), letter);
    }
    if ep.me == ep.last() {
        assert_eq!(ep.probe(letter.pattern()), letter.status(Peer(0)));
        ep.receive_from(Peer(0), letter);
    }
}
