//! A leg's layout, as tables in device memory. They describe one level, and serve for all.

use std::sync::OnceLock;

use cudarc::driver::CudaSlice;

use super::Cuda;
use super::kernels::{Operand, Operation, Reduce, Stream};
use super::tiles::Tiling;
use crate::Result;
use crate::placement::Leg;

/// Each is uploaded when it is first needed.
#[derive(Default)]
pub struct Tables {
    blocks: OnceLock<Blocks>,
    targets: OnceLock<Targets>,
}

/// A [`Tiling`].
pub struct Blocks {
    _tables: [CudaSlice<u64>; 2],
    from_zero: Operand,
}

/// The distinct elements, each with its places in the packed stream.
pub struct Targets {
    _tables: [CudaSlice<u64>; 3],
    addresses: [u64; 3],
    count: u64,
    level_len: u64,
}

impl Blocks {
    pub fn of<'a>(leg: &'a Leg, cuda: &Cuda) -> Result<&'a Self> {
        cached(&leg.cuda.blocks, || {
            let Tiling { width, blocks, tiles, offset_bits } = Tiling::of(&leg.level);
            let tables = [cuda.upload(&blocks)?, cuda.upload(&tiles)?];
            let (width, pitch) = (width as u64, leg.level.extent() as u64);
            let stream = Stream {
                base: 0,
                blocks: cuda.address(&tables[0]),
                tiles: if tiles.is_empty() { 0 } else { cuda.address(&tables[1]) },
                level_len: leg.level.size() as u64,
                width,
                pitch,
            };
            let steps = if leg.level.size() < leg.packed.len() { width | pitch } else { width };
            let from_zero = Operand { stream, offset_bits: offset_bits | steps };
            Ok(Self { _tables: tables, from_zero })
        })
    }

    /// The leg's stream in the field at an address.
    pub fn in_field(&self, base: u64) -> Operand {
        let Operand { stream, offset_bits } = self.from_zero;
        Operand { stream: Stream { base, ..stream }, offset_bits: offset_bits | base }
    }
}

impl Targets {
    pub fn of<'a>(leg: &'a Leg, cuda: &Cuda, element: usize) -> Result<&'a Self> {
        cached(&leg.cuda.targets, || {
            let mut offsets = Vec::new();
            leg.level.for_each_run(|offset, len| offsets.extend(pieces(offset, len, element)));
            let mut pairs: Vec<(u64, u64)> = offsets.into_iter().zip(0..).collect();
            pairs.sort_unstable();
            let [mut targets, mut ends, mut slots] = [const { Vec::new() }; 3];
            for repeats in pairs.chunk_by(|a, b| a.0 == b.0) {
                targets.push(repeats[0].0);
                slots.extend(repeats.iter().map(|&(_, slot)| slot));
                ends.push(slots.len() as u64);
            }
            let tables = [cuda.upload(&targets)?, cuda.upload(&ends)?, cuda.upload(&slots)?];
            let addresses = tables.each_ref().map(|table| cuda.address(table));
            Ok(Self {
                _tables: tables,
                addresses,
                count: targets.len() as u64,
                level_len: slots.len() as u64,
            })
        })
    }

    /// The reduction of the leg's packed `values` into a field.
    pub fn job(&self, leg: &Leg, field: u64, values: u64, operation: Operation) -> Reduce {
        let Self { addresses: [targets, ends, slots], count, level_len, .. } = *self;
        let (pitch, levels) =
            (leg.level.extent() as u64, (leg.packed.len() / leg.level.size()) as u64);
        Reduce { field, pitch, values, level_len, levels, targets, ends, slots, count, operation }
    }
}

fn cached<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

fn pieces(offset: isize, len: usize, width: usize) -> impl Iterator<Item = u64> {
    (offset as u64..offset as u64 + len as u64).step_by(width)
}
