//! Maps between decompositions.

use std::mem::MaybeUninit;

use matchwire::exchange::{Indices, List, Strided};

use crate::arguments::{Out, offer, required, slice};
use crate::collectives::mw_group;
use crate::error::{Result, mw_error};
use crate::job::mw_job;
use crate::seats::enter;

/// Which of this rank's values go to which ranks, and which come from them. It does not need its
/// group or its lists to live on.
pub type mw_map = u64;

/// The global indices `start`, `start + stride` and so on.
#[repr(C)]
pub struct mw_range {
    /// The first index.
    pub start: u64,
    /// How many there are.
    pub count: u64,
    /// The step, which may be negative or zero.
    pub stride: i64,
}

const _: () = assert!(size_of::<mw_range>() == size_of::<Strided>());

fn create<'a>(
    job: mw_job,
    group: mw_group,
    out: Out<mw_map>,
    lists: impl FnOnce() -> Result<[Indices<'a>; 2]>,
) -> mw_error {
    enter(job, |session| {
        let group = session.groups.get(group)?;
        let checked = required(out, "map").and_then(|out| Ok((out, lists()?)));
        let (out, [held, wanted]) = checked.inspect_err(|_| group.refuse(true))?;
        out.write(session.maps.insert(group.map(held, wanted)?));
        Ok(())
    })
}

/// Makes a map from the global indices that each member holds and wants. It is one of the group's
/// collectives. Either list may be empty, and may repeat an index; of several holders the highest
/// rank wins. If a wanted index has no holder, every member gets an error that names one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_map_create(
    job: mw_job,
    group: mw_group,
    held: *const u64,
    held_count: usize,
    wanted: *const u64,
    wanted_count: usize,
    map: Option<&mut MaybeUninit<mw_map>>,
) -> mw_error {
    // SAFETY: the caller's promise.
    let list = |start, count, name| unsafe { slice(start, count, name) }.map(Indices::List);
    create(job, group, map, || {
        Ok([list(held, held_count, "held")?, list(wanted, wanted_count, "wanted")?])
    })
}

/// As `mw_map_create`, with each list given as ranges. Members may differ in which they call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_map_create_ranges(
    job: mw_job,
    group: mw_group,
    held: *const mw_range,
    held_count: usize,
    wanted: *const mw_range,
    wanted_count: usize,
    map: Option<&mut MaybeUninit<mw_map>>,
) -> mw_error {
    let list = |start: *const mw_range, count, name| {
        // SAFETY: the caller's promise, and both types are C's, with the same fields.
        unsafe { slice(start.cast::<Strided>(), count, name) }.map(Indices::Ranges)
    };
    create(job, group, map, || {
        Ok([list(held, held_count, "held")?, list(wanted, wanted_count, "wanted")?])
    })
}

/// Makes the same map for fields of `levels` levels, which lie one after another. It sends nothing.
#[unsafe(no_mangle)]
pub extern "C" fn mw_map_with_levels(
    job: mw_job,
    map: mw_map,
    levels: usize,
    new_map: Option<&mut MaybeUninit<mw_map>>,
) -> mw_error {
    enter(job, |session| {
        let levelled = session.maps.get(map)?.with_levels(levels)?;
        required(new_map, "new_map")?.write(session.maps.insert(levelled));
        Ok(())
    })
}

/// Gives the number of values in a held and in a wanted field: the list's length times the levels.
/// Either may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn mw_map_measure(
    job: mw_job,
    map: mw_map,
    held_len: Option<&mut MaybeUninit<usize>>,
    wanted_len: Option<&mut MaybeUninit<usize>>,
) -> mw_error {
    enter(job, |session| {
        let map = session.maps.get(map)?;
        offer(held_len, map.field_len(List::Held));
        offer(wanted_len, map.field_len(List::Wanted));
        Ok(())
    })
}

/// Frees a map. Its exchangers live on.
#[unsafe(no_mangle)]
pub extern "C" fn mw_map_free(job: mw_job, map: Option<&mut mw_map>) -> mw_error {
    enter(job, |session| session.maps.free(map))
}
