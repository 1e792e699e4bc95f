//! The safe one-sided interface between real processes. The conformance suite has its contract.

use std::time::Duration;
use std::{fs, mem, process, thread};

use matchwire::one_sided::{Change, Descriptor, Filter, Ids, Word};
use matchwire::{Error, Job, Rank, Result, Sharing, Tag};

use crate::support::{Run, example, job, matchwire, numbers};

fn swap(job: &Job<impl Sharing>, mine: Descriptor) -> Result<Descriptor> {
    let other = Rank(job.rank().0 ^ 1);
    job.world().send(other, Tag(0), &[mine])?;
    Ok(job.world().recv_vec(other, Tag(0))?.1[0])
}

#[test]
fn the_work_stealing_example_counts_the_same_on_each_back_end() {
    for (backend, ranks) in [("shm", 1), ("shm", 4), ("tcp", 3)] {
        let mut launcher = matchwire(&["run", "-n", &ranks.to_string()]);
        let ran = launcher.arg(example("work_stealing")).env("MATCHWIRE_BACKEND", backend).run();
        let tasks = ran
            .exits(0)
            .stdout
            .lines()
            .map(|line| line.split(' ').nth(3).unwrap().parse::<u32>().unwrap());
        ran.require(tasks.sum::<u32>() == 1 + 10 + 72 + 364, "each task to run once");
        ran.require(
            ran.stdout.matches("there are 724 solutions").count() == ranks,
            "the known count",
        );
    }
}

#[test]
fn bench_times_each_operation_and_short_ones_allocate_nothing() {
    let ran = matchwire(&["bench", "put", "get", "atomic", "--json"]).run();
    let rows: Vec<serde_json::Value> = serde_json::from_str(&ran.exits(0).stdout).unwrap();
    let allocations =
        |name: &str| rows.iter().find(|row| row["name"] == name).unwrap()["allocations"].as_u64();
    ran.require(rows.len() == 20, "twenty rows");
    ran.require(
        ["put.latency.8", "put.latency.8.own", "get.1m", "atomic.8"].map(allocations)
            == [Some(0); 4],
        "no allocation",
    );
}

/// The owner only receives a tagged message, and serves meanwhile.
#[test]
fn the_callers_memory_is_read_and_written_while_it_is_registered() {
    job(2, |job| {
        let (rma, other) = (job.one_sided(), Rank(job.rank().0 ^ 1));
        let mut values = numbers(job.rank().0, 1 << 20);
        rma.register(&mut values, |region| {
            let (theirs, mut copy) = (swap(&job, region.descriptor())?, vec![0_u32; 1 << 18]);
            rma.read(&mut copy, theirs.at(0))?;
            assert!(copy == numbers(other.0, 1 << 20));
            copy.reverse();
            rma.put(&copy, theirs.at(0), Ids::NONE)?;
            copy.fill(0);
            rma.flush_all()?;
            swap(&job, theirs).map(drop)
        })?;
        assert!(values.into_iter().rev().eq(numbers(job.rank().0, 1 << 20)));
        Ok(())
    });
}

#[test]
fn signed_and_narrow_words_keep_their_types() {
    job(1, |job| {
        let rma = job.one_sided();
        let region = rma.allocate(8)?;
        let own = region.descriptor();
        assert_eq!(rma.fetch(Change::Min(-5_i32), own.at(0))?, 0);
        assert_eq!(rma.fetch(Change::Max(7_u32), own.at(0))?, -5_i32 as u32);
        rma.atomic(Change::Add(1_i32), own.at(0), Ids::local(1))?;
        assert_eq!(i32::from_bits(rma.wait(Filter::LOCAL)?.result?), -5);
        assert_eq!(region.load::<[i32; 2]>(0)?, [-4, 0]);
        let error = region.load::<u64>(1).unwrap_err().to_string();
        assert_eq!(error, "8 bytes at offset 1 reach outside a region of 8");
        Ok(())
    });
}

#[test]
fn threads_share_regions_and_the_queue() {
    job(2, |job| {
        let job = job.share();
        let (rma, everyone) = (job.one_sided(), job.group_of_all()?);
        rma.register(&mut [0_u64], |counter| {
            let theirs = swap(&job, counter.descriptor())?;
            thread::scope(|threads| {
                for _ in 0..3 {
                    threads.spawn(|| {
                        for _ in 0..300 {
                            rma.fetch(Change::Add(1_u64), theirs.at(0)).unwrap();
                            rma.put(&[0_u8; 0], theirs.at(0), Ids::remote(1)).unwrap();
                            rma.wait(Filter::REMOTE).unwrap();
                        }
                    });
                }
            });
            everyone.barrier()?;
            assert_eq!((counter.load::<u64>(0)?, rma.probe(Filter::ANY)), (900, None));
            Ok(())
        })
    });
}

