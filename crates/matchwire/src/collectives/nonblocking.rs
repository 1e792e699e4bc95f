//! Collectives that run while the caller does other things.
//!
//! Their handles own the buffers. One that is forgotten leaks them, and one that is dropped in
//! flight leaves them with the job, so safe code can never reach or free a buffer in flight.

use std::mem::{self, ManuallyDrop};
use std::{fmt, ptr};

use bytemuck::Pod;
use matchwire_collectives::{Error, Prepared};

use super::ledger::Flight;
use super::{Collective, Group};
use crate::{Job, Local, Result, Sharing};

/// The buffers of a nonblocking collective.
#[derive(Clone, Debug)]
pub struct Owned<T> {
    /// With `None` the collective is in place.
    pub input: Option<Vec<T>>,
    /// It has its full length from the start.
    pub output: Vec<T>,
}

impl<T> Owned<T> {
    /// An input and an output.
    pub fn new(input: Vec<T>, output: Vec<T>) -> Self {
        Self { input: Some(input), output }
    }

    /// An output that holds the input at first.
    pub fn in_place(data: Vec<T>) -> Self {
        Self { input: None, output: data }
    }

    /// Taken through no slice, so that they stay valid when the vectors are borrowed later.
    fn pointers(&mut self) -> (Option<*const [T]>, *mut [T]) {
        let Self { input, output } = self;
        let input =
            input.as_ref().map(|input| ptr::slice_from_raw_parts(input.as_ptr(), input.len()));
        (input, ptr::slice_from_raw_parts_mut(output.as_mut_ptr(), output.len()))
    }
}

/// No buffers, as for a barrier.
impl<T> Default for Owned<T> {
    fn default() -> Self {
        Self::in_place(Vec::new())
    }
}

/// A nonblocking collective that has failed. `?` makes the error of it.
pub struct Failed<T> {
    /// Why it failed.
    pub error: crate::Error,
    /// A separate input is as it was, and the output is unspecified.
    pub buffers: Owned<T>,
}

impl<T> From<Failed<T>> for crate::Error {
    fn from(failed: Failed<T>) -> Self {
        failed.error
    }
}

impl<T> fmt::Display for Failed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<T> fmt::Debug for Failed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<T> std::error::Error for Failed<T> {}

impl<'job, S: Sharing> Group<'job, S> {
    /// Starts a collective, which advances whenever this rank waits or tests on the job. If it has
    /// an `id`, its end is announced under that too.
    pub fn start<T: Pod + Send>(
        &self,
        what: &Collective<T>,
        mut buffers: Owned<T>,
        id: Option<u64>,
    ) -> Pending<'job, T, S> {
        let (input, output) = buffers.pointers();
        // SAFETY: `Pending` keeps the vectors, whose elements do not move with them.
        let flight = unsafe { self.launch(what, input, output, id) };
        Pending { job: self.job, buffers, flight: Some(flight) }
    }

    /// Sets a collective up, to be joined many times with no allocation. It sends nothing.
    pub fn prepare<T: Pod + Send>(
        &self,
        what: &Collective<T>,
        mut buffers: Owned<T>,
    ) -> Result<Persistent<'job, T, S>> {
        let (input, output) = buffers.pointers();
        let (call, memory) = what.on(&self.raw, input, output)?;
        let collectives = &mut self.job.lock().requests.collectives.machine;
        let prepared = Some(collectives.prepare(&self.raw, &call, memory)?);
        Ok(Persistent { run: Pending { job: self.job, buffers, flight: None }, prepared })
    }
}

/// A collective in flight. If it is dropped, the collective goes on.
#[must_use = "only `wait` gives the result and the buffers"]
pub struct Pending<'job, T: Pod + Send, S: Sharing = Local> {
    job: &'job Job<S>,
    buffers: Owned<T>,
    /// `None` while the buffers are free.
    flight: Option<Flight>,
}

impl<T: Pod + Send, S: Sharing> Pending<'_, T, S> {
    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> bool {
        let Some(Flight::Pending(slot)) = self.flight else { return true };
        self.job.lock().requests.test(|requests| requests.collectives.has_ended(slot))
    }

    /// Waits for the end, and gives the buffers back, with an error too.
    pub fn wait(mut self) -> std::result::Result<Owned<T>, Failed<T>> {
        let (result, buffers) = (self.land(), mem::take(&mut self.buffers));
        match result {
            Ok(()) => Ok(buffers),
            Err(error) => Err(Failed { error, buffers }),
        }
    }

    #[inline]
    fn land(&mut self) -> Result<()> {
        let Some(Flight::Pending(slot)) = self.flight else {
            return self.flight.take().map_or(Ok(()), |flight| self.job.land(flight));
        };
        // It stays in flight until it has landed, in case the wait panics.
        let result = self.job.land(Flight::Pending(slot));
        self.flight = None;
        result
    }
}

impl<T: Pod + Send, S: Sharing> Drop for Pending<'_, T, S> {
    fn drop(&mut self) {
        if let Some(Flight::Pending(slot)) = self.flight {
            // Locking panics inside a user's operation, and must then leak them.
            let buffers = ManuallyDrop::new(mem::take(&mut self.buffers));
            self.job.lock().requests.collectives.abandon(slot, ManuallyDrop::into_inner(buffers));
        }
    }
}

/// A collective that is set up. It is in flight from each [`join`](Self::join) to the next
/// [`wait`](Self::wait), and its buffers are then out of reach.
pub struct Persistent<'job, T: Pod + Send, S: Sharing = Local> {
    run: Pending<'job, T, S>,
    /// `None` only while it is dropped.
    prepared: Option<Prepared>,
}

impl<T: Pod + Send, S: Sharing> Persistent<'_, T, S> {
    /// Starts it, as [`Group::start`] would.
    #[inline]
    pub fn join(&mut self, id: Option<u64>) -> Result<()> {
        self.check_idle()?;
        let prepared = self.prepared.as_ref().expect("it has not been dropped");
        let requests = &mut self.run.job.lock().requests;
        // SAFETY: as in `start`; only slices of the vectors are handed out, so they have not moved.
        let flight = requests.start_collective(id, |collectives, endpoint, number| unsafe {
            collectives.join(endpoint, prepared, number)
        });
        self.run.flight = Some(flight);
        Ok(())
    }

    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    pub fn test(&self) -> bool {
        self.run.test()
    }

    /// Waits for the end, if it is in flight, and gives the output.
    #[inline]
    pub fn wait(&mut self) -> Result<&[T]> {
        self.run.land()?;
        Ok(&self.run.buffers.output)
    }

    /// The buffer that the next run takes its input from: in place, the output.
    #[inline]
    pub fn input(&mut self) -> Result<&mut [T]> {
        self.check_idle()?;
        let Owned { input, output } = &mut self.run.buffers;
        Ok(input.as_mut().unwrap_or(output))
    }

    #[inline]
    fn check_idle(&self) -> Result<()> {
        if self.run.flight.is_some() { Err(Error::InFlight.into()) } else { Ok(()) }
    }
}

impl<T: Pod + Send, S: Sharing> Drop for Persistent<'_, T, S> {
    fn drop(&mut self) {
        if let Some(prepared) = self.prepared.take() {
            self.run.job.lock().requests.collectives.machine.free_prepared(prepared);
        }
    }
}
