//! Groups and their collectives.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use matchwire::Rank;
use matchwire::collectives::Group;
use matchwire::raw::{Buffers, Call};

use crate::arguments::{Out, bytes, elements, offer, overlap, required, slice};
use crate::error::{Result, bad_argument, mw_error};
use crate::job::mw_job;
use crate::reductions::mw_reduction;
use crate::requests::mw_request;
use crate::seats::enter;
use crate::session::Session;

/// An ordered set of ranks that run collectives together. A root is a position in it.
///
/// Members start its collectives in the same order. If one is dead, has wrong arguments or makes
/// another call than the rest, the collective fails on all. The buffers of one that is only started
/// must be left alone until its request has been ended.
pub type mw_group = u64;

/// Makes a group of `count` ranks, in this order. Only they call it, and it sends nothing. Any two
/// ranks must make the groups that both are in, in the same order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_group_create(
    job: mw_job,
    count: usize,
    ranks: *const u32,
    group: Option<&mut MaybeUninit<mw_group>>,
) -> mw_error {
    enter(job, |session| {
        let group = required(group, "group")?;
        // SAFETY: the caller's promise.
        let ranks: Vec<_> =
            unsafe { slice(ranks, count, "ranks") }?.iter().copied().map(Rank).collect();
        group.write(session.groups.insert(session.job.group(&ranks)?));
        Ok(())
    })
}

/// Makes a new group of every rank, in which a position is a rank.
#[unsafe(no_mangle)]
pub extern "C" fn mw_group_of_all(
    job: mw_job,
    group: Option<&mut MaybeUninit<mw_group>>,
) -> mw_error {
    enter(job, |session| {
        required(group, "group")?.write(session.groups.insert(session.job.group_of_all()?));
        Ok(())
    })
}

/// Gives this rank's position in a group, and the number of members. Either may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn mw_group_position(
    job: mw_job,
    group: mw_group,
    position: Option<&mut MaybeUninit<u32>>,
    size: Option<&mut MaybeUninit<u32>>,
) -> mw_error {
    enter(job, |session| {
        let group = session.groups.get(group)?;
        offer(position, group.position());
        offer(size, group.size());
        Ok(())
    })
}

/// Frees a group. Its collectives that are in flight go on.
#[unsafe(no_mangle)]
pub extern "C" fn mw_group_free(job: mw_job, group: Option<&mut mw_group>) -> mw_error {
    enter(job, |session| session.groups.free(group))
}

/// A collective's arguments, as the caller gave them.
#[derive(Clone, Copy)]
enum Asked {
    Barrier,
    Broadcast {
        root: u32,
        data: *mut c_void,
        len: usize,
    },
    /// With no root, every member gets the result.
    Reduce(Option<u32>, Operands, mw_reduction),
    Scan(Operands, mw_reduction),
    /// The count is of one member's bytes.
    Gather(Option<u32>, Operands),
}

#[derive(Clone, Copy)]
struct Operands {
    input: *const c_void,
    output: *mut c_void,
    count: usize,
}

impl Operands {
    /// For an output of `blocks` inputs, in which this member's is the `own`th. With no blocks the
    /// output is ignored.
    #[inline(always)]
    fn buffers(self, element: usize, own: u32, blocks: u32) -> Result<Buffers> {
        let input = elements(self.input, self.count, element, "input")?;
        let output = elements(self.output, input.len(), blocks as usize, "output")?;
        if !overlap(input, output) {
            Ok(Buffers::new(input, output))
        } else if input.addr() == output.addr() + own as usize * input.len() {
            Ok(Buffers::in_place(output))
        } else {
            Err(bad_argument("the input overlaps the output, and is not in its own place there"))
        }
    }
}

impl Asked {
    #[inline(always)]
    fn check<'a>(self, session: &'a Session, group: &Group) -> Result<(Call<'a>, Buffers)> {
        let gets_result =
            |root: Option<u32>| u32::from(root.is_none_or(|it| it == group.position()));
        Ok(match self {
            Self::Barrier => (Call::barrier(), Buffers::NONE),
            Self::Broadcast { root, data, len } => {
                (Call::broadcast(root, len), Buffers::in_place(bytes(data, len, "data")?))
            }
            Self::Reduce(root, operands @ Operands { count, .. }, reduction) => {
                let reducer = session.reductions.get(reduction)?;
                let all = Call::allreduce(count, reducer);
                let call = root.map_or(all, |root| Call::reduce(root, count, reducer));
                (call, operands.buffers(reducer.size(), 0, gets_result(root))?)
            }
            Self::Scan(operands, reduction) => {
                let reducer = session.reductions.get(reduction)?;
                (Call::scan(operands.count, reducer), operands.buffers(reducer.size(), 0, 1)?)
            }
            Self::Gather(root, operands @ Operands { count, .. }) => {
                let call = root.map_or(Call::allgather(count), |root| Call::gather(root, count));
                (call, operands.buffers(1, group.position(), gets_result(root) * group.size())?)
            }
        })
    }

    /// # Safety
    ///
    /// The buffers must be as the call says.
    #[inline(always)]
    unsafe fn run(self, job: mw_job, group: mw_group) -> mw_error {
        enter(
            job,
            #[inline(always)]
            |session| {
                let group = session.groups.get(group)?;
                let (call, buffers) =
                    self.check(session, group).inspect_err(|_| group.refuse(true))?;
                // SAFETY: the caller's promise.
                Ok(unsafe { group.run_raw(&call, buffers) }?)
            },
        )
    }

    /// # Safety
    ///
    /// The buffers must be as the call says, until the request has been ended.
    #[inline(never)]
    unsafe fn start(self, job: mw_job, group: mw_group, request: Out<mw_request>) -> mw_error {
        enter(job, |session| {
            let group = session.groups.get(group)?;
            let checked =
                required(request, "request").and_then(|it| Ok((it, self.check(session, group)?)));
            let (request, (call, buffers)) = checked.inspect_err(|_| group.refuse(false))?;
            // SAFETY: the caller's promise.
            let started = unsafe { group.start_raw(&call, buffers) };
            request.write(started.0);
            Ok(())
        })
    }
}

