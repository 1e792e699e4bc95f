//! Bad input, and layouts too large or too odd for the model in `typemap.rs`.

use datatype::{Block, Field, Layout, LayoutError, MAX_DEPTH, Order, OutOfBounds};

fn field(offset: isize, layout: &Layout) -> Field {
    Field { count: 1, offset, layout: layout.clone() }
}

#[test]
fn overflow_is_an_error() {
    let word = Layout::of::<u64>();
    let half = Layout::bytes(1 << 62);
    for result in [
        Layout::contiguous(1 << 60, &word),
        Layout::contiguous(usize::MAX, &word),
        Layout::vector(2, 1, isize::MAX / 4, &word),
        Layout::byte_vector(3, 1, isize::MIN / 2, &word),
        Layout::byte_vector(1 << 61, 1, 0, &word),
        Layout::indexed(&[Block { len: 1, offset: isize::MAX / 8 }], &word),
        Layout::structure([field(isize::MIN, &word), field(0, &word)]),
        Layout::structure([field(0, &half), field(0, &half)]),
        Layout::subarray(&[1 << 32; 2], &[1; 2], &[0; 2], Order::RowMajor, &word),
        word.resized(1, isize::MAX),
    ] {
        assert_eq!(result.unwrap_err(), LayoutError::Overflow);
    }
    assert_eq!(word.compile().span(1 << 60), None);
    assert_eq!(word.compile().contiguous(1 << 60), None);
}

#[test]
fn scattered_slots_may_be_too_far_apart_for_a_table() {
    let slots: Vec<u32> = (0..20).map(|at| at * at * 10_000_000).collect();
    let mut offsets = Vec::new();
    Layout::scattered(8, &slots).unwrap().for_each_run(|offset, _| offsets.push(offset));
    assert!(offsets.into_iter().eq(slots.iter().map(|&slot| 8 * slot as isize)));
    assert_eq!(Layout::scattered(1 << 40, &slots).unwrap_err(), LayoutError::Overflow);
}

#[test]
fn a_bad_subarray_is_explained() {
    let error = |sizes: &[usize], subsizes: &[usize], starts: &[usize]| {
        let result = Layout::subarray(sizes, subsizes, starts, Order::RowMajor, &Layout::bytes(1));
        result.unwrap_err().to_string()
    };
    let outside = "in dimension 1, 3 elements from index 2 do not fit an array of 4";
    assert_eq!(error(&[5, 4], &[5, 3], &[0, 2]), outside);
    assert!(error(&[4], &[2], &[usize::MAX]).contains("do not fit"));
    assert!(error(&[4, 4], &[1], &[0, 0]).ends_with("2 sizes, 1 subsizes and 2 starts"));
    assert!(error(&[], &[], &[]).contains("at least one dimension"));
}

#[test]
fn nesting_works_up_to_the_limit() {
    let byte = Layout::bytes(1);
    let wrap = |inner: &Layout| Layout::structure([field(2, inner), field(0, &byte)]);
    let deepest = (0..MAX_DEPTH).fold(byte.clone(), |inner, _| wrap(&inner).unwrap());
    assert_eq!(wrap(&deepest).unwrap_err(), LayoutError::TooDeep);
    assert_eq!(Layout::contiguous(1, &deepest).unwrap_err(), LayoutError::TooDeep);

    let memory: Vec<u8> = (0..=2 * MAX_DEPTH).map(|at| (at / 2) as u8).collect();
    let mut packed = [0; MAX_DEPTH + 1];
    deepest.compile().pack(&memory, 0, 0, &mut packed).unwrap();
    assert!(packed.into_iter().eq((0..=MAX_DEPTH as u8).rev()));
}

