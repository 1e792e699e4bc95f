//! Ends a process that is stuck inside its back end.
//!
//! The suite's own waits give up at the case's time limit, and the run goes on. This is for a call
//! that never returns, which nothing in the process can recover from.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{process, thread};

/// Runs `play`, and exits if it takes twice the limit.
pub fn guard<T>(case: &str, rank: u32, limit: Duration, play: impl FnOnce() -> T) -> T {
    let patience = limit.saturating_mul(2);
    thread::scope(|scope| {
        let (_playing, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            if ended.recv_timeout(patience) == Err(RecvTimeoutError::Timeout) {
                eprintln!("watchdog: {case} is stuck in a call on rank {rank} after {patience:?}");
                process::exit(1);
            }
        });
        play()
    })
}
