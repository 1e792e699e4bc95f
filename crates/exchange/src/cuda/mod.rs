//! Fields in the memory of an NVIDIA GPU. The driver and NVRTC are loaded at run time.

mod kernels;
mod pipeline;
mod tables;
mod tiles;

use std::ptr;
use std::sync::Arc;

use bytemuck::Pod;
pub use cudarc;
use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr, DevicePtrMut, DriverError};
use cudarc::driver::{result as driver, sys};

use self::kernels::Kernels;
pub use self::kernels::compile;
pub(crate) use self::pipeline::Pipeline;
pub(crate) use self::tables::Tables;
use crate::{Error, Result};

/// A GPU with the exchange's kernels loaded. It is cheap to clone.
///
/// An exchange comes after the work that is already on its stream, and leaves none there.
#[derive(Clone, Debug)]
pub struct Cuda {
    stream: Arc<CudaStream>,
    kernels: Arc<Kernels>,
}

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        Self::Cuda(explained(error))
    }
}

fn explained(error: DriverError) -> String {
    let text = error.error_string().map_or("".into(), |text| text.to_string_lossy());
    format!("{text} ({:?})", error.0)
}

impl Cuda {
    /// The default stream of a GPU's primary context, which the CUDA runtime uses too.
    pub fn open(device: usize) -> Result<Self> {
        // SAFETY: loading the driver runs only its own initialisers.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::Cuda(
                "there is no GPU, as NVIDIA's driver (libcuda) was not found".into(),
            ));
        }
        let unusable = |error| Error::Cuda(format!("there is no GPU to use: {}", explained(error)));
        match CudaContext::device_count().map_err(unusable)? as usize {
            count if device < count => Self::on(CudaContext::new(device)?.default_stream()),
            count => Err(Error::Cuda(format!("there is no GPU {device}: this rank sees {count}"))),
        }
    }

    /// A stream of the caller's. This compiles the kernels, so keep the result.
    pub fn on(stream: Arc<CudaStream>) -> Result<Self> {
        Ok(Self { kernels: Arc::new(Kernels::load(stream.context())?), stream })
    }

    /// The stream that the kernels run on.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    /// A new field with these values. Unlike cudarc's own copies, it takes any plain type.
    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<CudaSlice<T>> {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        // The driver refuses to allocate nothing.
        let memory = self.stream.clone_htod(if bytes.is_empty() { &[0][..] } else { bytes })?;
        self.stream.synchronize()?;
        // SAFETY: the allocation has no other owner, and holds that many values.
        Ok(unsafe { self.stream.upgrade_device_ptr(memory.leak(), values.len()) })
    }

    /// The values of a field.
    pub fn download<T: Pod>(&self, field: &CudaSlice<T>) -> Result<Vec<T>> {
        self.check(field)?;
        let mut values = vec![T::zeroed(); field.len()];
        if !values.is_empty() {
            self.stream.context().bind_to_thread()?;
            let (source, stream) = (self.address(field), self.stream.cu_stream());
            // SAFETY: the two are equally long, and the copy ends before either is let go.
            unsafe { driver::memcpy_dtoh_async(&mut values, source, stream) }?;
            self.stream.synchronize()?;
        }
        Ok(values)
    }

    /// Refuses a field of another `CudaContext`, even for the same GPU: cudarc does not order the
    /// work of two.
    pub fn check<T>(&self, field: &CudaSlice<T>) -> Result<()> {
        match Arc::ptr_eq(field.context(), self.stream.context()) {
            true => Ok(()),
            false => {
                Err(Error::Cuda("a field belongs to another context than the exchanger".into()))
            }
        }
    }

    /// A field as an exchanger takes it. The stream waits for the field's writers.
    pub fn input<T>(&self, field: &CudaSlice<T>) -> *const [u8] {
        device_slice(self.address(field), field.num_bytes())
    }

    /// A field as an exchanger takes it. The stream waits for the field's readers and writers.
    pub fn output<T>(&self, field: &mut CudaSlice<T>) -> *mut [u8] {
        let len = field.num_bytes();
        device_slice(field.device_ptr_mut(&self.stream).0, len)
    }

    /// cudarc's guard, which tells later work when ours ends, is dropped: ours ends within the call.
    fn address<T>(&self, memory: &CudaSlice<T>) -> u64 {
        memory.device_ptr(&self.stream).0
    }
}

fn device_slice(address: u64, len: usize) -> *mut [u8] {
    ptr::slice_from_raw_parts_mut(ptr::without_provenance_mut(address as usize), len)
}
