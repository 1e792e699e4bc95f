//! Exchanges between real processes. A test of the library runs as each rank of a job.

#[allow(dead_code, reason = "the benchmarks use the rest")]
#[path = "../crates/cli/src/bench/allocations.rs"]
mod allocations;
#[cfg(feature = "cuda")]
#[path = "../crates/exchange/tests/gpu_model/mod.rs"]
mod gpu_model;
#[cfg(feature = "cuda")]
#[path = "../crates/exchange/tests/gpu_model/library.rs"]
mod on_a_gpu;
mod support;

use std::panic::{self, AssertUnwindSafe};
use std::thread;
use std::time::Duration;

use matchwire::collectives::{Custom, Op};
use matchwire::exchange::{Indices, List, Mode, Strided};
use matchwire::{Rank, Result, Tag};
use serde_json::Value;
use support::{Ran, Run, compile, example, job, limited, matchwire};

/// Too many values for a message to leave before it is asked for.
const LONG: u64 = 100_000;

#[track_caller]
fn message<T>(result: Result<T>) -> String {
    result.err().expect("the call fails").to_string()
}

fn rows(ran: &Ran) -> Vec<Value> {
    serde_json::from_str(&ran.exits(0).stdout).unwrap()
}

#[test]
fn the_heat_example_matches_the_serial_result() {
    let run = |ranks, backend| {
        let mut command = matchwire(&["run", "-n", ranks]);
        command.arg(example("heat")).env("MATCHWIRE_BACKEND", backend).run()
    };
    let alone = run("1", "shm");
    alone.exits(0).prints("step 200: the hottest cell is at ");
    for (ranks, backend) in [("2", "shm"), ("8", "shm"), ("4", "tcp")] {
        run(ranks, backend).exits(0).prints(&alone.stdout);
    }
}

#[test]
fn bench_allocates_nothing_to_exchange_and_sets_up_in_linear_memory() {
    let ran = matchwire(&["bench", "exchange", "--indices", "10_000, 1e5", "--json"]).run();
    let rows = rows(&ran);
    let figure = |what: &str, pattern: &str, indices: u32, column: &str| {
        let row = rows.iter().find(|row| row["name"] == format!("{what}.{pattern}.{indices}"));
        row.unwrap()[column].as_u64().unwrap()
    };
    for pattern in ["halo", "transpose", "random", "shuffled"] {
        ran.require(figure("exchange", pattern, 10_000, "allocations") == 0, "no allocation");
        let [small, large] = [10_000, 100_000].map(|it| figure("setup", pattern, it, "heap_bytes"));
        ran.require(small > 0 && large <= 11 * small, "at most 11 times the memory");
    }
    for wrong in ["0", "many", "1e10", "4.5"] {
        matchwire(&["bench", "exchange", "--indices", wrong]).run().fails().complains(wrong);
    }
}

#[test]
fn petsc_moves_the_same_patterns() {
    let flags = limited("pkg-config").args(["--cflags", "--libs", "petsc"]).run();
    let flags = flags.exits(0).stdout.split_whitespace();
    let options: Vec<_> = ["-Wl,--no-as-needed", "-lm"].into_iter().chain(flags).collect();
    let mut command = limited("mpirun");
    command.args(["--oversubscribe", "-n", "2"]).arg(compile("star_forest", &options)).arg("400");
    command.run().exits(0).prints("exchange.shuffled.400 ").prints("ok\n");
}

#[test]
fn levels_transforms_and_several_fields() {
    job(3, |job| {
        let me = u64::from(job.rank().0);
        let held = [Strided { start: 40 + me, count: 2, stride: 3 }];
        let map = job.group_of_all()?.map(&held, &[45, 40 + (me + 1) % 3])?.with_levels(2)?;
        assert_eq!((map.levels(), map.field_len(List::Wanted)), (2, 4));
        let mut exchanger = map.exchanger::<[u8; 3]>()?;
        let field =
            |of: u8| [[0, 0], [3, 0], [0, 1], [3, 1]].map(|[at, level]| [of, me as u8 + at, level]);
        let next = (me as u8 + 1) % 3;

        let (mut u, mut v) = ([[9; 3]; 4], [[9; 3]; 5]);
        exchanger.run(&Mode::forward(), &[&field(0), &field(1)], &mut [&mut u, &mut v])?;
        assert_eq!(u, [[0, 5, 0], [0, next, 0], [0, 5, 1], [0, next, 1]]);
        assert_eq!(v, [[1, 5, 0], [1, next, 0], [1, 5, 1], [1, next, 1], [9; 3]]);

        let columns = exchanger.transform(None, Some(&[0, 3, 1, 4]))?;
        assert!(
            message(exchanger.go_with(&columns, &field(2), &mut u))
                .contains("offset 4 of the wanted")
        );
        assert!(message(exchanger.go(&field(2)[1..], &mut u)).contains("too short for 4 held"));
        exchanger.go_with(&columns, &field(2), &mut v)?;
        assert_eq!(v, [[2, 5, 0], [2, 5, 1], [1, 5, 1], [2, next, 0], [2, next, 1]]);
        Ok(())
    });
}

