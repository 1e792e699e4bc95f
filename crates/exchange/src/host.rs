//! Fields in the host's memory. Every copy is made by a plan.

use std::ops::Range;
use std::slice;
use std::sync::OnceLock;

use datatype::reduce::Reducer;
use hashbrown::HashSet;

use crate::placement::{Leg, Side};
use crate::stage::{Buffers, Stage, Work};
use crate::{Error, Result};

/// Scattered values pass through a buffer of about this many bytes, which stays in the nearest cache.
const BOUNCE: usize = 8 << 10;
/// A run of this many bytes is worth a call of its own, and is not bounced.
const LONG_RUN: usize = 256;

/// A part of a leg's packed stream.
struct Stretch {
    packed: Range<usize>,
    /// Where it is in a field, if it is one run. If not, it fits the bounce buffer.
    run: Option<usize>,
}

/// A part of the copy within this rank, and where it is in each field in which it is one run.
struct Move {
    packed: Range<usize>,
    source: Option<usize>,
    target: Option<usize>,
}

/// How a leg is stored from memory, worked out when it is first needed.
#[derive(Default)]
pub struct Schedules {
    copy: OnceLock<Vec<Move>>,
    reduce: OnceLock<Vec<Stretch>>,
}

pub struct Host {
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
    /// A whole number of elements, aligned for any operation of the user's.
    bounce: Vec<u128>,
    bounce_len: usize,
}

impl Host {
    pub fn new(element: usize) -> Self {
        let bounce_len = BOUNCE.next_multiple_of(element);
        let bounce = vec![0; bounce_len.div_ceil(size_of::<u128>())];
        Self { outgoing: Vec::new(), incoming: Vec::new(), bounce, bounce_len }
    }

    fn bounce(&mut self, len: usize) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.bounce)[..len]
    }

    fn copy_schedule<'a>(&self, from: &Leg, to: &'a Leg) -> &'a [Move] {
        to.host.copy.get_or_init(|| {
            let (sources, targets) = (long_runs(from), long_runs(to));
            let (mut sources, mut targets, mut moves) = (&sources[..], &targets[..], Vec::new());
            let mut start = 0;
            while start < to.packed.len() {
                let (source, source_end) = follow(&mut sources, start);
                let (target, target_end) = follow(&mut targets, start);
                let most = source.or(target).map_or(start + self.bounce_len, |_| usize::MAX);
                let end = source_end.min(target_end).min(most).min(to.packed.len());
                moves.push(Move { packed: start..end, source, target });
                start = end;
            }
            moves
        })
    }

    /// No stretch has an element twice, as only the last of its results would be stored.
    fn reduce_schedule<'a>(&self, leg: &'a Leg, element: usize) -> &'a [Stretch] {
        leg.host.reduce.get_or_init(|| {
            let (mut stretches, mut seen, mut end) = (Vec::<Stretch>::new(), HashSet::new(), 0);
            leg.layout.for_each_run(|offset, len| {
                let offset = offset as usize;
                if len >= LONG_RUN {
                    stretches.push(Stretch { packed: end..end + len, run: Some(offset) });
                    return end += len;
                }
                for offset in (offset..offset + len).step_by(element) {
                    let has_room = |last: &&mut Stretch| {
                        last.run.is_none() && last.packed.len() < self.bounce_len
                    };
                    match stretches.last_mut().filter(has_room) {
                        Some(last) if seen.insert(offset) => last.packed.end += element,
                        _ => {
                            seen.clear();
                            seen.insert(offset);
                            stretches.push(Stretch { packed: end..end + element, run: None });
                        }
                    }
                    end += element;
                }
            });
            stretches
        })
    }

    /// # Safety
    ///
    /// `values` is the leg's packed stream, and `field` is writable wherever the leg lies.
    unsafe fn reduce(&mut self, leg: &Leg, reducer: &Reducer, values: *const u8, field: *mut u8) {
        for Stretch { packed, run } in self.reduce_schedule(leg, reducer.size()) {
            // SAFETY: the caller's promise, and the stretch is part of the leg.
            unsafe {
                let values = slice::from_raw_parts(values.add(packed.start), packed.len());
                if let Some(offset) = run {
                    reducer
                        .fold(slice::from_raw_parts_mut(field.add(*offset), packed.len()), values);
                } else {
                    let totals = self.bounce(packed.len());
                    leg.plan.pack_raw(field, packed.start, totals);
                    reducer.fold(totals, values);
                    leg.plan.unpack_raw(field, packed.start, totals);
                }
            }
        }
    }
}

