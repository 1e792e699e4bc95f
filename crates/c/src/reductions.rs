//! The operations that collectives and exchanges combine elements with.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use matchwire::datatype::reduce::{Op, Reducer, Type};

use crate::arguments::{required, unknown};
use crate::error::{Result, bad_argument, mw_error};
use crate::job::mw_job;
use crate::seats::enter;

/// An associative operation on elements of one type. It may be freed while it is in use.
pub type mw_reduction = u64;

/// A built-in operation.
pub type mw_op = i32;
/// The lesser. Of floats, a NaN if either is one.
pub const MW_MIN: mw_op = 1;
/// The greater. Of floats, a NaN if either is one.
pub const MW_MAX: mw_op = 2;
/// The sum. Integers wrap.
pub const MW_SUM: mw_op = 3;
/// The product. Integers wrap.
pub const MW_PRODUCT: mw_op = 4;
/// 1 if neither is zero, or else 0.
pub const MW_LOGICAL_AND: mw_op = 5;
/// 1 unless both are zero.
pub const MW_LOGICAL_OR: mw_op = 6;
/// 1 if exactly one is zero, or else 0.
pub const MW_LOGICAL_XOR: mw_op = 7;
/// The bits that both have.
pub const MW_BIT_AND: mw_op = 8;
/// The bits that either has.
pub const MW_BIT_OR: mw_op = 9;
/// The bits that only one has.
pub const MW_BIT_XOR: mw_op = 10;
/// Of two pairs, the one with the lesser value, or else the lesser index.
pub const MW_MINLOC: mw_op = 11;
/// Of two pairs, the one with the greater value, or else the lesser index.
pub const MW_MAXLOC: mw_op = 12;
/// The right operand.
pub const MW_REPLACE: mw_op = 13;
/// The left operand.
pub const MW_NO_OP: mw_op = 14;

/// A built-in type of element. No type has the number of an operation, so a swap is refused.
pub type mw_type = i32;
/// `int8_t`.
pub const MW_INT8: mw_type = 101;
/// `int16_t`.
pub const MW_INT16: mw_type = 102;
/// `int32_t`.
pub const MW_INT32: mw_type = 103;
/// `int64_t`.
pub const MW_INT64: mw_type = 104;
/// `__int128`.
pub const MW_INT128: mw_type = 105;
/// `uint8_t`.
pub const MW_UINT8: mw_type = 106;
/// `uint16_t`.
pub const MW_UINT16: mw_type = 107;
/// `uint32_t`.
pub const MW_UINT32: mw_type = 108;
/// `uint64_t`.
pub const MW_UINT64: mw_type = 109;
/// `unsigned __int128`.
pub const MW_UINT128: mw_type = 110;
/// `float`.
pub const MW_FLOAT: mw_type = 111;
/// `double`.
pub const MW_DOUBLE: mw_type = 112;
/// `long double`.
pub const MW_LONG_DOUBLE: mw_type = 113;
/// `char`, as an integer.
pub const MW_CHAR: mw_type = 114;
/// `wchar_t`, as an integer.
pub const MW_WCHAR: mw_type = 115;
/// A pair: `struct { int16_t value; int index; }`.
pub const MW_INT16_INT: mw_type = 116;
/// A pair: `struct { int32_t value; int index; }`.
pub const MW_INT32_INT: mw_type = 117;
/// A pair: `struct { int64_t value; int index; }`.
pub const MW_INT64_INT: mw_type = 118;
/// A pair: `struct { float value; int index; }`.
pub const MW_FLOAT_INT: mw_type = 119;
/// A pair: `struct { double value; int index; }`.
pub const MW_DOUBLE_INT: mw_type = 120;
/// A pair: `struct { long double value; int index; }`.
pub const MW_LONG_DOUBLE_INT: mw_type = 121;

/// Sets each of `count` elements of `right` to its `left` combined with it. The left ones come from
/// earlier members. It must not call the job, throw or jump out.
pub type mw_reduce_fn = Option<
    unsafe extern "C" fn(
        left: *const c_void,
        right: *mut c_void,
        count: usize,
        context: *mut c_void,
    ),
