//! Jobs over TCP, across hosts, and with many ranks. The hosts are network namespaces.

#[path = "../mtl-tcp/tests/support/hosts.rs"]
mod namespaces;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use matchwire::{Rank, Tag};
use namespaces::Host;

use crate::support::{MATCHWIRE, OpenMpi, Ran, Run, compile, example, limited, matchwire};
use tempfile::TempDir;

/// Two hosts on one wire. The test's thread is left on the first.
struct Cluster {
    hosts: [Host; 2],
    folder: TempDir,
}

impl Cluster {
    fn new() -> Self {
        let hosts = [Host::new(), Host::new()];
        hosts[0].wire(&hosts[1], "wire0", ["10.77.0.1/24", "10.77.0.2/24"]);
        hosts[0].enter();
        // As ssh would, it runs the command elsewhere, with next to none of our environment.
        let (folder, second) = (tempfile::tempdir().unwrap(), hosts[1].path());
        let agent = format!(
            "#!/bin/sh\nshift\nexec env -i PATH=\"$PATH\" HOME=\"$HOME\" nsenter --net={second} unshare --uts \
             sh -c \"hostname second; $*\"\n"
        );
        fs::write(folder.path().join("agent"), agent).unwrap();
        fs::set_permissions(folder.path().join("agent"), Permissions::from_mode(0o755)).unwrap();
        Self { hosts, folder }
    }

    /// A script that starts the ranks of a job, which meet on the first host.
    fn rendezvous(&self, size: u32, script: &str) -> Command {
        let mut launcher = limited("sh");
        launcher.args(["-c", script]).env("MATCHWIRE_SIZE", size.to_string()).envs([
            ("MATCHWIRE_RENDEZVOUS", "10.77.0.1:29000"),
            ("MATCHWIRE_SECRET", "a secret of this test alone"),
            ("MATCHWIRE_STATS", "1"),
        ]);
        launcher
    }

    /// Adds the options that make `mpirun` put two ranks on each host.
    fn spread(&self, mut mpirun: Command) -> Command {
        mpirun.args([
            "--host",
            "10.77.0.1:2,10.77.0.2:2",
            "--bind-to",
            "none",
            "--mca",
            "plm_rsh_agent",
        ]);
        mpirun.arg(self.folder.path().join("agent")).env("MATCHWIRE_STATS", "1");
        mpirun
    }
}

#[track_caller]
fn require_traffic(ran: &Ran, ranks: u32, backends: &[&str]) {
    let is_busy = |line: &&str| line.contains(": sent ") && !line.contains(": sent 0 ");
    let mut found: Vec<_> =
        ran.stderr.lines().filter(is_busy).filter_map(|it| it.split(": ").nth(1)).collect();
    found.sort_unstable();
    let wanted =
        (0..ranks).flat_map(|rank| backends.iter().map(move |it| format!("rank {rank} {it}")));
    ran.require(wanted.eq(found), &format!("each rank to send on {backends:?}"));
}

#[test]
fn conforms_over_tcp() {
    let ran = matchwire(&["conformance"])
        .envs([("MATCHWIRE_BACKEND", "tcp"), ("MATCHWIRE_STATS", "1")])
        .run();
    require_traffic(ran.exits(0).prints(" passed, 0 failed\n"), 4, &["tcp"]);
}

#[test]
fn conforms_on_two_hosts_under_mpirun() {
    let cluster = Cluster::new();
    let ran = cluster
        .spread(limited("mpirun"))
        .args(["-x", "MATCHWIRE_STATS", MATCHWIRE, "conformance"])
        .run();
    require_traffic(ran.exits(0).prints(" passed, 0 failed\n"), 4, &["shm", "tcp"]);
}

#[test]
fn a_rank_that_leaves_pmix_early_is_named_on_other_hosts() {
    if matchwire_launch::is_launched() {
        let mut bootstrap = matchwire_launch::from_environment(Duration::from_secs(60)).unwrap();
        bootstrap.barrier().unwrap();
        // The first on its host, so that the rank before it is on the other.
        if bootstrap.rank() != 2 {
            println!("{}", bootstrap.barrier().unwrap_err());
        }
        return;
    }
    let (cluster, test) = (Cluster::new(), thread::current());
    for version in OpenMpi::BOTH {
        let mut mpirun = cluster.spread(version.chosen_for(limited("mpirun")));
        mpirun.arg(env::current_exe().unwrap()).args([
            "--exact",
            test.name().unwrap(),
            "--nocapture",
        ]);
        let ran = mpirun.run();
        ran.require(ran.stdout.matches("rank 2 exited while").count() == 3, "three errors");
    }
}

#[test]
fn mpi_programs_span_hosts_and_take_the_settings_along() {
    let (cluster, program) = (Cluster::new(), compile("exchange", &[]));
    for (pml, backend, used) in [
        ("matchwire", "auto", &["shm", "tcp"][..]),
        ("cm", "auto", &["shm", "tcp"]),
        ("matchwire", "tcp", &["tcp"]),
    ] {
        let mut mpirun = cluster.spread(matchwire(&["mpirun", "--mca", "pml", pml]));
        let ran = mpirun.env("MATCHWIRE_BACKEND", backend).arg(&program).run();
        require_traffic(ran.exits(0).prints("ok\n"), 4, used);
    }
    let ran =
        cluster.spread(matchwire(&["mpirun"])).env("MATCHWIRE_BACKEND", "shm").arg(&program).run();
    ran.fails().complains("it is on another host").complains("this process offers shm");
}

