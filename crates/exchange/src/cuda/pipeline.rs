//! Stages messages through device memory and pinned memory, a chunk at a time.
//!
//! Kernels run on the user's stream and transfers on a second one, so one chunk crosses the bus
//! while the next is packed or the last is unpacked, and a message is sent while later ones cross.

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use cudarc::driver::{CudaEvent, CudaSlice, CudaStream, PinnedHostSlice, result as driver};

use super::Cuda;
use super::kernels::{Operand, Operation};
use super::tables::{Blocks, Targets};
use crate::placement::{Leg, Side};
use crate::stage::{Buffers, Stage, Work};
use crate::{Error, Result};

/// Long enough to cross the bus at full speed, and to hide a launch.
const CHUNK: usize = 1 << 20;

pub struct Pipeline {
    cuda: Cuda,
    transfers: Arc<CudaStream>,
    /// Makes one stream wait for the other. A wait is for the record before it, so one is enough.
    baton: CudaEvent,
    /// By leg: its message is in pinned memory.
    packed: Vec<CudaEvent>,
    outgoing: Twins,
    incoming: Twins,
}

/// A buffer on the device, and one as long in pinned memory.
#[derive(Default)]
struct Twins {
    memory: Option<(CudaSlice<u8>, PinnedHostSlice<u8>)>,
    device: u64,
    host: usize,
}

impl Twins {
    fn grow(&mut self, cuda: &Cuda, len: usize) -> Result<*mut u8> {
        if len > self.memory.as_ref().map_or(0, |(device, _)| device.len()) {
            *self = Self::default();
            // SAFETY: no byte of either is read before it is written. With no flags, pinned memory
            // is not write-combined, which the transport would read very slowly.
            let (device, mut host) = unsafe {
                (
                    cuda.stream.alloc(len)?,
                    cuda.stream.context().alloc_pinned_with_flags::<u8>(len, 0)?,
                )
            };
            (self.device, self.host) =
                (cuda.address(&device), host.as_mut_ptr()?.expose_provenance());
            self.memory = Some((device, host));
        }
        Ok(self.host(0))
    }

    fn host(&self, offset: usize) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.host + offset)
    }

    fn device(&self, offset: usize) -> u64 {
        self.device + offset as u64
    }
}

/// A range of one field's packed stream, which begins at `origin` in the buffers.
struct Part {
    field: usize,
    origin: usize,
    range: Range<usize>,
}

fn parts(leg: &Leg, fields: usize) -> impl Iterator<Item = Part> {
    let len = leg.packed.len();
    (0..fields).flat_map(move |field| {
        let origin = leg.field_start(field, fields);
        (0..len).step_by(CHUNK).map(move |start| Part {
            field,
            origin,
            range: start..len.min(start + CHUNK),
        })
    })
}

impl Pipeline {
    pub fn new(cuda: Cuda) -> Result<Self> {
        let context = cuda.stream.context();
        let (transfers, baton) = (context.new_stream()?, context.new_event(None)?);
        let (packed, outgoing, incoming) = Default::default();
        Ok(Self { cuda, transfers, baton, packed, outgoing, incoming })
    }

    /// Starts to bring a range of the outgoing buffer to the host, once it has been packed.
    ///
    /// # Safety
    ///
    /// The range must be inside the buffer, and in no request.
    unsafe fn download(&self, range: Range<usize>) -> Result<()> {
        self.baton.record(&self.cuda.stream)?;
        self.transfers.wait(&self.baton)?;
        let (from, on) = (self.outgoing.device(range.start), self.transfers.cu_stream());
        // SAFETY: the caller's promise.
        Ok(unsafe {
            driver::memcpy_dtoh_async(
                slice::from_raw_parts_mut(self.outgoing.host(range.start), range.len()),
                from,
                on,
            )
        }?)
    }

    /// Starts to bring a range of the incoming buffer to the device, before any later kernel.
    ///
    /// # Safety
    ///
    /// As for `download`.
    unsafe fn upload(&self, range: Range<usize>) -> Result<()> {
        self.transfers.context().bind_to_thread()?;
        let (to, on) = (self.incoming.device(range.start), self.transfers.cu_stream());
        // SAFETY: the caller's promise.
        unsafe {
            driver::memcpy_htod_async(
                to,
                slice::from_raw_parts(self.incoming.host(range.start), range.len()),
                on,
            )
        }?;
        self.baton.record(&self.transfers)?;
        Ok(self.cuda.stream.wait(&self.baton)?)
    }

    /// # Safety
    ///
    /// The range must be inside both streams, whose memory is lent.
    unsafe fn copy(&self, to: Operand, from: Operand, range: Range<usize>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.cuda.kernels.copy(&self.cuda.stream, to, from, range) }
    }

    fn in_field(&self, leg: &Leg, field: *const u8) -> Result<Operand> {
        Ok(Blocks::of(leg, &self.cuda)?.in_field(field.addr() as u64))
    }
}

