//! Peers that are dead, and peers that only look it.

use std::time::Duration;
use std::{process, thread};

use matchwire::{Job, Rank, Result, Tag};

use crate::support::waiting::wait_for_stopped_ranks;
use crate::{job, job_of, pass};

/// A prefix that runs the job with these settings, through rdma_cm and then by GID.
fn each_way(settings: &str) -> String {
    format!(
        r#"each() {{ for way in cm gid; do MATCHWIRE_VERBS_CONNECT=$way "$@"; done; }}; {settings} each"#
    )
}

#[test]
fn a_peer_that_computes_past_the_connect_timeout_is_not_dead() {
    job(&each_way("MATCHWIRE_VERBS_CONNECT_TIMEOUT=2"), |job| {
        thread::sleep(Duration::from_secs(4 * u64::from(job.rank().0)));
        pass(job, &mut [0; 2], 1)
    });
}

#[test]
fn a_stopped_peer_is_not_dead() {
    let timeouts = "MATCHWIRE_VERBS_CONNECT_TIMEOUT=1.5 MATCHWIRE_VERBS_DEAD_HOST_TIMEOUT=2";
    job_of(3, &each_way(timeouts), wait_for_stopped_ranks);
}

/// Rank 0 waits for rank 1, which ends without a word. Returns the cause that it is given.
fn cause_of_vanishing(job: &Job) -> Result<String> {
    pass(job, &mut [0; 2], 1)?;
    if job.rank() == Rank(1) {
        process::exit(0);
    }
    let error = job.world().recv(Rank(1), Tag(0), &mut [0_u8]).unwrap_err().to_string();
    Ok(error.strip_prefix("rank 1 is gone: ").expect(&error).into())
}

#[test]
fn a_peer_that_vanishes_from_this_host_is_not_left_to_the_card() {
    job(&each_way("MATCHWIRE_VERBS_DEAD_HOST_TIMEOUT=1h"), |job| {
        assert!(cause_of_vanishing(job)?.starts_with("it has ended or left the job"));
        Ok(())
    });
}

/// By GID no kernel says goodbye, and process ids of another namespace mean nothing.
#[test]
fn a_peer_that_vanishes_elsewhere_is_reported_by_the_card() {
    let prefix = r#"hidden() { "${@:1:4}" unshare --pid --fork "${@:5}"; }
        MATCHWIRE_VERBS_CONNECT=gid MATCHWIRE_VERBS_DEAD_HOST_TIMEOUT=2 hidden"#;
    job(prefix, |job| {
        assert!(cause_of_vanishing(job)?.ends_with("retry counter exceeded"));
        Ok(())
    });
}
