//! Reads Open MPI's communicators and groups.

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fmt, ptr, slice};

use mtl_core::{Context, Rank};

use super::abi::*;
use super::library::{series, symbols};
use super::modules::Chosen;

pub fn world() -> *const Communicator {
    symbols().world
}

impl fmt::Display for ProcName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of job {}", self.rank, self.job)
    }
}

impl Group {
    fn procs(&self) -> &[AtomicUsize] {
        if self.procs.is_null() {
            return &[];
        }
        // SAFETY: a group that is not sparse has this many entries.
        unsafe { slice::from_raw_parts(self.procs, self.size as usize) }
    }

    fn name(entry: &AtomicUsize) -> ProcName {
        let entry = entry.load(Ordering::Acquire);
        if entry & 1 == 1 {
            let (family, job_in_family) =
                (entry as u32 & 0xffff_0000, (entry as u32 & 0xffff) >> 1);
            return ProcName { job: family | job_in_family, rank: (entry >> 32) as u32 };
        }
        // SAFETY: the group holds a reference to the process.
        unsafe { (*ptr::with_exposed_provenance::<Proc>(entry)).name }
    }
}

impl Communicator {
    /// # Safety
    ///
    /// The series must have a `T` at this offset, which does not change while we are called.
    #[inline(always)]
    unsafe fn field<T>(&self, offset: usize) -> &T {
        // The structure is Open MPI's, and goes on past the part that is declared.
        let address = ptr::from_ref(self).expose_provenance() + offset;
        // SAFETY: the caller's promise.
        unsafe { &*ptr::with_exposed_provenance(address) }
    }

    #[inline(always)]
    pub fn context(&self) -> Context {
        // SAFETY: it is set before the communicator reaches a component.
        Context(unsafe { *self.field(series().communicator.context) })
    }

    pub fn my_rank(&self) -> Rank {
        // SAFETY: as for the context.
        Rank(unsafe { *self.field(series().communicator.context + size_of::<c_int>()) })
    }

    fn groups(&self) -> [&Group; 2] {
        // SAFETY: a communicator holds a reference to each; within one group they are the same.
        unsafe { *self.field(series().communicator.groups) }
    }

    /// The collectives that Open MPI has chosen so far.
    ///
    /// # Safety
    ///
    /// It must be choosing them, and have called us to enable a module.
    pub unsafe fn collectives(&self) -> &Chosen {
        // SAFETY: the caller's promise.
        unsafe { self.field::<&Chosen>(series().communicator.collectives) }
    }

    pub fn is_inter(&self) -> bool {
        let [local, remote] = self.groups();
        !ptr::eq(local, remote)
    }

    /// The processes that sends and receives name, by rank.
    pub fn remotes(&self) -> impl Iterator<Item = ProcName> {
        self.groups()[1].procs().iter().map(Group::name)
    }

    pub fn members(&self) -> impl Iterator<Item = ProcName> {
        self.groups().into_iter().flat_map(Group::procs).map(Group::name)
    }

    /// Returns why not, if the communicator cannot be served with room for `most` ranks.
    pub fn check(&self, most: u32) -> Result<(), String> {
        self.groups().into_iter().try_for_each(|group| match group.size.cast_unsigned() {
            size if size > most => {
                Err(format!("a communicator has {size} ranks, and this job's can have {most}"))
            }
            size if size as usize != group.procs().len() => {
                Err("mpi_use_sparse_group_storage is not supported".into())
            }
            _ => Ok(()),
        })
    }
}
