//! The tests that need only a device, whether it is the host's or a guest's.

mod failure;
mod registration;

use std::{env, ptr};

use matchwire::mtl_core::Mtl;
use matchwire::{ANY_SOURCE, Backend, JobShape, Rank, Settings, Tag, open_endpoint};

use crate::support::waiting::sleep_for_a_second;
use crate::{LARGE, job, on_roce, pass, windows, windows_job};

#[test]
fn conforms_on_roce() {
    let script = "matchwire conformance && matchwire conformance -n 9 every_algorithm";
    on_roce(script, &[]).exits(0).prints(" passed, 0 failed\n");
}

#[test]
fn conforms_when_connecting_by_gid() {
    let script = "MATCHWIRE_VERBS_CONNECT=gid MATCHWIRE_VERBS_CONNECT_TIMEOUT=3 MATCHWIRE_VERBS_DEAD_HOST_TIMEOUT=4 matchwire conformance";
    on_roce(script, &[]).exits(0).prints(" passed, 0 failed\n");
}

fn some_windows_have_no_atomics_and_some_cannot_be_opened() {
    static READ_ONLY: [u8; LARGE] = [7; _];
    let mut words = [0_u64; 2];
    let start = words.as_mut_ptr().cast::<u8>();
    let has_atomics = |backends: &[Backend], start: *mut u8, len| {
        let mut settings = Settings::from_env().unwrap();
        settings.backends = backends.to_vec();
        let mut endpoint =
            open_endpoint(&settings, JobShape { size: 1, spans_hosts: false }).unwrap();
        // SAFETY: the memory outlives the endpoint, which has no peer to write to it.
        unsafe { endpoint.open_window(ptr::slice_from_raw_parts_mut(start, len)) }
            .map(|it| it.has_atomics)
    };
    assert_eq!(has_atomics(&[Backend::Shm, Backend::Verbs], start, 16), Some(false));
    assert_eq!(has_atomics(&[Backend::Verbs, Backend::Tcp], start, 16), Some(false));
    assert_eq!(has_atomics(&[Backend::Verbs], READ_ONLY.as_ptr().cast_mut(), LARGE), None);
}

#[test]
fn windows_are_reached_by_the_card() {
    if matchwire_launch::is_launched() {
        if env::var("MATCHWIRE_RANK").unwrap() == "0" {
            some_windows_have_no_atomics_and_some_cannot_be_opened();
        }
        return windows::exercise(env::var("HAS_ATOMICS").unwrap() == "yes", true);
    }
    let jobs = ["HAS_ATOMICS=yes", "HAS_ATOMICS=yes MATCHWIRE_VERBS_CONNECT=gid"].map(windows_job);
    let ran = on_roce(&jobs.join("\n"), &[env::current_exe().unwrap().as_ref()]);
    ran.exits(0).require(ran.stdout.matches("1 passed").count() == 6, "every rank to pass");
}

/// A host is known by its boot id, so ranks that see different ones are on different hosts.
#[test]
fn hosts_are_joined_by_verbs_and_ranks_on_one_by_shared_memory() {
    let script = r#"export MATCHWIRE_STATS=1; unset MATCHWIRE_BACKEND
        id=/proc/sys/kernel/random/boot_id; other=$(mktemp); cat /proc/sys/kernel/random/uuid >"$other"
        matchwire run -n 4 unshare --mount sh -c \
            '[ $MATCHWIRE_RANK -lt 2 ] || mount --bind "$0" "$1"; exec matchwire conformance order_' "$other" $id
        matchwire run -n 3 bash -c 'lists=(shm,verbs,tcp verbs,tcp tcp)
            MATCHWIRE_BACKEND=${lists[MATCHWIRE_RANK]} exec matchwire conformance order_' 2>&1"#;
    let ran = on_roce(script, &[]);
    ran.exits(0)
        .require(ran.stdout.matches("3 passed, 0 failed").count() == 2, "both jobs to pass");
    let count = |text| ran.stderr.matches(text).count();
    ran.require(
        [" shm: sent", " verbs: sent", " tcp: sent"].map(count) == [4, 4, 0],
        "shm and verbs",
    );
    ran.prints("rank 0 shm: sent").prints("rank 0 verbs: sent").prints("rank 0 tcp: sent");
}

#[test]
fn a_message_longer_than_the_device_takes_is_split() {
    job("", |job| pass(job, &mut vec![0; (17 << 20) / 4], 1));
}

#[test]
fn sends_to_oneself_do_not_starve_a_peer() {
    job("", |job| {
        let world = job.world();
        if job.rank() == Rank(1) {
            return (0..1000).try_for_each(|_| world.send(Rank(0), Tag(0), b""));
        }
        let mut remote = 0;
        while remote < 1000 {
            world.send(Rank(0), Tag(0), b"")?;
            remote += world.recv(ANY_SOURCE, Tag(0), &mut [0_u8; 0])?.source.0;
        }
        Ok(())
    });
}

#[test]
fn an_idle_rank_is_seldom_woken() {
    job("", sleep_for_a_second);
}
