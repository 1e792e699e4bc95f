//! Runs the ring under loom, and through every pattern of sizes that could leave it stuck.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use mtl_core::SendBuf;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Area, LINE, Memory, Reader, WORD, Writer};
use crate::bell::no_bell;
use crate::segment::Segment;

const MODEL_LEN: usize = Model::WIDE.start + Model::WIDE.len;

/// A tiny ring in which loom sees every access to every line.
#[derive(Clone)]
struct Model(Arc<Shared>);

struct Shared {
    words: Vec<loom::sync::atomic::AtomicU64>,
    lines: Vec<loom::cell::UnsafeCell<()>>,
    bells: AtomicUsize,
    bytes: UnsafeCell<[u64; MODEL_LEN / WORD]>,
}

// SAFETY: loom runs one thread at a time, and fails the test on any race.
unsafe impl Sync for Shared {}

impl Model {
    fn new() -> Self {
        Self(Arc::new(Shared {
            words: (0..Self::CELLS + 3).map(|_| Default::default()).collect(),
            lines: (0..MODEL_LEN / LINE).map(|_| Default::default()).collect(),
            bells: AtomicUsize::new(0),
            bytes: UnsafeCell::new([0; _]),
        }))
    }

    fn lines(&self, range: &Range<usize>) -> &[loom::cell::UnsafeCell<()>] {
        &self.0.lines[range.start / LINE..range.end.div_ceil(LINE)]
    }

    fn slice(&self, range: Range<usize>) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(
            self.0.bytes.get().cast::<u8>().wrapping_add(range.start),
            range.len(),
        )
    }
}

impl Memory for Model {
    const CELLS: usize = 4;
    const CONSUMED: usize = 4 * LINE;
    // Words are kept apart from bytes here, so these may share their places.
    const READER_NAP: usize = 5 * LINE;
    const WRITER_NAP: usize = 6 * LINE;
    const NARROW: Area = Area { start: 5 * LINE, len: 4 * LINE };
    const WIDE: Area = Area { start: 9 * LINE, len: 8 * LINE };

    fn address(&self, _: usize) -> *const u8 {
        std::ptr::null()
    }

    fn load(&self, at: usize, order: Ordering) -> u64 {
        self.0.words[at / LINE].load(order)
    }

    fn store(&self, at: usize, value: u64, order: Ordering) {
        self.0.words[at / LINE].store(value, order);
    }

    fn swap(&self, at: usize, value: u64) -> u64 {
        self.0.words[at / LINE].swap(value, Ordering::Relaxed)
    }

    fn fence() {
        loom::sync::atomic::fence(Ordering::SeqCst);
    }

    fn ring_bell(&self) {
        self.0.bells.fetch_add(1, Ordering::Relaxed);
    }

    unsafe fn bytes(&self, range: Range<usize>) -> &[u8] {
        self.lines(&range).iter().for_each(|line| line.with(|_| ()));
        // SAFETY: `lines` has checked the bounds, and loom the exclusion.
        unsafe { &*self.slice(range) }
    }

    unsafe fn bytes_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        self.lines(&range).iter().for_each(|line| line.with_mut(|_| ()));
        // SAFETY: as in `bytes`.
        unsafe { &mut *self.slice(range) }
    }
}

fn payload(number: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| (number * 31 + at) as u8).collect()
}

fn push(writer: &mut Writer<impl Memory>, number: usize, len: usize) -> bool {
    writer.push(
        &[number as u64],
        SendBuf::from(payload(number, len)).piece(0..len),
        number as u64 / 40,
    )
}

fn take(reader: &mut Reader<impl Memory>, number: usize, len: usize) -> bool {
    let frame = reader.peek().map(|arrival| reader.take(arrival).unwrap());
    frame
        .inspect(|&frame| assert_eq!(frame, (&[number as u64][..], &payload(number, len)[..])))
        .is_some()
}

fn check_every_interleaving(lens: &'static [usize], widen_before: usize) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let memory = Model::new();
        let (mut writer, mut reader) = (Writer::new(memory.clone()), Reader::new(memory));
        let sender = loom::thread::spawn(move || {
            for (number, &len) in lens.iter().enumerate() {
                if number == widen_before {
                    writer.widen();
                }
                while !push(&mut writer, number, len) {
                    loom::thread::yield_now();
                }
            }
        });
        for (number, &len) in lens.iter().enumerate() {
            while !take(&mut reader, number, len) {
                loom::thread::yield_now();
            }
        }
        sender.join().unwrap();
    });
}

#[test]
fn loom_finds_no_race_when_cells_are_reused() {
    check_every_interleaving(&[8, 0, 48, 8, 1, 8], usize::MAX);
}

#[test]
fn loom_finds_no_race_when_the_data_area_wraps() {
    check_every_interleaving(&[64, 64, 49, 64, 64], usize::MAX);
}

#[test]
fn loom_finds_no_race_when_the_ring_widens() {
    check_every_interleaving(&[64, 128, 128, 128, 100, 128], 1);
}

#[test]
fn loom_finds_no_frame_that_a_sleeper_neither_sees_nor_is_woken_for() {
    loom::model(|| {
        let memory = Model::new();
        let (mut writer, mut reader) = (Writer::new(memory.clone()), Reader::new(memory.clone()));
        assert!(!reader.lie_down() && push(&mut writer, 0, 8) && take(&mut reader, 0, 8));
        assert_eq!(memory.0.bells.swap(0, Ordering::Relaxed), 1);

        let sender = loom::thread::spawn(move || assert!(push(&mut writer, 1, 8)));
        assert!(reader.lie_down());
        let has_seen = reader.peek().is_some();
        sender.join().unwrap();
        assert!(has_seen || memory.0.bells.load(Ordering::Relaxed) == 1);
    });
}

#[test]
fn a_control_word_that_points_outside_is_refused() {
    let (segment, _file) = Segment::create(no_bell()).unwrap();
    segment.store(0, u64::MAX << 16 | 1, Ordering::Release);
    let mut reader = Reader::new(segment);
    assert!(reader.take(reader.peek().unwrap()).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_writer_lacks_room_only_while_frames_are_unread(
        frames in prop::collection::vec((0.0..=1.0f64, 0..4usize), 1..1200),
        exponent in 0..12,
        widen_before in 0..600usize,
    ) {
        let (segment, file) = Segment::create(no_bell()).unwrap();
        let (mut writer, mut reader) = (Writer::new(segment), Reader::new(Segment::open(&file, no_bell()).unwrap()));
        let (mut lens, mut read) = (Vec::new(), 0);
        for (number, (share, reads)) in frames.into_iter().enumerate() {
            if number == widen_before {
                writer.widen();
            }
            let len = (writer.area().longest_payload() as f64 * share.powi(exponent)) as usize;
            while !push(&mut writer, number, len) {
                prop_assert!(read < lens.len() && take(&mut reader, read, lens[read]));
                read += 1;
            }
            lens.push(len);
            if reads == 0 {
                prop_assert!(take(&mut reader, read, lens[read]));
                read += 1;
            }
        }
        for (number, &len) in lens.iter().enumerate().skip(read) {
            prop_assert!(take(&mut reader, number, len));
        }
        prop_assert!(reader.peek().is_none());
    }
}
