//! One rank's part in a job in which a rank is killed.
//!
//! All ranks repeat a scenario's step. The victim has the kernel kill it after a seeded time, so the
//! kill can fall between any two instructions. The survivors go on, whatever fails, until each has
//! had a step in which all that involves the victim failed. None leaves before the end.

use std::cell::Cell;
use std::time::Duration;
use std::{io, mem, ptr};

use fastrand::Rng;
use matchwire::collectives::{Group, Op};
use matchwire::{Error, Job, Rank, Result, Tag};

use crate::support::numbers;

/// What a rank prints before a time, in nanoseconds since boot.
pub const KILLED: &str = "killed at ";
pub const SURVIVED: &str = "survived at ";

/// The survivors compare notes only this often, so that most kills find the victim at work.
const STEPS_PER_MEETING: u32 = 8;

/// A name, and a function that sets up and then calls [`Trial::repeat`].
pub type Scenario = (&'static str, fn(&Trial) -> Result<()>);

#[derive(Clone, Copy)]
pub struct Plan {
    pub seed: u64,
    pub scenario: Scenario,
    pub backend: &'static str,
    /// Grows by one when the scenario has been on both back ends, to choose its variants in turn.
    pub turn: u64,
    pub ranks: u32,
    pub victim: Rank,
    warm_steps: u32,
    fuse: Duration,
}

impl Plan {
    pub fn new(seed: u64, scenarios: &[Scenario]) -> Self {
        let (mut rng, count) = (Rng::with_seed(seed), scenarios.len() as u64);
        let (ranks, longest) = (rng.u32(3..=5), 4 << rng.u32(..13));
        Self {
            seed,
            scenario: scenarios[(seed % count) as usize],
            backend: ["shm", "tcp"][(seed / count % 2) as usize],
            turn: seed / count / 2 + seed % count,
            ranks,
            victim: Rank(rng.u32(..ranks)),
            warm_steps: rng.u32(..4),
            fuse: Duration::from_micros(rng.u64(..longest)),
        }
    }
}

pub struct Trial<'job> {
    pub job: &'job Job,
    pub plan: Plan,
    survivors: Option<Group<'job>>,
    /// How many results in this step were successes, and how many errors.
    tally: Cell<[u32; 2]>,
    noticed_at: Cell<Option<Duration>>,
}

impl Trial<'_> {
    pub fn run(plan: Plan) -> Result<()> {
        let job = &matchwire::join()?;
        let ranks: Vec<_> = (0..plan.ranks).map(Rank).filter(|&it| it != plan.victim).collect();
        let survivors = (job.rank() != plan.victim).then(|| job.group(&ranks)).transpose()?;
        let trial =
            Trial { job, plan, survivors, tally: Cell::default(), noticed_at: Cell::default() };
        (plan.scenario.1)(&trial)?;
        go_on(job, &ranks)?;
        println!("{SURVIVED}{}", trial.noticed_at.get().expect("the scenario has run").as_nanos());
        Ok(())
    }

    /// The same on every rank.
    pub fn rng(&self) -> Rng {
        Rng::with_seed(!self.plan.seed)
    }

    pub fn is_victim(&self) -> bool {
        self.survivors.is_none()
    }

    /// For a survivor the victim, and for the victim all survivors.
    pub fn partners(&self) -> Vec<Rank> {
        let ranks = (0..self.plan.ranks).map(Rank);
        ranks.filter(|&rank| (rank == self.plan.victim) != self.is_victim()).collect()
    }

    /// Takes a result that depends on the victim, and may fail only by naming it.
    #[track_caller]
    pub fn watch<T>(&self, result: std::result::Result<T, impl Into<Error>>) -> Option<T> {
        let mut tally = self.tally.get();
        tally[usize::from(result.is_err())] += 1;
        self.tally.set(tally);
        let error = match result {
            Ok(value) => return Some(value),
            Err(error) => error.into().to_string(),
        };
        let name = format!("rank {} ", self.plan.victim);
        assert!(error.starts_with(&name) && !self.is_victim(), "the error is: {error}");
        None
    }

    /// Whether it holds on all survivors. The victim is told so without being asked.
    pub fn holds_on_survivors(&self, holds: bool) -> Result<bool> {
        let mut all = [1_u8];
        if let Some(survivors) = &self.survivors {
            survivors.allreduce(&[holds.into()], &mut all, Op::Min)?;
        }
        Ok(all == [1])
    }

    /// Keeps the victim alive until every survivor has come this far.
    pub fn finish_setup(&self) -> Result<()> {
        self.partners().into_iter().try_for_each(|partner| match self.is_victim() {
            true => self.job.world().recv(partner, Tag(8), &mut [0_u8]).map(drop),
            false => self.job.world().send(partner, Tag(8), &[0_u8]),
        })
    }

    /// Returns on the survivors alone.
    pub fn repeat(&self, mut step: impl FnMut(u32) -> Result<()>) -> Result<()> {
        for number in 0.. {
            if self.is_victim() && number == self.plan.warm_steps {
                die_after(self.plan.fuse);
            }
            step(number)?;
            if let [0, (1..)] = self.tally.take() {
                self.noticed_at.set(self.noticed_at.get().or(Some(now())));
            }
            let meets = !self.is_victim() && (number + 1) % STEPS_PER_MEETING == 0;
            if meets && self.holds_on_survivors(self.noticed_at.get().is_some())? {
                break;
            }
        }
        Ok(())
    }
}

/// What a rank gives in a step.
pub fn data(from: Rank, step: u32, len: usize) -> Vec<u32> {
    numbers(step << 8 | from.0, 4 * len)
}

/// Messages, a collective and an exchange among the survivors, on a new group.
fn go_on(job: &Job, ranks: &[Rank]) -> Result<()> {
    let (group, len) = (job.group(ranks)?, 100_000);
    let at = |ahead| ranks[(group.position() as usize + ahead) % ranks.len()];
    let (next, previous, mine) = (at(1), at(ranks.len() - 1), data(job.rank(), 0, len));
    job.world().scope(|scope| {
        let send = scope.send(next, Tag(9), &mine)?;
        assert!(job.world().recv_vec::<u32>(previous, Tag(9))?.1 == data(previous, 0, len));
        send.wait()
    })?;

    let mut all = vec![0; len * ranks.len()];
    group.allgather(&mine, &mut all)?;
    assert!(all.iter().copied().eq(ranks.iter().flat_map(|&rank| data(rank, 0, len))));

    let (held, wanted, mut value) = ([u64::from(job.rank().0)], [u64::from(next.0)], [0]);
    group.map(&held[..], &wanted[..])?.exchanger::<u64>()?.go(&held, &mut value)?;
    assert_eq!(value, wanted);
    group.barrier()
}

fn now() -> Duration {
    Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::Monotonic)).unwrap()
}

fn die_after(fuse: Duration) {
    // Printing comes first, and takes a few microseconds.
    let at = now() + fuse + Duration::from_micros(20);
    println!("{KILLED}{}", at.as_nanos());
    // SAFETY: zeros are valid for all three, and the calls touch nothing else.
    let is_set = unsafe {
        let (mut event, mut time, mut timer): (libc::sigevent, libc::itimerspec, _) = mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGKILL);
        time.it_value =
            libc::timespec { tv_sec: at.as_secs() as _, tv_nsec: at.subsec_nanos().into() };
        libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) == 0
            && libc::timer_settime(timer, libc::TIMER_ABSTIME, &time, ptr::null_mut()) == 0
    };
    assert!(is_set, "{}", io::Error::last_os_error());
}
