//! The positions in a list that a message carries, in the message's order.

use std::ops::{Deref, Range};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use datatype::{Field, Layout, LayoutError};

/// So few positions are moved faster from one table than by many short strided loops.
const SMALL_GRID: usize = 4096;

/// Part of a buffer, so that what has been received is not copied again.
#[derive(Clone)]
pub struct Words {
    buffer: Arc<Vec<u32>>,
    range: Range<usize>,
}

impl Words {
    /// Takes the first `len` off, if there are so many.
    pub fn split_off_front(&mut self, len: usize) -> Option<Self> {
        let range = (len <= self.len()).then(|| self.range.start..self.range.start + len)?;
        self.range.start = range.end;
        Some(Self { buffer: Arc::clone(&self.buffer), range })
    }

    pub fn items<T: Pod>(&self) -> &[T] {
        bytemuck::cast_slice(self)
    }
}

impl From<Vec<u32>> for Words {
    fn from(buffer: Vec<u32>) -> Self {
        Self { range: 0..buffer.len(), buffer: Arc::new(buffer) }
    }
}

impl Deref for Words {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        &self.buffer[self.range.clone()]
    }
}

/// Whether positions or indices are given in bulk or one by one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Regular,
    Singles,
}

/// A loop over positions.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Axis {
    pub count: u32,
    pub stride: i32,
}

/// Three nested loops, the innermost first.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Grid {
    pub start: u32,
    pub axes: [Axis; 3],
}

impl Axis {
    pub const ONCE: Self = Self { count: 1, stride: 0 };

    fn steps(self, from: u32) -> impl Iterator<Item = u32> {
        (0..self.count).map(move |step| self.step(from, step))
    }

    pub fn step(self, from: u32, steps: u32) -> u32 {
        from.wrapping_add(steps.wrapping_mul(self.stride.cast_unsigned()))
    }
}

impl Grid {
    pub fn line(start: u32, axis: Axis) -> Self {
        Self { start, axes: [axis, Axis::ONCE, Axis::ONCE] }
    }

    fn layout(&self, size: usize) -> Result<Field, LayoutError> {
        let axes = self.axes.map(|axis| (axis.count as usize, axis.stride as isize));
        let [(_, inner_stride), (rows, _), _] = axes;
        let len: usize = axes.iter().map(|(count, _)| count).product();
        if inner_stride != 1 && rows > 1 && len <= SMALL_GRID {
            let mut positions = Vec::with_capacity(len);
            self.for_each_line(|start, axis| positions.extend(axis.steps(start)));
            return Ok(part(0, Layout::scattered(size, &positions)?));
        }
        loops(size, self.start as usize, &axes)
    }

    /// Visits the start of each innermost loop, with its axis.
    fn for_each_line(&self, mut visit: impl FnMut(u32, Axis)) {
        let [inner, middle, outer] = self.axes;
        outer.steps(self.start).flat_map(|at| middle.steps(at)).for_each(|at| visit(at, inner));
    }
}

/// [`Grid`]s and lists of single positions, one after another.
#[derive(Default)]
pub struct Positions(pub Vec<(Form, Words)>);

impl Positions {
    pub fn for_each(&self, mut visit: impl FnMut(u32)) {
        for (form, words) in &self.0 {
            match form {
                Form::Regular => words.items::<Grid>().iter().for_each(|grid| {
                    grid.for_each_line(|start, axis| axis.steps(start).for_each(&mut visit));
                }),
                Form::Singles => words.iter().copied().for_each(&mut visit),
            }
        }
    }

    /// Where they are in an array of elements of `size` bytes.
    pub fn layout(&self, size: usize) -> Result<Layout, LayoutError> {
        let mut parts = Vec::new();
        for (form, words) in &self.0 {
            if *form == Form::Singles {
                parts.push(part(0, Layout::scattered(size, words)?));
                continue;
            }
            for grid in words.items::<Grid>() {
                parts.push(grid.layout(size)?);
            }
        }
        Layout::structure(parts)
    }
}

pub fn part(offset: isize, layout: Layout) -> Field {
    Field { count: 1, offset, layout }
}

/// Elements of `size` bytes from `start` on, in loops that each have a count and a stride.
pub fn loops(size: usize, start: usize, axes: &[(usize, isize)]) -> Result<Field, LayoutError> {
    let bytes = |count: isize| count.checked_mul(size as isize).ok_or(LayoutError::Overflow);
    let layout = axes.iter().try_fold(Layout::bytes(size), |inner, &(count, stride)| {
        Layout::byte_vector(count, 1, bytes(stride)?, &inner)
    })?;
    Ok(part(bytes(start as isize)?, layout))
}
