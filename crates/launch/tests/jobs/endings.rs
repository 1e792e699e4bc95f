//! Failures and signals.

use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};

use rustix::process::{Pid, Signal, kill_process};

use crate::job::{Job, await_state, run, script};

crate::tests![
    a_failure_ends_the_others_gently_then_by_force,
    a_signal_gives_128_plus_its_number,
    keep_going_spares_the_others,
    signals_are_forwarded_once,
    a_stopped_rank_can_be_interrupted,
    the_job_is_suspended_and_resumed_as_one,
    ranks_and_their_children_die_with_the_launcher,
    those_that_leave_the_group_die_with_the_launcher_or_a_failed_job,
    a_grandchild_neither_holds_the_job_up_nor_is_killed,
    a_reader_that_takes_nothing_does_not_block_a_signal,
    signals_are_normal_between_jobs,
    exits_are_seen_with_sigchld_blocked,
];

fn a_failure_ends_the_others_gently_then_by_force() {
    let ranks = r#"case $R in
        0) read go; printf 'last words' >&2; exit 7;;
        1) trap 'echo terminated; exit 1' TERM; sh -c 'echo ready; exec sleep 600' & wait;;
        2) trap '' TERM; echo ready; exec sleep 600;;
    esac"#;
    let mut job = Job::start(&mut script("", 3, ranks));
    job.expect("ready\nready\n");
    let stderr = "last words\nrank 0 exited with status 7\n";
    assert_eq!(job.finish().summary(), (Some(7), "terminated\n", stderr));
}

fn a_signal_gives_128_plus_its_number() {
    let ended = run(script("", 3, "[ $R = 2 ] && kill -9 $$; exec sleep 600"));
    assert_eq!(ended.summary(), (Some(137), "", "rank 2 was ended by signal: 9 (SIGKILL)\n"));
}

fn keep_going_spares_the_others() {
    let ranks = r#"[ $R = 1 ] && exit 3; "$SELF" --rank gather; exit 4"#;
    let stdout = "rank 1 exited while other ranks were waiting for it\n";
    let stderr = "rank 1 exited with status 3\nrank 0 exited with status 4\n";
    assert_eq!(run(script("keep-going", 2, ranks)).summary(), (Some(3), stdout, stderr));
}

fn signals_are_forwarded_once() {
    let ranks = r#"for s in INT HUP QUIT USR1 USR2; do trap "echo $s" $s; done
        trap 'echo TERM; kill -9 $!; exit 0' TERM
        (trap '' HUP USR1 USR2 TERM; echo ready; exec sleep 600) &
        while :; do wait; done"#;
    let mut job = Job::start(&mut script("", 2, ranks));
    job.expect("ready\nready\n");
    let signals =
        [Signal::INT, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2, Signal::TERM];
    for (signal, name) in signals.into_iter().zip(["INT", "HUP", "QUIT", "USR1", "USR2", "TERM"]) {
        job.signal(signal);
        job.expect(&format!("{name}\n{name}\n"));
    }
    assert_eq!(job.finish().summary(), (Some(0), "", ""));
}

fn a_stopped_rank_can_be_interrupted() {
    let mut job = Job::start(&mut script("", 1, "echo $$; kill -STOP $$"));
    await_state(&job.line(), "T");
    job.signal(Signal::TERM);
    assert_eq!(job.finish().status.code(), Some(143));
}

fn the_job_is_suspended_and_resumed_as_one() {
    // The kernel does not suspend a group that has a session to itself.
    let mut job = Job::start(script("", 1, "echo $$; exec cat").process_group(0));
    let pids = [job.line(), job.child.id().to_string()];
    job.signal(Signal::TSTP);
    pids.iter().for_each(|pid| await_state(pid, "T"));
    job.signal(Signal::CONT);
    assert_eq!(job.finish().summary(), (Some(0), "", ""));
}

fn ranks_and_their_children_die_with_the_launcher() {
    let mut job = Job::start(&mut script("", 2, "sleep 600 & echo $!; echo $$; wait"));
    let pids = [(); 4].map(|()| job.line());
    job.signal(Signal::KILL);
    pids.iter().for_each(|pid| await_state(pid, "Z"));
    assert_eq!(job.finish().status.signal(), Some(9));
}

fn those_that_leave_the_group_die_with_the_launcher_or_a_failed_job() {
    let ranks = r#"for wrapper in setsid 'timeout 600'; do
            $wrapper sh -c 'echo $$; exec sleep 600' &
        done
        read go; exit 3"#;
    for is_killed in [true, false] {
        let mut job = Job::start(&mut script("", 1, ranks));
        let pids = [(); 2].map(|()| job.line());
        if is_killed {
            job.signal(Signal::KILL);
        }
        assert!(!job.finish().status.success());
        pids.iter().for_each(|pid| await_state(pid, "Z"));
    }
}

fn a_grandchild_neither_holds_the_job_up_nor_is_killed() {
    let ended = run(script("", 1, "sleep 600 & printf $!"));
    assert_eq!(ended.status.code(), Some(0));
    await_state(&ended.stdout, "S");
    kill_process(Pid::from_raw(ended.stdout.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
}

fn a_reader_that_takes_nothing_does_not_block_a_signal() {
    let mut job = Job::start(&mut script("", 1, "echo $$; exec yes"));
    let rank = job.line();
    job.expect("y\n");
    await_state(&rank, "S");
    job.signal(Signal::TERM);
    assert_eq!(job.child.wait().unwrap().code(), Some(143));
}

fn signals_are_normal_between_jobs() {
    let idle = || {
        let mut job = Job::start(&mut script("twice", 2, r#""$SELF" --rank gather"#));
        job.expect("done\ndone\ndone\ndone\nidle\n");
        job
    };
    let mut job = idle();
    job.child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
    assert_eq!(job.finish().summary(), (Some(0), "done\ndone\n", ""));
    job = idle();
    job.signal(Signal::TERM);
    assert_eq!(job.child.wait().unwrap().signal(), Some(15));
}

fn exits_are_seen_with_sigchld_blocked() {
    assert_eq!(run(script("blocked", 1, "exit 5")).status.code(), Some(5));
}
