//! Reads convertors, and translates Open MPI's description of a datatype into a layout.

use std::{ptr, slice};

use datatype::{Field, Layout, LayoutError, MAX_DEPTH};

use super::abi::*;
use super::library::symbols;

/// The buffer of a send or a receive.
#[derive(Clone, Copy)]
pub enum Memory<'a> {
    Contiguous { start: *mut u8, len: usize },
    Typed { base: *mut u8, datatype: &'a Datatype, count: usize },
}

impl Convertor {
    #[inline]
    pub fn memory(&self) -> Memory<'_> {
        // SAFETY: `cm` always sets the type, and holds it during the call.
        let datatype = unsafe { &*self.datatype };
        // For most contiguous sends, the `cm` of 4.1 fills a few fields by hand and adds the bound itself.
        let added =
            if self.flags & CONVERTOR_PREPARED == 0 { datatype.true_lower_bound } else { 0 };
        datatype.memory(self.base.wrapping_offset(-added), self.count)
    }
}

impl Datatype {
    #[inline]
    pub fn memory(&self, base: *mut u8, count: usize) -> Memory<'_> {
        let is_one_run =
            self.flags & TYPE_CONTIGUOUS != 0 && (self.flags & TYPE_NO_GAPS != 0 || count == 1);
        match self.size.checked_mul(count) {
            Some(len) if is_one_run || len == 0 => {
                Memory::Contiguous { start: base.wrapping_offset(self.true_lower_bound), len }
            }
            _ => Memory::Typed { base, datatype: self, count },
        }
    }

    /// The layout of a committed type that is not empty.
    pub fn layout(&self) -> Result<Layout, LayoutError> {
        // SAFETY: such a type has this many entries, and they never change.
        let entries = unsafe { slice::from_raw_parts(self.entries, self.entry_count) };
        translate(entries, 0)?.resized(self.lower_bound, self.upper_bound - self.lower_bound)
    }
}

fn translate(mut entries: &[Entry], depth: usize) -> Result<Layout, LayoutError> {
    if depth > MAX_DEPTH {
        return Err(LayoutError::TooDeep);
    }
    let mut fields = Vec::new();
    while let [entry, rest @ ..] = entries {
        entries = rest;
        if entry.kind == ENTRY_LOOP {
            // SAFETY: the two are members of one union, and the kind says which this is.
            let Loop { span, rounds, stride, .. } =
                *unsafe { &*ptr::from_ref(entry).cast::<Loop>() };
            let (body, rest) = entries.split_at(span as usize - 1);
            entries = &rest[1..];
            let layout =
                Layout::byte_vector(rounds as usize, 1, stride, &translate(body, depth + 1)?)?;
            fields.push(Field { count: 1, offset: 0, layout });
        } else if entry.flags & ENTRY_DATA != 0 {
            // SAFETY: the table has a size for each kind of data.
            let block = Layout::bytes(
                entry.block_len * unsafe { *symbols().basic_sizes.add(entry.kind.into()) },
            );
            let layout = Layout::byte_vector(entry.count as usize, 1, entry.stride, &block)?;
            fields.push(Field { count: 1, offset: entry.offset, layout });
        }
    }
    Layout::structure(fields)
}
