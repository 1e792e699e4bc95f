//! Drives the transport, in our own waits and in Open MPI's.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use matchwire::Backoff;
use mtl_core::{Mtl, Progress};

use super::{Adapter, with};
use crate::ompi;
use crate::transport::Transport;

/// The most steps of progress for one call from Open MPI, which has other work too.
const STEPS: usize = 256;

/// A blocking call gives Open MPI's other components a turn once in this many steps.
const STEPS_PER_TURN: u32 = 64;

/// Set by one of our own waits as it calls Open MPI. It is a hint: any thread may take it.
static IS_OTHERS_TURN: AtomicBool = AtomicBool::new(false);

/// What one step of progress came to.
#[derive(PartialEq, Eq)]
enum Step {
    Idle,
    Moved,
    /// It completed the only pending request.
    Drained,
}

/// Also returns how many steps the process has taken, since one call may take only a few.
#[inline(always)]
fn step<A: Adapter>() -> (Step, u32) {
    let (step, steps, rest) = with(
        #[inline(always)]
        |transport| {
            let (step, rest) = match transport.progress() {
                Progress::Completed(completion) => {
                    let step = if transport.has_pending() { Step::Moved } else { Step::Drained };
                    // SAFETY: only the adapter that Open MPI chose starts requests or makes progress.
                    (step, unsafe { A::record(transport, completion) })
                }
                Progress::Moved => (Step::Moved, None),
                Progress::Idle => (Step::Idle, None),
            };
            (step, transport.count_step(), rest)
        },
    );
    if let Some(rest) = rest {
        // SAFETY: it has just been recorded.
        unsafe { A::finish(rest) };
    }
    (step, steps)
}

/// Makes progress, on all requests and for Open MPI's other components, until `is_done`.
#[inline(always)]
pub fn wait_until<A: Adapter>(is_done: impl FnMut() -> bool) {
    wait_unless::<A>(is_done, || false);
}

/// As `wait_until`, but asks now and then whether to give up.
#[inline(always)]
pub fn wait_unless<A: Adapter>(
    mut is_done: impl FnMut() -> bool,
    mut gives_up: impl FnMut() -> bool,
) {
    let (mut backoff, mut is_idle) = (Backoff::new(), false);
    while !is_done() {
        let quiet = if is_idle { with(Transport::step_if_quiet) } else { None };
        let steps = quiet.unwrap_or_else(
            #[inline(always)]
            || {
                let (step, steps) = step::<A>();
                is_idle = step == Step::Idle;
                steps
            },
        );
        if is_idle {
            backoff.idle();
        }
        if steps.is_multiple_of(STEPS_PER_TURN) {
            if gives_up() {
                return;
            }
            IS_OTHERS_TURN.store(true, Relaxed);
            ompi::progress();
        }
    }
}

/// Called in all of Open MPI's waits. Returns whether there was anything to do.
pub extern "C" fn progress<A: Adapter>() -> c_int {
    // Said to be busy, Open MPI does not give up the core while our caller has work.
    if IS_OTHERS_TURN.load(Relaxed) {
        IS_OTHERS_TURN.store(false, Relaxed);
        return 1;
    }
    // Programs that test in a loop come here all the time, and mostly for nothing.
    let (is_quiet, polls) = with(
        #[inline(always)]
        |transport| {
            transport.polls = transport.polls.wrapping_add(1);
            (transport.endpoint.is_quiet(), transport.polls)
        },
    );
    let idle = is_quiet || !take_steps::<A>();
    if idle && Backoff::is_due(polls) && !ompi::yields_when_idle() {
        Backoff::give_way();
    }
    (!idle).into()
}

/// Returns whether there was anything to do.
#[inline(never)]
fn take_steps<A: Adapter>() -> bool {
    // With nothing pending, the program may be about to post the receive for the next frame.
    let mut last = Step::Moved;
    let moves = (0..STEPS).take_while(|_| {
        last = step::<A>().0;
        last == Step::Moved
    });
    moves.count() > 0 || last != Step::Idle
}