#[test]
fn an_mpi_job_ends_when_a_host_drops_off_the_network() {
    let cluster = Cluster::new();
    let mut mpirun = cluster.spread(matchwire(&["mpirun", "-n", "2", "--map-by", "node"]));
    let ran = mpirun
        .env("MATCHWIRE_TCP_DEAD_HOST_TIMEOUT", "2")
        .arg(compile("faults", &[]))
        .arg("drop")
        .run();
    ran.fails().complains("matchwire: rank 1 is gone: its host has not answered for 2s");
}

/// The parents think that they have one host, and so listen to no other until they meet it.
#[test]
fn a_job_on_one_host_can_spawn_onto_another() {
    let cluster = Cluster::new();
    let ran = cluster
        .spread(matchwire(&["mpirun", "-n", "2", "--oversubscribe"]))
        .arg(compile("spawn", &[]))
        .run();
    ran.exits(0).prints("ok\n").complains(" tcp: sent ");
}

#[test]
fn containers_with_one_hostname_are_two_hosts() {
    let cluster = Cluster::new();
    let script = r#"for rank in 0 1 2 3; do
            MATCHWIRE_RANK=$rank nsenter --net="$1" "$0" & set -- "$2" "$1" "$3 $!"
        done; for job in $3; do wait "$job" || exit; done"#;
    let mut launcher = cluster.rendezvous(4, script);
    launcher.arg(example("ring")).args(cluster.hosts.each_ref().map(Host::path));
    require_traffic(launcher.run().exits(0).prints("after 4 hops"), 4, &["tcp"]);
}

/// As in a Kubernetes pod. Process ids mean nothing between them, and memory can still be shared.
#[test]
fn containers_on_one_network_share_memory() {
    let mut job =
        matchwire(&["run", "-n", "3", "unshare", "--pid", "--fork", "--mount-proc", MATCHWIRE]);
    let ran = job.args(["conformance", "one_sided::puts"]).env("MATCHWIRE_STATS", "1").run();
    require_traffic(ran.exits(0).prints("1 passed, 0 failed"), 3, &["shm"]);
}

#[test]
fn roots_that_are_different_users_talk_by_tcp() {
    // The other user cannot reach the build folder.
    let (cluster, folder) = (Cluster::new(), tempfile::tempdir().unwrap());
    fs::set_permissions(folder.path(), Permissions::from_mode(0o755)).unwrap();
    fs::copy(example("ring"), folder.path().join("ring")).unwrap();
    let script = r#"MATCHWIRE_RANK=1 setpriv --reuid 65534 --regid 65534 --clear-groups unshare --map-root-user "$0" &
        MATCHWIRE_RANK=0 "$0" && wait $!"#;
    let ran = cluster.rendezvous(2, script).arg(folder.path().join("ring")).run();
    require_traffic(ran.exits(0).prints("after 2 hops"), 2, &["tcp"]);
}

/// Debian gives a host's own name a loopback address, where other hosts would never find it.
#[test]
fn a_rendezvous_at_a_host_name_is_open_to_other_hosts() {
    let cluster = Cluster::new();
    let script = r#"export MATCHWIRE_RENDEZVOUS=first:29000
        rank='echo "$1 first" >"$2"; mount --bind "$2" /etc/hosts; exec "$0"'
        MATCHWIRE_RANK=1 nsenter --net="$2" unshare --mount sh -c "$rank" "$0" 10.77.0.1 "$1/theirs" &
        MATCHWIRE_RANK=0 unshare --mount sh -c "$rank" "$0" 127.0.1.1 "$1/ours" && wait $!"#;
    let mut job = cluster.rendezvous(2, script);
    job.arg(example("ring")).arg(cluster.folder.path()).arg(cluster.hosts[1].path());
    job.run().exits(0).prints("after 2 hops");
}

#[test]
fn settings_for_a_back_end_that_cannot_work_are_errors() {
    let ran = limited(example("ring")).env("MATCHWIRE_TCP_INCLUDE", "nosuch0").run();
    ran.fails().complains("nosuch0 matches none of this host's addresses");
}

#[test]
fn a_job_on_one_host_listens_only_on_loopback() {
    if matchwire_launch::is_launched() {
        let job = matchwire::join().unwrap();
        let other = Rank(job.rank().0 ^ 1);
        let meet = || {
            job.world().send(other, Tag(0), &[0_u8]).unwrap();
            job.world().recv(other, Tag(0), &mut [0_u8]).unwrap();
        };
        meet();
        assert!(
            Command::new("ss")
                .args(["-H", "--listening", "--tcp", "--udp", "--numeric"])
                .status()
                .unwrap()
                .success()
        );
        return meet();
    }
    let _cluster = Cluster::new();
    for backend in ["auto", "tcp"] {
        let mut job = matchwire(&["run", "-n", "2"]);
        job.arg(std::env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap()]);
        let ran = job.env("MATCHWIRE_BACKEND", backend).run();
        let sockets: Vec<_> =
            ran.exits(0).stdout.lines().filter(|line| line.contains(":*")).collect();
        ran.require(
            sockets.len() == 4 && sockets.iter().all(|it| it.contains(" 127.0.0.1:")),
            "loopback alone",
        );
    }
}

#[test]
fn two_hundred_and_fifty_six_ranks_talk_to_all_and_stay_small() {
    let ran = matchwire(&["run", "-n", "256"]).arg(example("scale")).run();
    let line = ran.exits(0).stdout.lines().find_map(|line| line.split_once("two neighbours: "));
    let kibibytes: u32 = line.unwrap().1.trim_end_matches(" KiB").parse().unwrap();
    ran.require(kibibytes < 4096, "under 4 MiB");
}
