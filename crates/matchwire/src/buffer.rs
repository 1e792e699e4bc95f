//! What can be sent, and what can be received into.

use std::sync::Arc;

use bytemuck::{NoUninit, Pod};
use datatype::Plan;
use mtl_core::{RecvBuf, SendBuf};

use crate::{Error, Result};

/// Borrowed data to send: a slice, array or vector of plain values, or a [`LaidOut`] one.
pub trait Outgoing: sealed::Outgoing {}
impl<B: sealed::Outgoing> Outgoing for B {}

/// Borrowed room to receive into: a slice, array or vector of plain values, or a [`LaidOut`] one.
pub trait Incoming: sealed::Incoming {}
impl<B: sealed::Incoming> Incoming for B {}

/// Only references implement these, so the memory stays put when the value is moved or forgotten.
pub(crate) mod sealed {
    use mtl_core::{RecvBuf, SendBuf};

    pub trait Outgoing {
        /// # Safety
        ///
        /// The borrow must outlast the buffer's use.
        unsafe fn send_buf(&self) -> SendBuf;
    }

    pub trait Incoming {
        /// # Safety
        ///
        /// The borrow must outlast the buffer's use, and be left alone meanwhile.
        unsafe fn recv_buf(&mut self) -> RecvBuf;
    }
}

macro_rules! contiguous {
    ($({$($parameter:tt)*} $collection:ty),*) => {$(
        impl<T: NoUninit, $($parameter)*> sealed::Outgoing for &$collection {
            #[inline]
            unsafe fn send_buf(&self) -> SendBuf {
                // SAFETY: the caller's promise.
                unsafe { SendBuf::from_raw(self.as_ptr().cast(), size_of_val(&self[..])) }
            }
        }

        impl<T: Pod, $($parameter)*> sealed::Incoming for &mut $collection {
            #[inline]
            unsafe fn recv_buf(&mut self) -> RecvBuf {
                let len = size_of_val(&self[..]);
                // SAFETY: the caller's promise, and any bytes make a `Pod`.
                unsafe { RecvBuf::from_raw(self.as_mut_ptr().cast(), len) }
            }
        }
    )*};
}

contiguous!({} [T], {} Vec<T>, {const N: usize} [T; N]);

/// The parts of a slice that a layout picks out. They are packed straight into the transport.
///
/// ```
/// use matchwire::datatype::Layout;
/// use matchwire::{LaidOut, Tag};
///
/// let job = matchwire::join()?;
/// let column = Layout::vector(3, 1, 2, &Layout::of::<f64>())?.compile().into();
/// let matrix = [0.0, 1.0, 10.0, 11.0, 20.0, 21.0];
/// job.world().send(job.rank(), Tag(0), LaidOut::new(&matrix[1..], &column, 1)?)?;
///
/// let (_, second_column) = job.world().recv_vec::<f64>(job.rank(), Tag(0))?;
/// assert_eq!(second_column, [1.0, 11.0, 21.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct LaidOut<'plan, Slice> {
    slice: Slice,
    plan: &'plan Arc<Plan>,
    count: usize,
}

impl<'plan, Slice> LaidOut<'plan, Slice> {
    fn checked(slice: Slice, len: usize, plan: &'plan Arc<Plan>, count: usize) -> Result<Self> {
        let is_inside =
            plan.span(count).is_some_and(|span| span.start >= 0 && span.end <= len.cast_signed());
        if !is_inside || plan.size().checked_mul(count).is_none() {
            return Err(Error::LayoutOutOfBounds { count, len });
        }
        Ok(Self { slice, plan, count })
    }

    /// The whole slice.
    pub fn into_inner(self) -> Slice {
        self.slice
    }
}

impl<'plan, 'data, T: NoUninit> LaidOut<'plan, &'data [T]> {
    /// `count` elements to send, from the start of `slice`.
    pub fn new(slice: &'data [T], plan: &'plan Arc<Plan>, count: usize) -> Result<Self> {
        Self::checked(slice, size_of_val(slice), plan, count)
    }
}

impl<'plan, 'data, T: Pod> LaidOut<'plan, &'data mut [T]> {
    /// Room for `count` elements, from the start of `slice`.
    pub fn new_mut(slice: &'data mut [T], plan: &'plan Arc<Plan>, count: usize) -> Result<Self> {
        let len = size_of_val(slice);
        Self::checked(slice, len, plan, count)
    }
}

impl<T: NoUninit> sealed::Outgoing for LaidOut<'_, &[T]> {
    unsafe fn send_buf(&self) -> SendBuf {
        // SAFETY: the caller's promise, and `checked` found the elements inside the slice.
        unsafe { SendBuf::from_plan(self.slice.as_ptr().cast(), Arc::clone(self.plan), self.count) }
    }
}

impl<T: Pod> sealed::Incoming for LaidOut<'_, &mut [T]> {
    unsafe fn recv_buf(&mut self) -> RecvBuf {
        // SAFETY: as for sending, and any bytes make a `Pod`.
        unsafe {
            RecvBuf::from_plan(self.slice.as_mut_ptr().cast(), Arc::clone(self.plan), self.count)
        }
    }
}
