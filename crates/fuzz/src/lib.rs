//! Fuzzes the parsers of all that comes from another process.
//!
//! A target makes valid bytes, lets the fuzzer's input edit them, and parses the result. So it needs
//! no corpus, and gets past random names and signatures. The tests run each on seeded input, and
//! libFuzzer runs them with coverage:
//!
//! ```sh
//! cargo +nightly fuzz run --fuzz-dir crates/fuzz --features libfuzzer parsers
//! ```

mod edits;
mod frames;
mod library;
mod packets;

use self::edits::Edits;

/// Changes some bytes, or leaves them.
type Mangle<'a> = &'a mut dyn FnMut(&mut Vec<u8>);

/// Panics if a parser misbehaves, and returns whether all the bytes were taken.
pub type Target = fn(Mangle<'_>) -> bool;

/// Every target, by name.
pub const TARGETS: &[(&str, Target)] = &[
    ("engine frames", frames::between_engines),
    ("addresses", library::address),
    ("descriptors", library::descriptor),
    ("settings", library::settings),
    ("shm ring", mtl_shm::fuzz::ring),
    ("tcp stream", mtl_tcp::fuzz::stream),
    ("tcp handshake", mtl_tcp::fuzz::handshake),
    ("verbs packets", packets::read),
    ("portals wire", mtl_portals::fuzz::wire),
];

/// Runs a target with the edits that `input` spells. Returns whether all was taken.
pub fn run(target: Target, input: &[u8]) -> bool {
    let (mut edits, mut is_intact) = (Edits(input), true);
    let is_taken = target(&mut |bytes| is_intact &= !edits.apply(bytes));
    assert!(is_taken || !is_intact, "valid bytes were refused");
    is_taken
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_target_survives_seeded_input_and_refuses_some() {
        for &(name, target) in TARGETS {
            let mut refused = 0;
            for seed in 0..2000 {
                let mut random = fastrand::Rng::with_seed(seed);
                // Leading zeroes put the edits off until later bytes.
                let mut input = vec![0; if random.bool() { 0 } else { random.usize(..40) }];
                input.extend((0..random.usize(..40)).map(|_| random.u8(..)));
                let taken = std::panic::catch_unwind(|| run(target, &input));
                refused += usize::from(!taken.unwrap_or_else(|_| panic!("{name}, seed {seed}")));
            }
            assert!(refused > 0, "{name} refused nothing");
        }
    }
}
