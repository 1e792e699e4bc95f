//! The tests that start outside the guest: they compile programs, or need a guest that is theirs alone.

use std::{env, thread};

use matchwire::mtl_core::{MatchBits, Mtl, Peer};
use matchwire::{JobShape, SendMode, Settings, open_endpoint};

use crate::support::{MATCHWIRE, Run, compile, limited};
use crate::{on_roce, run_with, windows_job};

#[test]
fn conforms_on_iwarp() {
    let script =
        format!("matchwire info; matchwire conformance; {}", windows_job("HAS_ATOMICS=no"));
    let ran =
        run_with(&["tests/rdma-vm", "--siw"], &script, &[env::current_exe().unwrap().as_ref()]);
    ran.prints("1 passed");
    ran.exits(0).prints("uses siw0 port 1, iWARP, through rdma_cm").prints(" passed, 0 failed\n");
}

#[test]
fn mpi_programs_run_on_both_components() {
    let script = r#"export MATCHWIRE_STATS=1
        for pml in matchwire cm; do for ranks in 2 4; do matchwire mpirun --oversubscribe -n $ranks --mca pml $pml "$1"; done; done
        matchwire mpirun --oversubscribe -n 2 "$2"
        matchwire mpirun --oversubscribe -n 2 "$3""#;
    let ran = on_roce(
        script,
        &["exchange", "point_to_point", "faults"]
            .map(|name| compile(name, &[]))
            .each_ref()
            .map(|it| it.as_ref()),
    );
    ran.exits(0).require(ran.stdout == "ok\n".repeat(6), "six jobs to pass");
    ran.require(ran.stderr.matches(" verbs: sent ").count() == 16, "every rank to use verbs");
}

#[test]
fn settings_choose_the_port_and_wrong_ones_are_named() {
    let script = "matchwire info
        MATCHWIRE_VERBS_DEVICE=RXE0 MATCHWIRE_VERBS_PORT=1 MATCHWIRE_VERBS_GID_INDEX=0 matchwire info
        for wrong in DEVICE=mlx9 PORT=2 GID_INDEX=9 GID_INDEX=x; do
            if env MATCHWIRE_VERBS_$wrong matchwire bench rate; then exit 1; fi
        done
        ip link set rdma0 down; sleep 1; matchwire info";
    let ran = run_with(&["tests/rdma-vm"], script, &[]);
    ran.exits(0)
        .prints("uses rxe0 port 1, RoCE, through rdma_cm at 192.0.2.1")
        .prints("GID 0 (fe80::")
        .prints("RoCE, by GID 0");
    ran.prints("pins 6144 KiB, and 12 KiB for each connected peer")
        .prints("rxe0 port 1: it is down");
    for cause in ["ask for mlx9", "ask for port 2", "it has no GID 9", "GID_INDEX is \"x\""] {
        ran.complains(cause);
    }
}

#[test]
fn with_no_device_the_error_says_so() {
    let script = r#"mount -t tmpfs none /sys/class && MATCHWIRE_BACKEND=verbs exec "$0" bench"#;
    let ran = limited("unshare")
        .args(["--map-root-user", "--mount", "--net", "sh", "-c", script, MATCHWIRE])
        .run();
    ran.fails().complains("cannot open the verbs back end: no RDMA");
}

/// The guest's interface takes packets for any address of its subnet, and drops them.
#[test]
fn a_host_that_never_answers_is_given_up_on() {
    if env::var_os("IN_THE_GUEST").is_none() {
        let script = r#"IN_THE_GUEST=1 MATCHWIRE_VERBS_CONNECT_TIMEOUT=2 "$1" --exact "$2""#;
        let (program, test) = (env::current_exe().unwrap(), thread::current());
        let ran = run_with(
            &["tests/rdma-vm"],
            script,
            &[program.as_ref(), test.name().unwrap().as_ref()],
        );
        ran.exits(0).prints("1 passed");
        return;
    }
    let open = || {
        open_endpoint(&Settings::from_env().unwrap(), JobShape { size: 2, spans_hosts: true })
            .unwrap()
    };
    let (mut endpoint, mut address) = (open(), open().address());
    let ip = address.windows(6).position(|it| it == [255, 255, 192, 0, 2, 1]).unwrap();
    address[ip + 5] = 9;
    endpoint.add_procs(&[(Peer(1), &address)]).unwrap();
    let sent = endpoint.send(
        Peer(1),
        MatchBits::default(),
        vec![1].into(),
        SendMode::Standard,
        &mut |_| (),
    );
    assert_eq!(sent.unwrap_err().to_string(), "rank 1 is gone: its host has not answered for 2s");
}
