//! Stores to memory that another core has read before and will read again.
//!
//! An ordinary store first fetches each line from that core. A string instruction overwrites whole
//! lines without fetching them, which is three times as fast between cores that share no cache. But
//! later stores wait for all of it, so each one costs a line crossing.

use std::cell::RefCell;

use datatype::cache::{self, LINE};
use mtl_core::Piece;

/// From this length on, a string instruction pays for its start-up.
pub(crate) const STRING_LEN: usize = 512;
/// Scattered data is packed this much at a time, where it stays in the nearest cache.
const STAGE_LEN: usize = 16 << 10;

thread_local!(static STAGE: RefCell<Vec<u8>> = RefCell::new(vec![0; STAGE_LEN]));

#[inline]
pub(crate) fn fill_shared(out: &mut [u8], payload: Piece<'_>) {
    match payload.as_bytes() {
        _ if out.len() < STRING_LEN => payload.copy_to(out),
        Some(bytes) => move_lines(out, bytes),
        None => fill_by_stages(out, payload),
    }
}

#[inline(never)]
fn fill_by_stages(out: &mut [u8], payload: Piece<'_>) {
    let fill = |stage: &RefCell<Vec<u8>>| {
        for (at, out) in (0..).step_by(STAGE_LEN).zip(out.chunks_mut(STAGE_LEN)) {
            let stage = &mut stage.borrow_mut()[..out.len()];
            payload.part(at..at + out.len()).copy_to(stage);
            move_lines(out, stage);
        }
    };
    // A program may send from an exit handler, after its thread's variables have gone.
    STAGE.try_with(fill).unwrap_or_else(|_| payload.copy_to(out));
}

#[inline(always)]
fn move_lines(out: &mut [u8], bytes: &[u8]) {
    // A line that is filled only in part has to be fetched, and that can overlap with the rest.
    let (lines, tail) = bytes.split_at(bytes.len() / LINE * LINE);
    let (for_lines, for_tail) = out.split_at_mut(lines.len());
    if tail.is_empty() {
        return move_string(for_lines, lines);
    }
    cache::prefetch_to_write(for_tail.as_ptr());
    move_string(for_lines, lines);
    for_tail.copy_from_slice(tail);
}

#[inline(always)]
fn move_string(out: &mut [u8], bytes: &[u8]) {
    assert!(out.len() == bytes.len());
    // SAFETY: both slices have this length and cannot overlap, and the ABI keeps the direction
    // flag clear. Later stores are ordered after the whole move.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!(
            "rep movsb",
            inout("rdi") out.as_mut_ptr() => _,
            inout("rsi") bytes.as_ptr() => _,
            inout("rcx") bytes.len() => _,
            options(nostack, preserves_flags),
        );
    }
    #[cfg(not(target_arch = "x86_64"))]
    out.copy_from_slice(bytes);
}

/// Takes the lines of many payloads into this core's cache at once. It spoils their contents.
#[inline]
pub(crate) fn claim(lines: &mut [u8]) {
    // SAFETY: as for a move.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!(
            "rep stosb",
            inout("rdi") lines.as_mut_ptr() => _,
            inout("rcx") lines.len() => _,
            in("al") 0_u8,
            options(nostack, preserves_flags),
        );
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = lines;
}
