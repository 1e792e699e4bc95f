//! Finds the holders of indices that form no runs.
//!
//! Dense indices get a slot each, whose cache misses overlap. Those of one large hash table would
//! not, so sparse lists are first dealt into parts, and each part is joined by itself.

use std::iter;

use datatype::table_with_capacity;
use hashbrown::HashMap;

use super::directory::{Entries, Place};

/// The entries of a hash table that stays in a core's own cache.
const HASHED: usize = 6000;

/// The place of each wanted index in turn, if the held ones are among `len` from `first` on.
pub fn dense(held: &[Entries], wanted: &[Entries], first: u64, len: usize) -> Vec<Place> {
    let mut slots: Vec<Place> = filled(len);
    for_each(held, |index, place| offer(&mut slots[(index - first) as usize], place));
    collect(wanted, |index| {
        slots.get(index.wrapping_sub(first) as usize).copied().unwrap_or_default()
    })
}

/// The place of each wanted index in turn.
pub fn sparse(held: &[Entries], wanted: &[Entries]) -> Vec<Place> {
    let parts = count(held).div_ceil(HASHED);
    let hash = |index: u64| (index ^ index >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    let part_of = |index| (hash(index) as usize * parts) >> 32;
    let mut table = HashMap::with_capacity(count(held) / parts);
    let winner =
        |table: &HashMap<u64, Place>, index| table.get(&index).copied().unwrap_or_default();
    if parts == 1 {
        for_each(held, |index, place| offer(table.entry(index).or_default(), place));
        return collect(wanted, |index| winner(&table, index));
    }
    let (holdings, held_starts) = deal(held, parts, part_of, |index, place| (index, place));
    let (mut slots, mut starts) = deal(wanted, parts, part_of, |index, _| index);
    for (held, wanted) in iter::zip(held_starts.windows(2), starts.windows(2)) {
        table.clear();
        for &(index, place) in &holdings[held[0]..held[1]] {
            offer(table.entry(index).or_default(), place);
        }
        slots[wanted[0]..wanted[1]].iter_mut().for_each(|slot| *slot = winner(&table, *slot).0);
    }
    drop(holdings);
    collect(wanted, |index| Place(slots[step(&mut starts[part_of(index)])]))
}

#[inline(always)]
fn offer(slot: &mut Place, place: Place) {
    *slot = place.max(*slot);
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
