//! The constructors of layouts.

use crate::Plan;
use crate::bounds::{Bounds, Interval};
use crate::shape::{Concatenation, Shape, gcd};

/// How deeply layouts may nest. Each constructor but [`Layout::resized`] adds one level.
pub const MAX_DEPTH: usize = 128;

/// The bytes that make up one element of a message, in the order in which they are packed.
///
/// Order, size, lower bound and extent follow MPI's type maps, except that no padding is added for
/// alignment: use [`resized`](Self::resized) for that. A layout is immutable and cheap to clone.
/// The time and memory to build one grow with its description, never with its counts.
#[derive(Clone, Debug)]
pub struct Layout {
    bounds: Bounds,
    shape: Shape,
    depth: usize,
}

/// Consecutive elements in a [`Layout::indexed`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// How many elements there are.
    pub len: usize,
    /// Where the first is, in extents of the element.
    pub offset: isize,
}

/// A member of a [`Layout::structure`].
#[derive(Clone, Debug)]
pub struct Field {
    /// How many consecutive elements there are.
    pub count: usize,
    /// Where the first is, in bytes.
    pub offset: isize,
    /// The layout of each.
    pub layout: Layout,
}

/// How the dimensions of an array lie in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The last index varies fastest, as in C and Rust.
    RowMajor,
    /// The first index varies fastest, as in Fortran.
    ColumnMajor,
}

/// Why a layout could not be built.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LayoutError {
    /// A size, an offset or an extent does not fit an `isize`.
    #[error("the layout's size, extent or an offset in it overflows {} bytes", isize::MAX)]
    Overflow,
    /// Layouts are nested deeper than [`MAX_DEPTH`].
    #[error("the layout is nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    /// The lists that describe a subarray are empty or differ in length.
    #[error(
        "a subarray needs one size, subsize and start for each of at least one dimension, \
         but has {sizes} sizes, {subsizes} subsizes and {starts} starts"
    )]
    SubarrayDimensions {
        /// How many sizes were given.
        sizes: usize,
        /// How many subsizes were given.
        subsizes: usize,
        /// How many starts were given.
        starts: usize,
    },
    /// A subarray reaches outside its array.
    #[error(
        "in dimension {dimension}, {subsize} elements from index {start} \
         do not fit an array of {size}"
    )]
    SubarrayBounds {
        /// The position of the dimension in the lists.
        dimension: usize,
        /// The array's length in that dimension.
        size: usize,
        /// The subarray's length in that dimension.
        subsize: usize,
        /// The subarray's first index in that dimension.
        start: usize,
    },
}

use LayoutError::Overflow;

impl Layout {
    /// `n` consecutive bytes.
    ///
    /// # Panics
    ///
    /// If `n` exceeds `isize::MAX`, which no buffer does.
    pub fn bytes(n: usize) -> Self {
        let bounds = Bounds::bytes(n).expect("a layout holds at most isize::MAX bytes");
        Self { bounds, shape: Shape::run(0, n), depth: 0 }
    }

    /// All the bytes of a `T`, its padding included.
    pub fn of<T>() -> Self {
        Self::bytes(size_of::<T>())
    }

    /// `count` elements, each one extent after the last.
    pub fn contiguous(count: usize, inner: &Self) -> Result<Self, LayoutError> {
        inner.nested()?.repeated(0, count, inner.extent())
    }

    /// `count` blocks of `block_len` elements, whose starts are `stride` elements apart.
    pub fn vector(
        count: usize,
        block_len: usize,
        stride: isize,
        inner: &Self,
    ) -> Result<Self, LayoutError> {
        Self::byte_vector(count, block_len, inner.extents(stride)?, inner)
    }

    /// `count` blocks of `block_len` elements, whose starts are `stride` bytes apart.
    pub fn byte_vector(
        count: usize,
        block_len: usize,
        stride: isize,
        inner: &Self,
    ) -> Result<Self, LayoutError> {
        Self::contiguous(block_len, inner)?.repeated(0, count, stride)
    }

