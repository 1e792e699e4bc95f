//! Exchanges of typed fields.
//!
//! A blocking call lends its fields to the transport. One that is only begun lends nothing but the
//! exchanger's own buffers, so no handle that safe code can forget or drop guards a field.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::task::Poll;

use bytemuck::Pod;
use datatype::reduce::{Reducer, Unsupported};
use matchwire_exchange::{self as raw, Call, Transform};

use super::device::sealed::Field;
use super::{Cpu, Device, Map};
use crate::collectives::Operation;
use crate::requests::Requests;
use crate::{Job, Local, Result, Sharing};

/// The direction of an exchange, and where its values lie.
#[derive(Clone, Debug)]
pub struct Mode<'a, T> {
    transform: Option<&'a Transform>,
    reducer: Option<std::result::Result<Reducer, Unsupported>>,
    element: PhantomData<fn(T) -> T>,
}

impl<'a, T> Mode<'a, T> {
    /// From the holders to the wanters, as [`Exchanger::go`].
    #[inline]
    pub fn forward() -> Self {
        Self { transform: None, reducer: None, element: PhantomData }
    }

    /// From the wanters to the holders, as [`Exchanger::reduce`].
    #[inline]
    pub fn reverse(op: impl Operation<T>) -> Self {
        Self { reducer: Some(op.reducer()), ..Self::forward() }
    }

    /// The same, with the values at a transform's offsets.
    #[inline]
    pub fn with(self, transform: &'a Transform) -> Self {
        Self { transform: Some(transform), ..self }
    }
}

/// Moves fields of `T` along a [`Map`], with one message for each partner.
///
/// Members make the same calls on it, in the same order. A call with a field that is too short has
/// sent and written nothing, and can be made again; a longer field keeps its other elements. Only
/// the first call with each mode, transform and number of fields allocates.
pub struct Exchanger<'job, T: Pod, D: Device = Cpu, S: Sharing = Local> {
    pub(super) job: &'job Job<S>,
    pub(super) raw: ManuallyDrop<raw::Exchanger>,
    device: D,
    element: PhantomData<fn(T) -> T>,
}

impl<'job, T: Pod, D: Device, S: Sharing> Exchanger<'job, T, D, S> {
    pub(super) fn new(map: &Map<'job, S>, device: &D) -> Result<Self> {
        let raw = ManuallyDrop::new(raw::Exchanger::new(&map.raw, size_of::<T>(), device.raw())?);
        Ok(Self::of_raw(map.job, raw, device.clone()))
    }

    pub(super) fn of_raw(job: &'job Job<S>, raw: ManuallyDrop<raw::Exchanger>, device: D) -> Self {
        Self { job, raw, device, element: PhantomData }
    }

    /// Sets `wanted[q]` to the value of the `q`th wanted index.
    #[inline]
    pub fn go(&mut self, held: &D::Field<T>, wanted: &mut D::Field<T>) -> Result<()> {
        self.run(&Mode::forward(), &[held], &mut [wanted])
    }

    /// As [`go`](Self::go), with the values at a transform's offsets.
    #[inline]
    pub fn go_with(
        &mut self,
        transform: &Transform,
        held: &D::Field<T>,
        wanted: &mut D::Field<T>,
    ) -> Result<()> {
        self.run(&Mode::forward().with(transform), &[held], &mut [wanted])
    }

    /// The reverse of [`go`](Self::go): folds each of `wanted` into the held value that it would be
    /// a copy of. Lower ranks' values come first, and every run on a map gives the same bits.
    #[inline]
    pub fn reduce(
        &mut self,
        wanted: &D::Field<T>,
        held: &mut D::Field<T>,
        op: impl Operation<T>,
    ) -> Result<()> {
        self.run(&Mode::reverse(op), &[wanted], &mut [held])
    }

