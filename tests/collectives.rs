//! Collectives between real processes. A test of the library runs as each rank of a job.

use std::{mem, process, thread};

use matchwire::collectives::{
    Algorithm, Collective, Custom, Error as Failure, GroupOptions, Located, LongDouble, Op, Owned,
};
use matchwire::one_sided::Filter;
use matchwire::{Error, Rank, Result, Tag};

use crate::support::{Run, job, matchwire};

#[track_caller]
fn message<T>(result: Result<T>) -> String {
    result.err().expect("the call fails").to_string()
}

#[test]
fn nine_ranks_conform_on_shared_memory_and_tcp() {
    for backend in ["shm", "tcp"] {
        let mut command = matchwire(&["conformance", "-n", "9", "collectives"]);
        command.env("MATCHWIRE_BACKEND", backend).run().exits(0).prints("\n8 passed, 0 failed");
    }
}

#[test]
fn bench_times_each_collective_and_short_ones_allocate_nothing() {
    let ran = matchwire(&["bench", "collectives", "--json"]).run();
    let rows: Vec<serde_json::Value> = serde_json::from_str(&ran.exits(0).stdout).unwrap();
    ran.require(
        rows.len() == 20,
        "a barrier, three sizes of six collectives, and a persistent one",
    );
    for row in rows.iter().filter(|row| row["bytes"].as_u64().unwrap() <= 8) {
        ran.require(row["allocations"] == 0, &format!("no allocation in {}", row["name"]));
    }
}

#[test]
fn blocking_calls() {
    job(3, |job| {
        let (all, me) = (job.group_of_all()?, job.rank().0);
        all.barrier()?;
        let mut word = if me == 2 { *b"word" } else { [0; 4] };
        all.broadcast(2, &mut word)?;
        assert_eq!(&word, b"word");

        let (mut one, mut three) = ([9], [9; 3]);
        all.reduce(1, &[me + 2], &mut one, Op::Product)?;
        assert_eq!(one, if me == 1 { [24] } else { [9] });
        all.scan(&[me + 1], &mut one, Op::Sum)?;
        assert_eq!(one[0], [1, 3, 6][me as usize]);
        all.gather(0, &[me], &mut three)?;
        assert_eq!(three, if me == 0 { [0, 1, 2] } else { [9; 3] });
        all.allgather(&[2 * me], &mut three)?;
        assert_eq!(three, [0, 2, 4]);
        three = [me; 3];
        all.run_in_place(&Collective::allgather().by(Algorithm::Ring), &mut three)?;
        assert_eq!(three, [0, 1, 2]);

        let mut least = [Located::new(LongDouble::from([5.0, 2.5, 2.5][me as usize]), me as i32)];
        all.run_in_place(&Collective::allreduce(Op::MinLoc), &mut least)?;
        assert_eq!(least, [Located::new(2.5.into(), 1)]);
        Ok(())
    });
}

#[test]
fn a_subset_keeps_its_own_order_and_needs_nothing_from_the_rest() {
    job(4, |job| {
        let members = [3, 0, 2].map(Rank);
        if job.rank() == Rank(1) {
            assert!(message(job.group(&members)).contains("rank 1 cannot make a group"));
            return Ok(());
        }
        let append = Custom::new(|a: [u32; 2], b: [u32; 2]| [a[0] * b[1] + b[0], a[1] * b[1]]);
        let mut digits = [[0; 2]];
        job.group(&members)?.allreduce(&[[job.rank().0, 10]], &mut digits, &append)?;
        assert_eq!(digits, [[302, 1000]]);
        Ok(())
    });
}

#[test]
fn nonblocking_ones_advance_during_messages_and_outlive_their_handles() {
    job(2, |job| {
        let (all, sum) = (job.group_of_all()?, Collective::allreduce(Op::Sum));
        let long = || Owned::in_place(vec![1_u64; 200_000]);
        drop(all.start(&sum, long(), Some(1)));
        mem::forget(all.start(&sum, long(), Some(2)));
        let kept = all.start(&sum, long(), None);
        drop(all);
        // Rank 0 only receives until rank 1 has its result.
        if job.rank() == Rank(0) {
            job.world().recv(Rank(1), Tag(0), &mut [0_u8])?;
        }
        while !kept.test() {}
        assert_eq!(kept.wait()?.output, vec![2; 200_000]);
        if job.rank() == Rank(1) {
            job.world().send(Rank(0), Tag(0), &[0_u8])?;
        }
        let mut ids = Vec::new();
        while ids.len() < 2 {
            let ended = job.one_sided().wait(Filter::LOCAL)?;
            ids.push(ended.result.map(|_| ended.id.and_then(|id| id.number()).unwrap())?);
        }
        ids.sort_unstable();
        assert_eq!(ids, [1, 2]);
        assert!(job.one_sided().probe(Filter::ANY).is_none());
        Ok(())
    });
}

