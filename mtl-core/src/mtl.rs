//! The contract of a matching transport.

use std::os::fd::BorrowedFd;
use std::task::Poll;
use std::time::Duration;

use crate::{
    Access, MatchBits, Outstanding, Pattern, Peer, Reach, RecvBuf, Remote, Result, SendBuf, Window,
};

/// The caller's name for a request, handed back with its completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Token(pub u64);

impl Token {
    /// The token that [`Mtl::send`] keeps for itself.
    pub const BLOCKING_SEND: Self = Self(u64::MAX);
}

/// The transport's name for a pending request. Using it after the completion is harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId(pub u64);

/// A message that [`Mtl::improbe`] has matched, for [`Mtl::imrecv`] to receive.
#[derive(Debug, PartialEq, Eq)]
#[must_use = "no other receive can take the message"]
pub struct Message(pub u64);

/// When a send completes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SendMode {
    /// Once the buffer may be reused, which can be before or after a receive matches.
    #[default]
    Standard,
    /// Only once a receive or a matched probe has taken the message. A probe is no match.
    Synchronous,
    /// As `Standard`, and the caller promises that the receive is already posted.
    Ready,
}

/// What is known of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// The sender; in the status of a send, the destination.
    pub peer: Peer,
    /// The bits that it was sent with.
    pub bits: MatchBits,
    /// Its full length in bytes.
    pub len: usize,
}

/// How a call that starts a request left it. With an error in its place, the request has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Started {
    /// It is complete, and no [`Completion`] follows.
    Done(Status),
    /// Exactly one [`Completion`] follows.
    Pending(RequestId),
}

/// The end of a pending request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The token that the request was started with.
    pub token: Token,
    /// How it ended.
    pub result: Result<Status>,
}

/// What one call of [`Mtl::progress`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "a completion is reported only once"]
pub enum Progress {
    /// A request ended.
    Completed(Completion),
    /// Data moved, but no request ended.
    Moved,
    /// There was nothing to do. A caller that is waiting may give up the core.
    Idle,
}

/// The answer to [`Mtl::cancel`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cancel {
    /// The request completes with [`Error::Cancelled`](crate::Error::Cancelled).
    Cancelled,
    /// The request completes, or has completed, as if nothing had been asked.
    TooLate,
}

/// The messages that one back end has carried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Messages sent.
    pub sent: u64,
    /// Their total length.
    pub sent_bytes: u64,
    /// Messages that arrived.
    pub received: u64,
    /// Their total length.
    pub received_bytes: u64,
}

impl std::ops::AddAssign for Traffic {
    fn add_assign(&mut self, more: Self) {
        self.sent += more.sent;
        self.sent_bytes += more.sent_bytes;
        self.received += more.received;
        // A length is the peer's word, and may be anything.
        self.received_bytes = self.received_bytes.wrapping_add(more.received_bytes);
    }
}

/// One process's endpoint of a tag-matching transport.
///
/// An endpoint has one owner and takes no locks. It calls nobody: the owner collects completions
/// from [`progress`](Self::progress).
///
/// # Contract
///
/// - **Order.** Two messages from one sender that match one receive are matched in the order
///   sent, whatever their sizes or modes. A message takes the earliest posted receive that it
///   matches.
/// - **Completion.** Every request completes exactly once, with a [`Status`] or an error: either
///   in the call that starts it or through `progress`.
/// - **Truncation.** A message longer than the buffer fills the buffer, touches nothing past it,
///   and reports [`Error::Truncated`](crate::Error::Truncated) with its full length. The sender
///   completes, and later messages are unharmed.
/// - **Back-pressure.** A full queue never fails a send or drops a message: the send waits in
///   order.
/// - **Budget.** Unexpected payload is held within a budget. Within it, a short standard send
///   completes without its receive. Past it, senders send the envelope alone and keep the
///   payload, so a wanted message behind any number of unwanted ones arrives.
/// - **Sizes.** Lengths are 64-bit. Zero bytes, and sending to oneself, are ordinary.
/// - **Failure.** A dead peer fails the requests that name it with
///   [`Error::PeerLost`](crate::Error::PeerLost), and the rest go on. Messages that had arrived
///   whole from it can still be received.
pub trait Mtl {
    /// What other endpoints pass to [`add_procs`](Self::add_procs) to reach this one.
    fn address(&self) -> Vec<u8>;

    /// Names the endpoints at these addresses, this one included. It can be called at any time
    /// and waits for nobody. Messages from an endpoint are matched once it has been added.
    ///
    /// A peer that is already known, or an address that cannot be used, is an error; the peers
    /// before it stay added.
    fn add_procs(&mut self, procs: &[(Peer, &[u8])]) -> Result<()>;

    /// Releases what is held for these peers, who from then on count as dead.
    fn del_procs(&mut self, peers: &[Peer]) -> Result<()>;

