//! Groups, and their blocking collectives.

use std::mem::ManuallyDrop;

use bytemuck::Pod;
use matchwire_collectives::{self as raw, Buffers, Call, GroupOptions};
use mtl_core::Peer;

use super::ledger::Flight;
use super::{Collective, Operation};
use crate::{Job, Local, Rank, Result, Sharing};

/// An ordered set of ranks that run collectives together.
///
/// Every member must start the group's collectives in the same order, so threads that share a job
/// each want a group of their own. A root is a position in the group. If a member is dead, has
/// wrong arguments or makes another call than the rest, the collective fails on all.
pub struct Group<'job, S: Sharing = Local> {
    pub(crate) job: &'job Job<S>,
    pub(crate) raw: ManuallyDrop<raw::Group>,
}

impl<S: Sharing> Job<S> {
    /// Makes a group of these ranks, in this order. Only they call it, and it sends nothing.
    ///
    /// Any two ranks must make the groups that both are in, in the same order.
    pub fn group(&self, ranks: &[Rank]) -> Result<Group<'_, S>> {
        self.group_with(ranks, GroupOptions::default())
    }

    /// Makes a new [`group`](Self::group) of every rank, in which a position is a rank.
    pub fn group_of_all(&self) -> Result<Group<'_, S>> {
        self.group(&(0..self.size).map(Rank).collect::<Vec<_>>())
    }

    /// As [`group`](Self::group), with options.
    pub fn group_with(&self, ranks: &[Rank], options: GroupOptions) -> Result<Group<'_, S>> {
        if let Some(rank) = ranks.iter().find(|rank| rank.0 >= self.size) {
            return Err(mtl_core::Error::out_of_range("rank", rank.0, self.size).into());
        }
        let peers: Vec<_> = ranks.iter().map(|rank| Peer(rank.0)).collect();
        let raw = self.lock().requests.collectives.machine.group(&peers, options)?;
        Ok(Group { job: self, raw: ManuallyDrop::new(raw) })
    }

    #[inline(always)]
    pub(crate) fn land(&self, flight: Flight) -> Result<()> {
        let ending = match flight {
            Flight::Ended(result) => result,
            Flight::Pending(slot) => self
                .wait_for(None, |requests| requests.collectives.collect(slot))
                .expect("the wait has no time limit"),
        };
        ending.map_err(|error| (*error).into())
    }
}

impl<S: Sharing> Group<'_, S> {
    /// Where this rank is in the group's order.
    pub fn position(&self) -> u32 {
        self.raw.position()
    }

    /// The number of members.
    pub fn size(&self) -> u32 {
        self.raw.size()
    }

    /// Returns once every member has called it.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        self.run_in_place::<u8>(&Collective::barrier(), &mut [])
    }

    /// Copies the root's `data` to every other member's.
    #[inline]
    pub fn broadcast<T: Pod>(&self, root: u32, data: &mut [T]) -> Result<()> {
        self.run_in_place(&Collective::broadcast(root), data)
    }

    /// Folds the inputs, in the group's order, into the root's output. Others' are ignored.
    #[inline]
    pub fn reduce<T: Pod>(
        &self,
        root: u32,
        input: &[T],
        output: &mut [T],
        op: impl Operation<T>,
    ) -> Result<()> {
        self.run(&Collective::reduce(root, op), input, output)
    }

    /// Folds the inputs, in the group's order, into every output. All get the same bits.
    #[inline]
    pub fn allreduce<T: Pod>(
        &self,
        input: &[T],
        output: &mut [T],
        op: impl Operation<T>,
    ) -> Result<()> {
        self.run(&Collective::allreduce(op), input, output)
    }

    /// Puts the inputs one after another in the root's output. Others' are ignored.
    #[inline]
    pub fn gather<T: Pod>(&self, root: u32, input: &[T], output: &mut [T]) -> Result<()> {
        self.run(&Collective::gather(root), input, output)
    }

    /// Puts the inputs one after another in every output.
    #[inline]
    pub fn allgather<T: Pod>(&self, input: &[T], output: &mut [T]) -> Result<()> {
        self.run(&Collective::allgather(), input, output)
    }

    /// Folds the inputs up to and including this member's into its output.
    #[inline]
    pub fn scan<T: Pod>(&self, input: &[T], output: &mut [T], op: impl Operation<T>) -> Result<()> {
        self.run(&Collective::scan(op), input, output)
    }

    /// Runs any collective to its end.
    #[inline]
    pub fn run<T: Pod>(&self, what: &Collective<T>, input: &[T], output: &mut [T]) -> Result<()> {
        // SAFETY: the buffers are borrowed until it has landed.
        self.job.land(unsafe { self.launch(what, Some(input), output, None) })
    }

    /// As [`run`](Self::run), with the input in the output. [`Kind`](super::Kind) says where.
    #[inline]
    pub fn run_in_place<T: Pod>(&self, what: &Collective<T>, data: &mut [T]) -> Result<()> {
        // SAFETY: as in `run`.
        self.job.land(unsafe { self.launch(what, None, data, None) })
    }

    /// # Safety
    ///
    /// The buffers must stay, and be left alone, until the flight has ended.
    #[inline(always)]
    pub(super) unsafe fn launch<T: Pod>(
        &self,
        what: &Collective<T>,
        input: Option<*const [T]>,
        output: *mut [T],
        id: Option<u64>,
    ) -> Flight {
        // SAFETY: the caller's promise.
        unsafe {
            self.launch_call(
                #[inline(always)]
                || what.on(&self.raw, input, output),
                id,
            )
        }
    }

    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    #[inline(always)]
    pub(crate) unsafe fn launch_call<'a>(
        &self,
        call: impl FnOnce() -> raw::Result<(Call<'a>, Buffers)>,
        id: Option<u64>,
    ) -> Flight {
        self.job.lock().requests.start_collective(id, |collectives, endpoint, number| {
            // SAFETY: the caller's promise, and a job has one endpoint, which it drops first.
            unsafe {
                match call() {
                    Ok((call, buffers)) => {
                        collectives.start(endpoint, &self.raw, &call, buffers, number)
                    }
                    Err(error) => collectives.refuse(endpoint, &self.raw, error, number),
                }
            }
        })
    }
}

impl<S: Sharing> Drop for Group<'_, S> {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        let raw = unsafe { ManuallyDrop::take(&mut self.raw) };
        self.job.lock().requests.collectives.machine.free_group(raw);
    }
}
