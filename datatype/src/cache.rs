//! Steers what the processor keeps in its cache. A prefetch takes any address.

/// The bytes in a cache line.
pub const LINE: usize = 64;
/// So many bytes cross from another core in the time that one line takes to come.
pub(crate) const READ_AHEAD: usize = 4 << 10;

/// Asks for a line that is about to be written.
#[inline(always)]
pub fn prefetch_to_write(line: *const u8) {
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
pub fn prefetch_to_read(line: *const u8) {
    // SAFETY: as for `prefetch_to_write`.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch(line.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = line;
}

/// Asks for `len` bytes that are about to be read.
#[inline(always)]
pub fn prefetch_all(start: *const u8, len: usize) {
    (0..len).step_by(LINE).for_each(|at| prefetch_to_read(start.wrapping_add(at)));
}

/// Copies to memory without going through the cache, for more data than would stay there.
///
/// # Safety
///
/// As for [`std::ptr::copy_nonoverlapping`].
pub unsafe fn copy_past(from: *const u8, to: *mut u8, len: usize) {
    let head = to.align_offset(LINE).min(len);
    let lines = if cfg!(target_arch = "x86_64") { (len - head) / LINE * LINE } else { 0 };
    let tail = head + lines;
    // SAFETY: the caller's promise. The stores are aligned, and the fence orders them like any others.
    unsafe {
        to.copy_from_nonoverlapping(from, head);
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
            for line in (head..tail).step_by(LINE) {
                prefetch_to_read(from.wrapping_add(line + READ_AHEAD));
                for at in (line..line + LINE).step_by(16) {
                    _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
                }
            }
            _mm_sfence();
        }
        to.add(tail).copy_from_nonoverlapping(from.add(tail), len - tail);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_past_the_cache_fills_its_range_and_no_more() {
        let source: Vec<_> = (1..=255).collect();
        for (start, len) in (0..LINE).flat_map(|start| (0..200).map(move |len| (start, len))) {
            let (mut target, mut expected) = ([0; 300], [0; 300]);
            expected[start..][..len].copy_from_slice(&source[3..][..len]);
            // SAFETY: both ranges are inside their arrays.
            unsafe { copy_past(source.as_ptr().add(3), target.as_mut_ptr().add(start), len) };
            assert_eq!(target, expected);
        }
    }
}
