//! Ranks of the library that are stopped, hung, asleep or spied on.

mod support;

use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};

use matchwire::{ANY_TAG, Error, Job, Rank, Result, SendMode, Tag};
use rustix::event::{PollFd, PollFlags, poll};
use support::{Run, example, job, launch, matchwire, numbers, wait_for_stopped_ranks, wrapped_job};

fn job_on_each_back_end(ranks: u32, body: impl Fn(Job) -> Result<()>) {
    let timeouts = ["MATCHWIRE_TCP_CONNECT_TIMEOUT=1", "MATCHWIRE_TCP_DEAD_HOST_TIMEOUT=2"];
    let jobs = if matchwire_launch::is_launched() { 1 } else { 2 };
    for backend in &["MATCHWIRE_BACKEND=shm", "MATCHWIRE_BACKEND=tcp"][..jobs] {
        wrapped_job(&["env", backend, timeouts[0], timeouts[1]], ranks, &body);
    }
}

#[test]
fn a_stopped_rank_is_not_dead() {
    job_on_each_back_end(3, |job| wait_for_stopped_ranks(&job));
}

/// Each rank waits for a message that the other sends with another tag. Rank 0 asks the launcher why.
#[test]
fn a_signal_to_the_launcher_has_each_rank_say_what_it_waits_for() {
    let Some(ran) = launch(&[], 2) else {
        let job = matchwire::join().unwrap();
        let (world, other) = (job.world(), Rank(job.rank().0 ^ 1));
        world.send(other, Tag(1), b"abc").unwrap();
        world.probe(other, Tag(1)).unwrap();
        world
            .scope(|scope| {
                let receiving = scope.recv(other, Tag(2), vec![0_u8; 5].leak())?;
                job.group_of_all()?.barrier()?;
                if job.rank() == Rank(0) {
                    Command::new("kill")
                        .args(["-USR2", &std::os::unix::process::parent_id().to_string()])
                        .status()
                        .unwrap();
                }
                let waited = world.with_timeout(Duration::from_secs(1)).probe(other, Tag(3));
                assert!(matches!(waited, Err(Error::RecvTimeout(_))));
                job.group_of_all()?.barrier()?;
                receiving.cancel().map(drop)
            })
            .unwrap();
        return;
    };
    for (rank, other) in [(0, 1), (1, 0)] {
        ran.exits(0)
            .complains(&format!("rank {rank} waits for a message from rank {other} (context 0, tag 2, up to 5 bytes)"))
            .complains(&format!("rank {rank} has no receive for a message from rank {other} (context 0, tag 1, 3 bytes)"));
    }
}

#[test]
fn a_programs_own_handler_keeps_its_signal() {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    extern "C" fn handler(_: i32) {
        HAS_RUN.store(true, Relaxed);
    }
    // SAFETY: the handler only stores to an atomic.
    unsafe { libc::signal(libc::SIGUSR2, handler as extern "C" fn(i32) as usize) };
    job(1, |_| {
        // SAFETY: the signal is handled.
        unsafe { libc::raise(libc::SIGUSR2) };
        assert!(HAS_RUN.load(Relaxed));
        Ok(())
    });
}

/// Waits as an event loop would, and returns how many turns that took.
fn sleep_until(job: &Job, mut is_done: impl FnMut() -> bool) -> Result<u32> {
    let (wake, mut turns) = (job.wake_fd()?, 0);
    while !is_done() {
        turns += 1;
        if job.may_sleep()? {
            poll(&mut [PollFd::new(&wake, PollFlags::IN)], None).unwrap();
        }
    }
    Ok(turns)
}

/// A lost wake-up costs a second or hangs, so a few in a thousand would pass the time limit.
#[test]
fn ranks_that_sleep_between_messages_miss_none() {
    job_on_each_back_end(2, |job| {
        let (world, other) = (job.world().with_mode(SendMode::Synchronous), Rank(job.rank().0 ^ 1));
        for round in 0..20_000 {
            let bytes = if round % 500 == 0 { 4 << 20 } else { 8 };
            let (data, mut room) = (numbers(round, bytes), vec![0_u32; bytes / 4]);
            world.scope(|scope| {
                let (receiving, sending) =
                    (scope.recv(other, ANY_TAG, &mut room)?, scope.send(other, Tag(0), &data)?);
                sleep_until(&job, || receiving.test() && sending.test())
            })?;
            assert!(room == data);
        }
        Ok(())
    });
}

#[test]
fn an_idle_rank_is_seldom_woken() {
    job(2, |job| {
        let world = job.world();
        job.group_of_all()?.barrier()?;
        if job.rank() == Rank(1) {
            thread::sleep(Duration::from_secs(1));
            return world.send(Rank(0), Tag(0), b"");
        }
        let turns = sleep_until(&job, || world.try_probe(Rank(1), Tag(0)).unwrap().is_some())?;
        assert!(turns < 30, "{turns} turns of the loop");
        Ok(())
    });
}

#[test]
fn the_tokio_example_runs_on_each_back_end() {
    for backend in ["shm", "tcp"] {
        let ran = matchwire(&["run", "-n", "3"])
            .env("MATCHWIRE_BACKEND", backend)
            .arg(example("event_loop"))
            .run();
        ran.exits(0).prints("rank 0 ran for ").prints("rank 2 ran for ");
    }
}

#[test]
fn another_user_cannot_read_a_ring() {
    job(2, |job| {
        job.group_of_all()?.barrier()?;
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let ring = maps.lines().find(|line| line.contains("memfd:matchwire")).unwrap();
        let path = format!("/proc/{}/map_files/{}", process::id(), ring.split(' ').next().unwrap());
        let can_read = |user| {
            Command::new("head").args(["-c1", &path]).uid(user).output().unwrap().status.success()
        };
        assert!(can_read(0) && !can_read(65534));
        job.group_of_all()?.barrier()
    });
}
