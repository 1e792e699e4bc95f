//! Keeps the ranks' bootstrap rounds in step, even when one of them leaves a case early.
//!
//! The first byte that a rank gives to a round says where it is.

use std::panic;

use matchwire_launch::{Bootstrap, BootstrapError};

const PLAYING: u8 = 0;
const FINISHED: u8 = 1;
const FAILED: u8 = 2;

/// Unwinds a case that has already failed on another rank.
pub struct Abandoned;

/// An allgather inside a case.
pub fn meet(bootstrap: &mut dyn Bootstrap, mine: &[u8]) -> Vec<Vec<u8>> {
    let all = bootstrap.allgather(&[&[PLAYING], mine].concat());
    let all = all.unwrap_or_else(|error| panic!("{error}"));
    if all.iter().any(|given| given[0] == FAILED) {
        panic::resume_unwind(Box::new(Abandoned));
    }
    all.iter().map(|given| given[1..].to_vec()).collect()
}

/// Waits until every rank has left the case, and returns those that failed, with their causes.
pub fn conclude(
    bootstrap: &mut dyn Bootstrap,
    cause: Option<String>,
) -> Result<Vec<(u32, String)>, BootstrapError> {
    let mine = cause.map_or(vec![FINISHED], |cause| [&[FAILED], cause.as_bytes()].concat());
    loop {
        let all = bootstrap.allgather(&mine)?;
        if all.iter().all(|given| given[0] != PLAYING) {
            let failed = (0..).zip(&all).filter(|(_, given)| given[0] == FAILED);
            let text = |given: &[u8]| String::from_utf8_lossy(&given[1..]).into_owned();
            return Ok(failed.map(|(rank, given)| (rank, text(given))).collect());
        }
    }
}
