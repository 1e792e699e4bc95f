//! Cuts a leg into the parts that the host copies or reduces in one step.

use std::ops::Range;
use std::sync::OnceLock;

use hashbrown::HashSet;

use crate::placement::Leg;

/// Scattered values pass through a buffer, in parts that stay in the cache. A copy's are longer, so
/// that its loops keep many misses in flight.
const COPY_PART: usize = 64 << 10;
const REDUCE_PART: usize = 8 << 10;
/// A run of this many bytes is worth a call of its own.
const LONG_RUN: usize = 256;
/// And one of this many is worth a search in the other side's plan, to save the buffer.
const VERY_LONG_RUN: usize = 2 << 10;

/// A part of a leg's packed stream.
pub struct Stretch {
    pub packed: Range<usize>,
    /// Where it is in a field, if it is one run. If not, it fits the bounce buffer.
    pub run: Option<usize>,
}

/// A part of the copy within this rank, and where it is in each field in which it is one run.
pub struct Move {
    pub packed: Range<usize>,
    pub source: Option<usize>,
    pub target: Option<usize>,
}

/// How a leg is stored from memory, worked out when it is first needed.
#[derive(Default)]
pub struct Schedules {
    copy: OnceLock<Vec<Move>>,
    reduce: OnceLock<Vec<Stretch>>,
}

/// The copy between the two ends of the own leg.
pub fn copy<'a>(from: &Leg, to: &'a Leg) -> &'a [Move] {
    to.host.copy.get_or_init(|| {
        let (sources, targets) = (long_runs(from), long_runs(to));
        let (mut sources, mut targets) = (&sources[..], &targets[..]);
        let (mut moves, mut start, mut settled) = (Vec::new(), 0, 0);
        let bounced = |range: Range<usize>| {
            let part = move |start| start..range.end.min(start + COPY_PART);
            range.step_by(COPY_PART).map(part).map(|packed| Move {
                packed,
                source: None,
                target: None,
            })
        };
        while start < to.packed.len() {
            let (source, source_end) = follow(&mut sources, start);
            let (target, target_end) = follow(&mut targets, start);
            let end = source_end.min(target_end).min(to.packed.len());
            if source.and(target).is_some()
                || source.or(target).is_some() && end - start >= VERY_LONG_RUN
            {
                moves.extend(bounced(settled..start));
                moves.push(Move { packed: start..end, source, target });
                settled = end;
            }
            start = end;
        }
        moves.extend(bounced(settled..start));
        moves
    })
}

/// No stretch has an element twice, as only the last of its results would be stored.
pub fn reduction(leg: &Leg, element: usize) -> &[Stretch] {
    leg.host.reduce.get_or_init(|| {
        let (mut stretches, mut seen, mut end) = (Vec::<Stretch>::new(), HashSet::new(), 0);
        leg.layout.for_each_run(|offset, len| {
            let offset = offset as usize;
            if len >= LONG_RUN {
                stretches.push(Stretch { packed: end..end + len, run: Some(offset) });
                return end += len;
            }
            for offset in (offset..offset + len).step_by(element) {
                let has_room =
                    |last: &&mut Stretch| last.run.is_none() && last.packed.len() < REDUCE_PART;
                match stretches.last_mut().filter(has_room) {
                    Some(last) if seen.insert(offset) => last.packed.end += element,
                    _ => {
                        seen.clear();
                        seen.insert(offset);
                        stretches.push(Stretch { packed: end..end + element, run: None });
                    }
                }
                end += element;
            }
        });
        stretches
    })
}

/// Each long run's place in the packed stream, and its offset in a field.
fn long_runs(leg: &Leg) -> Vec<(Range<usize>, usize)> {
    let mut runs = Vec::new();
    leg.layout.for_each_long_run(LONG_RUN, |start, offset, len| {
        runs.push((start..start + len, offset as usize))
    });
    runs
}

/// The offset of a packed position, if it is in one of `runs`, and how far that stays so.
/// The runs before it are dropped.
fn follow(runs: &mut &[(Range<usize>, usize)], position: usize) -> (Option<usize>, usize) {
    if runs.first().is_some_and(|(packed, _)| packed.end <= position) {
        *runs = &runs[1..];
    }
    match runs.first() {
        Some((packed, offset)) if packed.contains(&position) => {
            (Some(offset + position - packed.start), packed.end)
        }
        next => (None, next.map_or(usize::MAX, |(packed, _)| packed.start)),
    }
}
