//! The loop for each built-in operation and type.

use std::cmp::Ordering;
use std::ffi::c_char;

use bytemuck::Pod;
use multiversion::multiversion;

use super::{Locatable, Located, LongDouble, Op, Type, long_double};

/// Its arguments and its contract are those of [`Reducer::apply`](super::Reducer::apply).
pub(super) type Kernel = unsafe extern "C" fn(*const u8, *const u8, *mut u8, usize);

/// Shorter runs are not worth choosing an instruction set for.
const VECTOR_BYTES: usize = 32;

/// # Safety
///
/// As for a [`Kernel`].
#[inline(always)]
pub(super) unsafe fn zip<T: Pod>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    count: usize,
    op: impl Fn(T, T) -> T,
) {
    let (left, right, out) = (left.cast::<T>(), right.cast::<T>(), out.cast::<T>());
    // SAFETY: the caller's promise.
    unsafe {
        if count * size_of::<T>() < VECTOR_BYTES {
            each(left, right, out, count, &op);
        } else {
            vectorised(left, right, out, count, &op);
        }
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
unsafe fn vectorised<T: Pod, F: Fn(T, T) -> T>(
    left: *const T,
    right: *const T,
    out: *mut T,
    count: usize,
    op: &F,
) {
    // The compiler's own check for overlap would send the first two cases to a scalar loop.
    // SAFETY: the caller's promise.
    unsafe {
        if left == out {
            each(out, right, out, count, op);
        } else if right == out {
            each(left, out, out, count, op);
        } else {
            each(left, right, out, count, op);
        }
    }
}

#[inline(always)]
unsafe fn each<T: Pod>(
    left: *const T,
    right: *const T,
    out: *mut T,
    count: usize,
    op: &impl Fn(T, T) -> T,
) {
    for at in 0..count {
        // SAFETY: the caller's promise, and any bytes make a `Pod`.
        unsafe {
            let result = op(left.add(at).read_unaligned(), right.add(at).read_unaligned());
            out.add(at).write_unaligned(result);
        }
    }
}

macro_rules! kernel {
    ($type:ty, $op:expr) => {{
        unsafe extern "C" fn kernel(left: *const u8, right: *const u8, out: *mut u8, count: usize) {
            // SAFETY: the caller's promise.
            unsafe { zip::<$type>(left, right, out, count, $op) }
        }
        kernel as Kernel
    }};
}

/// The kernel of one of the listed operations, or of the two that every type takes.
macro_rules! table {
    ($op:ident, $type:ty { $($name:ident => $kernel:expr,)* }) => {
        Some((size_of::<$type>(), match $op {
            $(Op::$name => $kernel,)*
            Op::Replace => keep_right::<{ size_of::<$type>() }> as Kernel,
            Op::NoOp => keep_left::<{ size_of::<$type>() }>,
            _ => return None,
        }))
    };
}

unsafe extern "C" fn keep_left<const SIZE: usize>(
    left: *const u8,
    _right: *const u8,
    out: *mut u8,
    count: usize,
) {
    // SAFETY: the caller's promise.
    unsafe { out.copy_from(left, count * SIZE) }
}

unsafe extern "C" fn keep_right<const SIZE: usize>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    count: usize,
) {
    // SAFETY: the caller's promise.
    unsafe { keep_left::<SIZE>(right, left, out, count) }
}

macro_rules! integer {
    ($op:ident, $type:ty) => {
        table!($op, $type {
            Min => kernel!($type, Ord::min),
            Max => kernel!($type, Ord::max),
            Sum => kernel!($type, <$type>::wrapping_add),
            Product => kernel!($type, <$type>::wrapping_mul),
            LogicalAnd => kernel!($type, |a, b| ((a != 0) & (b != 0)).into()),
            LogicalOr => kernel!($type, |a, b| ((a | b) != 0).into()),
            LogicalXor => kernel!($type, |a, b| ((a != 0) ^ (b != 0)).into()),
            BitAnd => kernel!($type, |a, b| a & b),
            BitOr => kernel!($type, |a, b| a | b),
            BitXor => kernel!($type, |a, b| a ^ b),
        })
    };
}

/// Which operand's payload a NaN gets depends on the instructions chosen, so every NaN that is
/// computed becomes the same one. That is done on the bits, where the compiler has no latitude.
macro_rules! float {
    ($op:ident, $type:ty, $bits:ty) => {{
        const QUIET_NAN: $bits = <$type>::INFINITY.to_bits() | 1 << (<$type>::MANTISSA_DIGITS - 2);

        #[inline(always)]
        fn settle(value: $type) -> $bits {
            if value.is_nan() { QUIET_NAN } else { value.to_bits() }
        }

        /// `tie` picks between equals, which can differ only in the sign of zero.
        #[inline(always)]
        fn pick(a: $bits, b: $bits, wins: fn(&$type, &$type) -> bool, tie: $bits) -> $bits {
            let (x, y) = (<$type>::from_bits(a), <$type>::from_bits(b));
            let winner = if wins(&x, &y) { a } else { b };
            let ordered = if x == y { tie } else { winner };
            if x.is_nan() | y.is_nan() { QUIET_NAN } else { ordered }
        }

        table!($op, $type {
            Min => kernel!($bits, |a, b| pick(a, b, <$type>::lt, a | b)),
            Max => kernel!($bits, |a, b| pick(a, b, <$type>::gt, a & b)),
            Sum => kernel!($bits, |a, b| settle(<$type>::from_bits(a) + <$type>::from_bits(b))),
            Product => kernel!($bits, |a, b| settle(<$type>::from_bits(a) * <$type>::from_bits(b))),
        })
    }};
}

macro_rules! located {
    ($op:ident, $value:ty) => {
        table!($op, Located<$value> {
            MinLoc => kernel!(Located<$value>, |a, b| extreme(a, b, Ordering::Less)),
            MaxLoc => kernel!(Located<$value>, |a, b| extreme(a, b, Ordering::Greater)),
        })
    };
}

#[inline(always)]
fn extreme<T: Locatable>(a: Located<T>, b: Located<T>, wanted: Ordering) -> Located<T> {
    let is_nan = |value: T| value.partial_cmp(&value).is_none();
    let left_wins = match a.value.partial_cmp(&b.value) {
        Some(Ordering::Equal) => a.index <= b.index,
        Some(order) => order == wanted,
        None => is_nan(a.value) && (!is_nan(b.value) || a.index <= b.index),
    };
    if left_wins { a } else { b }
}

/// The size of an element and the loop, if the operation takes the type.
#[inline(always)]
pub(super) fn find(op: Op, of: Type) -> Option<(usize, Kernel)> {
    match of {
        Type::Byte => table!(op, u8 {
            BitAnd => kernel!(u8, |a, b| a & b),
            BitOr => kernel!(u8, |a, b| a | b),
            BitXor => kernel!(u8, |a, b| a ^ b),
        }),
        Type::Char => integer!(op, c_char),
        Type::WideChar => integer!(op, libc::wchar_t),
        Type::I8 => integer!(op, i8),
        Type::I16 => integer!(op, i16),
        Type::I32 => integer!(op, i32),
        Type::I64 => integer!(op, i64),
        Type::I128 => integer!(op, i128),
        Type::U8 => integer!(op, u8),
        Type::U16 => integer!(op, u16),
        Type::U32 => integer!(op, u32),
        Type::U64 => integer!(op, u64),
        Type::U128 => integer!(op, u128),
        Type::F32 => float!(op, f32, u32),
        Type::F64 => float!(op, f64, u64),
        Type::LongDouble => table!(op, LongDouble {
            Min => long_double::min as Kernel,
            Max => long_double::max,
            Sum => long_double::sum,
            Product => long_double::product,
        }),
        Type::LocatedI16 => located!(op, i16),
        Type::LocatedI32 => located!(op, i32),
        Type::LocatedI64 => located!(op, i64),
        Type::LocatedF32 => located!(op, f32),
        Type::LocatedF64 => located!(op, f64),
        Type::LocatedLongDouble => located!(op, LongDouble),
    }
}
