//! MPI's point-to-point operations in the endpoint's terms.

use std::env;
use std::ffi::c_int;
use std::sync::Arc;

use datatype::{LayoutError, Plan};
use matchwire::{Backoff, Endpoint, Settings};
use matchwire_collectives::Collectives;
use mtl_core::{
    Completion, Error, Message, Mtl, Pattern, Progress, Rank, RecvBuf, RequestId, SendBuf,
    SendMode, Service, Started, Status, Tag, Token,
};

use crate::channels::Channels;
use crate::ompi::{self, Communicator, Memory};
use crate::pml::Pool;
use crate::procs::Procs;
use crate::{coll, complain};

const PILE: usize = 128;
/// The token of a receive that only gets rid of a message.
const DISCARDING: Token = Token(u64::MAX >> 1);

/// An MPI error class.
pub type Code = c_int;

pub struct Transport {
    pub endpoint: Endpoint,
    pub procs: Procs,
    pub requests: Pool,
    pub channels: Channels,
    pub collectives: Collectives,
    /// The names of the components that have started it. Open MPI stops all but one.
    pub users: Vec<&'static str>,
    /// How many steps of progress have been taken, and how often Open MPI has asked for some. They wrap.
    steps: u32,
    pub polls: u32,
    /// How many completions are still to come.
    pending: usize,
    stats: bool,
}

/// The error class for a failure, whose cause is printed unless the class says it all.
#[cold]
pub fn code(error: Error) -> Code {
    let code = match error {
        Error::Truncated { .. } => return ompi::ERR_TRUNCATE,
        Error::UnknownPeer(_) => ompi::ERR_RANK,
        _ => ompi::ERR_OTHER,
    };
    complain(error);
    code
}

#[cold]
fn refuse(error: LayoutError) -> Code {
    complain(format_args!("cannot use a datatype: {error}"));
    ompi::ERR_TYPE
}

/// A program's buffer: `count` elements of a plan, or else bytes.
#[derive(Clone)]
pub struct Buffer {
    base: *mut u8,
    count: usize,
    plan: Option<Arc<Plan>>,
}

impl Buffer {
    /// # Safety
    ///
    /// The memory must stay readable until the send completes.
    #[inline(always)]
    pub unsafe fn for_send(self) -> SendBuf {
        // SAFETY: the caller's promise.
        unsafe {
            match self.plan {
                None => SendBuf::from_raw(self.base, self.count),
                Some(plan) => SendBuf::from_plan(self.base, plan, self.count),
            }
        }
    }

    /// # Safety
    ///
    /// The memory must be ours to write until the receive completes.
    #[inline(always)]
    pub unsafe fn for_receive(self) -> RecvBuf {
        // SAFETY: the caller's promise.
        unsafe {
            match self.plan {
                None => RecvBuf::from_raw(self.base, self.count),
                Some(plan) => RecvBuf::from_plan(self.base, plan, self.count),
            }
        }
    }
}

impl Transport {
    pub fn open() -> Result<Self, Box<dyn std::error::Error>> {
        // Those that `matchwire mpirun` has forwarded come first, so that a rank's own win.
        let forwarded = env::vars_os().filter_map(|(name, value)| {
            Some((name.to_str()?.strip_prefix("OMPI_")?.into(), value))
        });
        let settings = Settings::from_variables(forwarded.chain(env::vars_os()))?;
        let (me, job) = ompi::my_place();
        let (mut endpoint, procs) =
            (matchwire::open_endpoint(&settings, job)?, Procs::new(me, job.size)?);
        endpoint.report_as(Rank(me.rank), Some(procs.layout));
        procs.publish(&endpoint)?;
        Ok(Self {
            endpoint,
            procs,
            requests: Pool::default(),
            channels: Channels::default(),
            collectives: Collectives::new(Rank(me.rank).into()),
            users: Vec::new(),
            steps: 0,
            polls: 0,
            pending: 0,
            stats: settings.stats,
        })
    }

    /// Open MPI has freed its requests by now, so nobody is told of the last completions.
    pub fn close(mut self) {
        let mut backoff = Backoff::new();
        while self.endpoint.finalize().is_pending() {
            backoff.idle();
        }
        if self.stats {
            matchwire::report_traffic(Rank(self.procs.me.rank), self.endpoint.traffic());
        }
    }

    #[inline(always)]
    pub fn buffer(&mut self, memory: Memory<'_>) -> Result<Buffer, Code> {
        Ok(match memory {
            Memory::Contiguous { start, len } => Buffer { base: start, count: len, plan: None },
            Memory::Typed { base, datatype, count } => {
                // SAFETY: we hold the transport, and MPI has checked the type.
                let plan = unsafe { datatype.plan() }.map_err(refuse)?;
                if plan.size().checked_mul(count).is_none_or(|len| len > isize::MAX as usize) {
                    return Err(refuse(LayoutError::Overflow));
                }
                Buffer { base, count, plan: Some(plan) }
            }
        })
    }

    #[inline(always)]
    pub fn isend(
        &mut self,
        comm: &Communicator,
        to: c_int,
        tag: c_int,
        data: SendBuf,
        mode: SendMode,
        token: Token,
    ) -> mtl_core::Result<Started> {
        let channel = self.channels.of(comm);
        let bits = self.procs.layout.bits(channel.context, channel.my_rank, Tag(tag))?;
        let started = self.endpoint.isend(channel.peer(to), bits, data, mode, token);
        self.count(started)
    }