impl Stage for Host {
    fn is_host(&self) -> bool {
        true
    }

    fn prepare(&mut self, sides: &[Side; 2]) -> Result<()> {
        if let [Some(from), Some(to)] = sides.each_ref().map(Side::own) {
            self.copy_schedule(from, to);
        }
        Ok(())
    }

    fn reserve(&mut self, work: Work) -> Result<Buffers> {
        let [outgoing, incoming] = work.packed_lens()?;
        let grow = |buffer: &mut Vec<u8>, len: usize, side: &Side| {
            if buffer.len() < len {
                *buffer = Vec::new();
                buffer.try_reserve_exact(len).map_err(|_| Error::TooLarge(side.list))?;
                buffer.resize(len, 0);
            }
            Result::Ok(buffer.as_mut_ptr())
        };
        let outgoing = grow(&mut self.outgoing, outgoing, work.from)?;
        Ok(Buffers { outgoing, incoming: grow(&mut self.incoming, incoming, work.to)? })
    }

    unsafe fn pack(&mut self, work: Work) -> Result<()> {
        let pack = |leg: &Leg, buffer: *mut u8, place: &Leg| {
            for (field, &input) in work.inputs.iter().enumerate() {
                // SAFETY: the caller's promise, and this part of the buffer is in no request.
                unsafe {
                    let start = buffer.add(place.field_start(field, work.fields()));
                    leg.plan.pack_raw(
                        input,
                        0,
                        slice::from_raw_parts_mut(start, place.packed.len()),
                    );
                }
            }
        };
        work.from.others().for_each(|(_, leg)| pack(leg, self.outgoing.as_mut_ptr(), leg));
        if let Some((from, to)) = work.own().filter(|_| work.reducer.is_some()) {
            pack(from, self.incoming.as_mut_ptr(), to);
        }
        Ok(())
    }

    fn await_packed(&mut self, _: usize) -> Result<()> {
        Ok(())
    }

    unsafe fn copy_own(&mut self, work: Work) -> Result<()> {
        let Some((from, to)) = work.own() else { return Ok(()) };
        for (&input, &output) in work.inputs.iter().zip(work.outputs) {
            for Move { packed, source, target } in self.copy_schedule(from, to) {
                // SAFETY: the caller's promise, and the move is part of both legs.
                unsafe {
                    let source =
                        source.map(|at| slice::from_raw_parts(input.add(at), packed.len()));
                    let target =
                        target.map(|at| slice::from_raw_parts_mut(output.add(at), packed.len()));
                    match (source, target) {
                        (Some(source), Some(target)) => target.copy_from_slice(source),
                        (Some(source), None) => to.plan.unpack_raw(output, packed.start, source),
                        (None, Some(target)) => from.plan.pack_raw(input, packed.start, target),
                        (None, None) => {
                            let values = self.bounce(packed.len());
                            from.plan.pack_raw(input, packed.start, values);
                            to.plan.unpack_raw(output, packed.start, values);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    unsafe fn unpack(&mut self, work: Work, leg: &Leg) -> Result<()> {
        for (field, &output) in work.outputs.iter().enumerate() {
            // SAFETY: the caller's promise, and the leg's receive has ended.
            unsafe {
                let values = self.incoming.as_ptr().add(leg.field_start(field, work.fields()));
                match work.reducer {
                    Some(reducer) => self.reduce(leg, reducer, values, output),
                    None => leg.plan.unpack_raw(
                        output,
                        0,
                        slice::from_raw_parts(values, leg.packed.len()),
                    ),
                }
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Each long run's place in the packed stream, and its offset in a field.
fn long_runs(leg: &Leg) -> Vec<(Range<usize>, usize)> {
    let mut runs = Vec::new();
    leg.layout.for_each_long_run(LONG_RUN, |start, offset, len| {
        runs.push((start..start + len, offset as usize))
    });
    runs
}

/// The offset of a packed position, if it is in one of `runs`, and how far that stays so.
/// The runs before it are dropped.
fn follow(runs: &mut &[(Range<usize>, usize)], position: usize) -> (Option<usize>, usize) {
    if runs.first().is_some_and(|(packed, _)| packed.end <= position) {
        *runs = &runs[1..];
    }
    match runs.first() {
        Some((packed, offset)) if packed.contains(&position) => {
            (Some(offset + position - packed.start), packed.end)
        }
        next => (None, next.map_or(usize::MAX, |(packed, _)| packed.start)),
    }
}
