//! Ends a process that is stuck inside its back end.
//!
//! The suite's own waits give up at the case's time limit, and the run goes on. This is for a call
//! that never returns, which nothing in the process can recover from.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{mem, process, thread};

/// Runs `play`, and exits if it takes twice the limit.
pub fn guard<T>(case: &str, rank: u32, limit: Duration, play: impl FnOnce() -> T) -> T {
    guard_pulse(case, rank, limit, &AtomicU64::new(0), play)
}

/// Runs `play`, and exits if `pulse` stands still for twice the limit.
pub fn guard_pulse<T>(
    case: &str,
    rank: u32,
    limit: Duration,
    pulse: &AtomicU64,
    play: impl FnOnce() -> T,
) -> T {
    let patience = limit.saturating_mul(2);
    thread::scope(|scope| {
        let (_playing, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            let mut last = 0;
            while ended.recv_timeout(patience) == Err(RecvTimeoutError::Timeout) {
                if mem::replace(&mut last, pulse.load(Ordering::Relaxed)) == last {
                    eprintln!(
                        "watchdog: {case} is stuck in a call on rank {rank} after {patience:?}"
                    );
                    process::exit(1);
                }
            }
        });
        play()
    })
}