/// Returns once every member has called it.
#[unsafe(no_mangle)]
pub extern "C" fn mw_barrier(job: mw_job, group: mw_group) -> mw_error {
    // SAFETY: there are no buffers.
    unsafe { Asked::Barrier.run(job, group) }
}

/// Starts a `mw_barrier`.
#[unsafe(no_mangle)]
pub extern "C" fn mw_ibarrier(
    job: mw_job,
    group: mw_group,
    request: Option<&mut MaybeUninit<mw_request>>,
) -> mw_error {
    // SAFETY: there are no buffers.
    unsafe { Asked::Barrier.start(job, group, request) }
}

/// Copies the root's `len` bytes to every other member's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_broadcast(
    job: mw_job,
    group: mw_group,
    root: u32,
    data: *mut c_void,
    len: usize,
) -> mw_error {
    // SAFETY: the caller's promise.
    unsafe { Asked::Broadcast { root, data, len }.run(job, group) }
}

/// Starts a `mw_broadcast`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_ibroadcast(
    job: mw_job,
    group: mw_group,
    root: u32,
    data: *mut c_void,
    len: usize,
    request: Option<&mut MaybeUninit<mw_request>>,
) -> mw_error {
    // SAFETY: the caller's promise.
    unsafe { Asked::Broadcast { root, data, len }.start(job, group, request) }
}

/// Folds the members' `count` elements, in the group's order, into the root's output. Others'
/// outputs are ignored. `input` may be `output`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_reduce(
    job: mw_job,
    group: mw_group,
    root: u32,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    reduction: mw_reduction,
) -> mw_error {
    // SAFETY: the caller's promise.
    unsafe {
        Asked::Reduce(Some(root), Operands { input, output, count }, reduction).run(job, group)
    }
}

/// Starts a `mw_reduce`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_ireduce(
    job: mw_job,
    group: mw_group,
    root: u32,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    reduction: mw_reduction,
    request: Option<&mut MaybeUninit<mw_request>>,
) -> mw_error {
    // SAFETY: the caller's promise.
    unsafe {
        Asked::Reduce(Some(root), Operands { input, output, count }, reduction)
            .start(job, group, request)
    }
}

/// As `mw_reduce`, into every output. All get the same bits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_allreduce(
    job: mw_job,
    group: mw_group,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    reduction: mw_reduction,
) -> mw_error {
    // SAFETY: the caller's promise.
    unsafe { Asked::Reduce(None, Operands { input, output, count }, reduction).run(job, group) }
}

/// Starts a `mw_allreduce`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_iallreduce(
    job: mw_job,
    group: mw_group,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    reduction: mw_reduction,
    request: Option<&mut MaybeUninit<mw_request>>,
) -> mw_error {
    // SAFETY: the caller's promise.
    unsafe {
        Asked::Reduce(None, Operands { input, output, count }, reduction).start(job, group, request)
    }
}

/// Folds the inputs up to and including this member's into its output. `input` may be `output`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_scan(
    job: mw_job,
    group: mw_group,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    reduction: mw_reduction,
) -> mw_error {
    // SAFETY: the caller's promise.
    unsafe { Asked::Scan(Operands { input, output, count }, reduction).run(job, group) }
}

/// Starts a `mw_scan`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_iscan(
    job: mw_job,
    group: mw_group,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    reduction: mw_reduction,
    request: Option<&mut MaybeUninit<mw_request>>,
) -> mw_error {
    // SAFETY: the caller's promise.
    unsafe { Asked::Scan(Operands { input, output, count }, reduction).start(job, group, request) }
}

/// Puts each member's `len` bytes one after another in the root's output. Others' outputs are
/// ignored. `input` may be at the member's own place in `output`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_gather(
    job: mw_job,
    group: mw_group,
    root: u32,
    input: *const c_void,
    output: *mut c_void,
    len: usize,
) -> mw_error {
    // SAFETY: the caller's promise.
    unsafe { Asked::Gather(Some(root), Operands { input, output, count: len }).run(job, group) }
}

/// Starts a `mw_gather`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_igather(
    job: mw_job,
    group: mw_group,
    root: u32,
    input: *const c_void,
    output: *mut c_void,
    len: usize,
    request: Option<&mut MaybeUninit<mw_request>>,
) -> mw_error {
    // SAFETY: the caller's promise.
    unsafe {
        Asked::Gather(Some(root), Operands { input, output, count: len }).start(job, group, request)
    }
}

/// As `mw_gather`, into every output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_allgather(
    job: mw_job,
    group: mw_group,
    input: *const c_void,
    output: *mut c_void,
    len: usize,
) -> mw_error {
    // SAFETY: the caller's promise.
    unsafe { Asked::Gather(None, Operands { input, output, count: len }).run(job, group) }
}

/// Starts a `mw_allgather`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_iallgather(
    job: mw_job,
    group: mw_group,
    input: *const c_void,
    output: *mut c_void,
    len: usize,
    request: Option<&mut MaybeUninit<mw_request>>,
) -> mw_error {
    // SAFETY: the caller's promise.
    unsafe {
        Asked::Gather(None, Operands { input, output, count: len }).start(job, group, request)
    }
}
