//! The contract of a back end that only moves bytes.

use std::sync::Arc;
use std::task::Poll;

use crate::{Peer, Piece, Result};

/// The most words that a frame's header has.
pub const MAX_HEADER_WORDS: usize = 6;

/// What a [`Link`] has to report.
#[derive(Debug)]
pub enum Event<'a> {
    /// A frame arrived. Its memory is the link's again at the next call.
    Frame {
        /// The sender.
        from: Peer,
        /// The header, as sent.
        header: &'a [u64],
        /// The payload, as sent.
        payload: &'a [u8],
    },
    /// A peer cannot be reached any more. This follows the last frame from it, and comes once.
    Lost {
        /// The peer.
        peer: Peer,
        /// What was observed, as the end of a sentence: "its process has ended".
        cause: Arc<str>,
    },
}

/// Carries frames to peers, reliably and in order. [`Engine`](crate::Engine) does the rest.
///
/// A frame is a header of 1 to [`MAX_HEADER_WORDS`] words and a payload, both opaque to the link.
/// No call waits for a peer. Every call names its peer, so a link can be an enum of links that
/// routes each peer to one of them. The engine names only peers that it has added, and has
/// neither removed nor lost.
pub trait Link {
    /// What other links pass to [`add_peer`](Self::add_peer) to reach this one.
    fn address(&self) -> Vec<u8>;

    /// Records an address, this link's own included. Connecting can wait for the first use.
    fn add_peer(&mut self, peer: Peer, address: &[u8]) -> Result<()>;

    /// Releases what is held for a peer, and reports nothing more about it.
    fn remove_peer(&mut self, peer: Peer);

    /// The name of the back end that reaches `peer`.
    fn backend(&self, peer: Peer) -> &'static str;

    /// Asks for an [`Event::Lost`] if `peer` dies. Sending to it, or hearing from it, asks too.
    fn watch(&mut self, peer: Peer);

    /// The longest message that is better sent at once than after a handshake.
    fn eager_limit(&self, peer: Peer) -> usize;

    /// The longest payload to put in one frame of a message of `message_len` bytes; at least 1.
    fn fragment_len(&self, peer: Peer, message_len: usize) -> usize;

    /// Takes a frame, or returns `false` if there is no room for it now. A frame that was taken
    /// arrives, given only that this side goes on polling or has been closed.
    fn send(&mut self, to: Peer, header: &[u64], payload: Piece<'_>) -> bool;

    /// The next event, if there is one. No peer's frames may starve another's.
    fn poll(&mut self) -> Option<Event<'_>>;

    /// Ends the link's life; call it until it is ready. By then every frame that was taken will
    /// arrive even if the link is dropped, and peers that watch this one will see it as lost.
    fn close(&mut self) -> Poll<()>;
}