>;

fn op_of(op: mw_op) -> Result<Op> {
    Ok(match op {
        MW_MIN => Op::Min,
        MW_MAX => Op::Max,
        MW_SUM => Op::Sum,
        MW_PRODUCT => Op::Product,
        MW_LOGICAL_AND => Op::LogicalAnd,
        MW_LOGICAL_OR => Op::LogicalOr,
        MW_LOGICAL_XOR => Op::LogicalXor,
        MW_BIT_AND => Op::BitAnd,
        MW_BIT_OR => Op::BitOr,
        MW_BIT_XOR => Op::BitXor,
        MW_MINLOC => Op::MinLoc,
        MW_MAXLOC => Op::MaxLoc,
        MW_REPLACE => Op::Replace,
        MW_NO_OP => Op::NoOp,
        _ => return Err(unknown("mw_op", op)),
    })
}

fn type_of(element: mw_type) -> Result<Type> {
    Ok(match element {
        MW_INT8 => Type::I8,
        MW_INT16 => Type::I16,
        MW_INT32 => Type::I32,
        MW_INT64 => Type::I64,
        MW_INT128 => Type::I128,
        MW_UINT8 => Type::U8,
        MW_UINT16 => Type::U16,
        MW_UINT32 => Type::U32,
        MW_UINT64 => Type::U64,
        MW_UINT128 => Type::U128,
        MW_FLOAT => Type::F32,
        MW_DOUBLE => Type::F64,
        MW_LONG_DOUBLE => Type::LongDouble,
        MW_CHAR => Type::Char,
        MW_WCHAR => Type::WideChar,
        MW_INT16_INT => Type::LocatedI16,
        MW_INT32_INT => Type::LocatedI32,
        MW_INT64_INT => Type::LocatedI64,
        MW_FLOAT_INT => Type::LocatedF32,
        MW_DOUBLE_INT => Type::LocatedF64,
        MW_LONG_DOUBLE_INT => Type::LocatedLongDouble,
        _ => return Err(unknown("mw_type", element)),
    })
}

/// Makes a reduction of a built-in operation, which must be defined on the type.
#[unsafe(no_mangle)]
pub extern "C" fn mw_reduction_builtin(
    job: mw_job,
    op: mw_op,
    element: mw_type,
    reduction: Option<&mut MaybeUninit<mw_reduction>>,
) -> mw_error {
    enter(job, |session| {
        let reducer = Reducer::new(op_of(op)?, type_of(element)?).map_err(bad_argument)?;
        required(reduction, "reduction")?.write(session.reductions.insert(reducer));
        Ok(())
    })
}

/// Makes a reduction of the caller's operation on elements of `size` bytes, whose alignment is at
/// most `malloc`'s. It runs inside calls on the job, and `context` must outlive its last use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_reduction_custom(
    job: mw_job,
    size: usize,
    combine: mw_reduce_fn,
    context: *mut c_void,
    is_commutative: bool,
    reduction: Option<&mut MaybeUninit<mw_reduction>>,
) -> mw_error {
    enter(job, |session| {
        let combine = required(combine, "combine")?;
        if size == 0 {
            return Err(bad_argument("the elements of a reduction must have at least one byte"));
        }
        // Atomic only so that it may go to whichever thread holds the job.
        let context = AtomicPtr::new(context);
        let reducer = Reducer::accumulating(size, move |left, right| {
            let count = left.len() / size;
            // SAFETY: the caller's promise, and both hold that many elements.
            unsafe {
                combine(
                    left.as_ptr().cast(),
                    right.as_mut_ptr().cast(),
                    count,
                    context.load(Relaxed),
                )
            }
        });
        let reducer = if is_commutative { reducer.commutative() } else { reducer };
        required(reduction, "reduction")?.write(session.reductions.insert(reducer));
        Ok(())
    })
}

/// Frees a reduction.
#[unsafe(no_mangle)]
pub extern "C" fn mw_reduction_free(job: mw_job, reduction: Option<&mut mw_reduction>) -> mw_error {
    enter(job, |session| session.reductions.free(reduction))
}
