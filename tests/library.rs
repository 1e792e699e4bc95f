//! The `matchwire` library between real processes.
//!
//! Each test starts its own program again under `matchwire run`, where it runs as one rank.

use std::fs::File;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, iter, mem, process, thread};

use matchwire::datatype::Layout;
use matchwire::mtl_core::{Error as Transport, MatchBits};
use matchwire::raw::Request;
use matchwire::{
    ANY_SOURCE, ANY_TAG, Context, Envelope, Error, Job, LaidOut, Rank, Result, SendMode, Tag,
};

use crate::support::{Run, example, job, matchwire, numbers, root, wrapped_job};

/// Past the eager limit.
const LARGE: usize = 1 << 20;
const BRIEFLY: Duration = Duration::from_millis(20);

fn other(job: &Job<impl matchwire::Sharing>) -> Rank {
    Rank(job.rank().0 ^ 1)
}

fn meet(job: &Job) -> Result<()> {
    job.world().send(other(job), Tag(999), b"")?;
    job.world().recv(other(job), Tag(999), &mut [0_u8; 0]).map(drop)
}

fn all_to_all(job: &Job, bytes: usize) -> Result<()> {
    let mine = numbers(job.rank().0, bytes);
    let mut theirs = vec![vec![0; mine.len()]; job.size() as usize];
    job.world().scope(|scope| {
        for (rank, room) in (0..).map(Rank).zip(&mut theirs) {
            scope.recv(rank, Tag(0), room)?;
            scope.send(rank, Tag(0), &mine)?;
        }
        Ok(())
    })?;
    assert!((0..).zip(&theirs).all(|(rank, values)| *values == numbers(rank, bytes)));
    Ok(())
}

#[test]
fn the_ring_example_runs_and_is_short() {
    let source = root().join("crates/matchwire/examples/ring.rs");
    assert!(fs::read_to_string(source).unwrap().lines().count() <= 20);
    let ring = example("ring");
    assert!(ring.exists(), "tests/run builds {}", ring.display());
    matchwire(&["run", "-n", "5"])
        .arg(ring)
        .run()
        .exits(0)
        .prints("the counter came back after 5 hops");
}

#[test]
fn contexts_tags_and_probes_pick_the_message() {
    job(2, |job| {
        let (world, other) = (job.world(), other(&job));
        let last = world.with_context(Context(4095))?;
        last.send(other, Tag(i32::MAX), &[1.5_f64])?;
        world.send(other, Tag(5), &[1_u16, 2, 3])?;

        let envelope = Envelope { source: other, tag: Tag(5), bytes: 6 };
        assert_eq!(world.probe(ANY_SOURCE, ANY_TAG)?, envelope);
        assert_eq!(world.try_probe(other, Tag(i32::MAX))?, None);
        assert!(matches!(
            world.recv_vec::<u32>(other, ANY_TAG),
            Err(Error::PartialElement { len: 6, element: 4 })
        ));
        assert_eq!(world.recv_vec::<u16>(other, ANY_TAG)?, (envelope, vec![1, 2, 3]));
        assert_eq!(last.recv_vec::<f64>(ANY_SOURCE, ANY_TAG)?.1, [1.5]);
        Ok(())
    });
}

#[test]
fn bad_input_is_named_and_loses_nothing() {
    job(2, |job| {
        let (world, other) = (job.world(), other(&job));
        world.send(other, Tag(1), b"kept")?;
        let plan = Arc::new(Layout::vector(2, 1, 4, &Layout::of::<u8>()).unwrap().compile());
        for (error, wanted) in [
            (world.send(Rank(2), Tag(1), b"").err(), "rank 2 is out of range"),
            (world.recv(Rank(70_000), Tag(1), &mut [0_u8; 4]).err(), "rank 70000 is out of range"),
            (world.send(other, Tag(-1), b"").err(), "tag -1 is out of range"),
            (world.recv(other, Tag(-2), &mut [0_u8; 4]).err(), "tag -2 is out of range"),
            (world.with_context(Context(4096)).err(), "context 4096 is out of range"),
            (LaidOut::new(&[0_u8; 4], &plan, 1).err(), "do not fit in a buffer of 4 bytes"),
        ] {
            assert!(
                error.as_ref().is_some_and(|error| error.to_string().contains(wanted)),
                "{error:?}"
            );
        }
        assert_eq!(world.recv_vec::<u8>(ANY_SOURCE, ANY_TAG)?.1, b"kept");
        meet(&job)
    });
}