    /// Blocks of elements at any offsets, packed in the order given.
    pub fn indexed(blocks: &[Block], inner: &Self) -> Result<Self, LayoutError> {
        Self::concatenate(
            blocks.iter().map(|block| {
                inner.repeated(inner.extents(block.offset)?, block.len, inner.extent())
            }),
        )
    }

    /// For each of `slots` in turn, the `width` bytes at `slot * width`.
    ///
    /// It is [`indexed`](Self::indexed) for long lists with no pattern: it looks for none, and so
    /// is built at the speed of a copy. It takes 4 bytes for each slot, in tables that each span
    /// less than 2 GiB. Where the list jumps further than that every few slots, it takes about 32.
    pub fn scattered(width: usize, slots: &[u32]) -> Result<Self, LayoutError> {
        let element = Self::bytes(width);
        let (least, most) = slots.iter().fold((u32::MAX, 0), |(a, b), &x| (a.min(x), b.max(x)));
        let (lower, upper) = (element.extents(least)?, element.extents(u64::from(most) + 1)?);
        let is_one_run = slots.array_windows().all(|&[a, b]| a.checked_add(1) == Some(b));
        if is_one_run || width == 0 {
            let block = |&slot| element.repeated(element.extents(slot)?, 1, 0);
            return Self::concatenate(slots.iter().map(block));
        }
        if i32::try_from(upper - lower).is_err() {
            let tables = stretches_within(i32::MAX as usize / width, slots);
            return Self::concatenate(tables.map(|near| Self::scattered(width, near)));
        }
        let (size, data) = (element.extents(slots.len())? as usize, Interval::new(lower, upper));
        let bounds = Bounds { size, data, markers: None };
        Ok(Self { bounds, shape: Shape::table(width, slots), depth: 1 })
    }

    /// Fields of any layouts at any byte offsets, packed in the order given.
    pub fn structure(fields: impl IntoIterator<Item = Field>) -> Result<Self, LayoutError> {
        Self::concatenate(
            fields.into_iter().map(|Field { count, offset, layout }| {
                layout.repeated(offset, count, layout.extent())
            }),
        )
    }

    /// The box of `subsizes` elements at `starts` in an array of `sizes` elements.
    ///
    /// Its lower bound is 0 and its extent is that of the whole array.
    pub fn subarray(
        sizes: &[usize],
        subsizes: &[usize],
        starts: &[usize],
        order: Order,
        inner: &Self,
    ) -> Result<Self, LayoutError> {
        let dimensions = sizes.len();
        if dimensions == 0 || subsizes.len() != dimensions || starts.len() != dimensions {
            let (sizes, subsizes, starts) = (dimensions, subsizes.len(), starts.len());
            return Err(LayoutError::SubarrayDimensions { sizes, subsizes, starts });
        }
        (0..dimensions).try_fold(inner.nested()?, |slice, step| {
            let dimension = match order {
                Order::RowMajor => dimensions - 1 - step,
                Order::ColumnMajor => step,
            };
            let (size, subsize, start) = (sizes[dimension], subsizes[dimension], starts[dimension]);
            if start > size || subsize > size - start {
                return Err(LayoutError::SubarrayBounds { dimension, size, subsize, start });
            }
            let extent = slice.extents(size)?;
            slice.repeated(slice.extents(start)?, subsize, slice.extent())?.resized(0, extent)
        })
    }

    /// The same bytes with another lower bound and extent, which sets how far apart consecutive
    /// elements lie. As in MPI, an outer layout takes its bounds from its resized parts alone.
    pub fn resized(&self, lower_bound: isize, extent: isize) -> Result<Self, LayoutError> {
        let upper = lower_bound.checked_add(extent).ok_or(Overflow)?;
        let markers = Some(Interval { lower: lower_bound, upper });
        Ok(Self { bounds: Bounds { markers, ..self.bounds }, ..self.clone() })
    }

    /// The packed bytes of one element.
    pub fn size(&self) -> usize {
        self.bounds.size
    }

