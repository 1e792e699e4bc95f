//! What one send carries: the sender's word on credit, and then frames.
//!
//! A frame is a word of lengths, its header, and its payload padded to whole words.

use mtl_core::{MAX_HEADER_WORDS, Piece};

const WORD: usize = 8;

/// The length of every buffer.
pub const LEN: usize = 8 << 10;
/// Where the frames start.
pub const PREFIX: usize = WORD;
/// The longest payload that fits with any header.
pub const LONGEST_PAYLOAD: usize = LEN - PREFIX - WORD - MAX_HEADER_WORDS * WORD;

pub struct Prefix {
    /// How many packets the receiver may have sent, in all.
    pub granted: u32,
    /// The sender has no credit left.
    pub is_last: bool,
}

impl Prefix {
    #[inline]
    pub fn write(&self, packet: &mut [u8]) {
        packet[..PREFIX].copy_from_slice(
            &(u64::from(self.granted) | u64::from(self.is_last) << 32).to_le_bytes(),
        );
    }

    #[inline]
    pub fn read(packet: &[u8]) -> Option<Self> {
        let word = u64::from_le_bytes(*packet.first_chunk()?);
        Some(Self { granted: word as u32, is_last: word >> 32 != 0 })
    }
}

#[inline]
pub fn frame_len(header_words: usize, payload_len: usize) -> usize {
    WORD + header_words * WORD + payload_len.next_multiple_of(WORD)
}

/// `room` must be as long as `frame_len` says.
#[inline(always)]
pub fn write_frame(room: &mut [u8], header: &[u64], payload: Piece<'_>) {
    let (lengths, rest) = room.split_at_mut(WORD);
    lengths.copy_from_slice(&(payload.len() as u64 | (header.len() as u64) << 32).to_le_bytes());
    let (words, rest) = rest.split_at_mut(size_of_val(header));
    words.copy_from_slice(bytemuck::cast_slice(header));
    payload.copy_to(&mut rest[..payload.len()]);
}

/// The header and the payload of the frame that `bytes` start with, or `None` if it is malformed.
#[inline(always)]
pub fn read_frame(bytes: &[u8]) -> Option<(&[u64], &[u8])> {
    let (&lengths, rest) = bytes.split_first_chunk()?;
    let lengths = u64::from_le_bytes(lengths);
    let (header, rest) = rest.split_at_checked((lengths >> 32) as usize * WORD)?;
    Some((bytemuck::try_cast_slice(header).ok()?, rest.get(..lengths as u32 as usize)?))
}