    #[inline(always)]
    pub fn irecv(
        &mut self,
        comm: &Communicator,
        from: c_int,
        tag: c_int,
        buffer: RecvBuf,
        token: Token,
    ) -> mtl_core::Result<Started> {
        let pattern = self.pattern(comm, from, tag)?;
        let started = self.endpoint.irecv(pattern, buffer, token);
        self.count(started)
    }

    pub fn imrecv(
        &mut self,
        message: Message,
        buffer: RecvBuf,
        token: Token,
    ) -> mtl_core::Result<Started> {
        let started = self.endpoint.imrecv(message, buffer, token);
        self.count(started)
    }

    #[inline(always)]
    pub fn pattern(
        &mut self,
        comm: &Communicator,
        from: c_int,
        tag: c_int,
    ) -> mtl_core::Result<Pattern> {
        let source = (from != ompi::ANY_SOURCE).then_some(Rank(from.cast_unsigned()));
        let channel = self.channels.of(comm);
        let pattern = self.procs.layout.pattern(
            channel.context,
            source,
            (tag != ompi::ANY_TAG).then_some(Tag(tag)),
        )?;
        Ok(source.map_or(pattern, |_| pattern.sent_by(channel.peer(from))))
    }

    /// Forgets a communicator and the messages left on it, since the next one may get its context.
    pub fn discard(&mut self, comm: &Communicator) -> mtl_core::Result<()> {
        if let Some(group) = self.channels.remove(comm).and_then(|channel| channel.group) {
            self.collectives.free_group(group);
        }
        let any = self.procs.layout.pattern(comm.context(), None, None)?;
        let negative_too = Pattern::new(any.bits(), any.ignore() | u64::from(u32::MAX));
        while let Some((message, _)) = self.endpoint.improbe(negative_too)? {
            // SAFETY: there are no bytes.
            let nowhere = unsafe { RecvBuf::from_raw(std::ptr::null_mut(), 0) };
            self.endpoint.imrecv(message, nowhere, DISCARDING).ok();
        }
        Ok(())
    }

    /// Fills in a received or probed message's source, tag and length.
    #[inline(always)]
    pub fn describe(&self, status: Status, out: &mut ompi::Status) {
        out.source = self.procs.layout.source(status.bits).0.cast_signed();
        out.tag = self.procs.layout.tag(status.bits).0;
        out.len = status.len;
        out.cancelled = 0;
    }

    /// Fills in the status of a request that has ended.
    #[inline(always)]
    pub fn conclude(&self, outcome: mtl_core::Result<Status>, out: &mut ompi::Status) {
        out.error = ompi::SUCCESS;
        match outcome {
            Ok(status) => self.describe(status, out),
            Err(error) => self.describe_failure(error, out),
        }
    }

    /// Concludes a request that ended as it was started, or else returns its id.
    #[inline(always)]
    pub fn conclude_start(
        &self,
        started: mtl_core::Result<Started>,
        out: &mut ompi::Status,
    ) -> Option<RequestId> {
        match started {
            Ok(Started::Pending(request)) => return Some(request),
            Ok(Started::Done(status)) => self.conclude(Ok(status), out),
            Err(error) => self.conclude(Err(error), out),
        }
        None
    }

    #[cold]
    fn describe_failure(&self, error: Error, out: &mut ompi::Status) {
        (out.source, out.tag, out.len) = (ompi::ANY_SOURCE, ompi::ANY_TAG, 0);
        if let Error::Truncated { status, capacity } = error {
            self.describe(Status { len: capacity, ..status }, out);
        }
        out.cancelled = (error == Error::Cancelled).into();
        if error != Error::Cancelled {
            out.error = code(error);
        }
    }

    #[inline(always)]
    pub fn progress(&mut self) -> Progress {
        match self.endpoint.progress() {
            Progress::Completed(completion) if completion.token.0 < DISCARDING.0 => {
                self.pending -= 1;
                Progress::Completed(completion)
            }
            Progress::Completed(Completion { token, result }) => {
                if let Some(own) = Service::Collectives.claim(token) {
                    coll::resume(self, own, result);
                }
                Progress::Moved
            }
            Progress::Moved => Progress::Moved,
            Progress::Idle => Progress::Idle,
        }
    }

    #[inline(always)]
    pub fn count_step(&mut self) -> u32 {
        self.steps = self.steps.wrapping_add(1);
        self.steps
    }

    /// Takes a step by the short cut, if it would be idle.
    #[inline(always)]
    pub fn step_if_quiet(&mut self) -> Option<u32> {
        self.endpoint.is_quiet().then(|| self.count_step())
    }

    /// True once for every so many requests that are left pending.
    pub fn has_piled_up(&self) -> bool {
        self.pending.is_multiple_of(PILE)
    }

    #[inline]
    pub fn has_pending(&self) -> bool {
        self.pending > 0
    }

    #[inline(always)]
    fn count(&mut self, started: mtl_core::Result<Started>) -> mtl_core::Result<Started> {
        self.pending += usize::from(matches!(started, Ok(Started::Pending(_))));
        started
    }
}