#[test]
fn a_persistent_one_hides_its_buffers_in_flight() {
    job(3, |job| {
        let buffers = Owned::new(vec![0], vec![0]);
        let mut sum = job.group_of_all()?.prepare(&Collective::allreduce(Op::Sum), buffers)?;
        for round in 0..200 {
            sum.input()?[0] = round;
            sum.join(None)?;
            assert!(message(sum.input()).contains("in flight"));
            assert!(message(sum.join(None)).contains("in flight"));
            assert_eq!(sum.wait()?, [3 * round]);
        }
        Ok(())
    });
}

#[test]
fn threads_run_collectives_on_groups_of_their_own() {
    job(2, |job| {
        let job = &job.share();
        thread::scope(|threads| {
            for context in 0..3 {
                threads.spawn(move || {
                    let options = GroupOptions { context: Some(context), ..Default::default() };
                    let pair = job.group_with(&[Rank(0), Rank(1)], options).unwrap();
                    assert!(message(job.group_with(&[job.rank()], options)).contains("in use"));
                    for value in (0..200).map(|round| 3 * round + context) {
                        let mut sum = [0];
                        pair.allreduce(&[value], &mut sum, Op::Sum).unwrap();
                        assert_eq!(sum, [2 * value]);
                    }
                });
            }
        });
        Ok(())
    });
}

#[test]
fn one_members_mistake_fails_all_and_the_group_goes_on() {
    job(3, |job| {
        let (all, errs) = (job.group_of_all()?, job.rank() == Rank(1));
        let expect = |result: Result<()>, mine: &str| {
            let message = message(result);
            assert!(message.contains(if errs { mine } else { "rank 1" }), "{message}");
        };
        let output = &mut [0.0; 2][..1 + usize::from(errs)];
        expect(all.allreduce(&[1.0], output, Op::Sum), "output of a collective has 16 bytes");
        let op = if errs { Op::BitXor } else { Op::Sum };
        expect(all.allreduce(&[1.0], &mut [0.0], op), "bitwise xor is not defined on f64");
        expect(all.broadcast(if errs { 3 } else { 0 }, &mut [0]), "root 3 is out of range");
        let panics = Custom::new(move |a: u8, _| if errs { panic!("on purpose") } else { a });
        expect(all.allreduce(&[1], &mut [0], &panics), "panicked");

        assert!(message(all.broadcast(job.rank().0, &mut [0])).contains("disagrees"));
        assert!(message(job.group(&[job.rank(), job.rank()])).contains("twice"));
        assert!(message(job.group(&[job.rank(), Rank(3)])).contains("rank 3 is out of range"));
        all.barrier()
    });
}

#[test]
fn a_member_that_exits_fails_the_survivors() {
    job(4, |job| {
        let all = job.group_of_all()?;
        all.barrier()?;
        if job.rank() == Rank(3) {
            process::exit(0);
        }
        let error = all.broadcast(0, &mut vec![0_u8; 1 << 20]).unwrap_err();
        assert!(matches!(
            error,
            Error::Collective(Failure::MemberFailed(_) | Failure::Transport(_))
        ));
        assert!(error.to_string().contains("rank 3"), "{error}");
        job.group(&[0, 1, 2].map(Rank))?.barrier()
    });
}

#[test]
fn sums_that_round_have_the_same_bits_on_every_rank() {
    job(7, |job| {
        let (all, me) = (job.group_of_all()?, f64::from(job.rank().0));
        for (algorithm, len) in Algorithm::ALL.into_iter().flat_map(|it| [(it, 3), (it, 20_000)]) {
            let terms =
                Vec::from_iter((0..len).map(|at| (me + at as f64).sin() * 1e3_f64.powf(me)));
            let (mut sums, mut everyones) = (vec![0.0; len], vec![0.0; 7 * len]);
            all.run(&Collective::allreduce(Op::Sum).by(algorithm), &terms, &mut sums)?;
            all.allgather(&sums, &mut everyones)?;
            assert!(everyones.chunks(len).all(|theirs| theirs == sums), "{algorithm:?}");
        }
        Ok(())
    });
}
