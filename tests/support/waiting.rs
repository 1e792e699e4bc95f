//! Ranks that are stopped, asleep or hung.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use matchwire::{Job, Rank, Result, Tag};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, kill_process};

use super::numbers;

/// Rank 0 sends to two ranks that are stopped for 3 s: one that it has met, and one that it has not.
pub fn wait_for_stopped_ranks(job: &Job) -> Result<()> {
    let (world, data) = (job.world(), numbers(1, 1 << 20));
    match job.rank() {
        Rank(0) => {
            world.recv(Rank(1), Tag(1), &mut [0_u8; 0])?;
            thread::sleep(Duration::from_millis(300));
            return world.scope(|scope| {
                [1, 2].into_iter().try_for_each(|to| scope.send(Rank(to), Tag(0), &data).map(drop))
            });
        }
        Rank(1) => world.send(Rank(0), Tag(1), b"")?,
        _ => {}
    }
    let stop =
        Command::new("sh").args(["-c", "kill -STOP $PPID; sleep 3; kill -CONT $PPID"]).status();
    assert!(stop.unwrap().success() && world.recv_vec::<u32>(Rank(0), Tag(0))?.1 == data);
    Ok(())
}

/// Waits as an event loop would, and returns how many turns that took.
pub fn sleep_until(job: &Job, mut is_done: impl FnMut() -> bool) -> Result<u32> {
    let (wake, mut turns) = (job.wake_fd()?, 0);
    while !is_done() {
        turns += 1;
        if job.may_sleep()? {
            poll(&mut [PollFd::new(&wake, PollFlags::IN)], None).unwrap();
        }
    }
    Ok(turns)
}

/// Rank 0 waits a second for rank 1, which a timer alone would take over 50 turns for.
pub fn sleep_for_a_second(job: &Job) -> Result<()> {
    let world = job.world();
    job.group_of_all()?.barrier()?;
    if job.rank() == Rank(1) {
        thread::sleep(Duration::from_secs(1));
        return world.send(Rank(0), Tag(0), b"");
    }
    let turns = sleep_until(job, || world.try_probe(Rank(1), Tag(0)).unwrap().is_some())?;
    assert!(turns < 40, "{turns} turns of the loop");
    Ok(())
}

/// Signals a limited launcher once its two ranks have printed "hung". Returns so many lines of their
/// answer, and ends the job.
pub fn report_of_hung(mut limited: Command, lines: usize) -> String {
    let _turn = super::take_turn();
    let mut timeout = limited.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let [mut out, mut err] = [
        Box::new(timeout.stdout.take().unwrap()) as Box<dyn std::io::Read>,
        Box::new(timeout.stderr.take().unwrap()),
    ]
    .map(|pipe| BufReader::new(pipe).lines().map(std::result::Result::unwrap));
    assert!(
        out.by_ref().filter(|line| line.ends_with("hung")).nth(1).is_some(),
        "the job has ended"
    );

    let child = fs::read_to_string(format!("/proc/{0}/task/{0}/children", timeout.id())).unwrap();
    let launcher = Pid::from_raw(child.trim().parse().unwrap()).unwrap();
    kill_process(launcher, Signal::URG).unwrap();
    let report: Vec<_> =
        err.by_ref().filter(|line| line.starts_with("matchwire: ")).take(lines).collect();
    kill_process(launcher, Signal::TERM).unwrap();
    timeout.wait().unwrap();
    report.join("\n")
}
