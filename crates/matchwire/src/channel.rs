//! Sending, receiving and probing.

use std::time::Duration;

use bytemuck::Pod;
use mtl_core::{MatchBits, Mtl, Pattern, Peer, RecvBuf, SendBuf, Status};

use crate::buffer::sealed::Incoming as _;
use crate::raw::Raw;
use crate::requests::{Direction, Ticket};
use crate::{Context, Error, Incoming, Job, Local, Outgoing, Rank, Result, SendMode, Sharing, Tag};

/// As the source of a receive or a probe: any rank.
pub const ANY_SOURCE: Option<Rank> = None;
/// As the tag of a receive or a probe: any tag.
pub const ANY_TAG: Option<Tag> = None;

/// What is known of a message that was received or probed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The sender.
    pub source: Rank,
    /// The tag that it gave.
    pub tag: Tag,
    /// The message's length in bytes.
    pub bytes: usize,
}

/// A job seen through one context, send mode and timeout. It is cheap to copy.
///
/// Tags run from 0 to `i32::MAX`. Messages from one rank that match one receive arrive in the
/// order sent.
pub struct Channel<'job, S: Sharing = Local> {
    pub(crate) job: &'job Job<S>,
    context: Context,
    mode: SendMode,
    timeout: Option<Duration>,
}

impl<S: Sharing> Clone for Channel<'_, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S: Sharing> Copy for Channel<'_, S> {}

impl<'job, S: Sharing> Channel<'job, S> {
    pub(crate) fn new(job: &'job Job<S>) -> Self {
        Self { job, context: Context(0), mode: SendMode::Standard, timeout: None }
    }

    /// A channel whose messages match only within `context`. A job of up to 65,536 ranks has
    /// 4,096 contexts.
    pub fn with_context(self, context: Context) -> Result<Self> {
        self.job.layout.bits(context, self.job.rank, Tag(0))?;
        Ok(Self { context, ..self })
    }

    /// A channel whose sends have this mode.
    pub fn with_mode(self, mode: SendMode) -> Self {
        Self { mode, ..self }
    }

    /// A channel on which each wait gives up after `timeout`, with [`Error::RecvTimeout`] or
    /// [`Error::SendTimeout`]. No message is lost to it: a receive that has begun to fill its
    /// buffer waits for the rest, or for the sender's death.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Sends a message, and returns once `data` is no longer needed.
    #[inline]
    pub fn send(&self, to: Rank, tag: Tag, data: impl Outgoing) -> Result<()> {
        // SAFETY: `data` is borrowed until the call has freed the buffer.
        self.send_buf(to, tag, unsafe { data.send_buf() })
    }

    /// Receives the earliest message that matches. One that is longer than `buffer` fills it and
    /// is an error.
    #[inline]
    pub fn recv(
        &self,
        from: impl Into<Option<Rank>>,
        tag: impl Into<Option<Tag>>,
        mut buffer: impl Incoming,
    ) -> Result<Envelope> {
        // SAFETY: as in `send`.
        self.recv_buf(from.into(), tag.into(), unsafe { buffer.recv_buf() })
    }

    /// Receives the earliest message that matches, whatever its length.
    pub fn recv_vec<T: Pod>(
        &self,
        from: impl Into<Option<Rank>>,
        tag: impl Into<Option<Tag>>,
    ) -> Result<(Envelope, Vec<T>)> {
        let (pattern, element) = (self.pattern(from.into(), tag.into())?, size_of::<T>());
        // Both probes run under one lock, so they see the same message.
        let (message, status) =
            self.raw().wait_for_probe(|endpoint| match endpoint.iprobe(pattern)? {
                Some(Status { len, .. }) if !len.is_multiple_of(element) => {
                    Err(Error::PartialElement { len, element })
                }
                Some(_) => Ok(endpoint.improbe(pattern)?),
                None => Ok(None),
            })?;
        let mut values = bytemuck::zeroed_vec(status.len / element.max(1));
        // SAFETY: `values` is left alone until `finish` has freed the buffer.
        let buffer = unsafe { (&mut values).recv_buf() };
        let ticket =
            self.job.lock().requests.start(Direction::Receive, |endpoint, token| {
                endpoint.imrecv(message, buffer, token)
            })?;
        Ok((self.finish(ticket)?, values))
    }

    /// Waits for a message that matches, and describes it without receiving it.
    pub fn probe(
        &self,
        from: impl Into<Option<Rank>>,
        tag: impl Into<Option<Tag>>,
    ) -> Result<Envelope> {
        let pattern = self.pattern(from.into(), tag.into())?;
        Ok(self.envelope(self.raw().probe(pattern)?))
    }

    /// As [`probe`](Self::probe), without waiting.
    pub fn try_probe(
        &self,
        from: impl Into<Option<Rank>>,
        tag: impl Into<Option<Tag>>,
    ) -> Result<Option<Envelope>> {
        let pattern = self.pattern(from.into(), tag.into())?;
        Ok(self.raw().try_probe(pattern)?.map(|status| self.envelope(status)))
    }

    #[inline(always)]
    fn raw(&self) -> Raw<'job, S> {
        Raw { job: self.job, timeout: self.timeout }
    }

    #[inline]
    fn send_buf(&self, to: Rank, tag: Tag, data: SendBuf) -> Result<()> {
        self.raw().send(to, self.bits(to, tag)?, data, self.mode)
    }

    #[inline]
    fn recv_buf(&self, from: Option<Rank>, tag: Option<Tag>, buffer: RecvBuf) -> Result<Envelope> {
        Ok(self.envelope(self.raw().recv(self.pattern(from, tag)?, buffer)?))
    }

    #[inline(always)]
    pub(crate) fn start_send(&self, to: Rank, tag: Tag, data: SendBuf) -> Result<Ticket> {
        self.raw().isend(to, self.bits(to, tag)?, data, self.mode)
    }

    #[inline(always)]
    pub(crate) fn start_recv(
        &self,
        from: Option<Rank>,
        tag: Option<Tag>,
        buffer: RecvBuf,
    ) -> Result<Ticket> {
        self.raw().irecv(self.pattern(from, tag)?, buffer)
    }

    #[inline(always)]
    pub(crate) fn finish(&self, ticket: Ticket) -> Result<Envelope> {
        Ok(self.envelope(self.raw().settle(ticket)?))
    }

    #[inline(always)]
    fn bits(&self, to: Rank, tag: Tag) -> Result<MatchBits> {
        self.peer(to)?;
        Ok(self.job.layout.bits(self.context, self.job.rank, checked(tag)?)?)
    }

    #[inline]
    pub(crate) fn envelope(&self, status: Status) -> Envelope {
        Envelope {
            source: Rank(status.peer.0),
            tag: self.job.layout.tag(status.bits),
            bytes: status.len,
        }
    }

    #[inline]
    fn peer(&self, rank: Rank) -> Result<Peer> {
        if rank.0 >= self.job.size {
            return Err(mtl_core::Error::out_of_range("rank", rank.0, self.job.size).into());
        }
        Ok(Peer(rank.0))
    }

    #[inline(always)]
    fn pattern(&self, from: Option<Rank>, tag: Option<Tag>) -> Result<Pattern> {
        let peer = from.map(|rank| self.peer(rank)).transpose()?;
        let pattern = self.job.layout.pattern(self.context, from, tag.map(checked).transpose()?)?;
        Ok(peer.map_or(pattern, |peer| pattern.sent_by(peer)))
    }
}

#[inline]
fn checked(tag: Tag) -> Result<Tag> {
    if tag.0 < 0 { Err(Error::NegativeTag(tag.0)) } else { Ok(tag) }
}
