//! Random nested layouts against a model that lists every byte, as the MPI standard defines them.

use datatype::{Block, Field, Layout, Order};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Clone, Debug, Default)]
struct Typemap {
    bytes: Vec<isize>,
    /// Lower and upper bound markers.
    markers: Vec<(isize, isize)>,
}

impl Typemap {
    fn bounds(&self) -> (isize, isize) {
        let bytes = self.bytes.iter().map(|&at| (at, at + 1)).collect();
        let entries = if self.markers.is_empty() { &bytes } else { &self.markers };
        entries.iter().copied().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((0, 0))
    }

    fn extent(&self) -> isize {
        let (lower, upper) = self.bounds();
        upper - lower
    }

    /// Appends `count` consecutive copies of `inner`, the first at `offset`.
    fn with(mut self, inner: &Self, count: usize, offset: isize) -> Self {
        let extent = inner.extent();
        for at in (0..count as isize).map(|i| offset + i * extent) {
            self.bytes.extend(inner.bytes.iter().map(|byte| byte + at));
            self.markers.extend(inner.markers.iter().map(|(lb, ub)| (lb + at, ub + at)));
        }
        self
    }

    fn blocks(&self, blocks: impl Iterator<Item = (usize, isize)>) -> Self {
        blocks.fold(Self::default(), |all, (count, offset)| all.with(self, count, offset))
    }

    fn resized(self, lower: isize, extent: isize) -> Self {
        Self { markers: vec![(lower, lower + extent)], ..self }
    }
}

type Case = (Layout, Typemap);

fn bytes() -> impl Strategy<Value = Case> {
    prop_oneof![4 => 0..10usize, 1 => 10..140usize].prop_map(|n| {
        (Layout::bytes(n), Typemap { bytes: (0..n as isize).collect(), markers: vec![] })
    })
}

fn contiguous(((layout, map), count): (Case, usize)) -> Case {
    (Layout::contiguous(count, &layout).unwrap(), Typemap::default().with(&map, count, 0))
}

fn vector(
    ((layout, map), count, len, stride, in_bytes): (Case, usize, usize, isize, bool),
) -> Case {
    let (layout, stride) = match in_bytes {
        true => (Layout::byte_vector(count, len, stride, &layout), stride),
        false => (Layout::vector(count, len, stride, &layout), stride * map.extent()),
    };
    (layout.unwrap(), map.blocks((0..count as isize).map(|i| (len, i * stride))))
}

fn indexed(((layout, map), blocks): (Case, Vec<(usize, isize)>)) -> Case {
    let extent = map.extent();
    let map = map.blocks(blocks.iter().map(|&(len, offset)| (len, offset * extent)));
    let blocks: Vec<_> = blocks.into_iter().map(|(len, offset)| Block { len, offset }).collect();
    (Layout::indexed(&blocks, &layout).unwrap(), map)
}

fn structure(fields: Vec<(Case, usize, isize)>) -> Case {
    let mut all = Typemap::default();
    let layout = Layout::structure(fields.into_iter().map(|((layout, map), count, offset)| {
        all = std::mem::take(&mut all).with(&map, count, offset);
        Field { count, offset, layout }
    }));
    (layout.unwrap(), all)
}

/// Each dimension, slowest first, is the elements before, in and after the subarray.
fn subarray(((layout, map), mut dimensions, fortran): (Case, Vec<[usize; 3]>, bool)) -> Case {
    let (mut indices, mut total) = (vec![0], 1);
    for &[before, len, after] in &dimensions {
        let size = before + len + after;
        let row = |outer: usize| (before..before + len).map(move |i| outer * size + i);
        indices = indices.into_iter().flat_map(row).collect();
        total *= size as isize;
    }
    let extent = map.extent();
    let map = map.blocks(indices.into_iter().map(|index| (1, index as isize * extent)));

    let order = if fortran { Order::ColumnMajor } else { Order::RowMajor };
    if fortran {
        dimensions.reverse();
    }
    let list = |pick: fn(&[usize; 3]) -> usize| dimensions.iter().map(pick).collect::<Vec<_>>();
    let (sizes, subsizes, starts) = (list(|d| d.iter().sum()), list(|d| d[1]), list(|d| d[0]));
    let layout = Layout::subarray(&sizes, &subsizes, &starts, order, &layout);
    (layout.unwrap(), map.resized(0, total * extent))
}

fn resized(((layout, map), lower, extent): (Case, isize, isize)) -> Case {
    (layout.resized(lower, extent).unwrap(), map.resized(lower, extent))
}