#[test]
fn shared_parts_and_huge_counts_are_not_expanded() {
    // Byte `i` of the stream lies at twice the number of bits set in `i`.
    let double = |half: Layout, _| Layout::structure([field(0, &half), field(2, &half)]).unwrap();
    let plan = (0..60).fold(Layout::bytes(1), double).compile();
    assert_eq!(plan.size(), 1 << 60);
    let (memory, start) = (Vec::from_iter(0..=120), 0x0abc_def0_1234_5678);
    let mut packed = [0; 100];
    plan.pack(&memory, 0, start, &mut packed).unwrap();
    assert!(packed.into_iter().eq((start..start + 100).map(|i| 2 * i.count_ones() as u8)));

    let plan = Layout::byte_vector(1 << 50, 3, 0, &Layout::bytes(1)).unwrap().compile();
    plan.pack(b"abc", 0, (3 << 40) + 1, &mut packed[..4]).unwrap();
    assert_eq!(&packed[..4], b"bcab");
}

#[test]
fn offsets_may_be_addresses() {
    // The stack and the heap are further apart than a table's offsets reach.
    let (mut stack, mut heap) = ([0u8; 12], vec![0u8; 12]);
    let bases = [stack.as_mut_ptr(), heap.as_mut_ptr()].map(|base| base.expose_provenance());
    let addresses = (0..12).step_by(2).flat_map(|i| bases.map(|base| (base + i) as isize));
    let plan =
        Layout::structure(addresses.map(|at| field(at, &Layout::bytes(1)))).unwrap().compile();
    let mut packed = [0; 12];
    // SAFETY: every block is a byte of `stack` or `heap`.
    unsafe {
        plan.unpack_raw(std::ptr::null_mut(), 0, b"aAbBcCdDeEfF");
        plan.pack_raw(std::ptr::null(), 0, &mut packed);
    }
    assert_eq!((&stack, &heap[..]), (b"a\0b\0c\0d\0e\0f\0", &b"A\0B\0C\0D\0E\0F\0"[..]));
    assert_eq!(&packed, b"aAbBcCdDeEfF");
}

#[test]
fn slices_are_checked_at_both_ends() {
    let backwards = Layout::vector(2, 1, -2, &Layout::bytes(1)).unwrap().compile();
    let mut memory = *b"abc";
    let refused = |base, offset, len| Err(OutOfBounds { offset, len, base, buffer_len: 3 });
    assert_eq!(backwards.unpack(&mut memory, 1, 0, b"xy"), refused(1, 0, 2));
    assert_eq!(backwards.unpack(&mut memory, 3, 0, b"xy"), refused(3, 0, 2));
    assert_eq!(backwards.unpack(&mut memory, 2, 0, b"xyz"), refused(2, 0, 3));
    assert_eq!(backwards.pack(&memory, 2, usize::MAX, &mut [0]), refused(2, usize::MAX, 1));
    assert_eq!(Layout::bytes(0).compile().pack(&memory, 0, 0, &mut [0]), refused(0, 0, 1));
    assert_eq!(&memory, b"abc");
    assert_eq!(backwards.unpack(&mut memory, 2, 0, b"xy"), Ok(()));
    assert_eq!(&memory, b"ybx");
}

#[test]
fn a_table_too_long_for_the_cache_moves_every_block() {
    const BLOCKS: usize = 1 << 20;
    let places: Vec<_> = (0..BLOCKS).map(|at| at * 7919 % BLOCKS).collect();
    let fields = places.iter().map(|&at| field(at as isize, &Layout::bytes(1)));
    let plan = Layout::structure(fields).unwrap().compile();
    let memory: Vec<_> = (0..BLOCKS).map(|at| (at % 251) as u8).collect();
    let (mut packed, mut restored) = (vec![0; BLOCKS], vec![0; BLOCKS]);
    plan.pack(&memory, 0, 0, &mut packed[..BLOCKS / 2]).unwrap();
    plan.pack(&memory, 0, BLOCKS / 2, &mut packed[BLOCKS / 2..]).unwrap();
    plan.unpack(&mut restored, 0, 0, &packed).unwrap();
    assert!(packed.iter().eq(places.iter().map(|&at| &memory[at])) && restored == memory);
}
