//! Runs the suite on shared memory with real processes: as it is, and with faults put in.
//!
//! Each check starts this program again as a launcher, which starts it again as the ranks.

mod broken;

use std::env;
use std::error::Error;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use matchwire_conformance::{Options, Setup, Soak};
use matchwire_launch::Launch;
use mtl_core::{Engine, EngineConfig};
use mtl_shm::{ShmConfig, ShmLink};

use crate::broken::Broken;

/// The first argument of the launcher and of the ranks.
const JOB: &str = "--job";

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let args: Vec<_> = env::args().skip(1).collect();
    match &args[..] {
        [job, ranks, fault, filter] if job == JOB => {
            if !matchwire_launch::is_launched() {
                let outcome = Launch::new(env::current_exe()?, &args, ranks.parse()?).run()?;
                return Ok(outcome.exit_code().into());
            }
            be_a_rank(fault, filter)?;
        }
        _ => {
            shared_memory_passes();
            faults_are_found();
            a_call_that_never_returns_is_named();
            filters_choose_cases();
            a_soak_passes_on_any_number_of_ranks();
            a_soak_finds_faults();
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Only the last rank has the fault.
fn be_a_rank(fault: &str, filter: &str) -> Result<(), Box<dyn Error>> {
    let mut bootstrap = matchwire_launch::from_environment(Duration::from_secs(60))?;
    let is_last = bootstrap.rank() + 1 == bootstrap.size();
    let open = |Setup { ranks, unexpected_budget, .. }| {
        if is_last && fault == "no-device" {
            return Err("no device".into());
        }
        let unexpected_budget = if fault == "no-budget" { 1 << 30 } else { unexpected_budget };
        let link = ShmLink::open(ShmConfig::default())?;
        let inner = Engine::new(link, EngineConfig { unexpected_budget, expected_peers: ranks });
        let fault = if is_last { fault.into() } else { String::new() };
        Ok(Broken { inner, fault, delayed: None, repeated: None, leaked_at: Instant::now() })
    };
    let mut options = Options { filter: Some(filter.into()), ..Options::default() };
    if ["drop", "stick"].contains(&fault) || fault == "reorder" && filter.starts_with("soak") {
        options.timeout = Duration::from_secs(1);
    }
    if let Some(seconds) = filter.strip_prefix("soak ") {
        let time = Duration::from_secs_f64(seconds.parse()?);
        let soak = Soak { timeout: options.timeout, ..Soak::new(time, 7) };
        matchwire_conformance::soak(&mut *bootstrap, open, &soak).map_err(|it| it.to_string())?;
        return Ok(());
    }
    match matchwire_conformance::run(&mut *bootstrap, open, &options) {
        Ok(report) => eprintln!("success: {}", report.success()),
        Err(error) => eprintln!("error: {error}"),
    }
    Ok(())
}

struct Printed {
    out: String,
    err: String,
    code: Option<i32>,
}

fn job(ranks: usize, fault: &str, filter: &str) -> Printed {
    println!("{ranks} ranks, fault {fault:?}, filter {filter:?}");
    let args = [JOB, &ranks.to_string(), fault, filter];
    let output = Command::new(env::current_exe().unwrap()).args(args).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    Printed { out, err, code: output.status.code() }
}

impl Printed {
    #[track_caller]
    fn require(&self, holds: bool) {
        assert!(holds, "exit code {:?}\n{}\n{}", self.code, self.out, self.err);
    }
}

fn shared_memory_passes() {
    for ranks in 1..=4 {
        let job = job(ranks, "", "");
        let passed = job.out.lines().filter(|line| line.starts_with("ok ")).count();
        job.require(job.code == Some(0) && job.err == "success: true\n".repeat(ranks));
        job.require(passed >= 30 && job.out.ends_with(&format!("\n{passed} passed, 0 failed\n")));
        job.require(job.out.contains("it needs 2 ranks") == (ranks == 1));
    }
}

fn faults_are_found() {
    let faults = [
        ("reorder", "matching::order_of_unexpected", "rank 0: a receive ended with"),
        ("drop", "modes::ready", "rank 0: watchdog: still waiting for a receive"),
        ("overrun", "payload::truncation", "rank 2: bytes outside the buffer changed"),
        ("double", "modes::blocking", "belongs to no pending request"),
        ("never-synchronous", "modes::synchronous", "rank 2: a synchronous send of 0 bytes ended"),
        ("no-budget", "pressure::flood_past_the_budget", "rank 0: memory grew by"),
        ("no-device", "modes::ready", "rank 2: cannot open an endpoint: no device"),
    ];
    for (fault, case, cause) in faults {
        let job = job(3, fault, case);
        job.require(job.out.starts_with(&format!("FAILED  {case}\n")) && job.out.contains(cause));
        job.require(job.out.ends_with(" passed, 1 failed\n"));
        job.require(job.err.matches("success: false\n").count() == 3);
    }
}

fn a_call_that_never_returns_is_named() {
    let job = job(2, "stick", "modes::ready");
    job.require(job.err.contains("watchdog: modes::ready is stuck in a call on rank 1"));
    job.require(job.code == Some(1));
}

fn a_soak_passes_on_any_number_of_ranks() {
    for ranks in [1, 2, 3, 7] {
        let job = job(ranks, "", "soak 0.3");
        job.require(job.code == Some(0) && job.out.ends_with(" s, 0 failed\n"));
        job.require(job.out.matches(" MiB late\n").count() == ranks);
    }
}

fn a_soak_finds_faults() {
    let disorder = ["out of order", "the wrong message", "arrived twice", "has hung for"];
    let faults: [(_, _, &[_]); 8] = [
        ("reorder", "soak 60", &disorder),
        ("drop", "soak 60", &disorder),
        ("duplicate", "soak 60", &disorder[..3]),
        ("flip", "soak 60", &["left: Some(777)"]),
        ("overrun", "soak 60", &["bytes outside the buffer", "has written to its buffer"]),
        ("double", "soak 60", &["belongs to no pending request"]),
        ("stick", "soak 60", &["has hung for 1s", "is stuck in a call on rank 1"]),
        ("leak", "soak 2", &["on rank 1: its memory grew by more than 12 MiB"]),
    ];
    for (fault, soak, causes) in faults {
        let job = job(2, fault, soak);
        job.require(job.code == Some(1) && !job.out.contains("0 failed"));
        job.require(causes.iter().any(|cause| job.err.contains(cause)));
        job.require(job.err.contains("to replay it: seed 7"));
    }
}

fn filters_choose_cases() {
    let as_typed = job(1, "", " Modes::READY ");
    as_typed.require(as_typed.out.ends_with("\n1 passed, 0 failed\n"));
    let refusals = [
        ("nothing", "error: no conformance case has \"nothing\" in its name\n"),
        ("gib", "error: the conformance cases with \"gib\" in their names are only part of a full"),
        ("failure::", "success: false\n"),
    ];
    for (filter, answer) in refusals {
        let job = job(1, "", filter);
        job.require(job.err.starts_with(answer));
    }
}
