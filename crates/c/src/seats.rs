//! The process's jobs, and which thread may use each.
//!
//! A thread holds a job across many calls, so a call only compares two words and takes no lock: a
//! locked instruction would wait for the store that the last send made to another core's line.

use std::cell::UnsafeCell;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use matchwire::Job;
use matchwire::raw::salt;
use parking_lot::RawMutex;
use parking_lot::lock_api::{RawMutex as _, RawMutexTimed};

use crate::error::mw_error::*;
use crate::error::{Failed, Result, fail, guard, mw_error};
use crate::handles::{MW_NULL, bad_handle};
use crate::job::mw_job;
use crate::session::Session;

/// A handle's low bits are its seat.
const MOST_JOBS: u64 = 64;
/// Flags in the low bits of a holder, which is an aligned address.
const INSIDE: usize = 1;
const BROKEN: usize = 2;
/// How often a thread that waits for a job asks whether it is still that job's seat.
const RECHECK: Duration = Duration::from_millis(100);

static SEATS: [Seat; MOST_JOBS as usize] = [const { Seat::vacant() }; MOST_JOBS as usize];

/// Only the thread that has the lock writes to it. Lines of its own keep jobs from slowing others.
#[repr(align(128))]
struct Seat {
    handle: AtomicU64,
    /// The thread that has the lock, or zero, and the flags.
    holder: AtomicUsize,
    lock: RawMutex,
    occupant: UnsafeCell<Option<Box<Occupant>>>,
}

// SAFETY: the occupant is reached only under the lock. A job may move between threads, and all that
// borrows it moves with it.
unsafe impl Sync for Seat {}

struct Occupant {
    session: Session,
    /// After the session, which borrows it.
    _job: OwnedJob,
}

/// A box that does not assert that it is unaliased.
struct OwnedJob(*mut Job);

impl Drop for OwnedJob {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and the session has been dropped.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

#[inline(always)]
fn this_thread() -> usize {
    #[cfg(target_arch = "x86_64")]
    {
        let pointer;
        // SAFETY: ELF's ABI for thread-local storage keeps the thread pointer there. A call to
        // `pthread_self` would spill the caller's arguments.
        unsafe {
            std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, pure, readonly, preserves_flags));
        }
        pointer
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: it has no conditions.
    unsafe {
        libc::pthread_self() as usize
    }
}

impl Seat {
    const fn vacant() -> Self {
        Self {
            handle: AtomicU64::new(MW_NULL),
            holder: AtomicUsize::new(0),
            lock: RawMutex::INIT,
            occupant: UnsafeCell::new(None),
        }
    }

    #[inline(always)]
    fn of(job: mw_job) -> &'static Self {
        &SEATS[(job % MOST_JOBS) as usize]
    }

    /// The seat, if the caller holds this job, is not inside a call, and has no flag but these.
    #[inline(always)]
    fn held(job: mw_job, tolerated: usize) -> Result<&'static Self> {
        let seat = Self::of(job);
        // Only a thread itself ever stores its own id, so these loads need no ordering.
        let is_held = seat.holder.load(Relaxed) & !tolerated == this_thread();
        if is_held && seat.handle.load(Relaxed) == job { Ok(seat) } else { Err(seat.refuse(job)) }
    }

    #[cold]
    fn refuse(&self, job: mw_job) -> Failed {
        let holder = self.holder.load(Relaxed);
        if !self.seats(job) {
            bad_handle("job", job)
        } else if holder & !(INSIDE | BROKEN) != this_thread() {
            fail(
                MW_ERROR_THREAD,
                "this thread does not hold the job: its holder calls mw_unlock, and this one mw_lock",
            )
        } else if holder & INSIDE != 0 {
            fail(MW_ERROR_THREAD, "a callback may not call the job that is running it")
        } else {
            fail(MW_ERROR_INTERNAL, "an earlier fault has broken the job, which can only be left")
        }
    }

    fn seats(&self, job: mw_job) -> bool {
        job != MW_NULL && self.handle.load(Relaxed) == job
    }

    /// # Safety
    ///
    /// The caller must have the lock, and no reference to the occupant.
    unsafe fn release(&self, flags: usize) {
        self.holder.store(flags, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { self.lock.unlock() };
    }
}

