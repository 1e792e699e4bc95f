//! Finds the holders of indices that form no runs.
//!
//! One large table would miss the cache at every step. So both lists are first dealt into parts,
//! and each part is joined by itself.

use std::iter;

use datatype::table_with_capacity;
use hashbrown::HashMap;

use super::directory::{Entries, Place};

/// What stays in a core's own cache: the slots of a [`Window`], and the entries of a hash table.
const WINDOW: usize = 1 << 15;
const HASHED: usize = 6000;

trait Table {
    /// Forgets everything, for the indices of another part.
    fn turn_to(&mut self, part: usize);
    fn slot(&mut self, index: u64) -> &mut Place;
    fn find(&self, index: u64) -> Option<&Place>;

    #[inline(always)]
    fn offer(&mut self, index: u64, place: Place) {
        let slot = self.slot(index);
        *slot = place.max(*slot);
    }

    #[inline(always)]
    fn winner(&self, index: u64) -> Place {
        self.find(index).copied().unwrap_or_default()
    }
}

/// A slot for each of some consecutive indices.
struct Window {
    origin: u64,
    first: u64,
    slots: Vec<Place>,
}

impl Table for Window {
    fn turn_to(&mut self, part: usize) {
        self.first = self.origin + (part * self.slots.len()) as u64;
        self.slots.fill(Place::default());
    }

    #[inline(always)]
    fn slot(&mut self, index: u64) -> &mut Place {
        &mut self.slots[(index - self.first) as usize]
    }

    #[inline(always)]
    fn find(&self, index: u64) -> Option<&Place> {
        self.slots.get(index.checked_sub(self.first)? as usize)
    }
}

impl Table for HashMap<u64, Place> {
    fn turn_to(&mut self, _: usize) {
        self.clear();
    }

    #[inline(always)]
    fn slot(&mut self, index: u64) -> &mut Place {
        self.entry(index).or_default()
    }

    #[inline(always)]
    fn find(&self, index: u64) -> Option<&Place> {
        self.get(&index)
    }
}

/// The place of each wanted index in turn, if the held ones are among `len` from `first` on.
pub fn dense(held: &[Entries], wanted: &[Entries], first: u64, len: usize) -> Vec<Place> {
    // Runs sweep over a table of any size in order.
    let is_orderly = held.iter().chain(wanted).all(|entries| entries.singles.len() < WINDOW / 16);
    let window = if is_orderly { len } else { len.min(WINDOW) };
    let (table, parts) =
        (Window { origin: first, first, slots: filled(window) }, len.div_ceil(window));
    join(held, wanted, table, parts, |index| {
        (index.wrapping_sub(first) as usize / WINDOW).min(parts - 1)
    })
}

/// The place of each wanted index in turn.
pub fn sparse(held: &[Entries], wanted: &[Entries]) -> Vec<Place> {
    let parts = count(held).div_ceil(HASHED);
    let hash = |index: u64| (index ^ index >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    let table = HashMap::with_capacity(count(held) / parts);
    join(held, wanted, table, parts, |index| (hash(index) as usize * parts) >> 32)
}

fn join(
    held: &[Entries],
    wanted: &[Entries],
    mut table: impl Table,
    parts: usize,
    part_of: impl Fn(u64) -> usize + Copy,
) -> Vec<Place> {
    if parts == 1 {
        for_each(held, |index, place| table.offer(index, place));
        return collect(wanted, |index| table.winner(index));
    }
    let (holdings, held_starts) = deal(held, parts, part_of, |index, place| (index, place));
    let (mut slots, mut starts) = deal(wanted, parts, part_of, |index, _| index);
    for (part, (held, wanted)) in iter::zip(held_starts.windows(2), starts.windows(2)).enumerate() {
        table.turn_to(part);
        holdings[held[0]..held[1]].iter().for_each(|&(index, place)| table.offer(index, place));
        slots[wanted[0]..wanted[1]].iter_mut().for_each(|slot| *slot = table.winner(*slot).0);
    }
    drop(holdings);
    collect(wanted, |index| Place(slots[step(&mut starts[part_of(index)])]))
}

/// Sorts items by part, in order within each. Also gives where each part starts, and the end.
fn deal<T: Clone + Default>(
    entries: &[Entries],
    parts: usize,
    part_of: impl Fn(u64) -> usize,
    item: impl Fn(u64, Place) -> T,
) -> (Vec<T>, Vec<usize>) {
    let (mut starts, mut total) = (vec![0; parts + 1], 0);
    for_each(entries, |index, _| starts[part_of(index)] += 1);
    starts.iter_mut().for_each(|start| (*start, total) = (total, total + *start));
    let (mut items, mut next) = (filled(total), starts.clone());
    for_each(entries, |index, place| items[step(&mut next[part_of(index)])] = item(index, place));
    (items, starts)
}

#[inline(always)]
fn step(counter: &mut usize) -> usize {
    *counter += 1;
    *counter - 1
}

#[inline(always)]
fn for_each(entries: &[Entries], mut visit: impl FnMut(u64, Place)) {
    for &Entries { member, runs, singles } in entries {
        for run in runs {
            for one in run.singles() {
                visit(one.index, Place::new(member, one.position));
            }
        }
        for one in singles {
            visit(one.index, Place::new(member, one.position));
        }
    }
}

#[inline(always)]
fn collect(wanted: &[Entries], mut place_of: impl FnMut(u64) -> Place) -> Vec<Place> {
    let mut found = table_with_capacity(count(wanted));
    for_each(wanted, |index, _| found.push(place_of(index)));
    found
}

fn count(entries: &[Entries]) -> usize {
    entries.iter().map(Entries::len).sum()
}

fn filled<T: Clone + Default>(len: usize) -> Vec<T> {
    let mut table = table_with_capacity(len);
    table.resize(len, T::default());
    table
}
