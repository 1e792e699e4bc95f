//! Several messages in flight at once.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::mem::{self, MaybeUninit};

use slab::Slab;

use crate::requests::Ticket;
use crate::{Channel, Envelope, Incoming, Local, Outgoing, Rank, Result, Sharing, Tag};

/// Starts sends and receives whose buffers stay borrowed for `'env`. See [`Channel::scope`].
///
/// The scope, not a request's handle, is what frees a buffer, so forgetting a handle is harmless:
///
/// ```compile_fail,E0506
/// # let job = matchwire::join()?;
/// let mut buffer = [0_u8];
/// job.world().scope(|scope| {
///     std::mem::forget(scope.recv(job.rank(), matchwire::Tag(0), &mut buffer)?);
///     buffer[0] = 1;
///     Ok(())
/// })?;
/// # matchwire::Result::Ok(())
/// ```
pub struct Scope<'env, S: Sharing = Local> {
    channel: Channel<'env, S>,
    /// The pending requests that nobody has waited for.
    open: RefCell<Slab<usize>>,
    invariant: PhantomData<&'env mut &'env ()>,
}

impl<'job, S: Sharing> Channel<'job, S> {
    /// Runs `body`, which can start sends and receives, and then waits for those that it has not
    /// waited for itself. The first error among them is returned.
    ///
    /// After an error or a panic nothing more is waited for: receives that have no message are
    /// cancelled, and sends go on from copies.
    ///
    /// ```
    /// use matchwire::{Rank, Tag};
    ///
    /// let job = matchwire::join()?;
    /// let next = Rank((job.rank().0 + 1) % job.size());
    /// let (edge, mut halo) = (vec![1.5; 100_000], vec![0.0; 100_000]);
    /// job.world().scope(|scope| {
    ///     scope.recv(matchwire::ANY_SOURCE, Tag(0), &mut halo)?;
    ///     scope.send(next, Tag(0), &edge)?;
    ///     Ok(())
    /// })?;
    /// assert_eq!(halo, edge);
    /// # matchwire::Result::Ok(())
    /// ```
    pub fn scope<'env, T>(&self, body: impl FnOnce(&Scope<'env, S>) -> Result<T>) -> Result<T>
    where
        'job: 'env,
    {
        let open = self.job.lock().requests.spare_lists.pop().unwrap_or_default();
        let mut scope = Scope { channel: *self, open: RefCell::new(open), invariant: PhantomData };
        let value = body(&scope)?;
        let open = scope.open.get_mut();
        let mut keys = 0..;
        while let Some(key) = keys.next().filter(|_| !open.is_empty()) {
            if let Some(slot) = open.try_remove(key) {
                self.finish(Ticket::Pending(slot))?;
            }
        }
        Ok(value)
    }
}

impl<'env, S: Sharing> Scope<'env, S> {
    /// Starts a send. An error can come from here or from the wait.
    #[inline]
    pub fn send(
        &self,
        to: Rank,
        tag: Tag,
        data: impl Outgoing + 'env,
    ) -> Result<Sending<'_, 'env, S>> {
        // SAFETY: `data` is borrowed for `'env`, and the scope frees every buffer before it ends.
        let ticket = self.channel.start_send(to, tag, unsafe { data.send_buf() })?;
        Ok(Sending(self.track(ticket)))
    }

    /// Starts a receive. An error can come from here or from the wait.
    #[inline]
    pub fn recv<B: Incoming + 'env>(
        &self,
        from: impl Into<Option<Rank>>,
        tag: impl Into<Option<Tag>>,
        buffer: B,
    ) -> Result<Receiving<'_, 'env, B, S>> {
        let mut buffer = MaybeUninit::new(buffer);
        // SAFETY: as in `send`; the reference is given back only once the request has ended.
        let ticket = self
            .channel
            .start_recv(from.into(), tag.into(), unsafe { buffer.assume_init_mut().recv_buf() })?;
        Ok(Receiving { request: self.track(ticket), buffer })
    }

    #[inline]
    fn track(&self, ticket: Ticket) -> Request<'_, 'env, S> {
        let key = match ticket {
            Ticket::Pending(slot) => Some(self.open.borrow_mut().insert(slot)),
            Ticket::Done(_) => None,
        };
        Request { scope: self, ticket, key }
    }
}

impl<S: Sharing> Drop for Scope<'_, S> {
    fn drop(&mut self) {
        let mut open = mem::take(self.open.get_mut());
        open.drain().for_each(|slot| _ = self.channel.job.give_up(slot));
        self.channel.job.lock().requests.spare_lists.push(open);
    }
}

struct Request<'scope, 'env, S: Sharing> {
    scope: &'scope Scope<'env, S>,
    ticket: Ticket,
    key: Option<usize>,
}

impl<S: Sharing> Request<'_, '_, S> {
    fn test(&self) -> bool {
        let Ticket::Pending(slot) = self.ticket else { return true };
        self.scope.channel.job.lock().requests.test(|requests| requests.is_done(slot))
    }

    /// Takes the request off the scope's hands.
    #[inline]
    fn claim(&self) -> Ticket {
        self.key
            .map_or(self.ticket, |key| Ticket::Pending(self.scope.open.borrow_mut().remove(key)))
    }
}

/// A send in flight. If it is dropped, the scope waits for it.
pub struct Sending<'scope, 'env, S: Sharing = Local>(Request<'scope, 'env, S>);

impl<S: Sharing> Sending<'_, '_, S> {
    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> bool {
        self.0.test()
    }

    /// Waits for the send to complete.
    #[inline]
    pub fn wait(self) -> Result<()> {
        self.0.scope.channel.finish(self.0.claim()).map(drop)
    }
}

/// A receive in flight. If it is dropped, the scope waits for it.
pub struct Receiving<'scope, 'env, B, S: Sharing = Local> {
    request: Request<'scope, 'env, S>,
    /// Always initialised. Wrapped, so that moving it does not assert that it is unaliased.
    buffer: MaybeUninit<B>,
}

impl<B, S: Sharing> Receiving<'_, '_, B, S> {
    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> bool {
        self.request.test()
    }

    /// Waits for the message, and gives the buffer back.
    #[inline]
    pub fn wait(self) -> Result<(Envelope, B)> {
        let envelope = self.request.scope.channel.finish(self.request.claim())?;
        // SAFETY: it is initialised, and the request has ended.
        Ok((envelope, unsafe { self.buffer.assume_init() }))
    }

    /// Withdraws the receive, and gives the buffer back. If a message had already matched, the
    /// buffer holds all of it, and its envelope is returned.
    pub fn cancel(self) -> Result<(Option<Envelope>, B)> {
        let channel = &self.request.scope.channel;
        let outcome = match self.request.claim() {
            Ticket::Done(status) => Some(Ok(status)),
            Ticket::Pending(slot) => {
                channel.job.give_up(slot).filter(|it| *it != Err(mtl_core::Error::Cancelled))
            }
        };
        let envelope = outcome.transpose()?.map(|status| channel.envelope(status));
        // SAFETY: as in `wait`.
        Ok((envelope, unsafe { self.buffer.assume_init() }))
    }
}