#[test]
fn a_timeout_loses_no_message() {
    job(2, |job| {
        let (world, other) = (job.world(), other(&job));
        let hasty = world.with_timeout(BRIEFLY);
        assert!(matches!(hasty.recv(other, Tag(3), &mut [0_u8]), Err(Error::RecvTimeout(BRIEFLY))));
        assert!(matches!(hasty.probe(other, Tag(3)), Err(Error::RecvTimeout(_))));
        let mut data = numbers(7, LARGE);
        assert!(matches!(hasty.send(other, Tag(1), &data), Err(Error::SendTimeout(_))));
        assert!(matches!(
            hasty.with_mode(SendMode::Synchronous).send(other, Tag(2), b"x"),
            Err(Error::SendTimeout(_))
        ));
        data.fill(0);

        meet(&job)?;
        world.send(other, Tag(3), b"late")?;
        assert_eq!(world.recv_vec::<u32>(other, Tag(1))?.1, numbers(7, LARGE));
        assert_eq!(world.recv_vec::<u8>(other, Tag(2))?.1, b"x");
        assert_eq!(world.recv_vec::<u8>(other, Tag(3))?.1, b"late");
        meet(&job)
    });
}

#[test]
fn a_panic_or_a_forgotten_request_leaves_no_buffer_in_flight() {
    job(2, |job| {
        let (world, other) = (job.world(), other(&job));
        let (mut data, mut room) = (numbers(1, LARGE), [0_u8]);
        let unwound = panic::catch_unwind(AssertUnwindSafe(|| {
            world.scope::<()>(|scope| {
                let _ = mem::ManuallyDrop::new(scope.send(other, Tag(1), &data)?);
                let _ = mem::ManuallyDrop::new(scope.recv(other, Tag(2), &mut room)?);
                panic::resume_unwind(Box::new(()))
            })
        }));
        assert!(unwound.is_err());
        data.fill(0);

        meet(&job)?;
        world.send(other, Tag(2), b"x")?;
        assert_eq!(world.recv_vec::<u8>(other, Tag(2))?.1, b"x");
        assert_eq!(world.recv_vec::<u32>(other, Tag(1))?.1, numbers(1, LARGE));
        assert_eq!(room, [0]);
        meet(&job)
    });
}

#[test]
fn requests_can_be_tested_cancelled_and_waited_for() {
    job(2, |job| {
        let other = other(&job);
        let (data, mut room, mut short) = (numbers(2, LARGE), vec![0_u32; LARGE / 4], [0_u8; 2]);
        job.world().scope(|scope| {
            let unwanted = scope.recv(other, Tag(9), &mut room)?;
            assert!(!unwanted.test());
            let (nothing, room) = unwanted.cancel()?;
            assert_eq!(nothing, None);

            let (sending, receiving) =
                (scope.send(other, Tag(1), &data)?, scope.recv(other, ANY_TAG, room)?);
            while !receiving.test() {}
            let (envelope, room) = receiving.wait()?;
            assert_eq!((envelope.bytes, &*room), (LARGE, &data));
            sending.wait()
        })?;

        job.world().send(other, Tag(2), b"long")?;
        let unattended = job.world().scope(|scope| scope.recv(other, Tag(2), &mut short).map(drop));
        assert!(matches!(
            unattended,
            Err(Error::Transport(Transport::Truncated { capacity: 2, .. }))
        ));
        assert_eq!(&short, b"lo");
        Ok(())
    });
}

#[test]
fn threads_block_in_receives_while_others_send() {
    job(2, |job| {
        let job = job.share();
        let (world, other) = (job.world(), other(&job));
        let bytes = |round: u32| if round.is_multiple_of(50) { LARGE } else { 64 };
        thread::scope(|threads| {
            for tag in (0..3).map(Tag) {
                threads.spawn(move || {
                    for round in 0..300 {
                        assert_eq!(
                            world.recv_vec::<u32>(other, tag).unwrap().1,
                            numbers(round, bytes(round))
                        );
                    }
                });
                threads.spawn(move || {
                    (0..300).for_each(|round| {
                        world.send(other, tag, &numbers(round, bytes(round))).unwrap()
                    })
                });
            }
        });
        Ok(())
    });
}

