//! Kills a rank with SIGKILL at seeded points, and checks what the survivors see.
//!
//! | Variable | Chooses | Default |
//! |---|---|---|
//! | `KILLS` | how many jobs run | two for each scenario |
//! | `KILLS_SEED` | the first job's seed | 0 |
//! | `KILLS_AT_ONCE` | how many run together | 3 |
//! | `MATCHWIRE_BACKEND` | the back end | shm and tcp in turn |
//!
//! With `--nocapture` it prints the slowest time from a kill to the survivors' errors.

mod collectives;
mod exchange;
mod leftovers;
mod messages;
mod one_sided;
#[path = "../support/mod.rs"]
mod support;
mod trial;

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{env, thread};

use support::{MATCHWIRE, Ran, limited};
use trial::{Plan, Scenario, Trial};

fn scenarios() -> Vec<Scenario> {
    [messages::ALL, one_sided::ALL, collectives::ALL, exchange::ALL].concat()
}

fn number(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    Some(text.trim().parse().unwrap_or_else(|_| panic!("{name} is {text:?}, and not a number")))
}

#[test]
fn survivors_get_errors_that_name_the_dead_and_go_on() {
    let (scenarios, first) = (scenarios(), number("KILLS_SEED").unwrap_or(0));
    if matchwire_launch::is_launched() {
        return Trial::run(Plan::new(first, &scenarios)).unwrap();
    }
    let kills = number("KILLS").unwrap_or(2 * scenarios.len() as u64);
    let (next, endings) = (AtomicU64::new(first), Mutex::new(Vec::new()));
    let test = thread::current().name().unwrap().to_owned();
    let work = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < first + kills
        {
            let ending = run_job(&test, Plan::new(seed, &scenarios));
            ending.as_ref().inspect_err(|failure| eprintln!("{failure}")).ok();
            endings.lock().unwrap().push((ending.ok(), seed));
        }
    };
    let at_once = number("KILLS_AT_ONCE").unwrap_or(3);
    thread::scope(|threads| (0..at_once).for_each(|_| _ = threads.spawn(work)));

    let endings = endings.into_inner().unwrap();
    let failed: Vec<_> = endings.iter().filter(|it| it.0.is_none()).map(|it| it.1).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    let Some(&(Some(slowest), seed)) = endings.iter().max() else { panic!("no job ran") };
    println!("{kills} kills; the slowest from kill to error took {slowest:.3?}, on seed {seed}");
}

/// Returns the time from the kill until the last survivor had nothing but errors from the victim.
fn run_job(test: &str, plan: Plan) -> Result<Duration, String> {
    let backend = env::var("MATCHWIRE_BACKEND").unwrap_or_else(|_| plan.backend.into());
    let mut launcher = limited(MATCHWIRE);
    launcher
        .envs(env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("MATCHWIRE_")));
    launcher.env("MATCHWIRE_BACKEND", &backend).env("KILLS_SEED", plan.seed.to_string());
    launcher.args(["run", "--keep-going", "-n", &plan.ranks.to_string()]);
    launcher.arg(env::current_exe().unwrap()).args(["--exact", test, "--nocapture"]);
    let Ran { code, stdout, stderr } = launcher.output().expect("the command starts").into();

    let times = |label| -> Vec<_> {
        let nanos = stdout.lines().filter_map(|line| line.split_once(label)?.1.parse().ok());
        nanos.map(Duration::from_nanos).collect()
    };
    let only_death = format!("matchwire: rank {} was ended by signal: 9 (SIGKILL)\n", plan.victim);
    match (&times(trial::KILLED)[..], times(trial::SURVIVED)) {
        (&[killed], survived)
            if (code, &stderr) == (Some(137), &only_death)
                && survived.len() + 1 == plan.ranks as usize
                && survived.iter().all(|&at| at > killed) =>
        {
            Ok(survived.into_iter().max().unwrap() - killed)
        }
        _ => Err(format!(
            "{} failed on {} ranks, with exit code {code:?}. To replay it: \
             MATCHWIRE_BACKEND={backend} KILLS=1 KILLS_SEED={}\n{stderr}",
            plan.scenario.0, plan.ranks, plan.seed
        )),
    }
}