impl Stage for Pipeline {
    fn is_host(&self) -> bool {
        false
    }

    fn prepare(&mut self, sides: &[Side; 2]) -> Result<()> {
        for side in sides {
            side.legs.iter().try_for_each(|leg| Blocks::of(leg, &self.cuda).map(drop))?;
            while self.packed.len() < side.legs.len() {
                self.packed.push(self.transfers.context().new_event(None)?);
            }
        }
        Ok(())
    }

    fn await_user(&self) {
        self.cuda.stream.context().record_err(self.cuda.stream.synchronize());
    }

    fn reserve(&mut self, work: Work) -> Result<Buffers> {
        if let Some(reducer) = work.reducer {
            Operation::of(reducer)?;
            if !work.outputs.iter().all(|field| field.addr().is_multiple_of(reducer.size())) {
                return Err(Error::Cuda(
                    "a field that is reduced into is not aligned for its type".into(),
                ));
            }
            work.to
                .legs
                .iter()
                .try_for_each(|leg| Targets::of(leg, &self.cuda, reducer.size()).map(drop))?;
        }
        let [outgoing, incoming] = work.packed_lens()?;
        let outgoing = self.outgoing.grow(&self.cuda, outgoing)?;
        Ok(Buffers { outgoing, incoming: self.incoming.grow(&self.cuda, incoming)? })
    }

    unsafe fn pack(&mut self, work: Work) -> Result<()> {
        for (at, leg) in work.from.others() {
            let mut left = leg.message(work.fields());
            for Part { field, origin, range } in parts(leg, work.fields()) {
                let (packed, end) =
                    (Operand::contiguous(self.outgoing.device(origin)), origin + range.end);
                // SAFETY: the caller's promise, and the part is of a message that is not yet sent.
                unsafe {
                    self.copy(packed, self.in_field(leg, work.inputs[field])?, range)?;
                    if end == left.end || end - left.start >= CHUNK {
                        self.download(std::mem::replace(&mut left.start, end)..end)?;
                    }
                }
            }
            self.packed[at].record(&self.transfers)?;
        }
        if let Some((from, to)) = work.own().filter(|_| work.reducer.is_some()) {
            for Part { field, origin, range } in parts(to, work.fields()) {
                let packed = Operand::contiguous(self.incoming.device(origin));
                // SAFETY: the caller's promise, and the two legs are equally long.
                unsafe { self.copy(packed, self.in_field(from, work.inputs[field])?, range) }?;
            }
        }
        Ok(())
    }

    fn await_packed(&mut self, leg: usize) -> Result<()> {
        Ok(self.packed[leg].synchronize()?)
    }

    unsafe fn copy_own(&mut self, work: Work) -> Result<()> {
        let Some((from, to)) = work.own() else { return Ok(()) };
        for (&input, &output) in work.inputs.iter().zip(work.outputs) {
            // SAFETY: the caller's promise, and the two legs are equally long.
            unsafe {
                self.copy(
                    self.in_field(to, output)?,
                    self.in_field(from, input)?,
                    0..to.packed.len(),
                )
            }?;
        }
        Ok(())
    }

    unsafe fn unpack(&mut self, work: Work, leg: &Leg) -> Result<()> {
        let mut left = if leg.is_own { usize::MAX..usize::MAX } else { leg.message(work.fields()) };
        for Part { field, origin, range } in parts(leg, work.fields()) {
            let (packed, output) = (self.incoming.device(origin), work.outputs[field]);
            // SAFETY: the caller's promise, and the leg's receive has ended.
            unsafe {
                if left.start < origin + range.end {
                    let end = left.end.min(left.start + CHUNK);
                    self.upload(std::mem::replace(&mut left.start, end)..end)?;
                }
                match work.reducer {
                    None => {
                        self.copy(self.in_field(leg, output)?, Operand::contiguous(packed), range)?
                    }
                    // A target's values may be anywhere in the field's stream.
                    Some(_) if range.end < leg.packed.len() => {}
                    Some(reducer) => {
                        let targets = Targets::of(leg, &self.cuda, reducer.size())?;
                        let job =
                            targets.job(leg, output.addr() as u64, packed, Operation::of(reducer)?);
                        self.cuda.kernels.reduce(&self.cuda.stream, job)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        // An error that cudarc has put aside would otherwise be returned in place of a wait.
        let earlier = self.transfers.context().check_err();
        Ok(earlier.and(self.cuda.stream.synchronize()).and(self.transfers.synchronize())?)
    }
}