    /// Where an element begins, in bytes from its base.
    pub fn lower_bound(&self) -> isize {
        self.bounds.lower_bound()
    }

    /// The distance in bytes from one element to the next.
    pub fn extent(&self) -> isize {
        self.bounds.extent()
    }

    /// Visits the offset and the length of each block of one element, in packing order.
    pub fn for_each_run(&self, mut visit: impl FnMut(isize, usize)) {
        self.shape.for_each_run(0, &mut visit);
    }

    /// As [`for_each_run`](Self::for_each_run), up to the first error.
    pub fn try_for_each_run<E>(
        &self,
        mut visit: impl FnMut(isize, usize) -> Result<(), E>,
    ) -> Result<(), E> {
        self.shape.try_for_each_run(0, &mut visit)
    }

    /// Visits the packed position, the offset and the length of each block that has at least `least`
    /// bytes. It spends no time on loops and tables of shorter ones.
    pub fn for_each_long_run(&self, least: usize, mut visit: impl FnMut(usize, isize, usize)) {
        self.shape.for_each_long_run(least, 0, 0, &mut visit);
    }

    /// The greatest length that divides that of every block.
    pub fn common_width(&self) -> usize {
        let mut width = 0;
        self.for_each_run(|_, len| width = gcd(len, width));
        width
    }

    /// The plan that packs and unpacks any number of consecutive elements.
    pub fn compile(&self) -> Plan {
        Plan::new(self.bounds, &self.shape)
    }

    /// The length of `count` extents in bytes.
    fn extents(&self, count: impl TryInto<isize>) -> Result<isize, LayoutError> {
        count.try_into().ok().and_then(|count| self.extent().checked_mul(count)).ok_or(Overflow)
    }

    fn nested(&self) -> Result<Self, LayoutError> {
        if self.depth == MAX_DEPTH {
            return Err(LayoutError::TooDeep);
        }
        Ok(Self { depth: self.depth + 1, ..self.clone() })
    }

    fn repeated(&self, offset: isize, count: usize, stride: isize) -> Result<Self, LayoutError> {
        let bounds = self.bounds.repeated(offset, count, stride).ok_or(Overflow)?;
        let shape = self.shape.repeated(count, stride).moved(offset);
        Ok(Self { bounds, shape, depth: self.depth })
    }

    fn concatenate(
        parts: impl Iterator<Item = Result<Self, LayoutError>>,
    ) -> Result<Self, LayoutError> {
        let (mut bounds, mut shapes, mut depth) = (Bounds::default(), Concatenation::default(), 0);
        for part in parts {
            let part = part?;
            bounds = bounds.followed_by(&part.bounds).ok_or(Overflow)?;
            depth = depth.max(part.depth);
            shapes.push(part.shape);
        }
        Self { bounds, shape: shapes.finish(), depth }.nested()
    }
}

/// Cuts a list wherever it would come to span more than `reach` slots. No part is empty.
fn stretches_within(reach: usize, mut slots: &[u32]) -> impl Iterator<Item = &[u32]> {
    std::iter::from_fn(move || {
        let (mut least, mut most) = (*slots.first()?, *slots.first()?);
        let fits = |&&slot: &&u32| {
            (least, most) = (least.min(slot), most.max(slot));
            ((most - least) as usize) < reach
        };
        let len = 1 + slots[1..].iter().take_while(fits).count();
        slots.split_off(..len)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_too_wide_for_one_table_becomes_several() {
        let slots: Vec<u32> = (0..3000).map(|at| at / 1000 * (1 << 29) + at * at % 9973).collect();
        let (layout, mut offsets) = (Layout::scattered(8, &slots).unwrap(), Vec::new());
        assert_eq!(format!("{:?}", layout.shape), "list of 3");
        layout.for_each_run(|offset, len| offsets.push((offset, len)));
        assert!(slots.iter().map(|&slot| (8 * slot as isize, 8)).eq(offsets));
    }
}
