//! Reads Open MPI's communicators, and makes and frees its objects as its inline functions would.

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fmt, mem, ptr, slice};

use mtl_core::SendMode;

use super::abi::*;
use super::library::{symbols, uses_threads};

#[inline]
pub fn send_mode(mode: c_int) -> SendMode {
    match mode {
        SEND_SYNCHRONOUS => SendMode::Synchronous,
        SEND_READY => SendMode::Ready,
        _ => SendMode::Standard,
    }
}

pub fn world() -> *const Communicator {
    symbols().world
}

impl Object {
    /// Returns the new count. Like Open MPI, it pays for an atomic only when there are threads.
    #[inline]
    fn count(&self, change: i32) -> i32 {
        if uses_threads() {
            return self.references.fetch_add(change, Ordering::AcqRel) + change;
        }
        let references = self.references.load(Ordering::Relaxed) + change;
        self.references.store(references, Ordering::Relaxed);
        references
    }

    #[inline]
    pub fn retain(&self) {
        self.count(1);
    }

    /// # Safety
    ///
    /// The caller must own one reference to an object of Open MPI's.
    #[inline]
    pub unsafe fn release(object: *mut Self) {
        // SAFETY: the caller's promise; with the last reference, nobody else can see the object.
        unsafe {
            if (*object).count(-1) != 0 {
                return;
            }
            let mut next = (*(*object).class).destructors;
            while let Some(destructor) = *next {
                destructor(object);
                next = next.add(1);
            }
            libc::free(object.cast());
        }
    }
}

impl fmt::Display for ProcName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of job {}", self.rank, self.job)
    }
}

impl Group {
    #[inline]
    fn procs(&self) -> &[AtomicUsize] {
        if self.procs.is_null() {
            return &[];
        }
        // SAFETY: a group that is not sparse has this many entries.
        unsafe { slice::from_raw_parts(self.procs, self.size as usize) }
    }

    #[inline]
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
    #[inline]
    fn groups(&self) -> [&Group; 2] {
        // SAFETY: a communicator holds a reference to each; within one group they are the same.
        unsafe { [&*self.local_group, &*self.remote_group] }
    }

    /// The process that a send or a receive means by `rank`, which MPI has checked.
    #[inline]
    pub fn remote(&self, rank: c_int) -> ProcName {
        Group::name(&self.groups()[1].procs()[rank as usize])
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

impl MtlRequest {
    /// The room that we ask for after Open MPI's part.
    pub const OUR_SIZE: usize = size_of::<Self>() - mem::offset_of!(Self, id);

    pub fn new(mpi: *mut Request, callback: unsafe extern "C" fn(*mut Self)) -> Self {
        Self { mpi, callback, id: 0, flight: 0.into() }
    }

    /// # Safety
    ///
    /// The request must be active, with its status filled in. It may be freed before this returns.
    #[inline]
    pub unsafe fn complete(request: *mut Self) {
        // SAFETY: the caller's promise.
        unsafe { ((*request).callback)(request) };
    }
}

impl MpiMessage {
    pub fn null() -> *mut Self {
        symbols().null_message
    }

    /// An `MPI_Message`. Only we free one, so it need not come from Open MPI's pool.
    pub fn create(comm: &Communicator, source: c_int, len: usize, handle: u64) -> *mut Self {
        // The program may free the communicator before it receives the message.
        comm.object.retain();
        Box::into_raw(Box::new(Self {
            item: [0; 7],
            fortran_index: UNDEFINED,
            comm,
            handle,
            source,
            len,
        }))
    }

    /// Frees the message, leaves `MPI_MESSAGE_NULL` in its place, and returns its handle.
    ///
    /// # Safety
    ///
    /// It must come from `create`, and a request must by now hold its communicator.
    pub unsafe fn consume(message: &mut *mut Self) -> u64 {
        // SAFETY: the caller's promise.
        unsafe {
            let message = Box::from_raw(mem::replace(message, Self::null()));
            if message.fortran_index != UNDEFINED {
                (symbols().set_array_item)(
                    symbols().fortran_messages,
                    message.fortran_index,
                    ptr::null_mut(),
                );
            }
            (*message.comm).object.count(-1);
            message.handle
        }
    }
}