#[test]
fn the_highest_rank_wins_and_takes_the_reduction_whatever_the_groups_order() {
    job(4, |job| {
        let me = job.rank().0;
        if me == 1 {
            return Ok(());
        }
        let group = job.group(&[3, 0, 2].map(Rank))?;
        let error =
            message(group.map(&[7], if me == 2 { Indices::from(&[8]) } else { Indices::NONE }));
        assert_eq!(error, "no rank holds index 8, which rank 2 wants");

        let mut exchanger = group.map(&[7], &[7])?.exchanger::<u32>()?;
        let (mut held, mut wanted) = ([me], [9]);
        exchanger.go(&held, &mut wanted)?;
        assert_eq!(wanted, [3]);
        exchanger.reduce(&[me + 1], &mut held, &Custom::new(|a: u32, b| 10 * a + b))?;
        assert_eq!(held, [if me == 3 { 3134 } else { me }]);
        assert!(
            message(exchanger.reduce(&wanted, &mut held, Op::MinLoc))
                .contains("not defined on u32")
        );
        Ok(())
    });
}

/// The indices that a rank holds, and those of the other rank of two.
fn halves(rank: Rank) -> [Vec<u64>; 2] {
    [rank.0, rank.0 ^ 1].map(|rank| (0..LONG).map(|at| 2 * at + u64::from(rank)).collect())
}

#[test]
fn exchanges_begin_in_any_order_and_outlive_their_handles() {
    job(2, |job| {
        let (all, leads) = (job.group_of_all()?, job.rank() == Rank(0));
        let [held, wanted] = halves(job.rank());
        let map = all.map(&held, &wanted)?;
        let (mut first, mut second) = (map.exchanger::<u64>()?, map.exchanger::<u64>()?);
        let (mut a, mut b, ones) = (vec![0; held.len()], vec![0; held.len()], vec![1; held.len()]);
        let (one, other) = if leads {
            (first.begin(&held, &mut a)?, second.begin(&ones, &mut b)?)
        } else {
            (second.begin(&ones, &mut b)?, first.begin(&held, &mut a)?)
        };
        while !one.test() {}
        other.end().and(one.end())?;
        assert!(a == wanted && b == ones);

        if leads {
            drop(first.begin(&held.clone(), &mut a.clone())?);
            first.go(&ones, &mut a)?;
            drop(second.start(&Mode::reverse(Op::Sum), &[&ones], &mut [&mut b])?);
            drop(second);
        } else {
            first.go(&held, &mut b)?;
            first.go(&ones, &mut a)?;
            second.reduce(&ones, &mut b, Op::Sum)?;
            assert!(b.iter().zip(&wanted).all(|(sum, index)| *sum == index + 1));
        }
        assert!(a == ones);
        all.barrier()
    });
}

#[test]
fn a_rank_that_leaves_waits_for_a_late_partner_to_take_its_field() {
    job(2, |job| {
        let (cells, solves) = (Vec::from_iter(0..10 * LONG), job.rank() == Rank(0));
        let (held, wanted) = if solves { (&cells[..], &[][..]) } else { (&[][..], &cells[..]) };
        let mut exchanger = job.group_of_all()?.map(held, wanted)?.exchanger::<u64>()?;
        let mut found = vec![0; wanted.len()];
        if solves {
            return exchanger.begin(held, &mut found).map(drop);
        }
        // Longer than leaving waits for a send that has failed.
        thread::sleep(Duration::from_millis(1500));
        exchanger.go(held, &mut found)?;
        assert!(found == cells);
        Ok(())
    });
}

#[test]
fn ranks_that_leave_do_not_wait_for_each_others_exchanges() {
    job(2, |job| {
        let [held, mut wanted] = halves(job.rank());
        let map = job.group_of_all()?.map(&held, &wanted)?;
        let mut exchangers = [map.exchanger::<u64>()?, map.exchanger::<u64>()?];
        let unmatched = exchangers[job.rank().0 as usize].begin(&held, &mut wanted)?;
        job.group_of_all()?.barrier()?;
        drop(unmatched);
        Ok(())
    });
}

