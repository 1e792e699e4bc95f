//! Checks of the pointers and numbers that callers pass.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

use crate::error::{Failed, Result, bad_argument};

/// A place for a result, which need not be initialised.
pub(crate) type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

#[cold]
pub(crate) fn is_null(name: &str) -> Failed {
    bad_argument(format_args!("the pointer `{name}` is NULL"))
}

#[inline(always)]
pub(crate) fn required<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| is_null(name))
}

/// Stores a result that the caller may not want.
#[inline(always)]
pub(crate) fn offer<T>(out: Out<T>, value: T) {
    if let Some(out) = out {
        out.write(value);
    }
}

/// `len` items as a slice would have them: never null, and no longer than memory.
#[inline(always)]
pub(crate) fn items<T>(start: *const T, len: usize, name: &str) -> Result<*mut [T]> {
    if len == 0 {
        return Ok(ptr::slice_from_raw_parts_mut(NonNull::dangling().as_ptr(), 0));
    }
    if start.is_null() {
        return Err(is_null(name));
    }
    if len > isize::MAX as usize / size_of::<T>() {
        return Err(too_long(name, len));
    }
    Ok(ptr::slice_from_raw_parts_mut(start.cast_mut(), len))
}

#[inline(always)]
pub(crate) fn bytes(start: *const c_void, len: usize, name: &str) -> Result<*mut [u8]> {
    items(start.cast(), len, name)
}

/// `count` elements of `size` bytes.
#[inline(always)]
pub(crate) fn elements(
    start: *const c_void,
    count: usize,
    size: usize,
    name: &str,
) -> Result<*mut [u8]> {
    bytes(start, count.checked_mul(size).ok_or_else(|| too_long(name, count))?, name)
}

/// # Safety
///
/// Unless `start` is null, `len` items must be readable there for `'a`.
#[inline(always)]
pub(crate) unsafe fn slice<'a, T>(start: *const T, len: usize, name: &str) -> Result<&'a [T]> {
    // SAFETY: the caller's promise.
    items(start, len, name).map(|items| unsafe { &*items })
}

#[cold]
pub(crate) fn too_long(name: &str, len: usize) -> Failed {
    bad_argument(format_args!("a length of {len} for `{name}` is more than memory could hold"))
}

#[inline(always)]
pub(crate) fn overlap(a: *const [u8], b: *const [u8]) -> bool {
    let starts_in =
        |a: *const [u8], b: *const [u8]| !a.is_empty() && a.addr().wrapping_sub(b.addr()) < b.len();
    starts_in(a, b) || starts_in(b, a)
}

#[cold]
pub(crate) fn unknown(kind: &str, value: i32) -> Failed {
    bad_argument(format_args!("{value} is no value of {kind}"))
}