/// Gives a job a handle. The calling thread holds it.
pub(crate) fn admit(job: Job) -> Result<mw_job> {
    for (number, seat) in (0..).zip(&SEATS) {
        if seat.handle.load(Relaxed) != MW_NULL || !seat.lock.try_lock() {
            continue;
        }
        if seat.handle.load(Relaxed) != MW_NULL {
            // SAFETY: it has just been locked.
            unsafe { seat.lock.unlock() };
            continue;
        }
        let job = Box::into_raw(Box::new(job));
        // SAFETY: we have the lock, and the occupant drops the session before the job.
        unsafe {
            let occupant = Occupant { session: Session::new(&*job), _job: OwnedJob(job) };
            *seat.occupant.get() = Some(Box::new(occupant));
        }
        let handle = salt() / MOST_JOBS * MOST_JOBS + number;
        seat.handle.store(handle, Relaxed);
        seat.holder.store(this_thread(), Relaxed);
        return Ok(handle);
    }
    Err(fail(MW_ERROR_SYSTEM, format_args!("a process can be in at most {MOST_JOBS} jobs at once")))
}

/// Runs the body of a call on a job, if the calling thread may. A panic breaks the job.
#[inline(always)]
pub(crate) fn enter(job: mw_job, body: impl FnOnce(&mut Session) -> Result) -> mw_error {
    struct BreakOnUnwind(&'static Seat);
    impl Drop for BreakOnUnwind {
        fn drop(&mut self) {
            self.0.holder.store(this_thread() | BROKEN, Relaxed);
        }
    }

    guard(
        #[inline(always)]
        || {
            let seat = Seat::held(job, 0)?;
            seat.holder.store(this_thread() | INSIDE, Relaxed);
            let unwinding = BreakOnUnwind(seat);
            // SAFETY: a seat that has a holder has an occupant, and the flag keeps callbacks out.
            let occupant = unsafe { (*seat.occupant.get()).as_mut().unwrap_unchecked() };
            let result = body(&mut occupant.session);
            mem::forget(unwinding);
            seat.holder.store(this_thread(), Relaxed);
            result
        },
    )
}

/// Frees a job's seat, nulls its handle, and leaves it. A broken job is not asked if it `may_leave`.
pub(crate) fn dismiss(job: &mut mw_job, may_leave: impl FnOnce(&mut Session) -> Result) -> Result {
    let seat = Seat::held(*job, BROKEN)?;
    match enter(*job, may_leave) {
        MW_OK | MW_ERROR_INTERNAL => {}
        refusal => return Err(Failed(refusal)),
    }
    *job = MW_NULL;
    seat.handle.store(MW_NULL, Relaxed);
    // SAFETY: we have the lock, and are inside no call.
    let occupant = unsafe { (*seat.occupant.get()).take() };
    // SAFETY: as above.
    unsafe { seat.release(0) };
    drop(occupant);
    Ok(())
}

pub(crate) fn unlock(job: mw_job) -> Result {
    let seat = Seat::held(job, BROKEN)?;
    // SAFETY: we have the lock, and are inside no call.
    unsafe { seat.release(seat.holder.load(Relaxed) & BROKEN) };
    Ok(())
}

pub(crate) fn lock(job: mw_job) -> Result {
    let seat = Seat::of(job);
    while seat.seats(job) {
        if seat.holder.load(Relaxed) & !(INSIDE | BROKEN) == this_thread() {
            return Err(fail(MW_ERROR_THREAD, "this thread already holds the job"));
        }
        if !seat.lock.try_lock_for(RECHECK) {
            continue;
        }
        if seat.seats(job) {
            seat.holder.fetch_or(this_thread(), Relaxed);
            return Ok(());
        }
        // SAFETY: it has just been locked.
        unsafe { seat.lock.unlock() };
    }
    Err(bad_handle("job", job))
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;
    use crate::error::mw_last_error;
    use crate::job::{mw_leave, mw_lock, mw_progress, mw_unlock};

    #[test]
    fn a_panic_becomes_an_error_and_the_job_can_only_be_left() {
        let mut job = admit(matchwire::join().unwrap()).unwrap();
        assert_eq!(enter(job, |_| panic!("on purpose")), MW_ERROR_INTERNAL);
        // SAFETY: it is a string until the next error.
        assert_eq!(unsafe { CStr::from_ptr(mw_last_error()) }, c"a fault in Matchwire: on purpose");

        assert_eq!([mw_unlock(job), mw_lock(job)], [MW_OK; 2]);
        assert_eq!(mw_progress(job), MW_ERROR_INTERNAL);
        assert_eq!((mw_leave(Some(&mut job)), job), (MW_OK, MW_NULL));
    }
}
