//! Exchanges for bindings, in which an element is a size and a field is a pointer.

use std::mem::ManuallyDrop;

use matchwire_exchange::{self as raw, Call, Transform};

use super::{Cpu, Exchanger, Map, Pending};
use crate::requests::Requests;
use crate::{Local, Result, Sharing};

/// An [`Exchanger`] whose elements' size is known only at run time.
pub struct UntypedExchanger<'job, S: Sharing = Local>(Exchanger<'job, u8, Cpu, S>);

impl<'job, S: Sharing> Map<'job, S> {
    /// An [`exchanger`](Self::exchanger) for elements of `element` bytes, in the host's memory.
    pub fn untyped_exchanger(&self, element: usize) -> Result<UntypedExchanger<'job, S>> {
        let raw = ManuallyDrop::new(raw::Exchanger::new(&self.raw, element, raw::Device::Cpu)?);
        Ok(UntypedExchanger(Exchanger::of_raw(self.job, raw, Cpu)))
    }
}

impl<S: Sharing> UntypedExchanger<'_, S> {
    /// As [`Exchanger::transform`].
    pub fn transform(
        &mut self,
        held: Option<&[usize]>,
        wanted: Option<&[usize]>,
    ) -> Result<Transform> {
        self.0.transform(held, wanted)
    }

    /// Starts an exchange of each input into the output in the same place.
    ///
    /// # Safety
    ///
    /// No output may overlap another field. The outputs must be the exchange's alone until it has
    /// been ended, or `self` dropped. If the call lends, so must the inputs, and it must be ended.
    #[inline]
    pub unsafe fn begin(
        &mut self,
        call: Call,
        inputs: impl IntoIterator<Item = *const [u8]>,
        outputs: impl IntoIterator<Item = *mut [u8]>,
    ) -> Result<()> {
        let Requests { exchanges, endpoint, .. } = &mut self.0.job.lock().requests;
        // SAFETY: the caller's promise. A job has one endpoint, and dropping retires the exchanger.
        Ok(unsafe { self.0.raw.begin(exchanges, endpoint, call, inputs, outputs) }?)
    }

    /// The exchange that has begun and not ended. Dropping this leaves it in flight.
    #[inline]
    pub fn pending(&mut self) -> Option<Pending<'_, S>> {
        let Exchanger { job, raw, .. } = &mut self.0;
        raw.is_in_flight().then_some(Pending { job, raw, has_stream: false })
    }
}
