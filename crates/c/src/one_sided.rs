//! Puts, gets and atomics.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use matchwire::one_sided::{Change, Ids, Part, Place, Word};

use crate::arguments::{bytes, offer, required, unknown};
use crate::error::{Result, bad_argument, mw_error};
use crate::job::mw_job;
use crate::layouts::mw_layout;
use crate::messages::MW_ANY_RANK;
use crate::reductions::*;
use crate::regions::{mw_descriptor, mw_region};
use crate::seats::enter;
use crate::session::Session;

/// In place of a local or a remote id: that end of the operation is not reported. A failure always
/// is, at the local end.
pub const MW_NO_ID: u64 = u64::MAX;

/// As the operation of an atomic: stores the operand only if the word is as expected.
pub const MW_COMPARE_SWAP: mw_op = 50;

/// The remote side of an operation.
#[repr(C)]
pub struct mw_place {
    /// The region's descriptor.
    pub descriptor: *const mw_descriptor,
    /// Where in the region it starts, in bytes.
    pub offset: usize,
    /// `MW_BYTES`, or a layout of which one element is based at the offset.
    pub layout: mw_layout,
}

/// The local side of an operation, in a region of this rank's.
#[repr(C)]
pub struct mw_part {
    /// The region.
    pub region: mw_region,
    /// Where in the region it starts, in bytes.
    pub offset: usize,
    /// Its length in bytes, which with a layout is the layout's packed size.
    pub len: usize,
    /// `MW_BYTES`, or a layout of which one element is based at the offset.
    pub layout: mw_layout,
}

/// What an atomic does to a word, which must be aligned.
#[repr(C)]
pub struct mw_change {
    /// `MW_SUM`, `MW_MIN`, `MW_MAX`, `MW_BIT_AND`, `MW_BIT_OR`, `MW_BIT_XOR`, `MW_REPLACE`,
    /// `MW_COMPARE_SWAP`, or `MW_NO_OP` to load it.
    pub op: mw_op,
    /// `MW_INT32`, `MW_UINT32`, `MW_INT64` or `MW_UINT64`.
    pub word: mw_type,
    /// The right operand. A word of 32 bits takes the low half.
    pub operand: u64,
    /// What `MW_COMPARE_SWAP` compares the word with.
    pub expected: u64,
}

#[inline(always)]
fn ids(local: u64, remote: u64) -> Ids {
    let id = |number| (number != MW_NO_ID).then(|| u64::into(number));
    Ids { local: id(local), remote: id(remote) }
}

impl mw_change {
    #[inline(always)]
    fn on<W: Word>(&self) -> Result<Change<W>> {
        let operand = W::from_bits(self.operand);
        Ok(match self.op {
            MW_SUM => Change::Add(operand),
            MW_MIN => Change::Min(operand),
            MW_MAX => Change::Max(operand),
            MW_BIT_AND => Change::And(operand),
            MW_BIT_OR => Change::Or(operand),
            MW_BIT_XOR => Change::Xor(operand),
            MW_REPLACE => Change::Swap(operand),
            MW_COMPARE_SWAP => {
                Change::CompareSwap { expected: W::from_bits(self.expected), new: operand }
            }
            MW_NO_OP => Change::Load,
            op => return Err(unknown("mw_op for an atomic", op)),
        })
    }
}

/// Evaluates `$body` with `$typed` as the change in the type of its word, whose bits are `$bits`.
macro_rules! in_its_type {
    ($change:expr, |$typed:ident, $bits:ident| $body:expr) => {
        in_its_type!($change, $typed, $bits, $body;
            MW_INT32: i32 as u32, MW_UINT32: u32 as u32, MW_INT64: i64 as u64, MW_UINT64: u64 as u64)
    };
    ($change:expr, $typed:ident, $bits:ident, $body:expr; $($name:ident: $word:ty as $plain:ty),*) => {
        match $change.word {
            $($name => {
                let ($typed, $bits) = ($change.on::<$word>()?, |word: $word| u64::from(word as $plain));
                $body
            })*
            word => return Err(unknown("mw_type for an atomic", word)),
        }
    };
}

