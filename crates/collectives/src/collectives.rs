//! Keeps an endpoint's groups and collectives, and gives each collective its turn.

use std::collections::VecDeque;
use std::task::Poll;

use mtl_core::{Mtl, Peer, Status};
use slab::Slab;

use crate::call::Shape;
use crate::executor::{Ending, Executor, Origin};
use crate::group::{Contexts, Roster};
use crate::schedule::Schedule;
use crate::scratch::Pool;
use crate::wire::{Note, SEQUENCES};
use crate::{Buffers, Call, Error, Group, GroupOptions, Result};

/// How many schedules a group keeps for calls that repeat.
const CACHED: usize = 16;

/// The collectives of one endpoint.
///
/// Every member of a group must start its collectives in the same order. Any number may be in
/// flight, and they end in any order. When one reports, the endpoint has none of its memory.
pub struct Collectives {
    me: Peer,
    contexts: Contexts,
    groups: Slab<GroupState>,
    runs: Slab<Run>,
    pool: Pool,
    finished: VecDeque<(u64, Ending)>,
}

/// A collective that is set up, for [`Collectives::join`].
#[derive(Debug)]
pub struct Prepared(usize);

struct GroupState {
    roster: Roster,
    next_sequence: u32,
    /// A bit for each sequence number that is running.
    busy: u64,
    /// Runs that wait for their sequence numbers, in the order started.
    waiting: VecDeque<usize>,
    /// Runs that calls can reuse, with the latest last.
    cache: Vec<(Shape, usize)>,
    /// Its handle and its runs.
    users: usize,
}

struct Run {
    executor: Executor,
    group: usize,
    /// The caller's number, while it is in flight.
    id: Option<u64>,
    keeper: Keeper,
}

/// Who has a run once it has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Keeper {
    Cache,
    Caller,
    Nobody,
}

impl Collectives {
    /// The collectives of the endpoint that its peers know as `me`.
    pub fn new(me: Peer) -> Self {
        Self {
            me,
            contexts: Contexts::default(),
            groups: Slab::new(),
            runs: Slab::new(),
            pool: Pool::default(),
            finished: VecDeque::new(),
        }
    }

    /// Makes a group of `members`, in that order. Only they call this, and it sends nothing.
    pub fn group(&mut self, members: &[Peer], options: GroupOptions) -> Result<Group> {
        let roster = self.contexts.enrol(self.me, members, options)?;
        let (position, size) = (roster.position as u32, members.len() as u32);
        let (waiting, cache) = Default::default();
        let state = GroupState { roster, next_sequence: 0, busy: 0, waiting, cache, users: 1 };
        Ok(Group { slot: self.groups.insert(state), position, size })
    }

    /// Frees a group and its context, once its collectives have ended and none is prepared.
    pub fn free_group(&mut self, group: Group) {
        while !self.groups[group.slot].cache.is_empty() {
            self.evict_oldest(group.slot);
        }
        self.leave(group.slot);
    }

    /// A group's members, in order.
    pub fn members(&self, group: &Group) -> impl Iterator<Item = Peer> {
        self.groups[group.slot].roster.members.iter().map(|member| member.peer)
    }

    /// Whether a roll call here has found a member lost. If so, a collective that this member
    /// starts from now on fails on all.
    pub fn is_broken(&self, group: &Group) -> bool {
        self.groups[group.slot].roster.lost.get().is_some()
    }

    /// Starts a collective. If it is pending, [`finished`](Self::finished) will report it as `id`.
    /// A call that is wrong here ends with an error on the other members too.
    ///
    /// # Safety
    ///
    /// Until the collective reports, or the endpoint is dropped and `self` is not used again, the
    /// input must stay readable and unchanged, and the output must be the collective's alone.
    /// `self` must always be given the same endpoint, and that endpoint's completions unchanged,
    /// and must not be dropped before it with a collective in flight.
    #[inline]
    pub unsafe fn start<M: Mtl + ?Sized>(
        &mut self,
        mtl: &mut M,
        group: &Group,
        call: &Call<'_>,
        buffers: Buffers,
        id: u64,
    ) -> Poll<Result<()>> {
        let shape = call.shape(&buffers);
        let slot = match self.groups[group.slot].cache.last() {
            Some((latest, slot)) if *latest == shape && self.runs[*slot].id.is_none() => *slot,
            _ => match self.find_or_build(group.slot, shape) {
                Ok(slot) => slot,
                // SAFETY: the caller's promise.
                Err(error) => return unsafe { self.refuse(mtl, group, error, id) },
            },
        };
        let executor = &mut self.runs[slot].executor;
        if let Err(error) = executor.schedule.check(&buffers) {
            // SAFETY: the caller's promise.
            return unsafe { self.refuse(mtl, group, error, id) };
        }
        executor.buffers = buffers;
        // A built-in reducer is part of the shape, so the one from the last call serves.
        if shape.builtin.is_none() || executor.reducer.is_none() {
            executor.reducer = call.reducer.cloned();
        }
        self.launch(mtl, slot, id)
    }

