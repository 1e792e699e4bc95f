//! Memory for long tables.

const HUGE_PAGE: usize = 2 << 20;

/// An empty vector with room for `len` items, in huge pages if it is long and the kernel has them.
///
/// Faulting in small pages takes several times as long as filling them.
pub fn table_with_capacity<T>(len: usize) -> Vec<T> {
    let mut table = Vec::<T>::with_capacity(len);
    let start = table.as_mut_ptr().cast::<u8>();
    let skipped = start.addr().wrapping_neg() % HUGE_PAGE;
    let whole = (len * size_of::<T>()).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if whole > 0 {
        // SAFETY: the range is inside the allocation, and the advice changes no byte. If it is
        // refused the pages stay small.
        unsafe { libc::madvise(start.add(skipped).cast(), whole, libc::MADV_HUGEPAGE) };
    }
    table
}
