//! The compiled form of a layout, and the rules that keep it simple.
//!
//! A layout is simplified as it is built, from parts that are simple already. A part that is used
//! many times is thus compiled once and shared. Nothing here can overflow, since a layout's bounds
//! are checked before its shape is made.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;

/// A part with at most this many runs is dissolved into the list that holds it.
const FEW_RUNS: usize = 8;

/// Runs of unequal length are cut to one width if that makes at most this many pieces of each on
/// average: a few more fixed-width moves cost less than a mispredicted branch on the length.
const PIECES_PER_RUN: usize = 4;

/// Bytes in packing order.
#[derive(Clone)]
pub(crate) struct Shape {
    /// Where the first packed byte is. The offsets in `pattern` count from there.
    pub offset: isize,
    pub size: usize,
    /// `None` if, and only if, the bytes are one run.
    pub pattern: Option<Arc<Pattern>>,
}

/// How the bytes of a shape are scattered. No part of a pattern is empty.
pub(crate) enum Pattern {
    /// Copies of `body`, whose own offset is 0.
    Repeat { count: usize, stride: isize, body: Shape, runs: usize },
    /// Runs of one length.
    Table { width: usize, offsets: Box<[i32]> },
    /// Anything else. `ends[i]` is the packed position that follows `parts[i]`.
    List { parts: Box<[Shape]>, ends: Box<[usize]>, runs: usize },
}

impl Shape {
    pub fn run(offset: isize, size: usize) -> Self {
        Self { offset, size, pattern: None }
    }

    fn scattered(offset: isize, size: usize, pattern: Pattern) -> Self {
        Self { offset, size, pattern: Some(Arc::new(pattern)) }
    }

    /// A run at each of `slots`, which are not consecutive and are all within an `i32` of each other.
    pub fn table(width: usize, slots: &[u32]) -> Self {
        let from_first = |slot: &u32| slot.wrapping_sub(slots[0]).cast_signed() * width as i32;
        let mut offsets = crate::table_with_capacity(slots.len());
        offsets.extend(slots.iter().map(from_first));
        let table = Pattern::Table { width, offsets: offsets.into() };
        Self::scattered((slots[0] as usize * width) as isize, slots.len() * width, table)
    }

    pub fn moved(self, by: isize) -> Self {
        // An empty shape has no bounds to keep its offset in range.
        Self { offset: self.offset.wrapping_add(by), ..self }
    }

    /// `count` copies, `stride` apart.
    pub fn repeated(&self, count: usize, stride: isize) -> Self {
        let size = self.size * count;
        match self.pattern.as_deref() {
            _ if size == 0 => Self::run(0, 0),
            _ if count == 1 => self.clone(),
            None if stride == self.size as isize => Self::run(self.offset, size),
            Some(Pattern::Repeat { count: inner, stride: step, body, .. })
                if step.checked_mul(*inner as isize) == Some(stride) =>
            {
                body.repeated(count * inner, *step).moved(self.offset)
            }
            _ => {
                let (body, runs) = (Self { offset: 0, ..self.clone() }, self.runs() * count);
                Self::scattered(self.offset, size, Pattern::Repeat { count, stride, body, runs })
            }
        }
    }

    /// How many times `for_each_run` calls its visitor.
    pub fn runs(&self) -> usize {
        match self.pattern.as_deref() {
            None => 1,
            Some(Pattern::Table { offsets, .. }) => offsets.len(),
            Some(Pattern::Repeat { runs, .. } | Pattern::List { runs, .. }) => *runs,
        }
    }

    /// Visits the offset and length of each run, in packing order.
    pub fn for_each_run(&self, origin: isize, visit: &mut impl FnMut(isize, usize)) {
        let Ok(()) = self.try_for_each_run::<Infallible>(origin, &mut |offset, len| {
            visit(offset, len);
            Ok(())
        });
    }

    /// The same, up to the first error.
    pub fn try_for_each_run<E>(
        &self,
        origin: isize,
        visit: &mut impl FnMut(isize, usize) -> Result<(), E>,
    ) -> Result<(), E> {
        let first = origin + self.offset;
        match self.pattern.as_deref() {
            None => visit(first, self.size),
            Some(Pattern::Repeat { count, stride, body, .. }) => (0..*count as isize)
                .try_for_each(|i| body.try_for_each_run(first + i * stride, visit)),
            Some(Pattern::Table { width, offsets }) => {
                offsets.iter().try_for_each(|&offset| visit(first + offset as isize, *width))
            }
            Some(Pattern::List { parts, .. }) => {
                parts.iter().try_for_each(|part| part.try_for_each_run(first, visit))
            }
        }
    }

    /// Visits the packed position, offset and length of each run of at least `least` bytes.
    pub fn for_each_long_run(
        &self,
        least: usize,
        mut packed: usize,
        origin: isize,
        visit: &mut impl FnMut(usize, isize, usize),
    ) {
        let first = origin + self.offset;
        match self.pattern.as_deref() {
            _ if !self.has_run_of(least) => {}
            None | Some(Pattern::Table { .. }) => self.for_each_run(origin, &mut |offset, len| {
                visit(packed, offset, len);
                packed += len;
            }),
            Some(Pattern::Repeat { count, stride, body, .. }) => (0..*count).for_each(|i| {
                let (packed, origin) = (packed + i * body.size, first + i as isize * stride);
                body.for_each_long_run(least, packed, origin, visit);
            }),
            Some(Pattern::List { parts, ends, .. }) => {
                for (part, end) in parts.iter().zip(ends) {
                    part.for_each_long_run(least, packed + end - part.size, first, visit);
                }
            }
        }
    }

