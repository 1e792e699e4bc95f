//! Gives the parsers bytes that `mangle` may have changed. Each returns whether all was taken.

use std::net::SocketAddr;

use mtl_core::{MAX_HEADER_WORDS, Peer, SendBuf};

use crate::address::Identity;
use crate::connect::handshake::{Call, Handshake, Note};
use crate::stream::trickle::Trickle;
use crate::stream::{Inbound, Memory, Outbound};

/// Frames and a put, cut into small reads.
pub fn stream(mangle: &mut dyn FnMut(&mut Vec<u8>)) -> bool {
    const PEER: Peer = Peer(1);
    let (mut pipe, mut outbound) = (Trickle::new(vec![3, 40, 1, 9000]), Outbound::default());
    let (mut here, mut there) = (Memory::default(), Memory::default());
    let (mut source, mut guarded) = ([1_u8; 64], [0_u8; 3 * 64]);
    // SAFETY: the buffers are left alone until the regions' last use.
    let (from, to) = unsafe {
        (
            here.regions.insert(PEER, &raw mut source[..]),
            there.regions.insert(PEER, &raw mut guarded[64..128]),
        )
    };
    let (_, key) = here.regions.make_source(from.id);
    let payload = SendBuf::from(vec![2; 20]);
    for words in [1, MAX_HEADER_WORDS] {
        let header = &[7; MAX_HEADER_WORDS][..words];
        while outbound.put(&mut pipe, &mut here, key, to.remote, 0..64) == Ok(0) {
            _ = outbound.write(&mut pipe, &mut here);
        }
        while outbound.send(&mut pipe, &mut here, header, payload.piece(0..20)) == Ok(false) {
            _ = outbound.write(&mut pipe, &mut here);
        }
    }
    while !outbound.unsent().is_empty() {
        _ = outbound.write(&mut pipe, &mut here);
    }
    let mut bytes = Vec::from(pipe.bytes);
    mangle(&mut bytes);
    pipe.bytes = bytes.into();

    let (mut inbound, mut frames) = (Inbound::default(), 0);
    'stream: while inbound.read(&mut pipe, &mut there, PEER, true) == Ok(true) {
        loop {
            match inbound.seek_frame(&mut there, PEER) {
                Ok(true) => frames += usize::from(!inbound.take_frame(&mut [0; _]).0.is_empty()),
                Ok(false) => break,
                Err(_) => break 'stream,
            }
        }
    }
    assert!(guarded[..64] == [0; 64] && guarded[128..] == [0; 64], "a put left its target");
    frames == 2
}

/// A whole handshake, in which no changed note may be taken.
pub fn handshake(mangle: &mut dyn FnMut(&mut Vec<u8>)) -> bool {
    let [caller, callee] = [1, 2].map(|at| Identity { id: [at; _], key: [at + 2; _] });
    let place = SocketAddr::from(([127, 0, 0, 1], 1));
    let mut carry = |note: Note| {
        let mut bytes = bytemuck::bytes_of(&note).to_vec();
        mangle(&mut bytes);
        bytes.resize(size_of::<Note>(), 0);
        (bytemuck::pod_read_unaligned::<Note>(&bytes), bytes == bytemuck::bytes_of(&note))
    };
    let (calling, call) = Handshake::call(&caller, &callee, place, [5; _]);
    let (call, is_intact) = carry(call);
    let call = Call::parse(&call, &callee, place);
    assert_eq!(call.is_ok(), is_intact);
    let Ok(call) = call else { return false };
    let (answering, mut notes) = call.answer(&callee, &caller, [6; _]);
    let mut sides = [calling, answering];
    while !notes.is_empty() {
        for note in std::mem::take(&mut notes) {
            let (note, is_intact) = carry(note);
            let step = sides[0].take(&note);
            assert_eq!(step.is_ok(), is_intact);
            let Ok(step) = step else { return false };
            notes.extend(step.reply);
        }
        sides.reverse();
    }
    true
}
