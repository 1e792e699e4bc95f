//! Owned handles on libibverbs' objects. Each keeps alive what it was made from.

mod device;
mod memory;
mod queue_pair;
mod queues;

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated")]
pub mod sys {
    include!(concat!(env!("OUT_DIR"), "/rdma.rs"));
}

use std::ffi::c_int;
use std::io;
use std::ptr::NonNull;

pub use device::{Device, Domain, Path, is_fork_safe};
pub use memory::{Pinned, Registration, Span, blame_limit};
pub use queue_pair::{Batch, QueuePair, QueuePairSpec, Transfer};
pub use queues::{CompletionQueue, Finished, SharedQueue};

#[cold]
fn failure(doing: &str, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {doing}: {error}"))
}

/// For calls that return null and set `errno`.
pub fn made<T>(doing: &str, object: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(|| failure(doing, io::Error::last_os_error()))
}

/// For calls that return an error number, or -1 and set `errno`.
#[inline(always)]
pub fn done(doing: &str, code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        1.. => Err(failure(doing, io::Error::from_raw_os_error(code))),
        _ => Err(failure(doing, io::Error::last_os_error())),
    }
}

/// Declares handles fit for any thread, as libibverbs' objects are.
macro_rules! thread_safe {
    ($($handle:ty),*) => {$(
        // SAFETY: libibverbs and librdmacm lock what needs it.
        unsafe impl Send for $handle {}
        // SAFETY: as above.
        unsafe impl Sync for $handle {}
    )*};
}
pub(crate) use thread_safe;