fn scattered((width, slots): (usize, Vec<u32>)) -> Case {
    let run = |&slot: &u32| (0..width).map(move |byte| (slot as usize * width + byte) as isize);
    let map = Typemap { bytes: slots.iter().flat_map(run).collect(), markers: vec![] };
    (Layout::scattered(width, &slots).unwrap(), map)
}

fn case() -> impl Strategy<Value = Case> {
    let count = || prop_oneof![1 => Just(0), 12 => 1..4usize];
    bytes().prop_recursive(4, 64, 2, move |inner| {
        let inner = inner.prop_filter("too large to list", |(_, map)| {
            map.bytes.len() < 1000 && map.markers.len() < 100 && map.extent().abs() < 5000
        });
        let inner = move || inner.clone();
        let dimensions = vec((0..2usize, count(), 0..2usize).prop_map(Into::into), 1..4);
        prop_oneof![
            (0..12usize, vec(prop_oneof![0..3u32, 0..200u32], 0..24)).prop_map(scattered),
            (inner(), 0..12usize).prop_map(contiguous),
            (inner(), 0..12usize, count(), -8..9isize, any::<bool>()).prop_map(vector),
            (inner(), vec((count(), -30..30isize), 0..24)).prop_map(indexed),
            vec((inner(), count(), -200..200isize), 0..5).prop_map(structure),
            (inner(), dimensions, any::<bool>()).prop_map(subarray),
            (inner(), -20..20isize, -60..200isize).prop_map(resized),
        ]
    })
}

/// Bytes with no short period, so that a misplaced one shows.
fn noise(len: usize, salt: u32) -> Vec<u8> {
    (0..len as u32).map(|i| ((i ^ salt).wrapping_mul(0x9e37_79b9) >> 24) as u8).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn long_runs_are_those_of_all_runs((layout, _) in case(), least in 1..24usize) {
        let (mut expected, mut found, mut packed) = (Vec::new(), Vec::new(), 0);
        let width = layout.common_width();
        layout.for_each_run(|offset, len| {
            assert!(len.is_multiple_of(width));
            expected.extend((len >= least).then_some((packed, offset, len)));
            packed += len;
        });
        layout.for_each_long_run(least, |packed, offset, len| found.push((packed, offset, len)));
        prop_assert_eq!(found, expected);
    }

    #[test]
    fn plans_agree_with_the_typemap(
        (layout, map) in case(),
        count in prop_oneof![3 => 0..4usize, 1 => 4..300usize],
        chunks in vec(prop_oneof![1..20usize, 20..9000usize], 1..5),
    ) {
        let plan = layout.compile();
        prop_assert_eq!((layout.lower_bound(), layout.extent()), (map.bounds().0, map.extent()));
        prop_assert_eq!((plan.size(), plan.extent()), (map.bytes.len(), map.extent()));

        let count = count.min(2 + 50_000 / (1 + plan.size() + plan.extent().unsigned_abs()));
        let stream = Typemap::default().with(&map, count, 0).bytes;
        let (lowest, end) = Typemap { bytes: stream.clone(), markers: vec![] }.bounds();
        prop_assert_eq!(plan.span(count), Some(lowest..end));
        let is_run = stream.windows(2).all(|pair| pair[1] == pair[0] + 1);
        prop_assert_eq!(plan.contiguous(count), is_run.then_some(lowest));

        const GUARD: isize = 64;
        let base = (GUARD - lowest.min(0)) as usize;
        let source = noise(base + (end.max(0) + GUARD) as usize, 0);
        let mut target: Vec<u8> = source.iter().map(|byte| !byte).collect();
        let mut expected = target.clone();
        let mut offset = 0;
        for chunk in chunks.iter().cycle() {
            let places = &stream[offset..stream.len().min(offset + chunk)];
            let places = places.iter().map(|&at| base.wrapping_add_signed(at));
            let len = places.len();

            let mut packed = noise(len + 16, 1);
            let mut wanted = packed.clone();
            for (byte, at) in wanted[8..].iter_mut().zip(places) {
                (*byte, expected[at]) = (source[at], source[at]);
            }
            plan.pack(&source, base, offset, &mut packed[8..][..len]).unwrap();
            prop_assert!(packed == wanted, "packing {} bytes from {}", len, offset);
            plan.unpack(&mut target, base, offset, &packed[8..][..len]).unwrap();

            // Only the first chunks are checked alone, to keep the test linear.
            let (early, last) = (offset < 40, offset + len == stream.len());
            prop_assert!(!(early || last) || target == expected, "unpacking from {}", offset);
            if last {
                break;
            }
            offset += len;
        }
    }
}
