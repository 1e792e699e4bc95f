//! Handles: integers that are looked up, and never followed.

use matchwire::mtl_core::parts::Table;
use matchwire::raw::salt;

use crate::arguments::required;
use crate::error::mw_error::MW_ERROR_HANDLE;
use crate::error::{Failed, Result, fail};

/// The handle that names nothing, of any kind.
pub const MW_NULL: u64 = 0;

#[cold]
pub(crate) fn bad_handle(kind: &str, handle: u64) -> Failed {
    match handle {
        MW_NULL => fail(MW_ERROR_HANDLE, format_args!("the {kind} is MW_NULL")),
        _ => fail(
            MW_ERROR_HANDLE,
            format_args!(
                "{handle:#x} names no {kind}: it has been freed, is of another kind or job, \
                 or is made up"
            ),
        ),
    }
}

/// A job's objects of one kind. The table's serial numbers tell a stale handle, and the salt tells
/// one of another table's.
pub(crate) struct Handles<T> {
    table: Table<T>,
    salt: u64,
    kind: &'static str,
}

impl<T> Handles<T> {
    pub fn new(kind: &'static str) -> Self {
        Self { table: Table::new(0), salt: salt(), kind }
    }

    #[inline(always)]
    pub fn insert(&mut self, value: T) -> u64 {
        self.table.insert(value).1 ^ self.salt
    }

    #[inline(always)]
    pub fn get(&self, handle: u64) -> Result<&T> {
        Ok(&self.table[self.slot(handle)?])
    }

    #[inline(always)]
    pub fn get_mut(&mut self, handle: u64) -> Result<&mut T> {
        let slot = self.slot(handle)?;
        Ok(&mut self.table[slot])
    }

    /// For an argument that may be [`MW_NULL`].
    #[inline(always)]
    pub fn optional(&self, handle: u64) -> Result<Option<&T>> {
        if handle == MW_NULL { Ok(None) } else { self.get(handle).map(Some) }
    }

    /// Takes the object out, and nulls the caller's handle.
    #[inline(always)]
    pub fn take(&mut self, handle: &mut u64) -> Result<T> {
        let slot = self.slot(*handle)?;
        let value = self.table.remove(slot);
        *handle = MW_NULL;
        Ok(value)
    }

    pub fn free(&mut self, handle: Option<&mut u64>) -> Result {
        self.take(required(handle, self.kind)?).map(drop)
    }

    #[inline(always)]
    fn slot(&self, handle: u64) -> Result<usize> {
        self.table.slot(handle ^ self.salt).ok_or_else(|| bad_handle(self.kind, handle))
    }
}