#[test]
fn every_kind_of_call_comes_to_allocate_nothing() {
    job(2, |job| {
        let me = u64::from(job.rank().0);
        let (held, wanted) = ([Strided::from(me * 50..me * 50 + 50)], [Strided::from(25..75)]);
        let all = job.group_of_all()?;
        let mut exchanger = all.map(&held, &wanted)?.exchanger::<f32>()?;
        let backwards = exchanger.transform(Some(&Vec::from_iter((0..50).rev())), None)?;
        let (input, mut u, mut v) = ([1.0; 50], [0.0; 50], [0.0; 50]);
        let mut round = || {
            let before = allocations::count();
            exchanger.go_with(&backwards, &input, &mut u)?;
            exchanger.begin(&input, &mut u)?.end()?;
            exchanger.run(&Mode::forward(), &[&input, &input], &mut [&mut u, &mut v])?;
            exchanger.reduce(&input, &mut u, Op::Sum)?;
            Result::Ok(allocations::count() - before)
        };
        assert!(round()? > 0, "the first calls allocate");

        // The transport grows its queues when messages first come before their receives.
        let (world, other) = (job.world(), Rank(job.rank().0 ^ 1));
        let lens = [25, 50].repeat(4);
        lens.iter().try_for_each(|&len| world.send(other, Tag(0), &input[..len]))?;
        all.barrier()?;
        lens.iter().try_for_each(|_| world.recv_vec::<f32>(other, Tag(0)).map(drop))?;
        for _ in 0..20 {
            all.barrier()?;
            assert_eq!(round()?, 0);
        }
        Ok(())
    });
}

#[test]
fn an_operation_that_panics_leaves_the_exchanger_usable() {
    job(2, |job| {
        let [mut held, wanted] = halves(job.rank());
        let mut exchanger = job.group_of_all()?.map(&held, &wanted)?.exchanger::<u64>()?;
        let faulty = Custom::new(|_: u64, _| panic::resume_unwind(Box::new(())));
        let reduce = AssertUnwindSafe(|| exchanger.reduce(&wanted, &mut held, &faulty));
        assert!(panic::catch_unwind(reduce).is_err());
        exchanger.reduce(&wanted, &mut held, Op::BitXor)?;
        assert!(held.iter().all(|&value| value == 0));
        Ok(())
    });
}

#[test]
fn threads_build_and_use_maps_of_their_own() {
    job(2, |job| {
        let job = job.share();
        let ([held, wanted], groups) =
            (&halves(job.rank()), [job.group_of_all()?, job.group_of_all()?]);
        let work = |(group, salt): (matchwire::collectives::Group<'_, _>, u64)| {
            let salted = |list: &[u64]| list.iter().map(|index| index ^ salt).collect::<Vec<_>>();
            let (mut exchanger, mut found) =
                (group.map(held, wanted)?.exchanger()?, vec![0; wanted.len()]);
            exchanger.go(&salted(held), &mut found)?;
            Result::Ok(found == salted(wanted))
        };
        thread::scope(|threads| {
            let spawn = |share| threads.spawn(move || assert!(work(share).unwrap()));
            groups.into_iter().zip([0x10, 0x20]).map(spawn).for_each(drop);
        });
        Ok(())
    });
}

#[cfg(not(feature = "cuda"))]
#[test]
fn a_build_without_cuda_says_so() {
    matchwire(&["bench", "exchange", "--cuda"]).run().fails().complains("`--features cuda`");
}

#[cfg(feature = "cuda")]
#[test]
fn bench_runs_on_a_gpu_and_names_what_is_missing() {
    let bench = |libraries: &[std::path::PathBuf]| {
        let mut command = matchwire(&["bench", "exchange", "--cuda", "--indices", "400", "--json"]);
        command.env("LD_LIBRARY_PATH", std::env::join_paths(libraries).unwrap());
        command
    };
    let mut libraries: Vec<_> =
        std::env::split_paths(&std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default()).collect();
    // With a real driver, the hidden devices are what is missing.
    bench(&libraries)
        .env("CUDA_VISIBLE_DEVICES", "")
        .run()
        .fails()
        .complains("CUDA: there is no GPU");
    if !gpu_model::is_real() {
        libraries.insert(0, gpu_model::build().parent().unwrap().into());
        let hidden = bench(&libraries).env("CUDA_VISIBLE_DEVICES", "").run();
        hidden.fails().complains("CUDA: there is no GPU").complains("CUDA_ERROR_NO_DEVICE");
    }
    let ran = bench(&libraries).run();
    ran.require(rows(&ran).len() == 12, "an exchange, a kernel and a copy for each pattern");
    let copiers = ran.stderr.matches("this process copies on the device").count();
    ran.require(gpu_model::is_real() || copiers == 1, "one rank has the device to itself");
}
