//! Collectives on untyped memory, for bindings.

use matchwire_collectives::{Buffers, Call};

use super::{Flight, Group};
use crate::raw::Request;
use crate::requests::Slot;
use crate::{Result, Sharing};

impl<S: Sharing> Group<'_, S> {
    /// Starts a collective on untyped memory.
    ///
    /// # Safety
    ///
    /// The buffers must stay, and be left alone, until the request is finished.
    #[inline(always)]
    pub unsafe fn start_raw(&self, call: &Call<'_>, buffers: Buffers) -> Request {
        // SAFETY: the caller's promise.
        let flight = unsafe { self.launch_call(|| Ok((*call, buffers)), None) };
        let slots = &mut self.job.lock().requests.slots;
        let (slot, _) = slots.insert(Slot::Collective(flight));
        Request(slots.publish(slot) ^ self.job.salt)
    }

    /// Runs a collective on untyped memory.
    ///
    /// # Safety
    ///
    /// The buffers must be as the call says.
    #[inline(always)]
    pub unsafe fn run_raw(&self, call: &Call<'_>, buffers: Buffers) -> Result<()> {
        // SAFETY: the caller's promise, and it lands before this returns.
        self.job.land(unsafe { self.launch_call(|| Ok((*call, buffers)), None) })
    }

    /// Takes this member's turn in a collective that it cannot make, so that the others get an
    /// error and do not wait. With `waits`, it returns once they have been told.
    #[cold]
    pub fn refuse(&self, waits: bool) {
        let refusal = || Err(matchwire_collectives::Error::Refused(self.job.rank.into()));
        // SAFETY: there are no buffers.
        match unsafe { self.launch_call(refusal, None) } {
            Flight::Pending(slot) if !waits => {
                self.job.lock().requests.collectives.abandon(slot, ())
            }
            flight => drop(self.job.land(flight)),
        }
    }
}
