//! The verbs link's packets.

// Its crate is empty where rdma-core is not installed.
#[allow(dead_code, reason = "only the link needs the lengths")]
#[path = "../../../mtl-verbs/src/packet.rs"]
mod packet;

use mtl_core::SendBuf;

use self::packet::{PREFIX, Prefix, frame_len, read_frame, write_frame};
use crate::Mangle;

pub fn read(mangle: Mangle<'_>) -> bool {
    let (payload, len) = (SendBuf::from(vec![1; 13]), frame_len(2, 13));
    let mut bytes = vec![0; PREFIX + 2 * len];
    Prefix { granted: 1, is_last: true }.write(&mut bytes);
    bytes[PREFIX..]
        .chunks_mut(len)
        .for_each(|room| write_frame(room, &[2, 3], payload.piece(0..13)));
    mangle(&mut bytes);

    let words: Vec<u64> = bytemuck::pod_collect_to_vec(&bytes);
    let (packet, mut at) = (&bytemuck::cast_slice(&words)[..bytes.len()], PREFIX);
    while let Some((header, payload)) = packet.get(at..).and_then(read_frame) {
        at += frame_len(header.len(), payload.len());
    }
    Prefix::read(packet).is_some() && at == packet.len()
}
