//! Building maps, and moving fields along them. Every rank wants values of every other.

use matchwire::Result;
use matchwire::collectives::Op;

use crate::trial::{Scenario, Trial};

pub const ALL: &[Scenario] = &[
    ("map by the shortcut", |trial| set_up(trial, false)),
    ("map by the directory", |trial| set_up(trial, true)),
    ("exchange", transfer),
];

/// This rank's held and wanted indices. Each index is held once and wanted once.
fn lists(trial: &Trial, most_bits: u32, is_shuffled: bool) -> [Vec<u64>; 2] {
    let (mut rng, size) = (trial.rng(), trial.job.size() as usize);
    let (me, len) = (trial.job.rank().0 as usize, 8 << rng.u32(..=most_bits - 3));
    let mut indices: Vec<_> = (0..(size * len) as u64).collect();
    if is_shuffled {
        rng.shuffle(&mut indices);
    }
    [indices[me * len..][..len].to_vec(), indices.into_iter().skip(me).step_by(size).collect()]
}

fn field(indices: &[u64], step: u32) -> Vec<u64> {
    indices.iter().map(|index| index << 32 | u64::from(step)).collect()
}

fn set_up(trial: &Trial, is_shuffled: bool) -> Result<()> {
    let ([held, wanted], group) = (lists(trial, 14, is_shuffled), trial.job.group_of_all()?);
    trial.repeat(|step| {
        let map = trial.watch(group.map(&held[..], &wanted[..]));
        // A death in the last round leaves only some with the map.
        if trial.holds_on_survivors(map.is_some())? && step % 2 == 0 {
            let (mut exchanger, mut values) = (map.unwrap().exchanger()?, vec![0; wanted.len()]);
            let moved = trial.watch(exchanger.go(&field(&held, step)[..], &mut values));
            assert!(moved.is_none() || values == field(&wanted, step));
        }
        Ok(())
    })
}

fn transfer(trial: &Trial) -> Result<()> {
    let [held, wanted] = lists(trial, 17, trial.plan.turn.is_multiple_of(2));
    let mut exchanger =
        trial.job.group_of_all()?.map(&held[..], &wanted[..])?.exchanger::<u64>()?;
    trial.finish_setup()?;
    trial.repeat(|step| {
        let (source, target) = (field(&held, step), field(&wanted, step));
        let mut values = vec![0; held.len()];
        let (result, due) = match step % 3 {
            0 => (exchanger.go(&source, &mut values), &target),
            1 => (exchanger.begin(&source, &mut values)?.end(), &target),
            _ => (exchanger.reduce(&target, &mut values, Op::Sum), &source),
        };
        assert!(trial.watch(result).is_none() || values == *due);
        Ok(())
    })
}
