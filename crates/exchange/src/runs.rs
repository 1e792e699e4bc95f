//! Finds the stretches of a list in which the numbers are evenly spaced.

use std::iter;
use std::num::Wrapping;
use std::ops::{BitOr, BitXor, Range, Sub};

/// A shorter run costs more to describe and to loop over than its numbers do one by one.
pub const MIN_RUN: usize = 16;

/// How many steps are compared with no branch between them.
const LANES: usize = 16;

pub trait Number:
    Copy + Default + Eq + BitOr<Output = Self> + BitXor<Output = Self> + WrappingSub
{
}
impl<T: Copy + Default + Eq + BitOr<Output = T> + BitXor<Output = T> + WrappingSub> Number for T {}

pub trait WrappingSub {
    fn minus(self, other: Self) -> Self;
}

impl<T> WrappingSub for T
where
    Wrapping<T>: Sub<Output = Wrapping<T>>,
{
    #[inline(always)]
    fn minus(self, other: T) -> T {
        (Wrapping(self) - Wrapping(other)).0
    }
}

/// The runs of at least [`MIN_RUN`] numbers with one step between them, which may wrap.
///
/// Between runs it looks at a few numbers only, so a list that has none is scanned quickly.
pub fn even_runs<T: Number>(list: &[T]) -> impl Iterator<Item = Range<usize>> {
    let (mut probe, mut taken) = (0, 0);
    iter::from_fn(move || {
        while let Some(&[a, b, c]) = list.get(probe..probe + 3) {
            let (at, step) = (probe, b.minus(a));
            probe += MIN_RUN - 2;
            if c.minus(b) == step {
                let is_even = |pair: &&[T]| pair[1].minus(pair[0]) == step;
                let start = at - list[taken..=at].windows(2).rev().take_while(is_even).count();
                let end = at + even_len(&list[at..], step);
                if end - start >= MIN_RUN {
                    (probe, taken) = (end, end);
                    return Some(start..end);
                }
            }
        }
        None
    })
}

/// The stretches of `0..len` that are not empty and that `runs`, in rising order, leave out.
pub fn gaps(
    runs: impl Iterator<Item = Range<usize>> + Clone,
    len: usize,
) -> impl Iterator<Item = Range<usize>> + Clone {
    let before =
        |end: &mut usize, run: Range<usize>| Some(std::mem::replace(end, run.end)..run.start);
    runs.chain(iter::once(len..len)).scan(0, before).filter(|gap| !gap.is_empty())
}

/// How many of the first numbers are `step` apart.
fn even_len<T: Number>(list: &[T], step: T) -> usize {
    let flaw = |(a, b): (&T, &T)| b.minus(*a) ^ step;
    let is_even = |(a, b): &(&[T; LANES], &[T; LANES])| {
        iter::zip(*a, *b).map(flaw).fold(T::default(), T::bitor) == T::default()
    };
    let chunks = iter::zip(list.as_chunks().0, list[1..].as_chunks().0);
    let at = LANES * chunks.take_while(is_even).count();
    let rest = iter::zip(&list[at..], &list[at + 1..]).map(flaw);
    at + 1 + rest.take_while(|&flaw| flaw == T::default()).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_is_found_wherever_it_begins_and_only_if_it_is_long() {
        let noise = |count: usize| (1..=count as u64).map(|x| x * x * 1000);
        for (before, len) in (0..40).flat_map(|before| (MIN_RUN - 1..60).map(move |n| (before, n)))
        {
            let run = (0..len as u64).map(|at| 500 - 3 * at);
            let list: Vec<_> = noise(before).chain(run).chain(noise(before / 2)).collect();
            let expected = (len >= MIN_RUN).then_some(before..before + len);
            assert!(even_runs(&list).eq(expected), "{len} after {before}");
        }
    }
}
