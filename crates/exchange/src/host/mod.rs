//! Fields in the host's memory. What is not a block copy is left to the plans.

mod schedule;

use std::slice;

use datatype::reduce::Reducer;

pub use self::schedule::Schedules;
use self::schedule::{Move, Stretch};
use crate::placement::{Leg, Side};
use crate::stage::{Buffers, Stage, Work};
use crate::{Error, Result};

#[derive(Default)]
pub struct Host {
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
    /// Aligned for any operation of the user's.
    bounce: Vec<u128>,
}

impl Host {
    /// It grows on its first uses.
    fn bounce(&mut self, len: usize) -> &mut [u8] {
        let words = len.div_ceil(size_of::<u128>());
        if self.bounce.len() < words {
            self.bounce = vec![0; words];
        }
        &mut bytemuck::cast_slice_mut(&mut self.bounce)[..len]
    }

    /// # Safety
    ///
    /// `values` is the leg's packed stream, and `field` is writable wherever the leg lies.
    unsafe fn reduce(&mut self, leg: &Leg, reducer: &Reducer, values: *const u8, field: *mut u8) {
        for Stretch { packed, run } in schedule::reduction(leg, reducer.size()) {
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
            let is_bounced = |step: &&Move| step.source.or(step.target).is_none();
            let bounced = schedule::copy(from, to).iter().filter(is_bounced);
            self.bounce(bounced.map(|step| step.packed.len()).max().unwrap_or(0));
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
            for Move { packed, source, target } in schedule::copy(from, to) {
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
