//! Joining and leaving a job, and handing it between threads.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::IntoRawFd;
use std::time::Duration;

use matchwire::start::{self, Bootstrap};
use matchwire::{Job, Settings};

use crate::arguments::{Out, required};
use crate::error::mw_error::MW_ERROR_STATE;
use crate::error::{Result, bad_argument, fail, guard, mw_error};
use crate::handles::MW_NULL;
use crate::seats::{self, enter};

/// This process's part in a job. Every other handle belongs to one.
pub type mw_job = u64;

/// Waits for every rank, and fills `all` with each one's `len` bytes in rank order. All ranks give
/// the same `len`. It returns 0 on success, and must not throw or jump out.
pub type mw_allgather_fn = Option<
    unsafe extern "C" fn(
        mine: *const c_void,
        all: *mut c_void,
        len: usize,
        context: *mut c_void,
    ) -> c_int,
>;

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn mw_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

fn join(out: Out<mw_job>, join: impl FnOnce() -> Result<Job>) -> mw_error {
    guard(|| {
        let out = required(out, "job")?.write(MW_NULL);
        *out = seats::admit(join()?)?;
        Ok(())
    })
}

fn join_by(bootstrap: &mut dyn Bootstrap) -> Result<Job> {
    Ok(Job::join_with(&Settings::from_env()?, bootstrap)?)
}

/// Joins the job that this process was started in: by `matchwire run`, `mpirun`, `srun`, `torchrun`
/// or a rendezvous address. It returns once every rank has called it. A program started alone is a
/// job of one. Every way of joining reads the `MATCHWIRE_` variables.
#[unsafe(no_mangle)]
pub extern "C" fn mw_join(job: Option<&mut MaybeUninit<mw_job>>) -> mw_error {
    join(job, || Ok(matchwire::join()?))
}

/// Makes a job of the ranks of an MPI intracommunicator, which all call it, after `MPI_Init`.
/// Pass `(uintptr_t)comm`, of Open MPI or a library with MPICH's ABI. It stays the caller's, and is
/// used only during this call. It must be null or valid: only MPI could check it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_join_mpi(
    communicator: usize,
    job: Option<&mut MaybeUninit<mw_job>>,
) -> mw_error {
    // SAFETY: the caller's promise.
    join(job, || join_by(&mut *unsafe { start::from_mpi(communicator) }?))
}

/// Makes a job of `size` ranks that share an allgather, which is used only during this call. What it
/// carries holds keys, and must reach those ranks alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_join_allgather(
    rank: u32,
    size: u32,
    allgather: mw_allgather_fn,
    context: *mut c_void,
    job: Option<&mut MaybeUninit<mw_job>>,
) -> mw_error {
    join(job, || {
        let allgather = required(allgather, "allgather")?;
        let gather = |mine: &[u8], all: &mut [u8]| {
            // SAFETY: the caller's promise, and `all` has a block for each rank.
            match unsafe {
                allgather(mine.as_ptr().cast(), all.as_mut_ptr().cast(), mine.len(), context)
            } {
                0 => Ok(()),
                code => Err(format!("the caller's allgather returned {code}")),
            }
        };
        join_by(&mut start::from_allgather(rank, size, gather).map_err(bad_argument)?)
    })
}

/// Leaves a job, and frees every handle of it. What has been sent still arrives. While any request
/// has not been ended by a wait, a test or a cancel, it is `MW_ERROR_STATE` and the job goes on.
#[unsafe(no_mangle)]
pub extern "C" fn mw_leave(job: Option<&mut mw_job>) -> mw_error {
    guard(|| {
        seats::dismiss(required(job, "job")?, |session| match session.raw.unfinished() {
            0 => Ok(()),
            open => Err(fail(
                MW_ERROR_STATE,
                format_args!("wait for or cancel every request before leaving: {open} left"),
            )),
        })
    })
}

/// Gives this process's rank, from 0.
#[unsafe(no_mangle)]
pub extern "C" fn mw_rank(job: mw_job, rank: Option<&mut MaybeUninit<u32>>) -> mw_error {
    enter(job, |session| {
        required(rank, "rank")?.write(session.job.rank().0);
        Ok(())
    })
}

/// Gives the number of ranks.
#[unsafe(no_mangle)]
pub extern "C" fn mw_size(job: mw_job, size: Option<&mut MaybeUninit<u32>>) -> mw_error {
    enter(job, |session| {
        required(size, "size")?.write(session.job.size());
        Ok(())
    })
}

/// Makes each later wait for a message, a request, a completion, an advert or a flush give up after
/// this time, with `MW_ERROR_TIMEOUT`. A negative or infinite time, as at first, means never.
///
/// Nothing is lost to it: a blocking receive has taken no message, a blocking send goes on from a
/// copy, and a request stays valid. Blocking collectives and exchanges have no timeout.
#[unsafe(no_mangle)]
pub extern "C" fn mw_set_timeout(job: mw_job, seconds: f64) -> mw_error {
    enter(job, |session| {
        if seconds.is_nan() {
            return Err(bad_argument("the timeout is not a number"));
        }
        session.set_timeout(Duration::try_from_secs_f64(seconds).ok());
        Ok(())
    })
}

/// Moves whatever can move, without waiting.
#[unsafe(no_mangle)]
pub extern "C" fn mw_progress(job: mw_job) -> mw_error {
    enter(job, |session| {
        session.raw.progress();
        Ok(())
    })
}

/// Gives a new descriptor for an event loop to watch, which the caller closes and never reads. After
/// `mw_may_sleep` has said yes, it becomes readable once the job has work to do.
#[unsafe(no_mangle)]
pub extern "C" fn mw_wake_fd(job: mw_job, fd: Option<&mut MaybeUninit<c_int>>) -> mw_error {
    enter(job, |session| {
        let fd = required(fd, "fd")?.write(-1);
        *fd = session.job.wake_fd()?.into_raw_fd();
        Ok(())
    })
}

/// Makes progress, and tells whether the caller may now wait for its `mw_wake_fd`. If not, it tests
/// all that it is waiting for, and asks again. A yes holds until the next other call on the job.
#[unsafe(no_mangle)]
pub extern "C" fn mw_may_sleep(job: mw_job, may: Option<&mut MaybeUninit<bool>>) -> mw_error {
    enter(job, |session| {
        let may = required(may, "may")?.write(false);
        *may = session.job.may_sleep()?;
        Ok(())
    })
}

/// Lets go of a job that this thread holds, as it must before it exits. Requests stay in flight, and
/// the next holder may end them.
#[unsafe(no_mangle)]
pub extern "C" fn mw_unlock(job: mw_job) -> mw_error {
    guard(|| seats::unlock(job))
}

/// Waits until no thread holds a job, and takes it. If the job is left meanwhile, it is
/// `MW_ERROR_HANDLE`. A holder keeps the job while it waits, so threads that depend on each other's
/// messages test, and unlock between tests.
#[unsafe(no_mangle)]
pub extern "C" fn mw_lock(job: mw_job) -> mw_error {
    guard(|| seats::lock(job))
}