    /// Takes this member's turn in a collective that it cannot make. It ends with `error` here,
    /// and with an error on the others, which would otherwise wait.
    ///
    /// # Safety
    ///
    /// As for [`start`](Self::start), with no buffers.
    #[cold]
    pub unsafe fn refuse<M: Mtl + ?Sized>(
        &mut self,
        mtl: &mut M,
        group: &Group,
        error: Error,
        id: u64,
    ) -> Poll<Result<()>> {
        let shape = Call::barrier().shape(&Buffers::NONE);
        let schedule = Schedule::roll_call_only(&self.groups[group.slot].roster, shape);
        let slot = self.add_run(group.slot, schedule, Keeper::Nobody);
        self.runs[slot].executor.fail(Note::Refused(group.position), error);
        self.launch(mtl, slot, id)
    }

    /// Sets a collective up, with its schedule and scratch memory. It sends nothing.
    pub fn prepare(
        &mut self,
        group: &Group,
        call: &Call<'_>,
        buffers: Buffers,
    ) -> Result<Prepared> {
        let schedule = Schedule::new(&self.groups[group.slot].roster, call.shape(&buffers))?;
        schedule.check(&buffers)?;
        let slot = self.add_run(group.slot, schedule, Keeper::Caller);
        let executor = &mut self.runs[slot].executor;
        (executor.buffers, executor.reducer) = (buffers, call.reducer.cloned());
        self.pool.provide(&mut executor.scratch, executor.schedule.scratch_len());
        Ok(Prepared(slot))
    }

    /// As [`start`](Self::start), for a collective that is set up and is not in flight.
    ///
    /// # Safety
    ///
    /// As for `start`, with the buffers that it was prepared with. `self` must have prepared it.
    #[inline]
    pub unsafe fn join<M: Mtl + ?Sized>(
        &mut self,
        mtl: &mut M,
        prepared: &Prepared,
        id: u64,
    ) -> Poll<Result<()>> {
        if self.runs[prepared.0].id.is_some() {
            return Poll::Ready(Err(Error::InFlight));
        }
        self.launch(mtl, prepared.0, id)
    }

    /// Frees a prepared collective. If it is in flight, it still ends and reports.
    pub fn free_prepared(&mut self, prepared: Prepared) {
        self.disown(prepared.0);
    }

    /// Takes a completion, whose token [`Service::claim`](mtl_core::Service::claim) made `own` of.
    #[inline]
    pub fn complete<M: Mtl + ?Sized>(
        &mut self,
        mtl: &mut M,
        own: u64,
        result: mtl_core::Result<Status>,
    ) {
        let origin = Origin::parse(own);
        let Run { executor, group, .. } = &mut self.runs[origin.slot];
        let (group, state) = (*group, &self.groups[*group]);
        if executor.resume(mtl, &state.roster, origin, result) {
            let some_wait = !state.waiting.is_empty();
            let report = self.retire(origin.slot);
            self.finished.push_back(report);
            if some_wait {
                self.admit_waiting(mtl, group);
            }
        }
    }

    /// The id and the result of a collective that has ended. Only [`complete`](Self::complete)
    /// adds to these, and it may add several.
    #[inline]
    pub fn finished(&mut self) -> Option<(u64, Result<()>)> {
        self.finished.pop_front().map(|(id, ending)| (id, ending.into_result()))
    }