#[test]
fn a_wait_ends_at_its_timeout_or_at_the_death_of_its_rank() {
    job(2, |job| {
        let rma = job.one_sided();
        if job.rank() == Rank(1) {
            rma.wait(Filter::REMOTE)?;
            rma.notify(Rank(0), 2)?;
            process::exit(0);
        }
        let brief = rma.with_timeout(Duration::from_millis(20));
        assert!(matches!(brief.wait_for_advert(Rank(1), 1), Err(Error::Timeout(_))));
        rma.notify(Rank(1), 1)?;
        assert!(
            rma.wait_for_advert(Rank(1), 1).unwrap_err().to_string().starts_with("rank 1 is gone")
        );
        assert_eq!(rma.wait(Filter::ANY.with(Rank(1)))?.id, Some(2.into()));
        assert!(
            rma.notify(Rank(7), 1).unwrap_err().to_string().contains("rank 7 is not in the job")
        );
        Ok(())
    });
}

#[test]
fn allocations_hold_one_descriptor_and_give_their_memory_back() {
    job(2, |job| {
        let (rma, count) = (job.one_sided(), |path| fs::read_dir(path).unwrap().count());
        let shared = || {
            fs::read_to_string("/proc/self/status").unwrap().lines().find_map(|line| {
                line.strip_prefix("RssShmem:")?.trim().strip_suffix(" kB")?.parse::<usize>().ok()
            })
        };
        mem::forget(rma.allocate(1)?);
        let files = count("/proc/self/fd");
        for round in 0..3000 {
            let region = rma.allocate(64 << 10)?;
            rma.put(&[1_u8; 64 << 10], swap(&job, region.descriptor())?.at(0), Ids::remote(round))?;
            rma.wait(Filter::REMOTE)?;
        }
        assert!(count("/proc/self/fd") == files && count("/proc/self/map_files") < 1200);
        assert!(shared().unwrap() < 8 << 10, "{:?} KiB", shared());
        assert!(
            rma.allocate(usize::MAX).is_err_and(|it| it.to_string().starts_with("cannot allocate"))
        );
        Ok(())
    });
}

#[test]
fn a_read_that_races_deregistration_is_right_or_refused() {
    job(2, |job| {
        let (rma, mut copy) = (job.one_sided(), vec![0_u8; 1 << 20]);
        for _ in 0..50 {
            let region = rma.allocate(copy.len())?;
            region.write(0, &vec![7_u8; copy.len()])?;
            let theirs = swap(&job, region.descriptor())?;
            if job.rank() == Rank(0) {
                rma.wait(Filter::REMOTE)?;
                continue;
            }
            rma.read(&mut copy, theirs.at(0))?;
            rma.notify(Rank(0), 1)?;
            while rma.read(&mut copy, theirs.at(0)).is_ok() {
                assert!(copy.iter().step_by(4096).all(|&byte| byte == 7));
            }
        }
        job.group_of_all()?.barrier()
    });
}

#[test]
fn spinning_on_a_dead_owners_word_is_an_error() {
    job(2, |job| {
        let rma = job.one_sided();
        let region = rma.allocate(8)?;
        let theirs = swap(&job, region.descriptor())?;
        if job.rank() == Rank(1) {
            rma.wait(Filter::REMOTE)?;
            process::exit(0);
        }
        rma.fetch(Change::<u64>::Load, theirs.at(0))?;
        rma.notify(Rank(1), 1)?;
        let mut loads = std::iter::repeat_with(|| rma.fetch(Change::<u64>::Load, theirs.at(0)));
        assert!(loads.find_map(Result::err).unwrap().to_string().starts_with("rank 1 is gone"));
        Ok(())
    });
}

#[test]
fn a_rank_that_makes_no_one_sided_call_still_refuses() {
    job(2, |job| {
        if job.rank() == Rank(0) {
            let rma = job.one_sided();
            rma.register(&mut [0_u64], |region| {
                let mut words: [u32; size_of::<Descriptor>() / 4] =
                    bytemuck::cast(region.descriptor());
                words[6] = 1;
                let forged: Descriptor = bytemuck::pod_read_unaligned(bytemuck::bytes_of(&words));
                let error = rma.fetch(Change::Add(1_u64), forged.at(0)).unwrap_err();
                assert!(error.to_string().starts_with("rank 1 has no such region"));
                let backwards = std::ops::Range { start: 5, end: 2 };
                assert!(
                    rma.put(region.part(backwards), region.descriptor().at(0), Ids::NONE).is_err()
                );
                assert!(rma.flush(Rank(9)).unwrap_err().to_string().contains("is not in the job"));
                Ok(())
            })?;
        }
        job.group_of_all()?.barrier()
    });
}
