//! Layouts in a form that can be sent to the owner of the memory.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use datatype::{Field, Layout, Plan};

use crate::{Error, Result};

pub(crate) const MOST_STRIPES: usize = 1 << 22;

/// `count` blocks of one length at even steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Stripe {
    offset: isize,
    len: usize,
    count: usize,
    stride: isize,
}

/// A strided or vectored layout, made ready for either side of any number of operations.
#[derive(Clone, Debug)]
pub struct Scatter {
    pub(crate) plan: Arc<Plan>,
    pub(crate) span: Range<isize>,
    /// The same blocks, as they travel.
    pub(crate) stripes: Vec<Stripe>,
}

impl Scatter {
    /// The bytes of one element of `layout`. It takes time in proportion to their blocks, and fails
    /// if those make more than 4,194,304 evenly spaced runs.
    pub fn new(layout: &Layout) -> Result<Self> {
        let mut stripes = Vec::<Stripe>::new();
        let too_many = || {
            Error::Exhausted(
                format!("a layout may have at most {MOST_STRIPES} uneven runs of blocks").into(),
            )
        };
        layout.try_for_each_run(|offset, len| {
            match stripes.last_mut().filter(|last| last.len == len) {
                Some(last @ Stripe { count: 1, .. }) => {
                    (last.count, last.stride) = (2, offset - last.offset)
                }
                Some(last)
                    if (last.stride.wrapping_mul(last.count.cast_signed()))
                        == offset - last.offset =>
                {
                    last.count += 1;
                }
                _ if len == 0 => {}
                _ => stripes.push(Stripe { offset, len, count: 1, stride: 0 }),
            }
            if stripes.len() > MOST_STRIPES { Err(too_many()) } else { Ok(()) }
        })?;
        Self::compile(layout, stripes).ok_or_else(too_many)
    }

    /// `None` if a peer's stripes describe no layout.
    pub(crate) fn from_stripes(stripes: &[Stripe]) -> Option<Self> {
        let field = |&Stripe { offset, len, count, stride }| {
            let block = Layout::bytes(Some(len).filter(|&len| isize::try_from(len).is_ok())?);
            Some(Field {
                offset,
                count: 1,
                layout: Layout::byte_vector(count, 1, stride, &block).ok()?,
            })
        };
        let fields: Vec<_> = stripes.iter().map(field).collect::<Option<_>>()?;
        Self::compile(&Layout::structure(fields).ok()?, stripes.to_vec())
    }

    fn compile(layout: &Layout, stripes: Vec<Stripe>) -> Option<Self> {
        let plan = layout.compile();
        let span = plan.span(1).filter(|_| stripes.len() <= MOST_STRIPES)?;
        Some(Self { plan: plan.into(), span, stripes })
    }

    /// How many bytes it picks out.
    #[inline]
    pub fn size(&self) -> usize {
        self.plan.size()
    }
}

#[cfg(test)]
mod tests {
    use datatype::Block;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn packed(scatter: &Scatter) -> Vec<u8> {
        let (memory, mut out) =
            (Vec::from_iter((0..4096_u32).map(|at| (at % 251) as u8)), vec![0; scatter.size()]);
        scatter.plan.pack(&memory, 2048, 0, &mut out).unwrap();
        out
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_owner_sees_the_same_bytes(
            blocks in prop::collection::vec((0..3_usize, -6..6_isize), 0..8),
            (count, stride) in (0..9_usize, -100..100_isize),
        ) {
            let blocks: Vec<_> = blocks.into_iter().map(|(len, offset)| Block { len, offset }).collect();
            let inner = Layout::indexed(&blocks, &Layout::of::<u32>()).unwrap();
            let ours = Scatter::new(&Layout::byte_vector(count, 1, stride, &inner).unwrap()).unwrap();
            let theirs = Scatter::from_stripes(&ours.stripes).unwrap();
            prop_assert_eq!((packed(&ours), &ours.span), (packed(&theirs), &theirs.span));
        }

        #[test]
        fn any_stripes_are_refused_or_bounded(words in any::<[u64; 8]>(), shift in 0..64) {
            let stripes: [Stripe; 2] = bytemuck::cast(words.map(|word| word >> shift));
            if let Some(scatter) = Scatter::from_stripes(&stripes) {
                prop_assert_eq!(scatter.size(), stripes.iter().map(|it| it.len * it.count).sum::<usize>());
            }
        }
    }

    #[test]
    fn a_strided_layout_travels_as_one_stripe() {
        let column = Layout::vector(100_000, 1, 7, &Layout::of::<f64>()).unwrap();
        assert_eq!(Scatter::new(&column).unwrap().stripes.len(), 1);
    }
}
