//! Ranks of the library that are stopped, hung, asleep or spied on.

use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{env, fs, thread};

use matchwire::collectives::{Collective, Op, Owned};
use matchwire::one_sided::{Descriptor, Filter, Ids};
use matchwire::{ANY_TAG, Job, Rank, Result, SendMode, Tag};

use crate::support::waiting::{
    report_of_hung, sleep_for_a_second, sleep_until, wait_for_stopped_ranks,
};
use crate::support::{Run, example, job, matchwire, numbers, wrapped_job};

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

/// Each rank waits for a message that the other sends with another tag. They are behind a shell, which
/// the signal reaches too.
#[test]
fn a_signal_to_the_launcher_has_each_rank_say_what_it_waits_for() {
    if matchwire_launch::is_launched() {
        let job = matchwire::join().unwrap();
        let (world, other, mut room) = (job.world(), Rank(job.rank().0 ^ 1), [0_u8; 5]);
        world.send(other, Tag(1), b"abc").unwrap();
        world.probe(other, Tag(1)).unwrap();
        let hung = world.scope(|scope| {
            let receiving = scope.recv(other, Tag(2), &mut room)?;
            println!("hung");
            receiving.wait().map(drop)
        });
        return drop(hung);
    }
    let (program, test) = (env::current_exe().unwrap(), thread::current());
    let mut job = matchwire(&["run", "-n", "2", "sh", "-c", r#""$@"; true"#, "sh"]);
    job.arg(program).args(["--exact", test.name().unwrap(), "--nocapture"]);
    let report = report_of_hung(job, 6);
    for line in [
        "rank 0 waits for a message from rank 1 (context 0, tag 2, bits 0x100000002, up to 5 bytes)",
        "rank 1 has no receive for a message from rank 0 (context 0, tag 1, bits 0x1, 3 bytes)",
    ] {
        assert!(report.contains(line), "{report}");
    }
}

#[test]
fn a_programs_own_handler_keeps_its_signal() {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    extern "C" fn handler(_: i32) {
        HAS_RUN.store(true, Relaxed);
    }
    // SAFETY: the handler only stores to an atomic.
    unsafe { libc::signal(libc::SIGURG, handler as extern "C" fn(i32) as usize) };
    job(1, |_| {
        // SAFETY: the signal is handled.
        unsafe { libc::raise(libc::SIGURG) };
        assert!(HAS_RUN.load(Relaxed));
        Ok(())
    });
}

/// A lost wake-up hangs on TCP. On shared memory it costs a second, and a model checks the ring.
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
    job_on_each_back_end(2, |job| sleep_for_a_second(&job));
}

#[test]
fn collectives_exchanges_and_puts_move_while_ranks_sleep() {
    job_on_each_back_end(3, |job| {
        let (all, rma, me) = (job.group_of_all()?, job.one_sided(), u64::from(job.rank().0));
        let [next, previous] = [1, 2].map(|ahead| Rank((job.rank().0 + ahead) % 3));
        for len in [1, 5000, 300_000] {
            let sum =
                all.start(&Collective::allreduce(Op::Sum), Owned::in_place(vec![me; len]), None);
            sleep_until(&job, || sum.test())?;
            assert!(sum.wait()?.output == vec![3; len]);

            let indices =
                |rank: Rank| Vec::from_iter((0..len as u64).map(|at| 3 * at + u64::from(rank.0)));
            let (held, wanted, mut values) = (indices(job.rank()), indices(next), vec![0; len]);
            let mut exchanger = all.map(&held[..], &wanted[..])?.exchanger::<u64>()?;
            let exchange = exchanger.begin(&held, &mut values)?;
            sleep_until(&job, || exchange.test())?;
            exchange.end()?;

            rma.register(&mut values, |region| {
                job.world().send(previous, Tag(0), &[region.descriptor()])?;
                let theirs = job.world().recv_vec::<Descriptor>(next, Tag(0))?.1[0];
                rma.put(&held, theirs.at(0), Ids::remote(1))?;
                sleep_until(&job, || rma.probe(Filter::REMOTE).is_some())?;
                all.barrier()
            })?;
            assert!(values == indices(previous));
        }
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
