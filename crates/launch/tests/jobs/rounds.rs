//! Starting ranks, and their meeting.

use std::os::unix::process::CommandExt;

use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::job::{launcher, run, script, this_program};

crate::tests![
    ranks_gather_and_rejoin_under_a_timer_signal,
    a_program_alone_is_a_job_of_one,
    a_bad_variable_is_named,
    a_rank_that_exits_is_named,
    a_rank_that_never_joins_is_named,
    only_joining_has_a_timeout,
    two_processes_cannot_be_one_rank,
    another_user_cannot_join,
    many_ranks_fit_a_low_file_limit,
    too_many_ranks_are_refused,
    a_missing_program_is_named,
    arguments_stay_text,
    ranks_are_bound_only_if_each_gets_a_cpu,
];

fn ranks_gather_and_rejoin_under_a_timer_signal() {
    let ended = run(script("", 3, r#""$SELF" --rank gather-much && "$SELF" --rank gather"#));
    assert_eq!(ended.summary(), (Some(0), &*"done\n".repeat(6), ""));
}

fn a_program_alone_is_a_job_of_one() {
    assert_eq!(run(this_program(&["--rank", "gather"])).stdout, "done\n");
    assert!(run(this_program(&["--rank", "too-much"])).stdout.contains("16777217 bytes"));
}

fn a_bad_variable_is_named() {
    for (setting, error) in [
        ("MATCHWIRE_RANK=1", r#"MATCHWIRE_RANK is "1""#),
        ("MATCHWIRE_SIZE=two", r#"MATCHWIRE_SIZE is "two""#),
        ("MATCHWIRE_SIZE=2 MATCHWIRE_LAUNCHER=", r#"MATCHWIRE_RENDEZVOUS is """#),
        ("MATCHWIRE_SIZE=2 MATCHWIRE_RANK=1", "a job of 2 ranks, but the job has 1"),
    ] {
        let stdout = run(script("", 1, &format!(r#"{setting} "$SELF" --rank gather"#))).stdout;
        assert!(stdout.contains(error), "{setting}: {stdout}");
    }
}

fn a_rank_that_exits_is_named() {
    let error = "rank 1 exited while other ranks were waiting for it\n".repeat(2);
    for delay in ["", "sleep 0.2;"] {
        let ranks = format!(r#"[ $R = 1 ] && {{ {delay} exit; }}; "$SELF" --rank gather"#);
        assert_eq!(run(script("", 3, &ranks)).summary(), (Some(0), &*error, ""));
    }
}

fn a_rank_that_never_joins_is_named() {
    let ended =
        run(script("", 3, r#"[ $R != 1 ] && exec sleep 600; "$SELF" --rank impatient; exit 1"#));
    assert_eq!(ended.stdout, "ranks 0, 2 did not join the job within 300ms\n");
}

fn only_joining_has_a_timeout() {
    assert_eq!(run(script("", 2, r#""$SELF" --rank slow-after-joining"#)).stdout, "done\ndone\n");
}

fn two_processes_cannot_be_one_rank() {
    let ranks = r#"[ $R = 0 ] && exec sleep 600
        "$SELF" --rank gather & "$SELF" --rank gather; wait; exit 1"#;
    let error = "two processes are joining the job as rank 1\n";
    assert_eq!(run(script("", 2, ranks)).stdout, error.repeat(2));
}

fn another_user_cannot_join() {
    let ended = run(script("", 1, r#""$SELF" --rank intrude && "$SELF" --rank gather"#));
    let refusals = "cannot talk to the launcher: it belongs to another user\nanswered with 0 bytes";
    assert_eq!(ended.summary(), (Some(0), &*format!("{refusals}\ndone\n"), ""));
}

fn many_ranks_fit_a_low_file_limit() {
    let mut command = script("", 256, r#"ulimit -n; exec "$SELF" --rank gather"#);
    let limit = Rlimit { current: Some(256), maximum: Some(1024) };
    // SAFETY: one system call.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
    assert_eq!(run(command).sorted_lines(), [["256"; 256], ["done"; 256]].concat());
}

fn too_many_ranks_are_refused() {
    let stderr = run(script("", u32::MAX, "")).stderr;
    assert!(stderr.starts_with("4294967295 ranks need") && stderr.contains("ulimit"), "{stderr}");
}

fn a_missing_program_is_named() {
    let stderr = run(launcher("", 2, &["no-such-program"])).stderr;
    assert!(stderr.starts_with(r#"cannot start "no-such-program" as rank 0: No such"#), "{stderr}");
}

fn arguments_stay_text() {
    let ended = run(launcher("", 1, &["printf", "[%s]", "$HOME; `id` *", ""]));
    assert_eq!(ended.summary(), (Some(0), "[$HOME; `id` *][]", ""));
}

fn ranks_are_bound_only_if_each_gets_a_cpu() {
    let allowed = sched_getaffinity(None).unwrap();
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let mut pinned: Vec<_> = cpus.enumerate().map(|(rank, cpu)| format!("{rank} {cpu}")).collect();
    pinned.sort();
    let cpus = "$(sed -n 's/Cpus_allowed_list://p' /proc/self/status)";
    let ended = run(script("bind", allowed.count(), &format!("echo $R {cpus}")));
    assert_eq!(ended.sorted_lines(), pinned);

    let (show, ranks) = (format!("echo {cpus}"), allowed.count() + 1);
    assert_eq!(run(script("bind", ranks, &show)).stdout, run(script("", ranks, &show)).stdout);
}
