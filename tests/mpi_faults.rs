//! The situations in which transports break, through Open MPI on shared memory and on TCP.

use std::process::Command;

use crate::support::waiting::report_of_hung;
use crate::support::{MATCHWIRE, OpenMpi, Run, compile, limited, mpirun, mpirun_on_each};

/// Each back end and each component, in two jobs.
fn across() -> [Command; 2] {
    let [pml, mut mtl] = mpirun_on_each(2);
    mtl.env("MATCHWIRE_BACKEND", "tcp");
    [pml, mtl]
}

#[test]
fn floods_forks_timers_and_last_sends_harm_nothing() {
    for (series, backend) in [(OpenMpi::V4, "shm"), (OpenMpi::V4, "tcp"), (OpenMpi::V5, "shm")] {
        let program = series.compile("faults", &[]);
        for job in mpirun_on_each(2) {
            let ran = series.chosen_for(job).env("MATCHWIRE_BACKEND", backend).arg(&program).run();
            ran.exits(0).prints("ok\n").complains(&format!("rank 0 {backend}: sent"));
        }
    }
}

#[test]
fn truncation_cancels_probes_and_threads_work_over_tcp() {
    for program in ["point_to_point", "leftovers", "threads"] {
        let ran = mpirun(2).env("MATCHWIRE_BACKEND", "tcp").arg(compile(program, &[])).run();
        ran.exits(0).prints("ok\n").complains("rank 0 tcp: sent");
    }
}

#[test]
fn a_message_past_four_gibibytes_arrives_whole() {
    for mut job in across() {
        job.arg(compile("faults", &[])).arg("huge").run().exits(0).prints("ok\n");
    }
}

#[test]
fn a_killed_rank_ends_the_job() {
    for (seed, series) in OpenMpi::BOTH.into_iter().enumerate() {
        for job in across() {
            let mut job = series.chosen_for(job);
            let ran =
                job.arg(series.compile("faults", &[])).args(["kill", &seed.to_string()]).run();
            let is_named = ["rank 1 is gone", "rank 1 with PID"]
                .map(|it| (ran.stdout.clone() + &ran.stderr).contains(it));
            ran.require(
                !matches!(ran.code, Some(0 | 124)) && is_named.contains(&true),
                "rank 1 to be named",
            );
        }
    }
}

#[test]
fn a_full_dev_shm_does_no_harm() {
    let script = r#"mount -t tmpfs -o size=4k none /dev/shm && head -c 4096 /dev/zero >/dev/shm/full && exec "$@""#;
    let mut job = limited("unshare");
    job.args([
        "--mount",
        "sh",
        "-c",
        script,
        "sh",
        MATCHWIRE,
        "mpirun",
        "--oversubscribe",
        "-n",
        "4",
    ]);
    job.env("MATCHWIRE_STATS", "1")
        .arg(compile("exchange", &[]))
        .run()
        .succeeds_on_matchwire()
        .prints("ok\n");
}

#[test]
fn a_signal_to_mpirun_has_each_rank_say_what_it_waits_for() {
    for (series, job) in OpenMpi::BOTH.into_iter().zip(across()) {
        let mut job = series.chosen_for(job);
        job.arg(series.compile("faults", &[])).arg("hang");
        let report = report_of_hung(job, 8);
        for line in [
            "rank 0 has pending: 1 sends, 1 receives, 1 unexpected messages",
            "rank 0 sends synchronously to rank 1 (context 0, tag 7, bits 0x7, 12 bytes), and waits",
            "rank 1 waits for a message from any rank (context 0, tag 8, bits 0x8 ignoring 0xfff00000000,",
            "rank 0 has no receive for a message from rank 1 (context 0, tag 7, bits 0x100000007, 12",
        ] {
            assert!(report.contains(line), "{report}");
        }
    }
}
