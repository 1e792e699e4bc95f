//! A rank's lists of global indices, as it gives them and as runs.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::runs::{even_runs, gaps};
use crate::{Error, List, Result};

/// The most indices in one list of one rank. Levels do not count.
pub const MAX_INDICES: usize = i32::MAX as usize;

/// Global indices in any order, which may repeat.
#[derive(Clone, Copy, Debug)]
pub enum Indices<'a> {
    /// One by one.
    List(&'a [u64]),
    /// Those of each range in turn.
    Ranges(&'a [Strided]),
}

/// The indices `start`, `start + stride` and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Strided {
    /// The first index.
    pub start: u64,
    /// How many there are.
    pub count: u64,
    /// The step, which may be negative or zero.
    pub stride: i64,
}

impl Indices<'_> {
    /// The list of a rank that only sends, or only receives.
    pub const NONE: Self = Self::List(&[]);
}

impl From<Range<u64>> for Strided {
    fn from(Range { start, end }: Range<u64>) -> Self {
        Self { start, count: end.saturating_sub(start), stride: 1 }
    }
}

impl Strided {
    fn fits(self) -> bool {
        let reach = i128::from(self.count.saturating_sub(1)) * i128::from(self.stride);
        u64::try_from(i128::from(self.start) + reach).is_ok()
    }
}

macro_rules! borrowed {
    ($($variant:ident: $item:ty),*) => {$(
        borrowed!($variant {} [$item], {} Vec<$item>, {const N: usize} [$item; N]);
    )*};
    ($variant:ident $({$($parameter:tt)*} $collection:ty),*) => {$(
        impl<'a, $($parameter)*> From<&'a $collection> for Indices<'a> {
            fn from(items: &'a $collection) -> Self {
                Self::$variant(items)
            }
        }
    )*};
}

borrowed!(List: u64, Ranges: Strided);

/// Evenly spaced indices at consecutive positions of a list. It is not empty, and does not wrap.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed(4))]
pub(crate) struct Run {
    pub start: u64,
    pub stride: i64,
    pub position: u32,
    pub len: u32,
}

/// An index, and its position in a list.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed(4))]
pub(crate) struct Single {
    pub index: u64,
    pub position: u32,
}

impl Run {
    #[inline]
    pub fn index(self, at: u32) -> u64 {
        self.start.wrapping_add_signed(self.stride.wrapping_mul(at.into()))
    }

    #[inline]
    pub fn singles(self) -> impl Iterator<Item = Single> + Clone {
        (0..self.len).map(move |at| Single { index: self.index(at), position: self.position + at })
    }

    fn positions(&self) -> Range<usize> {
        self.position as usize..(self.position + self.len) as usize
    }
}

/// A list, cut into runs and the indices between them.
#[derive(Default)]
pub(crate) struct Listing<'a> {
    pub len: usize,
    pub runs: Vec<Run>,
    /// Empty if the list was given as ranges, which leave no gaps.
    list: &'a [u64],
}

impl<'a> Listing<'a> {
    pub fn new(indices: Indices<'a>, name: List) -> Result<Self> {
        let (mut listing, too_many) = (Self::default(), Error::TooManyIndices(name));
        match indices {
            Indices::List(list) if list.len() > MAX_INDICES => return Err(too_many),
            Indices::List(list) => {
                (listing.list, listing.len) = (list, list.len());
                for Range { start: at, end } in even_runs(list) {
                    let stride = list[at + 1].wrapping_sub(list[at]).cast_signed();
                    let range = Strided { start: list[at], count: (end - at) as u64, stride };
                    if range.fits() {
                        listing.push(range, at);
                    }
                }
            }
            Indices::Ranges(ranges) => {
                for &range in ranges.iter().filter(|range| range.count > 0) {
                    if range.count > (MAX_INDICES - listing.len) as u64 {
                        return Err(too_many);
                    } else if !range.fits() {
                        return Err(Error::RangeOverflows { list: name, range });
                    }
                    listing.push(range, listing.len);
                    listing.len += range.count as usize;
                }
            }
        }
        Ok(listing)
    }

    /// The indices that are in no run.
    pub fn singles(&self) -> impl Iterator<Item = Single> + Clone {
        gaps(self.runs.iter().map(Run::positions), self.len).flat_map(|gap| {
            let first = gap.start as u32;
            let single = move |(at, &index)| Single { index, position: first + at as u32 };
            self.list[gap].iter().enumerate().map(single)
        })
    }

    pub fn index_at(&self, position: usize) -> u64 {
        self.list.get(position).copied().unwrap_or_else(|| {
            let run = self.runs[self.runs.partition_point(|run| run.positions().end <= position)];
            run.index(position as u32 - run.position)
        })
    }

    /// The first index, if the rest follow it one by one.
    pub fn as_interval(&self) -> Option<u64> {
        match self.runs[..] {
            _ if self.len == 0 => Some(0),
            [run] if { run.stride } == 1 && run.len as usize == self.len => Some(run.start),
            _ => None,
        }
    }

    fn push(&mut self, Strided { start, count, stride }: Strided, position: usize) {
        let (stride, len) = (if count == 1 { 1 } else { stride }, count as u32);
        match self.runs.last_mut() {
            Some(last)
                if { last.stride } == stride
                    && last.positions().end == position
                    && last.index(last.len - 1).checked_add_signed(stride) == Some(start) =>
            {
                last.len += len;
            }
            _ => self.runs.push(Run { start, stride, position: position as u32, len }),
        }
    }
}
