//! Copies and cache hints that depend on the processor.

use mtl_core::Piece;

/// Fills memory that another core has read before and will read again.
///
/// An ordinary store first fetches each line from that core. A string move overwrites whole
/// lines without fetching them, which is three times as fast between cores that share no cache.
#[inline]
pub(crate) fn fill_shared(out: &mut [u8], payload: Piece<'_>) {
    #[cfg(target_arch = "x86_64")]
    if let Some(bytes) = payload.as_bytes().filter(|bytes| bytes.len() >= 1024) {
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