    /// Leaves the job. Call it until it is ready, then collect the last completions.
    ///
    /// Posted receives are cancelled and unreceived messages dropped. It is ready once every
    /// send has ended; a message whose send has completed still arrives after the endpoint is
    /// dropped. It does not wait for a peer that is dead or is finalizing too, and once it is
    /// ready, peers see the endpoint as dead.
    fn finalize(&mut self) -> Poll<()>;

    /// Starts a send.
    fn isend(
        &mut self,
        to: Peer,
        bits: MatchBits,
        data: SendBuf,
        mode: SendMode,
        token: Token,
    ) -> Result<Started>;

    /// Sends and waits for the completion. Whatever else `progress` reports goes to `meanwhile`.
    #[inline]
    fn send(
        &mut self,
        to: Peer,
        bits: MatchBits,
        data: SendBuf,
        mode: SendMode,
        meanwhile: &mut dyn FnMut(Progress),
    ) -> Result<Status> {
        if let Started::Done(status) = self.isend(to, bits, data, mode, Token::BLOCKING_SEND)? {
            return Ok(status);
        }
        loop {
            match self.progress() {
                Progress::Completed(Completion { token: Token::BLOCKING_SEND, result }) => {
                    return result;
                }
                other => meanwhile(other),
            }
        }
    }

    /// Starts a receive of the earliest message that `pattern` accepts.
    fn irecv(&mut self, pattern: Pattern, buffer: RecvBuf, token: Token) -> Result<Started>;

    /// Describes the message that a receive with `pattern` would take, and leaves it in place.
    /// A loop that only probes makes progress.
    fn iprobe(&mut self, pattern: Pattern) -> Result<Option<Status>>;

    /// As [`iprobe`](Self::iprobe), but takes the message, so that only `imrecv` can receive it.
    fn improbe(&mut self, pattern: Pattern) -> Result<Option<(Message, Status)>>;

    /// Starts a receive of a message that [`improbe`](Self::improbe) took.
    fn imrecv(&mut self, message: Message, buffer: RecvBuf, token: Token) -> Result<Started>;

    /// Asks for a request to end early. A receive gets a whole message or none, and no message
    /// is lost to a cancel. For a send the answer may always be [`Cancel::TooLate`].
    fn cancel(&mut self, request: RequestId) -> Cancel;

    /// Makes a pending send independent of the caller's buffer, by copying it. The send goes on
    /// and completes as usual. Returns `false` if the buffer has to stay until the completion.
    fn detach(&mut self, request: RequestId) -> bool;

    /// Does a bounded amount of work without waiting, and reports at most one completion.
    fn progress(&mut self) -> Progress;

    /// Stands in for a call of [`progress`](Self::progress) that would be idle, at less cost. After
    /// `false`, which it may always answer, that call has to be made.
    #[inline]
    fn is_quiet(&mut self) -> bool {
        false
    }

    /// What each back end in use has carried so far, by its name.
    fn traffic(&self) -> Vec<(&'static str, Traffic)>;

    /// The requests and messages that have not ended, all of them. This and the calls below are
    /// optional.
    fn outstanding(&mut self) -> Option<Outstanding> {
        None
    }

    /// The descriptors that wake an owner who sleeps after [`arm`](Self::arm). Only adding peers
    /// adds to them, and they stay open until the endpoint finalizes.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    /// Prepares for the owner to sleep until one of the [`descriptors`](Self::descriptors) is
    /// readable, and returns for how long at most. Nothing that needs a call of `progress` happens
    /// unannounced in that time, unless the owner makes another call first.
    ///
    /// The answer is zero if anything has arrived or completed since the last time, so an owner that
    /// looks at all that it waits for between two of these calls misses nothing.
    fn arm(&mut self) -> Duration {
        Duration::ZERO
    }

    /// How the memory of a peer can be reached.
    fn reach(&self, _peer: Peer) -> Reach {
        Reach::Messages
    }

    /// Lets the peers that reach us by a card read and write `memory`, which is not empty, without
    /// our help. With `None` they have to send messages.
    ///
    /// # Safety
    ///
    /// The memory must stay until the window is closed or the endpoint is dropped.
    unsafe fn open_window(&mut self, _memory: *mut [u8]) -> Option<Window> {
        None
    }

    /// Closes a window, once no peer will access it again. Call it until it is ready.
    fn close_window(&mut self, _window: usize) -> Poll<()> {
        Poll::Ready(())
    }

    /// Starts an access to a window of a peer that is reached by a card. It completes once it has
    /// taken effect there, so a message that is sent after that arrives after the effect. Accesses
    /// that are pending together are not ordered, and any number may be.
    ///
    /// `None` declines a put or a get, whose buffer could not be used; an atomic on a window that
    /// has them is never declined. An access outside an open window may lose the peer.
    fn access(
        &mut self,
        _peer: Peer,
        _target: Remote,
        _access: Access,
        _token: Token,
    ) -> Option<Result<Started>> {
        None
    }
}
