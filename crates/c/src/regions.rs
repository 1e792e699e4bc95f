//! Memory that other ranks can reach.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use matchwire::one_sided::Descriptor;

use crate::arguments::{bytes, required};
use crate::error::mw_error;
use crate::job::mw_job;
use crate::seats::enter;

/// Memory of this process's that is open to one-sided operations.
pub type mw_region = u64;

/// What another rank needs to reach a region. It is plain data, to be sent or gathered as bytes.
#[repr(C)]
pub struct mw_descriptor {
    /// Not for the caller to read.
    pub opaque: [u64; 9],
}

impl mw_descriptor {
    #[inline(always)]
    pub(crate) fn get(&self) -> &Descriptor {
        bytemuck::cast_ref(&self.opaque)
    }
}

const _: () = assert!(size_of::<mw_descriptor>() == size_of::<Descriptor>());

impl From<Descriptor> for mw_descriptor {
    fn from(descriptor: Descriptor) -> Self {
        Self { opaque: bytemuck::cast(descriptor) }
    }
}

/// Makes a region of `len` new bytes, zeroed and aligned to a page, and gives their address. Ranks on
/// this host reach them with plain loads and stores, even while this one computes.
#[unsafe(no_mangle)]
pub extern "C" fn mw_region_allocate(
    job: mw_job,
    len: usize,
    base: Option<&mut MaybeUninit<*mut c_void>>,
    region: Option<&mut MaybeUninit<mw_region>>,
) -> mw_error {
    enter(job, |session| {
        let (base, region) = (required(base, "base")?, required(region, "region")?);
        let allocated = session.one_sided.allocate(len)?;
        base.write(allocated.as_ptr().cast());
        region.write(session.regions.insert(allocated));
        Ok(())
    })
}

/// Makes a region of the caller's memory, which must stay readable and writable until it is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_region_register(
    job: mw_job,
    base: *mut c_void,
    len: usize,
    region: Option<&mut MaybeUninit<mw_region>>,
) -> mw_error {
    enter(job, |session| {
        let region = required(region, "region")?;
        // SAFETY: the caller's promise.
        let registered = unsafe { session.one_sided.register_raw(bytes(base, len, "base")?) }?;
        region.write(session.regions.insert(registered));
        Ok(())
    })
}

/// Gives a region's descriptor.
#[unsafe(no_mangle)]
pub extern "C" fn mw_region_describe(
    job: mw_job,
    region: mw_region,
    descriptor: Option<&mut MaybeUninit<mw_descriptor>>,
) -> mw_error {
    enter(job, |session| {
        required(descriptor, "descriptor")?.write(session.regions.get(region)?.descriptor().into());
        Ok(())
    })
}

/// Frees a region, and its memory if that was allocated. It waits for the operations that are using
/// it, and for a call by each rank that has used it through a network card.
#[unsafe(no_mangle)]
pub extern "C" fn mw_region_free(job: mw_job, region: Option<&mut mw_region>) -> mw_error {
    enter(job, |session| session.regions.free(region))
}
