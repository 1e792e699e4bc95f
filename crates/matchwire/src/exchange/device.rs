//! The kinds of memory that fields can be in.

use bytemuck::Pod;
use matchwire_exchange as raw;

/// [`Cpu`], or with the feature `cuda` a `Cuda`.
pub trait Device: Clone + sealed::Device {
    /// A field in its memory.
    type Field<T: Pod>: ?Sized + sealed::Field<Self>;
}

pub(super) mod sealed {
    pub trait Device {
        /// Whether it runs work in the background, which an exchange has to wait for.
        const HAS_STREAM: bool;

        fn raw(&self) -> super::raw::Device;
    }

    pub trait Field<D> {
        fn check(&self, _device: &D) -> super::raw::Result<()> {
            Ok(())
        }

        fn input(&self, device: &D) -> *const [u8];

        fn output(&mut self, device: &D) -> *mut [u8];
    }
}

/// The host's memory, in which a field is a slice.
#[derive(Clone, Copy, Debug)]
pub struct Cpu;

impl Device for Cpu {
    type Field<T: Pod> = [T];
}

impl sealed::Device for Cpu {
    const HAS_STREAM: bool = false;

    fn raw(&self) -> raw::Device {
        raw::Device::Cpu
    }
}

impl<T: Pod> sealed::Field<Cpu> for [T] {
    #[inline]
    fn input(&self, _: &Cpu) -> *const [u8] {
        bytemuck::cast_slice::<T, u8>(self)
    }

    #[inline]
    fn output(&mut self, _: &Cpu) -> *mut [u8] {
        bytemuck::cast_slice_mut::<T, u8>(self)
    }
}

#[cfg(feature = "cuda")]
mod cuda {
    use matchwire_exchange::cuda::Cuda;
    use matchwire_exchange::cuda::cudarc::driver::CudaSlice;

    use super::{Device, Pod, raw, sealed};

    impl Device for Cuda {
        type Field<T: Pod> = CudaSlice<T>;
    }

    impl sealed::Device for Cuda {
        const HAS_STREAM: bool = true;

        fn raw(&self) -> raw::Device {
            raw::Device::Cuda(self.clone())
        }
    }

    impl<T: Pod> sealed::Field<Cuda> for CudaSlice<T> {
        fn check(&self, device: &Cuda) -> raw::Result<()> {
            device.check(self)
        }

        fn input(&self, device: &Cuda) -> *const [u8] {
            device.input(self)
        }

        fn output(&mut self, device: &Cuda) -> *mut [u8] {
            device.output(self)
        }
    }
}
