//! Requests by slot, with handles that outsiders can hold.

use std::ops::{Index, IndexMut};

/// Tables count their serial numbers in steps of this, each from a different start, so that no
/// table takes another's handle for its own.
const SERIAL_STEP: u32 = 4;

/// A slab whose handles carry a serial number, so that a stale one names nothing.
// Not on the `slab` crate, whose insertion is a call that takes the value through memory.
pub struct Table<T> {
    entries: Vec<Entry<T>>,
    /// The slot that is used next. It is `fresh` unless one below that is vacant.
    vacant: usize,
    /// The slots from this one on have not been used since the table was last empty.
    fresh: usize,
    len: usize,
    serial: u32,
}

struct Entry<T> {
    serial: u32,
    next_vacant: u32,
    value: Option<T>,
}

impl<T> Table<T> {
    /// Tables whose handles could be confused start from different numbers, below 4.
    pub fn new(first_serial: u32) -> Self {
        debug_assert!(first_serial < SERIAL_STEP);
        Self { entries: Vec::new(), vacant: 0, fresh: 0, len: 0, serial: first_serial }
    }

    /// Returns the slot and the handle.
    #[inline(always)]
    pub fn insert(&mut self, value: T) -> (usize, u64) {
        self.insert_with(|| value)
    }

    /// Makes the value in place. One that has a destructor would otherwise be made on the stack, in
    /// case growing panics, and copied in pieces that stall the processor.
    #[inline(always)]
    pub fn insert_with(&mut self, value: impl FnOnce() -> T) -> (usize, u64) {
        let slot = self.vacant;
        if slot >= self.entries.len() {
            self.grow();
        }
        let entry = &mut self.entries[slot];
        if slot == self.fresh {
            self.fresh += 1;
            self.vacant += 1;
        } else {
            self.vacant = entry.next_vacant as usize;
        }
        self.len += 1;
        self.serial = self.serial.wrapping_add(SERIAL_STEP);
        entry.serial = self.serial;
        // It is `None`, and looking would cost a load.
        std::mem::forget(entry.value.replace(value()));
        (slot, handle(self.serial, slot))
    }

    /// The slot that the next insertion takes.
    #[inline(always)]
    pub fn next_slot(&self) -> usize {
        self.vacant
    }

    #[cold]
    fn grow(&mut self) {
        self.entries.push(Entry { serial: 0, next_vacant: 0, value: None });
    }

    /// Panics if the slot is vacant.
    #[inline(always)]
    pub fn remove(&mut self, slot: usize) -> T {
        let entry = &mut self.entries[slot];
        let value = entry.value.take().expect("the slot is occupied");
        entry.next_vacant = std::mem::replace(&mut self.vacant, slot) as u32;
        self.len -= 1;
        // Starting afresh hands slots out in sequence again, whatever order they were freed in.
        if self.len == 0 {
            (self.vacant, self.fresh) = (0, 0);
        }
        value
    }

    /// The handle of an occupied slot. Its low 32 bits are the slot.
    #[inline(always)]
    pub fn handle(&self, slot: usize) -> u64 {
        handle(self.entries[slot].serial, slot)
    }

    /// Gives an occupied slot a new handle, of the only kind that [`Self::published`] takes. So a table
    /// can hand some entries to outsiders, who cannot make up a name for the rest.
    #[inline(always)]
    pub fn publish(&mut self, slot: usize) -> u64 {
        self.entries[slot].serial |= 1;
        self.handle(slot)
    }

    /// As [`Self::slot`], for a handle from [`Self::publish`]. The table's first serial must be even.
    #[inline(always)]
    pub fn published(&self, handle: u64) -> Option<usize> {
        self.slot(handle).filter(|_| handle >> 32 & 1 == 1)
    }

    /// What a slot holds, if anything.
    #[inline]
    pub fn get(&self, slot: usize) -> Option<&T> {
        self.entries.get(slot)?.value.as_ref()
    }

    /// The slot that a handle names, unless it is stale.
    #[inline]
    pub fn slot(&self, handle: u64) -> Option<usize> {
        let slot = handle as u32 as usize;
        self.get(slot)
            .and((self.entries.get(slot)?.serial == (handle >> 32) as u32).then_some(slot))
    }

    /// How many slots are occupied.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether no slot is occupied.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The occupied slots.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        (0..self.fresh).filter_map(|slot| Some((slot, self.get(slot)?)))
    }

    /// A list of slots, for a caller that goes on to change the table.
    pub fn slots_where(&self, wanted: impl Fn(&T) -> bool) -> Vec<usize> {
        self.iter().filter(|(_, value)| wanted(value)).map(|(slot, _)| slot).collect()
    }
}

#[inline]
fn handle(serial: u32, slot: usize) -> u64 {
    u64::from(serial) << 32 | slot as u64
}

impl<T> Index<usize> for Table<T> {
    type Output = T;

    #[inline]
    fn index(&self, slot: usize) -> &T {
        self.get(slot).expect("the slot is occupied")
    }
}

impl<T> IndexMut<usize> for Table<T> {
    #[inline]
    fn index_mut(&mut self, slot: usize) -> &mut T {
        self.entries[slot].value.as_mut().expect("the slot is occupied")
    }
}