    /// Starts a [`go`](Self::go). It has read `held` when it returns.
    #[inline]
    pub fn begin<'a>(
        &'a mut self,
        held: &D::Field<T>,
        wanted: &'a mut D::Field<T>,
    ) -> Result<Pending<'a, S>> {
        // SAFETY: nothing is lent, and `Pending` borrows the output.
        unsafe { self.launch(&Mode::forward(), &[held], &mut [wanted], false) }
    }

    /// Exchanges each input into the output in the same place, all in one message for each partner.
    #[inline]
    pub fn run(
        &mut self,
        mode: &Mode<T>,
        inputs: &[&D::Field<T>],
        outputs: &mut [&mut D::Field<T>],
    ) -> Result<()> {
        // SAFETY: the fields are borrowed until the end.
        unsafe { self.launch(mode, inputs, outputs, true) }?.end()
    }

    /// Starts a [`run`](Self::run). It has read the inputs when it returns.
    #[inline]
    pub fn start<'a>(
        &'a mut self,
        mode: &Mode<T>,
        inputs: &[&D::Field<T>],
        outputs: &'a mut [&mut D::Field<T>],
    ) -> Result<Pending<'a, S>> {
        // SAFETY: as in `begin`.
        unsafe { self.launch(mode, inputs, outputs, false) }
    }

    /// Compiles where in a field each position and level of either list lies, in elements. With
    /// `None` a list's values lie in its order. No two wanted values may have the same offset.
    pub fn transform(
        &mut self,
        held: Option<&[usize]>,
        wanted: Option<&[usize]>,
    ) -> Result<Transform> {
        Ok(self.raw.transform(held, wanted)?)
    }

    /// # Safety
    ///
    /// The outputs must stay borrowed while `Pending` lives. If the call `lends`, so must the
    /// inputs, and it must be ended.
    #[inline]
    unsafe fn launch(
        &mut self,
        mode: &Mode<T>,
        inputs: &[&D::Field<T>],
        outputs: &mut [&mut D::Field<T>],
        lends: bool,
    ) -> Result<Pending<'_, S>> {
        let Self { job, raw, device, .. } = self;
        let reducer = mode.reducer.as_ref().map(|reducer| reducer.as_ref()).transpose();
        let reducer = reducer.map_err(|unsupported| raw::Error::from(*unsupported))?;
        let mut fields = inputs.iter().copied().chain(outputs.iter().map(|field| &**field));
        fields.try_for_each(|field| field.check(device))?;

        job.wait_until(|requests| raw.discard(&mut requests.exchanges));
        if D::HAS_STREAM {
            // Taking a field makes the stream wait for its other users. No lock is held meanwhile.
            inputs.iter().for_each(|field| _ = field.input(device));
            outputs.iter_mut().for_each(|field| _ = field.output(device));
            raw.await_device();
        }
        let call = Call { transform: mode.transform, reducer, lends };
        let inputs = inputs.iter().map(|field| field.input(device));
        let outputs = outputs.iter_mut().map(|field| field.output(device));
        let Requests { exchanges, endpoint, .. } = &mut job.lock().requests;
        // SAFETY: the caller's promise. A job has one endpoint, and `drop` retires the exchanger.
        unsafe { raw.begin(exchanges, endpoint, call, inputs, outputs) }?;
        Ok(Pending { job, raw, has_stream: D::HAS_STREAM })
    }
}

impl<T: Pod, D: Device, S: Sharing> Drop for Exchanger<'_, T, D, S> {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        let raw = unsafe { ManuallyDrop::take(&mut self.raw) };
        // Freeing a GPU's buffers may wait for its stream, so it is done with no lock if it can be.
        if raw.is_in_flight() {
            self.job.lock().requests.exchanges.retire(raw);
        }
    }
}

/// An exchange that has begun. It advances whenever this rank waits or tests on the job.
///
/// If it is dropped the others still get their values, and this rank's outputs stay incomplete.
/// Leaving the job waits until they have taken them, or leave too.
#[must_use = "only `end` completes the outputs"]
pub struct Pending<'a, S: Sharing = Local> {
    pub(super) job: &'a Job<S>,
    pub(super) raw: &'a mut raw::Exchanger,
    pub(super) has_stream: bool,
}

impl<S: Sharing> Pending<'_, S> {
    /// Makes progress, and says whether [`end`](Self::end) would have no rank to wait for.
    pub fn test(&self) -> bool {
        self.job.lock().requests.test(|requests| self.raw.has_arrived(&mut requests.exchanges))
    }

    /// Waits for the messages, and completes the outputs.
    #[inline]
    pub fn end(self) -> Result<()> {
        if self.has_stream {
            return self.end_after_stream();
        }
        // SAFETY: the promise made to `launch`.
        Ok(self.job.wait_until(|requests| unsafe { self.raw.end(&mut requests.exchanges) })?)
    }

    /// Waits for the user's kernels with no lock, and only once there is something to store.
    fn end_after_stream(self) -> Result<()> {
        let Self { job, raw, .. } = self;
        loop {
            job.wait_for(None, |requests| raw.has_news(&mut requests.exchanges).then_some(()));
            raw.await_device();
            // SAFETY: the promise made to `launch`.
            if let Poll::Ready(result) = unsafe { raw.end(&mut job.lock().requests.exchanges) } {
                return Ok(result?);
            }
        }
    }
}
