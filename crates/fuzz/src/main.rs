//! The program that `cargo fuzz` runs.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((&target, edits)) = input.split_first() {
        let targets = matchwire_fuzz::TARGETS;
        matchwire_fuzz::run(targets[usize::from(target) % targets.len()].1, edits);
    }
});
