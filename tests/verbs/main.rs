//! The verbs back end on the kernel's Soft-RoCE and soft iWARP, in the guest that `rdma-vm` boots.
//!
//! Where there is an RDMA device, that takes Soft-RoCE's place. So `tests/run` saves a boot for each
//! test by running those in [`on_a_device`] inside one guest.

mod on_a_device;
mod own_guest;
#[path = "../support/mod.rs"]
mod support;
#[path = "../windows/mod.rs"]
mod windows;

use std::ffi::OsStr;
use std::{env, thread};

use matchwire::{Job, Rank, Result, Tag};
use support::{Ran, Run, host_has_a_device, numbers, shell};

const LARGE: usize = 256 << 10;

fn run_with(launcher: &[&str], script: &str, arguments: &[&OsStr]) -> Ran {
    shell(launcher, &format!("export MATCHWIRE_BACKEND=verbs\n{script}"), arguments).run()
}

fn on_roce(script: &str, arguments: &[&OsStr]) -> Ran {
    run_with(if host_has_a_device() { &["env"] } else { &["tests/rdma-vm"] }, script, arguments)
}

/// Runs the calling test as a job of two, with `prefix` before the launcher. Inside a rank, runs `body`.
fn job(prefix: &str, body: impl FnOnce(&Job) -> Result<()>) -> Option<Ran> {
    job_of(2, prefix, body)
}

fn job_of(ranks: u32, prefix: &str, body: impl FnOnce(&Job) -> Result<()>) -> Option<Ran> {
    if matchwire_launch::is_launched() {
        body(&matchwire::join().unwrap()).unwrap();
        return None;
    }
    let (program, test) = (env::current_exe().unwrap(), thread::current());
    let script = format!(r#"{prefix} matchwire run -n {ranks} "$1" --exact "$2" --nocapture"#);
    let ran = on_roce(&script, &[program.as_ref(), test.name().unwrap().as_ref()]);
    ran.exits(0).prints("1 passed");
    Some(ran)
}

/// Rank 0 fills its buffer and sends it into rank 1's.
fn pass(job: &Job, buffer: &mut [u32], seed: u32) -> Result<()> {
    let wanted = numbers(seed, size_of_val(buffer));
    if job.rank() == Rank(0) {
        buffer.copy_from_slice(&wanted);
        return job.world().send(Rank(1), Tag(0), &*buffer);
    }
    job.world().recv(Rank(0), Tag(0), &mut *buffer)?;
    assert!(buffer == wanted, "message {seed} is wrong");
    Ok(())
}

/// A command that runs the windows' test, in the test program `$1`.
fn windows_job(settings: &str) -> String {
    let (ranks, test) = (windows::RANKS, "on_a_device::windows_are_reached_by_the_card");
    format!(r#"{settings} matchwire run -n {ranks} "$1" --exact {test} --nocapture"#)
}
