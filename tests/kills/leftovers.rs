//! What a kill leaves behind: files, processes and mapped memory.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{fs, iter, process, thread};

use matchwire::one_sided::{Change, Descriptor, Filter, Ids};
use matchwire::{Job, Rank, Result, Sharing, Tag};
use rustix::process::{Pid, Signal, getpid, getppid, kill_process};

use crate::support::{launch, launch_with};

fn die() -> ! {
    kill_process(getpid(), Signal::KILL).unwrap();
    unreachable!()
}

/// Rank 1 is killed, and the test's body has to pass on the others.
fn job_that_loses_rank_1(ranks: u32, body: impl FnOnce(Job) -> Result<()>) {
    let Some(ran) = launch_with(&[], &["--keep-going"], ranks) else {
        return body(matchwire::join().unwrap()).unwrap();
    };
    ran.exits(137).require(ran.stdout.matches("1 passed").count() + 1 == ranks as usize, "passes");
}

fn share(job: &Job<impl Sharing>, owner: u32, mine: Descriptor) -> Result<Descriptor> {
    let mut descriptor = [mine];
    job.group_of_all()?.broadcast(owner, &mut descriptor).map(|()| descriptor[0])
}

/// The bytes that this process's allocations take up, whoever has touched them.
fn arena_bytes() -> u64 {
    let files = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let is_ours = |file: &_| {
        fs::read_link(file)
            .is_ok_and(|name| name.to_string_lossy().starts_with("/memfd:matchwire-"))
    };
    512 * files.filter(is_ours).map(|file| fs::metadata(file).unwrap().blocks()).sum::<u64>()
}

/// A job with a `/dev/shm` and a temporary folder of its own, which are listed after it.
fn check_that_nothing_is_left(kill: fn()) {
    let script = r#"mount -t tmpfs none /dev/shm && mkdir /dev/shm/tmp && TMPDIR=/dev/shm/tmp "$@"
        echo "ended with $?, leaving" $(find /dev/shm)"#;
    let Some(ran) = launch(&["unshare", "--mount", "sh", "-c", script, "sh"], 3) else {
        let job = matchwire::join().unwrap();
        let region = job.one_sided().allocate(1 << 20).unwrap();
        let theirs = share(&job, 0, region.descriptor()).unwrap();
        job.one_sided().put(&[1_u8; 1 << 16], theirs.at(0), Ids::NONE).unwrap();
        job.group_of_all().unwrap().broadcast(1, &mut vec![0_u8; 1 << 20]).unwrap();
        let mut pids = [0; 3];
        job.group_of_all().unwrap().gather(1, &[process::id()], &mut pids).unwrap();
        if job.rank() == Rank(1) {
            // Straight to the test, as the launcher may not live to pass it on.
            let test = format!("/proc/{}/fd/2", getppid().unwrap().as_raw_nonzero());
            fs::write(test, format!("ranks: {} {} {}\n", pids[0], pids[1], pids[2])).unwrap();
            kill();
        }
        loop {
            thread::park();
        }
    };
    ran.prints("ended with 137, leaving /dev/shm /dev/shm/tmp\n");
    let pids = ran.stderr.lines().find_map(|line| line.strip_prefix("ranks: ")).expect(&ran.stderr);
    pids.split(' ').for_each(|pid| await_state(pid.parse().unwrap(), 'Z'));
}

/// Waits until the process is in a state, where `Z` also stands for gone.
fn await_state(pid: u32, state: char) {
    let is_there = |_| {
        thread::sleep(Duration::from_millis(10));
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or(") Z".into());
        stat.contains(&format!(") {state}"))
    };
    assert!((0..6000).any(is_there), "process {pid} never came to state {state}");
}

#[test]
fn a_killed_rank_leaves_no_file_or_process() {
    check_that_nothing_is_left(|| die());
}

#[test]
fn a_killed_launcher_leaves_no_file_or_process() {
    check_that_nothing_is_left(|| kill_process(getppid().unwrap(), Signal::KILL).unwrap());
}

