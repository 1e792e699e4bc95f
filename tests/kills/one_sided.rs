//! Each operation, by the victim on every survivor and by every survivor on the victim.

use std::time::Duration;

use matchwire::datatype::Layout;
use matchwire::one_sided::{Change, Descriptor, Filter, Ids, OneSided, Place, Region, Scatter};
use matchwire::{Error, Rank, Result};

use crate::trial::{Scenario, Trial, data};

/// Lengths are in words.
pub const ALL: &[Scenario] = &[
    ("short put", |trial| on_regions(trial, 1 << trial.rng().u32(..10), put)),
    ("long put", |trial| on_regions(trial, 1 << trial.rng().u32(11..18), put)),
    ("scattered put", |trial| on_regions(trial, any_length(trial), scattered_put)),
    ("get", |trial| on_regions(trial, any_length(trial), get)),
    ("scattered get", |trial| on_regions(trial, any_length(trial), scattered_get)),
    ("atomics", |trial| on_regions(trial, 2, atomics)),
    ("adverts", |trial| on_regions(trial, any_length(trial), adverts)),
];

fn any_length(trial: &Trial) -> usize {
    2 << trial.rng().u32(..16)
}

/// A step with one partner. A region has a slot that its owner fills once, and then two for each
/// rank, which that uses in turn: no partner gets two steps ahead.
struct Step<'a> {
    trial: &'a Trial<'a>,
    rma: OneSided<'a>,
    region: &'a Region<'a>,
    theirs: &'a Descriptor,
    partner: Rank,
    number: u32,
    len: usize,
}

fn on_regions(trial: &Trial, len: usize, play: fn(&Step)) -> Result<()> {
    let (job, rma) = (trial.job, trial.job.one_sided());
    let body = |region: &Region| {
        region.write(0, &data(job.rank(), 0, len))?;
        let mut all = vec![region.descriptor(); job.size() as usize];
        job.group_of_all()?.allgather(&[region.descriptor()], &mut all)?;
        trial.finish_setup()?;
        trial.repeat(|number| {
            for partner in trial.partners() {
                let theirs = &all[partner.0 as usize];
                play(&Step { trial, rma, region, theirs, partner, number, len });
            }
            Ok(())
        })
    };
    let words = len * (1 + 2 * job.size() as usize);
    match trial.plan.turn % 2 {
        0 => body(&rma.allocate(4 * words)?),
        _ => rma.register(&mut vec![0_u32; words], body),
    }
}

impl Step<'_> {
    fn slot_of(&self, Rank(rank): Rank) -> usize {
        4 * self.len * (1 + 2 * rank + self.number % 2) as usize
    }

    fn target(&self) -> Place<'_> {
        self.theirs.at(self.slot_of(self.trial.job.rank()))
    }

    fn mine(&self) -> Vec<u32> {
        data(self.trial.job.rank(), self.number, self.len)
    }

    fn every_other_word(&self) -> Scatter {
        Scatter::new(&Layout::vector(self.len / 2, 1, 2, &Layout::of::<u32>()).unwrap()).unwrap()
    }

    fn ids(&self) -> Ids {
        Ids::remote(u64::from(self.number))
    }

    /// Returns whether the operation has taken effect.
    fn flush(&self, started: Result<()>) -> bool {
        let flushed = self.rma.flush(self.partner);
        while let Some(failure) = self.rma.probe(Filter::LOCAL) {
            self.trial.watch(failure.result);
        }
        self.trial.watch(started.and(flushed)).is_some()
    }

    /// Returns whether the partner's remote id has come. Odd ranks only ever wait briefly.
    fn hear(&self) -> bool {
        let patience =
            [Duration::MAX, Duration::from_micros(1)][self.trial.job.rank().0 as usize % 2];
        let wait = || self.rma.with_timeout(patience).wait(Filter::REMOTE.with(self.partner));
        let mut waits = std::iter::repeat_with(|| (std::thread::yield_now(), wait()).1);
        let arrival = waits.find(|it| !matches!(it, Err(Error::Timeout(_)))).unwrap();
        self.trial.watch(arrival).inspect(|it| assert_eq!(it.id, self.ids().remote)).is_some()
    }

    /// Checks every `stride`th word of the partner's slot here against its data of a step.
    fn expect(&self, step: u32, stride: usize) {
        let mut found = vec![0_u32; self.len];
        self.region.read(self.slot_of(self.partner), &mut found).unwrap();
        let due = data(self.partner, step, self.len);
        assert!(found.iter().step_by(stride).eq(due.iter().step_by(stride)));
    }
}

fn put(step: &Step) {
    step.flush(step.rma.put(&step.mine(), step.target(), step.ids()));
    if step.hear() {
        step.expect(step.number, 1);
    }
}

fn scattered_put(step: &Step) {
    let (words, scatter) =
        (Vec::from_iter(step.mine().into_iter().step_by(2)), step.every_other_word());
    step.flush(step.rma.put(&words, step.target().scattered(&scatter), step.ids()));
    if step.hear() {
        step.expect(step.number, 2);
    }
}

fn get(step: &Step) {
    let mut copy = vec![0_u32; step.len];
    let read = step.trial.watch(step.rma.read(&mut copy, step.theirs.at(0)));
    assert!(read.is_none() || copy == data(step.partner, 0, step.len));
    step.trial.watch(step.rma.notify(step.partner, u64::from(step.number)));
    step.hear();
}

fn scattered_get(step: &Step) {
    let (slot, scatter) = (step.slot_of(step.partner), step.every_other_word());
    step.region.write(slot, &vec![0_u32; step.len]).unwrap();
    let (into, from) =
        (step.region.scattered(slot, &scatter), step.theirs.at(0).scattered(&scatter));
    if step.flush(step.rma.get(into, from, step.ids())) {
        step.expect(0, 2);
    }
    step.hear();
}

fn atomics(step: &Step) {
    let old = step.trial.watch(step.rma.fetch(Change::Add(1_u64), step.target()));
    assert!(old.is_none_or(|old| old == u64::from(step.number / 2 * 2)));
    step.flush(step.rma.atomic(Change::Add(1_u64), step.target(), step.ids()));
    if step.hear() {
        let count: u64 = step.region.load(step.slot_of(step.partner)).unwrap();
        assert_eq!(count, u64::from(step.number / 2 * 2 + 2));
    }
}

/// Each step has a region of its own, so that kills also fall in leases and deregistration.
fn adverts(step: &Step) {
    let Step { trial, rma, partner, number, .. } = *step;
    let inbox = rma.allocate(4 * step.len).unwrap();
    trial.watch(rma.advertise(partner, 1, &inbox.descriptor(), u64::from(number)));
    if let Some(advert) = trial.watch(rma.wait_for_advert(partner, 1)) {
        let put = rma.put(&step.mine(), advert.descriptor.at(0), Ids::NONE);
        step.flush(put.and_then(|()| rma.finish(&advert)));
    }
    if step.hear() {
        let mut found = vec![0_u32; step.len];
        inbox.read(0, &mut found).unwrap();
        assert!(found == data(partner, number, step.len));
    }
}