impl Session {
    /// # Safety
    ///
    /// Its descriptor must be null, or readable for `'a`.
    #[inline(always)]
    unsafe fn place<'a>(&'a self, place: Option<&mw_place>, name: &str) -> Result<Place<'a>> {
        let &mw_place { descriptor, offset, layout } = required(place, name)?;
        // SAFETY: the caller's promise.
        let place = required(unsafe { descriptor.as_ref() }, "descriptor")?.get().at(offset);
        Ok(self.layouts.scatter(layout)?.map_or(place, |scatter| place.scattered(scatter)))
    }

    #[inline(always)]
    fn part(&self, part: Option<&mw_part>, name: &str) -> Result<Part<'_>> {
        let &mw_part { region, offset, len, layout } = required(part, name)?;
        let region = self.regions.get(region)?;
        match self.layouts.scatter(layout)? {
            None => Ok(region.part(offset..offset.wrapping_add(len))),
            Some(scatter) if scatter.size() == len => Ok(region.scattered(offset, scatter)),
            Some(scatter) => Err(bad_argument(format_args!(
                "a part of {len} bytes has a layout of {}",
                scatter.size()
            ))),
        }
    }
}

/// Writes `len` bytes to a place. `data` may be reused when it returns.
///
/// The remote id is reported at the target once the data is visible there, after every operation
/// that this rank had started on it before. Operations are otherwise not ordered until `mw_flush`.
/// This call and those like it may be `MW_ERROR_BUSY`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_put(
    job: mw_job,
    data: *const c_void,
    len: usize,
    to: Option<&mw_place>,
    local_id: u64,
    remote_id: u64,
) -> mw_error {
    enter(
        job,
        #[inline(always)]
        |session| {
            // SAFETY: the caller's promise.
            let (data, to) = unsafe { (&*bytes(data, len, "data")?, session.place(to, "to")?) };
            Ok(session.one_sided.put(data, to, ids(local_id, remote_id))?)
        },
    )
}

/// As `mw_put`, from a region, with no copy if it is long. The part may be reused once the local id
/// has been reported, or after a flush.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_put_part(
    job: mw_job,
    from: Option<&mw_part>,
    to: Option<&mw_place>,
    local_id: u64,
    remote_id: u64,
) -> mw_error {
    enter(job, |session| {
        // SAFETY: the caller's promise.
        let to = unsafe { session.place(to, "to") }?;
        Ok(session.one_sided.put(session.part(from, "from")?, to, ids(local_id, remote_id))?)
    })
}

/// Starts a read from a place. The part is filled once the local id has been reported, or after a
/// flush. The remote id is reported once the data has been read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_get(
    job: mw_job,
    into: Option<&mw_part>,
    from: Option<&mw_place>,
    local_id: u64,
    remote_id: u64,
) -> mw_error {
    enter(job, |session| {
        // SAFETY: the caller's promise.
        let from = unsafe { session.place(from, "from") }?;
        Ok(session.one_sided.get(session.part(into, "into")?, from, ids(local_id, remote_id))?)
    })
}

/// Reads `len` bytes from a place into any memory, and waits for them, with no timeout.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_read(
    job: mw_job,
    buffer: *mut c_void,
    len: usize,
    from: Option<&mw_place>,
) -> mw_error {
    enter(job, |session| {
        // SAFETY: the caller's promise.
        let (buffer, from) =
            unsafe { (&mut *bytes(buffer, len, "buffer")?, session.place(from, "from")?) };
        Ok(session.one_sided.read(buffer, from)?)
    })
}

/// Starts a change of a word, which is atomic among all ranks' atomics of that width. The local
/// completion has the bits of its old value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_atomic(
    job: mw_job,
    change: Option<&mw_change>,
    word: Option<&mw_place>,
    local_id: u64,
    remote_id: u64,
) -> mw_error {
    enter(job, |session| {
        // SAFETY: the caller's promise.
        let (change, word) = (required(change, "change")?, unsafe { session.place(word, "word") }?);
        let ids = ids(local_id, remote_id);
        Ok(in_its_type!(change, |change, _bits| session.one_sided.atomic(change, word, ids))?)
    })
}

/// As `mw_atomic`, and waits for the bits of the old value, with no timeout. `old` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_fetch(
    job: mw_job,
    change: Option<&mw_change>,
    word: Option<&mw_place>,
    old: Option<&mut MaybeUninit<u64>>,
) -> mw_error {
    enter(job, |session| {
        // SAFETY: the caller's promise.
        let (change, word) = (required(change, "change")?, unsafe { session.place(word, "word") }?);
        offer(
            old,
            in_its_type!(change, |change, bits| bits(session.one_sided.fetch(change, word)?)),
        );
        Ok(())
    })
}

/// Waits until every operation on a rank, or on all with `MW_ANY_RANK`, has ended on both sides. It
/// returns the first failure among them since the last flush.
#[unsafe(no_mangle)]
pub extern "C" fn mw_flush(job: mw_job, rank: u32) -> mw_error {
    enter(job, |session| match rank {
        MW_ANY_RANK => Ok(session.one_sided.flush_all()?),
        rank => Ok(session.one_sided.flush(session.rank(rank)?)?),
    })
}
