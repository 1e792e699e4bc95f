//! Each collective, by each algorithm and in each form.

use matchwire::collectives::{Algorithm, Collective, Error as Failure, Kind, Op, Owned};
use matchwire::{Error, Rank, Result};

use crate::trial::{Scenario, Trial, data};

pub const ALL: &[Scenario] = &[
    ("barrier", |trial| play(trial, |_| Collective::barrier())),
    ("broadcast", |trial| play(trial, Collective::broadcast)),
    ("reduce", |trial| play(trial, |root| Collective::reduce(root, Op::Sum))),
    ("allreduce", |trial| play(trial, |_| Collective::allreduce(Op::Sum))),
    ("gather", |trial| play(trial, Collective::gather)),
    ("allgather", |trial| play(trial, |_| Collective::allgather())),
    ("scan", |trial| play(trial, |_| Collective::scan(Op::Sum))),
    ("disagreement", disagreement),
];

fn play(trial: &Trial, collective: fn(u32) -> Collective<u32>) -> Result<()> {
    let (job, mut rng) = (trial.job, trial.rng());
    let turn = trial.plan.turn as usize;
    let what =
        collective(rng.u32(..job.size())).by(Algorithm::ALL[turn / 3 % Algorithm::ALL.len()]);
    let (kind, group) = (what.kind(), job.group_of_all()?);
    let len = if kind == Kind::Barrier { 0 } else { 1 << rng.u32(..18) };
    let blocks = if matches!(kind, Kind::Gather { .. } | Kind::Allgather) { job.size() } else { 1 };
    let buffers = |step| match (kind, data(job.rank(), step, len)) {
        (Kind::Barrier | Kind::Broadcast { .. }, mine) => Owned::in_place(mine),
        (_, mine) => Owned::new(mine, vec![0; len * blocks as usize]),
    };
    let check = |step, output: &[u32]| {
        assert!(expected(trial, kind, step, len).is_none_or(|due| due == output));
    };

    match turn % 3 {
        0 => trial.repeat(|step| {
            let Owned { input, mut output } = buffers(step);
            let result = match input {
                Some(input) => group.run(&what, &input, &mut output),
                None => group.run_in_place(&what, &mut output),
            };
            trial.watch(result).inspect(|()| check(step, &output));
            Ok(())
        }),
        1 => trial.repeat(|step| {
            let steps = [2 * step, 2 * step + 1];
            for (step, pending) in steps.map(|it| (it, group.start(&what, buffers(it), None))) {
                let result = pending.wait();
                if let Err(failed) = &result {
                    assert!(failed.buffers.input == buffers(step).input);
                    assert_eq!(failed.buffers.output.len(), len * blocks as usize);
                }
                trial.watch(result).inspect(|buffers| check(step, &buffers.output));
            }
            Ok(())
        }),
        _ => {
            let mut persistent = group.prepare(&what, buffers(0))?;
            trial.repeat(|step| {
                persistent.input()?.copy_from_slice(&data(job.rank(), step, len));
                persistent.join(None)?;
                trial.watch(persistent.wait()).inspect(|output| check(step, output));
                Ok(())
            })
        }
    }
}

/// `None` where this rank gets no result.
fn expected(trial: &Trial, kind: Kind, step: u32, len: usize) -> Option<Vec<u32>> {
    let (Rank(me), size) = (trial.job.rank(), trial.job.size());
    let inputs = |ranks| (0..ranks).map(|rank| data(Rank(rank), step, len));
    let add = |a: Vec<u32>, b: Vec<u32>| a.iter().zip(b).map(|(a, b)| a.wrapping_add(b)).collect();
    match kind {
        Kind::Reduce { root } | Kind::Gather { root } if root != me => None,
        Kind::Broadcast { root } => Some(data(Rank(root), step, len)),
        Kind::Gather { .. } | Kind::Allgather => Some(inputs(size).flatten().collect()),
        Kind::Scan => inputs(me + 1).reduce(add),
        Kind::Barrier | Kind::Reduce { .. } | Kind::Allreduce => inputs(size).reduce(add),
    }
}

/// One member names another root. Each eighth step is a barrier, whose error names the victim.
fn disagreement(trial: &Trial) -> Result<()> {
    let (group, mut rng) = (trial.job.group_of_all()?, trial.rng());
    let mut room = vec![0_u32; 1 << rng.u32(..18)];
    trial.repeat(|step| {
        let root = u32::from(group.position() == rng.u32(..group.size()));
        let result = if step % 8 == 7 { group.barrier() } else { group.broadcast(root, &mut room) };
        if !matches!(result, Err(Error::Collective(Failure::Disagreement(_)))) {
            assert_eq!(trial.watch(result).filter(|()| step % 8 != 7), None);
        }
        Ok(())
    })
}
