//! The inner loops. `PACK` is the direction: from memory to the packed stream, or back.

use std::ptr;

/// Copies one run.
///
/// # Safety
///
/// `len` bytes at the source are readable, `len` at the target writable, and they do not overlap.
#[inline(always)]
pub(crate) unsafe fn run<const PACK: bool>(memory: *mut u8, packed: *mut u8, len: usize) {
    let (source, target) = if PACK { (memory, packed) } else { (packed, memory) };
    // SAFETY: the caller's promise.
    unsafe { ptr::copy_nonoverlapping(source, target, len) }
}

/// Copies `len` bytes at each address in `memory`; in the stream they lie `pitch` apart.
///
/// The length is looked at once, to choose a loop made of fixed-width moves.
///
/// # Safety
///
/// Each block meets the conditions of [`run`].
#[inline(always)]
pub(crate) unsafe fn blocks<const PACK: bool>(
    memory: impl Iterator<Item = *mut u8>,
    packed: *mut u8,
    pitch: usize,
    len: usize,
) {
    // A block is covered by one move of each width, the second ending where the block does.
    macro_rules! moves {
        ($front:expr, $back:expr) => {
            for (i, block) in memory.enumerate() {
                // SAFETY: the caller's promise; neither width exceeds `len` in any arm below.
                unsafe {
                    let packed = packed.add(i * pitch);
                    run::<PACK>(block, packed, $front);
                    run::<PACK>(block.add(len - $back), packed.add(len - $back), $back);
                }
            }
        };
    }
    match len {
        1 => moves!(1, 0),
        2 => moves!(2, 0),
        3 => moves!(2, 1),
        4 => moves!(4, 0),
        5..8 => moves!(4, 4),
        8 => moves!(8, 0),
        9..16 => moves!(8, 8),
        16 => moves!(16, 0),
        17..=32 => moves!(16, 16),
        33..=48 => moves!(32, 16),
        49..=64 => moves!(32, 32),
        65..=96 => moves!(64, 32),
        97..=128 => moves!(64, 64),
        _ => moves!(len, 0),
    }
}
