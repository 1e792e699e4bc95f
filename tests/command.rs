//! The `matchwire` command, as a user meets it.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{MATCHWIRE, Run, limited, matchwire, root};

#[test]
fn the_transport_conforms() {
    for ranks in ["2", "4"] {
        let ran = matchwire(&["conformance", "-n", ranks]).run();
        ran.exits(0).require(ran.stdout.ends_with(" passed, 0 failed\n"), "a closing count");
    }
}

#[test]
fn a_short_soak_passes() {
    for (backend, ranks, time) in [("shm", "2", &["2"][..]), ("tcp", "3", &["2000", "ms"])] {
        let mut soak = matchwire(&["conformance", "-n", ranks, "--seed", "5", "--soak"]);
        let ran = soak.args(time).env("MATCHWIRE_BACKEND", backend).run();
        ran.exits(0).prints("rank 1: ").require(ran.stdout.ends_with(" 0 failed\n"), "a count");
    }
    matchwire(&["conformance", "--soak", "soon"]).run().fails().complains("such as 30, 30s");
}

#[test]
fn a_soak_that_fails_says_how_to_replay_it() {
    let mut soak = matchwire(&["conformance", "-n", "1", "--soak", "1 min", "--seed", "5"]);
    let ran = soak.env("MATCHWIRE_BACKEND", "tcp").env("MATCHWIRE_TCP_INCLUDE", "no, such").run();
    let settings = "MATCHWIRE_BACKEND=tcp MATCHWIRE_TCP_INCLUDE='no, such'";
    ran.fails().complains(&format!("to replay it: {settings} "));
    ran.complains("/matchwire conformance -n 1 --soak 60 --seed 5\n");
}

#[test]
fn messages_past_four_gibibytes_arrive_whole() {
    matchwire(&["conformance", "-n", "2", "--full", "past_4_gib"])
        .run()
        .exits(0)
        .prints(" passed, 0 failed");
}

#[test]
fn run_forwards_output_and_arguments() {
    let script = r#"echo "out $MATCHWIRE_RANK $1"; echo "err $MATCHWIRE_RANK" >&2"#;
    let ran = matchwire(&["run", "-n", "2", "sh", "-c", script, "sh", "-n $(x) *"]).run();
    ran.exits(0)
        .prints("out 0 -n $(x) *\n")
        .prints("out 1 -n $(x) *\n")
        .complains("err 0\n")
        .complains("err 1\n");
}

#[test]
fn run_ends_the_job_with_the_failing_ranks_status() {
    let script = r#"[ "$MATCHWIRE_RANK" = 2 ] && exit 7; exec sleep 1000"#;
    matchwire(&["run", "-n", "3", "sh", "-c", script])
        .run()
        .exits(7)
        .complains("rank 2 exited with status 7");
}

#[test]
fn bench_times_everything_and_small_messages_allocate_nothing() {
    let ran = matchwire(&["bench", "--json", "--indices", "1e4"]).run();
    let rows: Vec<serde_json::Value> = serde_json::from_str(&ran.exits(0).stdout).unwrap();
    let row = |name| {
        rows.iter().find(|row| row["name"] == name).unwrap_or_else(|| panic!("no row {name}"))
    };
    for name in ["latency.8", "latency.256", "rate.8", "rate.256"] {
        assert_eq!(row(name)["allocations"], 0, "{name}");
    }
    for name in ["latency.8", "bandwidth.16m", "match.wildcard", "layout.face"] {
        assert!(row(name)["nanoseconds"].is_f64() && row(name)["flag_nanoseconds"].is_f64());
    }
}

#[test]
fn bench_runs_what_is_named_even_on_one_core() {
    let ran = limited("taskset")
        .args(["-c", "0", MATCHWIRE, "bench", "Rate"])
        .env("MATCHWIRE_STATS", "1")
        .run();
    ran.exits(0).prints("rate.8").require(!ran.stdout.contains("latency"), "no other benchmark");
    ran.complains("matchwire: rank 0 shm: sent ").complains("matchwire: rank 1 shm: sent ");
}

#[test]
fn bad_input_is_named() {
    matchwire(&["bench", "latncy"]).run().fails().complains("latncy").complains("latency");
    matchwire(&["conformance", "no-such-case"]).run().fails().complains("no-such-case");
    matchwire(&["run", "-n", "0", "true"]).run().fails().complains("'0'");
    matchwire(&["run", "-n", "2", "no-such-program"]).run().fails().complains("no-such-program");
    for command in [
        &["run", "-n", "2", "true"][..],
        &["mpirun", "true"],
        &["bench"],
        &["conformance"],
        &["info"],
    ] {
        matchwire(command).env("MATCHWIRE_BACKEND", "pigeon").run().fails().complains("\"pigeon\"");
        matchwire(command)
            .env("MATCHWIRE_STAST", "1")
            .run()
            .fails()
            .complains("MATCHWIRE_STAST")
            .complains("MATCHWIRE_STATS");
    }
}

#[test]
fn mpirun_fails_rather_than_run_without_matchwire() {
    let folder = tempfile::tempdir().unwrap();
    let path = format!("PATH={}", folder.path().display());
    let mpirun = || limited("env").args([&path, MATCHWIRE, "mpirun", "-n", "2", "program"]).run();
    mpirun().fails().complains("there is no mpirun on PATH");

    let other = folder.path().join("mpirun");
    fs::write(&other, "#!/bin/sh\necho 'HYDRA build details:'\n").unwrap();
    fs::set_permissions(&other, fs::Permissions::from_mode(0o755)).unwrap();
    mpirun().fails().complains("HYDRA").complains("supports Open MPI 4.1");
}

#[test]
fn info_and_the_manual_list_every_setting() {
    let ran = matchwire(&["info"]).env("MATCHWIRE_STATS", "yes").run();
    ran.exits(0)
        .prints("shm: available")
        .prints("mca_mtl_matchwire.so")
        .prints("MATCHWIRE_STATS=yes (default: no)");

    let manual = fs::read_to_string(root().join("docs/settings.md")).unwrap();
    let mut table = String::from("|---|---|---|\n");
    for setting in matchwire::settings::TABLE {
        ran.prints(setting.name);
        table += &format!("| `{}` | `{}` | {} |\n", setting.name, setting.default, setting.help);
    }
    assert!(
        manual.contains(&format!("{table}\n")),
        "docs/settings.md should have this table:\n{table}"
    );
}