#[test]
fn the_first_access_a_while_after_the_owners_death_fails() {
    job_that_loses_rank_1(2, |job| {
        let (rma, world) = (job.one_sided(), job.world());
        let region = rma.allocate(8)?;
        let theirs = share(&job, 1, region.descriptor())?;
        if job.rank() == Rank(1) {
            world.send(Rank(0), Tag(1), &[process::id()])?;
            rma.wait(Filter::REMOTE)?;
            // Its death is reported only after these.
            (0..50).try_for_each(|_| world.send(Rank(0), Tag(0), &[0_u8]))?;
            die();
        }
        let (_, pid) = world.recv_vec::<u32>(Rank(1), Tag(1))?;
        rma.put(&[1_u64], theirs.at(0), Ids::remote(0))?;
        await_state(pid[0], 'Z');
        thread::sleep(Duration::from_millis(400));
        for _ in 0..2 {
            let error = rma.put(&[1_u64], theirs.at(0), Ids::NONE).unwrap_err();
            assert!(error.to_string().starts_with("rank 1 is gone"), "{error}");
        }
        Ok(())
    });
}

#[test]
fn memory_outlives_the_thread_that_allocated_it_but_not_the_process() {
    job_that_loses_rank_1(2, |job| {
        let job = job.share();
        let rma = job.one_sided();
        let region = thread::scope(|threads| threads.spawn(|| rma.allocate(8)).join().unwrap())?;
        let theirs = share(&job, 1, region.descriptor())?;
        if job.rank() == Rank(1) {
            rma.wait(Filter::REMOTE)?;
            die();
        }
        for count in 0..300_u64 {
            assert_eq!(rma.fetch(Change::Add(1), theirs.at(0)).ok(), Some(count));
            thread::sleep(Duration::from_millis(1));
        }
        rma.notify(Rank(1), 0)?;
        let mut puts = iter::repeat_with(|| rma.put(&[1_u64], theirs.at(0), Ids::NONE));
        assert!(puts.find_map(Result::err).unwrap().to_string().starts_with("rank 1 is gone"));
        Ok(())
    });
}

/// One region goes while the victim lives, and one after its death. Rank 2 keeps a third in use.
#[test]
fn the_pages_that_a_killed_rank_had_mapped_are_freed() {
    const LEN: usize = 8 << 20;
    job_that_loses_rank_1(3, |job| {
        let (rma, world) = (job.one_sided(), job.world());
        let [before, after, used] = [(); 3].map(|()| rma.allocate(LEN).unwrap());
        for region in [&before, &after, &used] {
            let theirs = share(&job, 0, region.descriptor())?;
            rma.put(&vec![1_u8; LEN], theirs.at(0), Ids::NONE)?;
        }
        let mut pids = [0; 3];
        job.group_of_all()?.allgather(&[process::id()], &mut pids)?;
        if job.rank() != Rank(0) {
            rma.notify(Rank(0), 0)?;
            // It makes no call until rank 0 kills it, or lets it go on.
            kill_process(getpid(), Signal::STOP).unwrap();
            return world.recv(Rank(0), Tag(0), &mut [0_u8]).map(drop);
        }
        for rank in [1, 2] {
            rma.wait(Filter::REMOTE.with(Rank(rank)))?;
            await_state(pids[rank as usize], 'T');
        }
        let signal = |rank: usize, signal| {
            kill_process(Pid::from_raw(pids[rank] as i32).unwrap(), signal).unwrap()
        };
        drop(before);
        signal(1, Signal::KILL);
        assert!(world.probe(Rank(1), Tag(0)).is_err());
        while rma.probe(Filter::ANY).is_some() {}
        assert!(arena_bytes() >= 3 * LEN as u64, "rank 2 still has them mapped");

        signal(2, Signal::CONT);
        drop(after);
        while arena_bytes() > 3 * LEN as u64 / 2 {
            rma.probe(Filter::ANY);
        }
        assert_eq!(used.load::<u8>(LEN - 1)?, 1);
        world.send(Rank(2), Tag(0), &[0_u8])
    });
}
