//! The two halves of a stream, joined by a pipe that moves as little as it likes.

use mtl_core::{MAX_HEADER_WORDS, Peer, Remote, SendBuf};
use proptest::collection::vec;
use proptest::prelude::*;

use super::frame::{self, LONGEST_FRAME, LONGEST_PAYLOAD, LONGEST_PUT, Malformed, Put, Record};
use super::trickle::Trickle;
use super::{Inbound, Memory, Outbound, Pipe};

const PEER: Peer = Peer(1);

fn pattern(len: usize, seed: usize) -> Vec<u8> {
    (seed..seed + len).map(|at| (at % 251) as u8).collect()
}

/// A frame's header and the length of its payload, after a put of this length.
fn steps() -> impl Strategy<Value = Vec<(usize, Vec<u64>, usize)>> {
    let put = prop_oneof![30 => Just(0), 8 => 1..100_usize, 8 => 1..300_000_usize, 1 => Just(LONGEST_PUT + 1)];
    let payload = prop_oneof![0..100_usize, 0..LONGEST_PAYLOAD, Just(LONGEST_PAYLOAD)];
    vec((put, vec(any::<u64>(), 1..=MAX_HEADER_WORDS), payload), 1..12)
}

fn limits() -> impl Strategy<Value = Vec<usize>> {
    let limits = vec(prop_oneof![0..40_usize, 0..5000_usize, Just(usize::MAX)], 0..8);
    (limits, 10_000..400_000_usize).prop_map(|(limits, ample)| [limits, vec![ample; 3]].concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, ..crate::seeded() })]

    #[test]
    fn all_arrives_in_order_however_it_is_cut(steps in steps(), limits in limits(), expects_put: bool) {
        let mut pipe = Trickle::new(limits);
        let (mut outbound, mut inbound) = (Outbound::default(), Inbound::default());
        let (mut here, mut there) = (Memory::default(), Memory::default());
        let mut sources: Vec<_> = steps.iter().map(|&(len, ..)| pattern(len, len)).collect();
        let mut targets: Vec<_> = steps.iter().map(|&(len, ..)| vec![0; len]).collect();
        let register = |memory: &mut Memory, buffers: &mut [Vec<u8>]| {
            // SAFETY: the buffers are left alone until the regions' last use.
            buffers.iter_mut().map(|it| unsafe { memory.regions.insert(PEER, &raw mut it[..]) }).collect::<Vec<_>>()
        };
        let (from, to) = (register(&mut here, &mut sources), register(&mut there, &mut targets));

        let (mut sent, mut put, mut received) = (0, 0, 0);
        while received < steps.len() {
            while let Some((put_len, header, len)) = steps.get(sent) {
                if put < *put_len {
                    let (_, key) = here.regions.make_source(from[sent].id);
                    match outbound.put(&mut pipe, &mut here, key, to[sent].remote, put..*put_len)? {
                        0 => break,
                        taken => put += taken,
                    }
                } else if outbound.send(&mut pipe, &mut here, header, SendBuf::from(pattern(*len, sent)).piece(0..*len))? {
                    (sent, put) = (sent + 1, 0);
                } else {
                    break;
                }
            }
            outbound.write(&mut pipe, &mut here)?;
            prop_assert_eq!(outbound.unsent().start, pipe.written);
            inbound.read(&mut pipe, &mut there, PEER, expects_put)?;
            while inbound.seek_frame(&mut there, PEER).unwrap() {
                let (put_len, header, len) = &steps[received];
                prop_assert!(inbound.take_frame(&mut [0; _]) == (header, &pattern(*len, received)));
                let whole = Put { key: to[received].remote.key, offset: 0, len: *put_len };
                prop_assert!(there.regions.target(PEER, whole).unwrap() == pattern(*put_len, *put_len));
                received += 1;
            }
        }
        let puts = steps.iter().zip(from).filter(|((len, ..), _)| *len > 0).map(|(_, region)| region.id);
        prop_assert_eq!(&outbound.returned, &puts.collect::<Vec<_>>());
        prop_assert!(outbound.unsent().is_empty() && pipe.bytes.is_empty());
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// So a buffer never has to grow, and never fills without a verdict.
    #[test]
    fn any_start_is_judged_within_the_longest_frame(
        kind in prop_oneof![0..8_u8, Just(0x80), any::<u8>()],
        len in prop_oneof![0..3_usize, LONGEST_PAYLOAD - 1..LONGEST_PAYLOAD + 2, LONGEST_PUT..LONGEST_PUT + 2, 0..1_usize << 24],
    ) {
        let mut bytes = vec![0xaa; LONGEST_FRAME];
        bytes[..4].copy_from_slice(&((len as u32) << 8 | u32::from(kind)).to_le_bytes());
        let is_frame = (1..=6).contains(&kind) && len <= LONGEST_PAYLOAD;
        let is_put = kind == 0x80 && (1..=LONGEST_PUT).contains(&len);
        match frame::parse(&bytes) {
            Ok(Some(Record::Frame(frame))) => {
                prop_assert!(is_frame && frame.payload.len() == len);
                prop_assert_eq!(frame::parse(&bytes[..frame.len() - 1]), Ok(None));
            }
            Ok(Some(Record::Put(put))) => prop_assert!(is_put && put.len == len),
            other => prop_assert!(other == Err(Malformed) && !is_frame && !is_put),
        }
    }
}

#[test]
fn a_put_lands_only_inside_a_target_of_its_sender() {
    let (mut memory, mut buffers) = (Memory::default(), [[0_u8; 8]; 4]);
    let [first, second, third, fourth] = buffers.each_mut().map(|it| &raw mut it[..]);
    // SAFETY: the buffers are left alone until the regions' last use.
    let register = |memory: &mut Memory, peer, at| unsafe { memory.regions.insert(peer, at) };
    let stale = register(&mut memory, PEER, first);
    memory.regions.remove(stale.id);
    let good = register(&mut memory, PEER, second).remote;
    let anothers = register(&mut memory, Peer(2), third).remote;
    let source = register(&mut memory, PEER, fourth);
    memory.regions.make_source(source.id);

    let mut land = |Remote { key, .. }, offset, len| {
        let mut bytes = vec![1; frame::PUT_HEAD + len];
        frame::write_put(&mut bytes[..frame::PUT_HEAD], Put { key, offset, len });
        let (mut pipe, mut inbound) = (Trickle::new(vec![usize::MAX]), Inbound::default());
        pipe.write(&bytes).unwrap();
        inbound.read(&mut pipe, &mut memory, PEER, true).unwrap();
        inbound.seek_frame(&mut memory, PEER)
    };
    let bad = [
        (good, 0, 9),
        (good, 8, 1),
        (good, u64::MAX, 2),
        (stale.remote, 0, 1),
        (anothers, 0, 1),
        (source.remote, 0, 1),
    ];
    for (remote, offset, len) in bad {
        assert_eq!(land(remote, offset, len), Err(Malformed));
    }
    assert_eq!(land(good, 6, 2), Ok(false));
    assert_eq!(buffers, [[0; 8], [0, 0, 0, 0, 0, 0, 1, 1], [0; 8], [0; 8]]);
}