/// More peers than stay hot, and than get wide rings.
#[test]
fn forty_ranks_on_one_core_all_talk_to_all() {
    wrapped_job(&["taskset", "-c", "0"], 40, |job| {
        [8, 200_000, 8].into_iter().try_for_each(|bytes| all_to_all(&job, bytes))
    });
}

#[test]
fn no_dev_shm_and_no_temporary_folder_are_needed() {
    let script = r#"mount -t tmpfs -o ro none /dev/shm && TMPDIR=/nonexistent exec "$@""#;
    wrapped_job(&["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"], 2, |job| {
        all_to_all(&job, LARGE)
    });
}

#[test]
fn cross_memory_attach_is_not_needed() {
    job(2, |job| {
        let step = |code: u32, skip_if_equal, k| libc::sock_filter {
            code: code as u16,
            jt: skip_if_equal,
            jf: 0,
            k,
        };
        let mut filter = [
            step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
            step(libc::BPF_JMP | libc::BPF_JEQ, 2, libc::SYS_process_vm_readv as u32),
            step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_process_vm_writev as u32),
            step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
            step(libc::BPF_RET, 0, libc::SECCOMP_RET_KILL_PROCESS),
        ];
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        // SAFETY: the program is valid, and only narrows what this thread may do.
        unsafe {
            assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
            assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
        }
        all_to_all(&job, 16 * LARGE)
    });
}

#[test]
fn a_program_that_has_used_up_its_descriptors_still_meets_new_peers() {
    wrapped_job(&["prlimit", "--nofile=100"], 3, |job| {
        let hoard: Vec<_> = iter::from_fn(|| File::open("/dev/null").ok()).collect();
        assert!(hoard.len() < 100);
        all_to_all(&job, LARGE)
    });
}

#[test]
fn a_dead_peer_is_named_even_if_its_forked_child_lives() {
    job(3, |job| {
        let world = job.world();
        if job.rank() == Rank(2) {
            world.send(Rank(0), Tag(0), b"last words")?;
            // SAFETY: the child only sleeps, until the launcher ends it.
            if unsafe { libc::fork() } == 0 {
                loop {
                    thread::sleep(Duration::MAX);
                }
            }
            process::exit(0);
        }
        let error = world.recv(Rank(2), Tag(1), &mut [0_u8]).unwrap_err();
        assert!(error.to_string().starts_with("rank 2 is gone"), "{error}");
        assert!(matches!(
            world.send(Rank(2), Tag(0), b""),
            Err(Error::Transport(Transport::PeerLost { .. }))
        ));
        if job.rank() == Rank(0) {
            assert_eq!(world.recv_vec::<u8>(Rank(2), Tag(0))?.1, b"last words");
        }
        meet(&job)
    });
}

#[test]
fn leaving_frees_every_mapping_and_descriptor() {
    let held = || {
        let rings =
            fs::read_to_string("/proc/self/maps").unwrap().matches("memfd:matchwire").count();
        let files = fs::read_dir("/proc/self/fd").unwrap();
        (rings, Vec::from_iter(files.filter_map(|file| fs::read_link(file.ok()?.path()).ok())))
    };
    let before = held();
    job(2, |job| {
        all_to_all(&job, LARGE)?;
        assert!(held().0 > 0);
        drop(job);
        assert_eq!(held(), before);
        Ok(())
    });
}

#[test]
fn a_raw_handle_names_only_a_raw_request_that_is_in_flight() {
    job(1, |job| {
        let (job, mut room) = (job.share(), [0_u8; 1]);
        let (raw, bits) = (job.raw(), MatchBits::new(9)?);
        let send = || raw.start_send(Rank(0), bits, vec![1].into(), SendMode::Synchronous);
        let real = send()?;
        job.world().scope(|scope| {
            let receiving = scope.recv(Rank(0), Tag(1), &mut room)?;
            // Every slot and serial number near the real handle's.
            for guess in (1..1024).map(|it| Request(real.0 ^ it & 3 ^ it >> 2 << 32)) {
                assert!(matches!(raw.cancel(guess), Err(Error::UnknownRequest(_))));
            }
            receiving.cancel().map(drop)
        })?;
        thread::scope(|threads| {
            let waiter = threads.spawn(|| raw.finish(real));
            thread::sleep(Duration::from_millis(20));
            assert_eq!(raw.cancel(real)?, None);
            assert!(matches!(waiter.join().unwrap(), Err(Error::UnknownRequest(_))));
            job.world().recv(Rank(0), Tag(9), &mut room).map(drop)
        })
    });
}
