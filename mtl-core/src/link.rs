//! The contract of a back end that only moves bytes.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::task::Poll;

use crate::{Access, Peer, Piece, Reach, Rest, Result, Window};

/// The most words that a frame's header has.
pub const MAX_HEADER_WORDS: usize = 6;

/// What a peer needs to reach registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    /// Where the memory starts.
    pub address: u64,
    /// What grants the access.
    pub key: u64,
}

/// Memory that [`Link::register`] has registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    /// The link's own name for it.
    pub id: usize,
    /// The peer's name for it.
    pub remote: Remote,
}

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
    /// The last [`Link::put`] of a transfer has finished with its source.
    Put {
        /// The source.
        region: usize,
    },
    /// A [`Link::access`] has taken effect, and has finished with its buffer.
    Accessed {
        /// The number that it was started with.
        id: usize,
    },
    /// A peer cannot be reached any more. This comes once, after the last frame from it and the
    /// last put that reached it.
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

    /// How the memory of `peer` can be reached without its help.
    fn reach(&self, _peer: Peer) -> Reach {
        Reach::Messages
    }

    /// Asks for an [`Event::Lost`] if `peer` dies. Sending to it, or hearing from it, asks too.
    fn watch(&mut self, peer: Peer);

    /// The longest message that is better sent at once than after a handshake.
    fn eager_limit(&self, peer: Peer) -> usize;

    /// The longest payload to put in one frame of a message of `message_len` bytes; at least 1.
    fn fragment_len(&self, peer: Peer, message_len: usize) -> usize;

    /// Takes a frame, or returns `false` if there is no room for it now.
    fn send(&mut self, to: Peer, header: &[u64], payload: Piece<'_>) -> bool;

    /// Sets all that has been taken on its way. The engine calls it after each run of frames,
    /// before it returns to its caller, so a link can make one doorbell of a run.
    #[inline]
    fn flush(&mut self) {}

    /// What has been taken for `to` and cannot leave without more calls on this link, as positions
    /// in all that was ever taken for it. A send completes only once the start has passed it, so
    /// that its caller may then stay away for good. The engine also asks this of a peer whose loss
    /// has just been reported. A link whose `flush` leaves nothing behind need not count.
    #[inline(always)]
    fn unsent(&self, _to: Peer) -> Range<u64> {
        0..0
    }

    /// Whether a message of this length had better wait for the next poll, to share a doorbell
    /// with others. It must be `false` for the first to a peer after each poll.
    #[inline]
    fn prefers_to_batch(&self, _to: Peer, _message_len: usize) -> bool {
        false
    }

    /// Whether the next event is a frame that came with the last one. The engine then handles it
    /// before it answers either, so that the answers share a doorbell too.
    #[inline]
    fn is_mid_batch(&self) -> bool {
        false
    }

    /// Readies memory for puts between this process and `peer`, in either direction. With `None`,
    /// which suits a link that has no remote access, the payload travels in frames.
    ///
    /// # Safety
    ///
    /// The memory must stay, and be left to the puts, until it is deregistered, the peer is
    /// removed or lost, or the link is dropped. Each of those ends the registration.
    #[inline]
    unsafe fn register(&mut self, _peer: Peer, _memory: *mut [u8]) -> Option<Region> {
        None
    }

    /// Ends a registration.
    #[inline]
    fn deregister(&mut self, _region: usize) {}

    /// Starts to copy a range of `region` to the same range of the peer's memory, and returns how
    /// much of it there was room for now. Frames that are sent later arrive after the bytes, and earlier
    /// ones may. Once
    /// a whole range has been taken, an [`Event::Put`] follows unless the peer is lost.
    #[inline]
    fn put(&mut self, _region: usize, _target: Remote, _range: Range<usize>) -> usize {
        unreachable!("this link registers nothing")
    }

    /// As [`Mtl::open_window`](crate::Mtl::open_window). `is_only_way` is whether no other link
    /// can bring a peer's atomics to the memory.
    ///
    /// # Safety
    ///
    /// The memory must stay until the window is closed or the link is dropped.
    unsafe fn open_window(&mut self, _memory: *mut [u8], _is_only_way: bool) -> Option<Window> {
        None
    }

    /// Closes a window, whose memory the link then leaves alone.
    fn close_window(&mut self, _window: usize) {}

    /// Takes an access to a peer that it reaches by a card, and queues it if it has to wait.
    /// An [`Event::Accessed`] follows, unless the peer is first lost or removed; each of those ends
    /// the use of the buffer. `false` declines a buffer that cannot be used.
    fn access(&mut self, _peer: Peer, _target: Remote, _access: Access, _id: usize) -> bool {
        false
    }

    /// The next event, if there is one. No peer's frames may starve another's.
    fn poll(&mut self) -> Option<Event<'_>>;

    /// Stands in for a [`poll`](Self::poll) that would find nothing, at less cost. It may always
    /// answer `false`.
    #[inline]
    fn is_quiet(&mut self) -> bool {
        false
    }

    /// As [`Mtl::descriptors`](crate::Mtl::descriptors).
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    /// Has a descriptor become readable when there is next an event, or room for frames to the
    /// `stalled` peers. The next poll must then find what made it so.
    fn arm(&mut self, _stalled: &[Peer]) -> Rest {
        Rest::Brief
    }

    /// Ends the link's life; call it until it is ready. By then every frame that was taken will
    /// arrive even if the link is dropped, and peers that watch this one will see it as lost.
    fn close(&mut self) -> Poll<()>;
}
