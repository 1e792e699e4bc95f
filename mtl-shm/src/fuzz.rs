//! Gives the reader a ring that `mangle` may have changed. It returns whether all was taken.

use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;

use mtl_core::SendBuf;

use crate::bell::no_bell;
use crate::ring::{LINE, Memory, Reader, Writer};
use crate::segment::Segment;
use crate::shuttles::{Pair, Shuttles};

const FRAMES: usize = 4;

/// Payloads in a cell, in each data area and in a shuttle.
pub fn ring(mangle: &mut dyn FnMut(&mut Vec<u8>)) -> bool {
    let (segment, file) = Segment::create(no_bell()).expect("there is memory");
    let mut reader = Reader::new(Segment::open(&file, no_bell()).expect("there is memory"));
    let (mut writer, payload) = (Writer::new(segment), SendBuf::from(vec![1; 100]));
    writer.push(&[1], payload.piece(0..8), 0);
    writer.push(&[2; 3], payload.piece(0..100), 0);
    writer.widen();
    writer.push(&[3; 6], payload.piece(0..100), 0);
    writer.push_elsewhere(&[4], 32, 100);

    let cells = (0..FRAMES).map(|cell| cell * LINE);
    let mut words =
        cells.clone().flat_map(|at| writer.memory().load(at, Relaxed).to_le_bytes()).collect();
    mangle(&mut words);
    for (at, &word) in cells.zip(words.as_chunks().0) {
        writer.memory().store(at, u64::from_le_bytes(word), Relaxed);
    }

    let mut shuttles = Shuttles::default();
    let touch = |payload: &[u8]| _ = black_box((payload.first().copied(), payload.last().copied()));
    (0..FRAMES).all(|_| {
        let Some(mut arrival) = reader.peek() else { return false };
        if let Some((number, len, header)) = arrival.elsewhere() {
            let pair = Pair { outgoing: None, incoming: Some(reader.memory()) };
            let Some(payload) = shuttles.unload(pair, number, len) else { return false };
            // SAFETY: `unload` lends only blocks of the mapping, and nobody writes to it now.
            touch(unsafe { &*payload });
            arrival = header;
        }
        reader.take(arrival).map(|(_, payload)| touch(payload)).is_ok()
    })
}
