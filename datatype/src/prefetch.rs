//! Hints to the processor's cache. They have no effect that a program can see, whatever the address.

/// The bytes in a cache line.
pub const LINE: usize = 64;

/// Asks for a line that is about to be written.
#[inline(always)]
pub fn to_write(line: *const u8) {
    // SAFETY: a prefetch never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, preserves_flags, readonly));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = line;
}

/// Asks for a line that is about to be read.
#[inline(always)]
pub fn to_read(line: *const u8) {
    // SAFETY: as for `to_write`.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch(line.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = line;
}

/// Asks for `len` bytes that are about to be read.
#[inline(always)]
pub fn all_to_read(start: *const u8, len: usize) {
    (0..len).step_by(LINE).for_each(|at| to_read(start.wrapping_add(at)));
}
