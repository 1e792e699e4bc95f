//! What an exchanger needs of the memory that its fields are in.

use datatype::reduce::Reducer;

use crate::Result;
use crate::placement::{Leg, Side};

/// The fields of one exchange, which have been checked against their sides.
#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub from: &'a Side,
    pub to: &'a Side,
    pub inputs: &'a [*const u8],
    pub outputs: &'a [*mut u8],
    /// Only the reverse direction has one.
    pub reducer: Option<&'a Reducer>,
}

impl<'a> Work<'a> {
    #[inline]
    pub fn fields(self) -> usize {
        self.inputs.len()
    }

    /// The two ends of what stays within this rank.
    #[inline]
    pub fn own(self) -> Option<(&'a Leg, &'a Leg)> {
        self.from.own().zip(self.to.own())
    }

    /// The lengths of the buffers for what is sent and for what is received. A reduction treats the
    /// own leg as received, so that it takes its turn among the others.
    #[inline]
    pub fn packed_lens(self) -> Result<[usize; 2]> {
        let incoming = self.to.packed_len(self.fields(), self.reducer.is_some())?;
        Ok([self.from.packed_len(self.fields(), false)?, incoming])
    }
}

/// Host memory for messages, which lie as [`Leg::message`] says.
#[derive(Clone, Copy)]
pub struct Buffers {
    pub outgoing: *mut u8,
    pub incoming: *mut u8,
}

/// Moves values between fields and messages. What it starts may go on until [`finish`](Self::finish).
///
/// The unsafe calls need fields that are in its kind of memory and are lent until then, and all but
/// [`copy_own`](Self::copy_own) need the same work to have been given to [`reserve`](Self::reserve).
pub trait Stage: Send {
    /// Whether a transport can pack and unpack the fields itself.
    fn is_host(&self) -> bool;

    /// Works out what the forward direction needs, so that its first exchange need not.
    fn prepare(&mut self, sides: &[Side; 2]) -> Result<()>;

    /// Waits for the work that the user has given the device. A failure is kept for the next call.
    fn await_user(&self) {}

    /// Does all that can fail for a reason of the work's, before anything is sent.
    fn reserve(&mut self, work: Work) -> Result<Buffers>;

    /// Starts to pack every message, and for a reduction the own leg.
    unsafe fn pack(&mut self, work: Work) -> Result<()>;

    /// Returns once the message of `work.from.legs[leg]` can be sent.
    fn await_packed(&mut self, leg: usize) -> Result<()>;

    /// Starts the forward copy within this rank.
    unsafe fn copy_own(&mut self, work: Work) -> Result<()>;

    /// Starts to store a leg that has been received, or to reduce it into the outputs.
    unsafe fn unpack(&mut self, work: Work, leg: &Leg) -> Result<()>;

    /// Returns once nothing is in progress, even if it fails.
    fn finish(&mut self) -> Result<()>;
}