    fn has_run_of(&self, least: usize) -> bool {
        match self.pattern.as_deref() {
            None => self.size >= least,
            Some(Pattern::Repeat { body, .. }) => body.has_run_of(least),
            Some(Pattern::Table { width, .. }) => *width >= least,
            Some(Pattern::List { parts, .. }) => parts.iter().any(|part| part.has_run_of(least)),
        }
    }
}

/// A summary: with shared parts, the whole tree can be exponentially large.
impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pattern.as_deref() {
            None => write!(f, "{} bytes", self.size),
            Some(Pattern::Repeat { count, stride, body, .. }) => {
                write!(f, "{count} x ({body:?}) every {stride}")
            }
            Some(Pattern::Table { width, offsets }) => {
                write!(f, "table of {} x {width} bytes", offsets.len())
            }
            Some(Pattern::List { parts, .. }) => write!(f, "list of {}", parts.len()),
        }
    }
}

/// Builds the shape of parts that are packed one after another.
#[derive(Default)]
pub(crate) struct Concatenation {
    parts: Vec<Shape>,
    /// How many of the last parts are runs that may still become one loop or table.
    open_runs: usize,
}

impl Concatenation {
    pub fn push(&mut self, part: Shape) {
        if part.runs() > FEW_RUNS {
            self.close_runs();
            self.parts.push(part);
        } else if part.size > 0 {
            part.for_each_run(0, &mut |offset, size| self.push_run(offset, size));
        }
    }

    pub fn finish(mut self) -> Shape {
        self.close_runs();
        if self.parts.len() <= 1 {
            return self.parts.pop().unwrap_or(Shape::run(0, 0));
        }
        let (first, mut size, mut runs) = (self.parts[0].offset, 0, 0);
        let place = |part: &mut Shape| {
            part.offset -= first;
            runs += part.runs();
            size += part.size;
            size
        };
        let ends = self.parts.iter_mut().map(place).collect();
        Shape::scattered(first, size, Pattern::List { parts: self.parts.into(), ends, runs })
    }

    fn push_run(&mut self, offset: isize, size: usize) {
        match self.parts.last_mut() {
            Some(last) if self.open_runs > 0 && last.offset + last.size as isize == offset => {
                last.size += size;
            }
            _ => {
                self.parts.push(Shape::run(offset, size));
                self.open_runs += 1;
            }
        }
    }

    fn close_runs(&mut self) {
        let start = self.parts.len() - std::mem::take(&mut self.open_runs);
        let runs = &self.parts[start..];
        if let Some(shape) = as_loop(runs).or_else(|| as_table(runs)) {
            self.parts.truncate(start);
            self.parts.push(shape);
        }
    }
}

/// The runs as a loop, if they are equally long and equally spaced.
fn as_loop(runs: &[Shape]) -> Option<Shape> {
    let [first, second, ..] = runs else { return None };
    let stride = second.offset - first.offset;
    let regular = |[a, b]: &[Shape; 2]| b.size == a.size && b.offset - a.offset == stride;
    runs.array_windows().all(regular).then(|| first.repeated(runs.len(), stride))
}

/// The runs as a table, if they are many, near each other, and small multiples of one width.
fn as_table(runs: &[Shape]) -> Option<Shape> {
    if runs.len() <= FEW_RUNS {
        return None;
    }
    let size: usize = runs.iter().map(|run| run.size).sum();
    let width = runs.iter().fold(0, |width, run| gcd(run.size, width));
    if size / width > PIECES_PER_RUN * runs.len() {
        return None;
    }
    let first = runs[0].offset;
    let pieces = |run: &Shape| (run.offset..run.offset + run.size as isize).step_by(width);
    let offsets = runs.iter().flat_map(pieces).map(|offset| i32::try_from(offset - first).ok());
    Some(Shape::scattered(
        first,
        size,
        Pattern::Table { width, offsets: offsets.collect::<Option<_>>()? },
    ))
}

pub(crate) fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn concatenated(parts: impl IntoIterator<Item = Shape>) -> String {
        let mut all = Concatenation::default();
        parts.into_iter().for_each(|part| all.push(part));
        format!("{:?}", all.finish())
    }

    #[test]
    fn nested_loops_collapse() {
        let face = Shape::run(0, 8).repeated(2, 8).repeated(10, 80).repeated(10, 800);
        assert_eq!(format!("{face:?}"), "100 x (16 bytes) every 80");
    }

    #[test]
    fn adjacent_runs_merge() {
        assert_eq!(concatenated([Shape::run(4, 4), Shape::run(0, 0), Shape::run(8, 3)]), "7 bytes");
    }

    #[test]
    fn evenly_spaced_runs_become_a_loop() {
        let runs = (0..100).map(|i| Shape::run(-16 * i, 4));
        assert_eq!(concatenated(runs), "100 x (4 bytes) every -16");
    }

    #[test]
    fn small_loops_and_runs_of_several_lengths_become_one_table() {
        let parts = (0..1000).flat_map(|i| {
            let at = 100 * i;
            [Shape::run(at, 4).repeated(3, 12), Shape::run(at + 40, 8), Shape::run(at + 60, 4)]
        });
        assert_eq!(concatenated(parts), "table of 6000 x 4 bytes");
    }
}
