//! What is sent in a soak. Every rank works out the same from the seed, so nobody has to be told.

use fastrand::Rng;
use mtl_core::{MatchBits, Pattern, SendMode};

use crate::letter::{Letter, bits};

const ROUNDS: u64 = 16;
const MOST_LETTERS: u64 = 256;
/// A letter whose length is a multiple of this can have any of the layouts.
pub const UNIT: usize = 56;

/// The fields of the match bits, from the lowest.
pub const TAG: u64 = 0xf;
/// A letter's place in its round, which shows the order even of empty ones. Half of the rounds
/// leave it zero, so that their receives can be exact.
const PLACE: u64 = 0xfff << 4;
const ROUND_SHIFT: u32 = 16;
const LANE_SHIFT: u32 = 32;
/// On the notes by which ranks keep in step.
const CONTROL: u64 = 1 << 40;
/// No rank gets two epochs ahead of another, so one bit tells them apart.
const ODD_EPOCH: u64 = 1 << 59;

#[derive(Clone, Copy)]
pub struct Epoch {
    pub seed: u64,
    pub number: u64,
}

/// Every rank sends the same letters to the ranks at these distances, and so receives them too.
pub struct Round {
    pub distances: Vec<u32>,
    pub letters: Vec<Letter>,
    /// Receives come first, and the senders wait for this note. Only then can sends be ready.
    pub go_ahead: Option<Letter>,
    /// The bits that its receives always ignore.
    pub ignore: u64,
    /// For the choices that concern one side only.
    pub rng: Rng,
}

impl Epoch {
    /// How many threads share the endpoint.
    pub fn lanes(self) -> u64 {
        if self.number % 16 == 1 { 3 } else { 1 }
    }

    pub fn rounds(self, lane: u64, ranks: u32) -> impl Iterator<Item = Round> {
        let mut rng = Rng::with_seed(Rng::with_seed(self.seed).u64(..) ^ self.number << 8 ^ lane);
        (0..ROUNDS / self.lanes()).map(move |round| {
            let base = self.parity() | lane << LANE_SHIFT | round << ROUND_SHIFT;
            Round::new(rng.fork(), base, ranks)
        })
    }

    /// The note of one step of the meeting that ends the epoch.
    pub fn closing_note(self, step: u32) -> Letter {
        Letter::new(self.parity() | CONTROL | 0xff << LANE_SHIFT | u64::from(step), 0)
    }

    /// Accepts every message of this epoch.
    pub fn any_message(self) -> Pattern {
        Pattern::new(bits(self.parity()), MatchBits::RUNTIME & !ODD_EPOCH)
    }

    fn parity(self) -> u64 {
        self.number % 2 * ODD_EPOCH
    }
}

impl Round {
    fn new(mut rng: Rng, base: u64, ranks: u32) -> Self {
        let to_itself = ranks == 1 || one_in(&mut rng, 32);
        let mut distances = vec![if to_itself { 0 } else { rng.u32(1..ranks) }];
        let has_rivals = ranks > 1 && one_in(&mut rng, 16);
        if has_rivals {
            distances.push((distances[0] + rng.u32(1..ranks)) % ranks);
        }
        let go_ahead = one_in(&mut rng, 4).then(|| Letter::new(base | CONTROL, 0));
        let (ignore, tags) = (if rng.bool() { PLACE } else { 0 }, rng.u64(1..=TAG + 1));
        let is_heavy = one_in(&mut rng, 512);
        // Rivals' letters can land in any buffer, so every buffer is as long as the longest.
        let count = rng.u64(1..=if has_rivals || is_heavy { 8 } else { MOST_LETTERS });
        let letter = |place| {
            let len = if is_heavy { up_to(&mut rng, 21) } else { length(&mut rng) };
            let mode = match rng.u8(..16) {
                0 => SendMode::Synchronous,
                1..=4 if go_ahead.is_some() => SendMode::Ready,
                _ => SendMode::Standard,
            };
            let bits = base | (place << PLACE.trailing_zeros()) & ignore | rng.u64(..tags);
            Letter::new(bits, len).in_mode(mode).numbered(rng.usize(..))
        };
        let letters = (0..count).map(letter).collect();
        Self { distances, letters, go_ahead, ignore, rng }
    }
}

pub fn one_in(rng: &mut Rng, many: u32) -> bool {
    rng.u32(..many) == 0
}

/// Mostly short, so that the count of messages is high.
fn length(rng: &mut Rng) -> usize {
    match rng.u32(..4096) {
        0 => up_to(rng, 18),
        1..64 => up_to(rng, 14),
        64..256 => rng.usize(..=1024),
        _ => rng.usize(..=64),
    }
}

/// Up to about `2^bits`, with each of the last six octaves alike. Limits tend to lie at powers of
/// two, so those get their share.
fn up_to(rng: &mut Rng, bits: u32) -> usize {
    let top = 1_usize << rng.u32(bits - 5..=bits);
    match rng.u8(..8) {
        0 | 1 => top - 1 + rng.usize(..3),
        2 => rng.usize(top / 2..top).next_multiple_of(UNIT),
        _ => rng.usize(top / 2..top),
    }
}
