//! Each protocol, in both directions between the victim and every survivor.

use std::sync::Arc;

use matchwire::datatype::Layout;
use matchwire::{LaidOut, Result, SendMode, Tag};

use crate::trial::{Scenario, Trial, data};

/// Lengths are in words.
pub const ALL: &[Scenario] = &[
    ("eager", |trial| swap(trial, trial.rng().usize(..2000), SendMode::Standard, 1)),
    ("fragments", |trial| swap(trial, trial.rng().usize(2000..60_000), SendMode::Standard, 1)),
    ("rendezvous", |trial| swap(trial, trial.rng().usize(1 << 17..1 << 20), SendMode::Standard, 1)),
    ("synchronous", |trial| swap(trial, any_length(trial), SendMode::Synchronous, 1)),
    ("ready", |trial| swap(trial, any_length(trial), SendMode::Ready, 1)),
    ("layouts", |trial| swap(trial, any_length(trial), SendMode::Standard, 2)),
    ("probes", probes),
    ("first contact", first_contact),
];

fn any_length(trial: &Trial) -> usize {
    1 << trial.rng().u32(..19)
}

/// Every `stride`th word travels.
fn swap(trial: &Trial, len: usize, mode: SendMode, stride: usize) -> Result<()> {
    let (world, partners) = (trial.job.world(), trial.partners());
    let plan =
        Arc::new(Layout::vector(len, 1, stride as isize, &Layout::of::<u32>()).unwrap().compile());
    trial.repeat(|step| {
        let mine = data(trial.job.rank(), step, len * stride);
        let mut rooms = vec![vec![0_u32; len * stride]; partners.len()];
        let arrived = world.with_mode(mode).scope(|scope| {
            let (mut receives, mut sends) = (Vec::new(), Vec::new());
            for (&from, room) in partners.iter().zip(&mut rooms) {
                receives.push(scope.recv(from, Tag(0), LaidOut::new_mut(room, &plan, 1)?));
            }
            for &partner in partners.iter().filter(|_| mode == SendMode::Ready) {
                trial.watch(world.send(partner, Tag(1), &[0_u8]));
                trial.watch(world.recv(partner, Tag(1), &mut [0_u8]));
            }
            for &to in &partners {
                sends.push(scope.send(to, Tag(0), LaidOut::new(&mine, &plan, 1)?));
            }
            sends.into_iter().for_each(|send| _ = trial.watch(send.and_then(|it| it.wait())));
            let ends = receives.into_iter().map(|it| trial.watch(it.and_then(|it| it.wait())));
            Ok(ends.map(|end| end.is_some()).collect::<Vec<_>>())
        })?;
        for at in (0..partners.len()).filter(|&at| arrived[at]) {
            let theirs = data(partners[at], step, len * stride);
            assert!(rooms[at].iter().step_by(stride).eq(theirs.iter().step_by(stride)));
        }
        Ok(())
    })
}

/// The message is there before its receive.
fn probes(trial: &Trial) -> Result<()> {
    let (world, len) = (trial.job.world(), any_length(trial));
    trial.repeat(|step| {
        let theirs = data(trial.plan.victim, step, len);
        for partner in trial.partners() {
            if trial.is_victim() {
                world.send(partner, Tag(0), &theirs)?;
                world.recv(partner, Tag(0), &mut [0_u8])?;
                continue;
            }
            trial.watch(world.probe(partner, Tag(0)));
            let received = trial.watch(world.recv_vec::<u32>(partner, Tag(0)));
            assert!(received.is_none_or(|(_, values)| values == theirs));
            trial.watch(world.send(partner, Tag(0), &[0_u8]));
        }
        Ok(())
    })
}

/// The victim makes no call after joining, and the survivors begin in different ways.
fn first_contact(trial: &Trial) -> Result<()> {
    let (world, victim) = (trial.job.world(), trial.plan.victim);
    trial.repeat(|step| {
        let result = match (step + trial.job.rank().0) % 4 {
            _ if trial.is_victim() => return Ok(()),
            0 => world.recv(victim, Tag(0), &mut [0_u8]).map(drop),
            1 => world.with_mode(SendMode::Synchronous).send(victim, Tag(0), &[0_u8]),
            2 => world.probe(victim, Tag(0)).map(drop),
            _ => trial.job.one_sided().wait_for_advert(victim, 0).map(drop),
        };
        assert!(trial.watch(result).is_none());
        Ok(())
    })
}