    /// Moves an idle run of this shape to the end of the cache, or puts a new one there.
    #[inline(never)]
    fn find_or_build(&mut self, group: usize, shape: Shape) -> Result<usize> {
        let GroupState { cache, roster, .. } = &mut self.groups[group];
        let suits =
            |&(known, slot): &(Shape, usize)| known == shape && self.runs[slot].id.is_none();
        if let Some(at) = cache.iter().rposition(suits) {
            let entry = cache.remove(at);
            cache.push(entry);
            return Ok(entry.1);
        }
        let schedule = Schedule::new(roster, shape)?;
        if cache.len() == CACHED {
            self.evict_oldest(group);
        }
        let slot = self.add_run(group, schedule, Keeper::Cache);
        self.groups[group].cache.push((shape, slot));
        Ok(slot)
    }

    fn evict_oldest(&mut self, group: usize) {
        let (_, slot) = self.groups[group].cache.remove(0);
        self.disown(slot);
    }

    fn add_run(&mut self, group: usize, schedule: Schedule, keeper: Keeper) -> usize {
        self.groups[group].users += 1;
        let executor = Executor::new(self.runs.vacant_key(), schedule);
        self.runs.insert(Run { executor, group, id: None, keeper })
    }

    /// Drops a run, now or when it ends.
    #[inline(never)]
    fn disown(&mut self, slot: usize) {
        self.runs[slot].keeper = Keeper::Nobody;
        if self.runs[slot].id.is_none() {
            let mut run = self.runs.remove(slot);
            self.pool.reclaim(&mut run.executor.scratch);
            self.leave(run.group);
        }
    }

    fn leave(&mut self, group: usize) {
        self.groups[group].users -= 1;
        if self.groups[group].users == 0 {
            self.contexts.release(&self.groups.remove(group).roster);
        }
    }

    /// A run waits until the last one with its sequence number has ended here. All of that one's
    /// sends and receives then come before all of its own, so the two cannot cross.
    #[inline(always)]
    fn launch<M: Mtl + ?Sized>(&mut self, mtl: &mut M, slot: usize, id: u64) -> Poll<Result<()>> {
        let run = &mut self.runs[slot];
        let group = &mut self.groups[run.group];
        let sequence = group.next_sequence;
        group.next_sequence = (sequence + 1) % SEQUENCES;
        (run.id, run.executor.sequence) = (Some(id), sequence);
        if group.busy & 1 << sequence != 0 || !group.waiting.is_empty() {
            group.waiting.push_back(slot);
            return Poll::Pending;
        }
        if Self::begin(mtl, &mut run.executor, group, &mut self.pool) {
            return Poll::Ready(self.retire(slot).1.into_result());
        }
        Poll::Pending
    }

    #[inline(always)]
    fn begin<M: Mtl + ?Sized>(
        mtl: &mut M,
        executor: &mut Executor,
        group: &mut GroupState,
        pool: &mut Pool,
    ) -> bool {
        group.busy |= 1 << executor.sequence;
        pool.provide(&mut executor.scratch, executor.schedule.scratch_len());
        // SAFETY: `start` or `prepare` checked the buffers and set the reducer of the schedule's
        // shape, and the caller of `start` or `join` lent the buffers.
        unsafe { executor.begin(mtl, &group.roster) }
    }

    #[cold]
    fn admit_waiting<M: Mtl + ?Sized>(&mut self, mtl: &mut M, group: usize) {
        while let Some(group) = self.groups.get_mut(group)
            && let Some(&slot) = group.waiting.front()
            && group.busy & 1 << self.runs[slot].executor.sequence == 0
        {
            group.waiting.pop_front();
            if Self::begin(mtl, &mut self.runs[slot].executor, group, &mut self.pool) {
                let report = self.retire(slot);
                self.finished.push_back(report);
            }
        }
    }

    #[inline(always)]
    fn retire(&mut self, slot: usize) -> (u64, Ending) {
        let Run { executor, group, id, keeper } = &mut self.runs[slot];
        self.groups[*group].busy &= !(1 << executor.sequence);
        let report = (id.take().expect("the run was in flight"), executor.take_ending());
        match keeper {
            Keeper::Cache => self.pool.reclaim(&mut executor.scratch),
            Keeper::Caller => {}
            Keeper::Nobody => self.disown(slot),
        }
        report
    }
}
