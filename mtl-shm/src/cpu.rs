//! Copies and cache hints that depend on the processor.

use mtl_core::Piece;

/// From this length on, a string move pays for its start-up.
pub(crate) const STRING_MOVE_LEN: usize = 1024;

/// Fills memory that another core has read before and will read again.
///
/// An ordinary store first fetches each line from that core. A string move overwrites whole
/// lines without fetching them, which is three times as fast between cores that share no cache.
#[inline]
pub(crate) fn fill_shared(out: &mut [u8], payload: Piece<'_>) {
    #[cfg(target_arch = "x86_64")]
    if let Some(bytes) = payload.as_bytes().filter(|bytes| bytes.len() >= STRING_MOVE_LEN) {
        assert!(out.len() == bytes.len());
        // SAFETY: both slices have this length and cannot overlap, and the ABI keeps the
        // direction flag clear. Later stores are ordered after the whole move.
        unsafe {
            std::arch::asm!(
                "rep movsb",
                inout("rdi") out.as_mut_ptr() => _,
                inout("rsi") bytes.as_ptr() => _,
                inout("rcx") bytes.len() => _,
                options(nostack, preserves_flags),
            );
        }
        return;
    }
    payload.copy_to(out);
}

/// Asks for a line that is about to be written.
#[inline(always)]
pub(crate) fn prefetch_to_write(line: *const u8) {
    // SAFETY: a prefetch has no effect that a program can see, whatever the address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = line;
}

/// Asks for a line that is about to be read.
#[inline(always)]
pub(crate) fn prefetch_to_read(line: *const u8) {
    // SAFETY: as for `prefetch_to_write`.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch(line.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = line;
}
