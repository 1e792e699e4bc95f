//! The transport that the settings ask for, for runtimes that drive it themselves.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::task::Poll;
use std::time::Duration;

use mtl_core::{
    Access, BitLayout, Cancel, Engine, Error, MatchBits, Message, Mtl, Outstanding, Pattern, Peer,
    Progress, Rank, Reach, RecvBuf, Remote, RequestId, Result, SendBuf, SendMode, Started, Status,
    Token, Traffic, Window,
};

use crate::alarm::Alarm;
use crate::report::Reporter;
use crate::router::Router;

/// An [`Mtl`] over the back ends of this build.
pub struct Endpoint {
    matching: Matching,
    reporter: Reporter,
    alarm: Option<Alarm>,
}

#[allow(clippy::large_enum_variant, reason = "a box would cost every message a load")]
pub(crate) enum Matching {
    InSoftware(Engine<Router>),
    #[cfg(feature = "portals")]
    ByPortals(mtl_portals::Endpoint<mtl_portals::Native>),
}

/// Makes a call on whichever endpoint this is.
macro_rules! on {
    ($matching:expr, |$endpoint:ident| $call:expr) => {
        match $matching {
            Matching::InSoftware($endpoint) => $call,
            #[cfg(feature = "portals")]
            Matching::ByPortals($endpoint) => $call,
        }
    };
}

/// Implements each method by the same call.
macro_rules! delegate {
    ($(fn $name:ident(&$($mut:ident)? {$self:ident} $(, $argument:ident: $type:ty)*) -> $output:ty;)*) => {$(
        #[inline(always)]
        fn $name(&$($mut)? $self $(, $argument: $type)*) -> $output {
            on!(&$($mut)? $self.matching, |endpoint| endpoint.$name($($argument),*))
        }
    )*};
}

impl Endpoint {
    pub(crate) fn new(matching: Matching) -> Self {
        Self { matching, reporter: Reporter::new(), alarm: None }
    }

    /// Sets how a report on `MATCHWIRE_REPORT_SIGNAL` names this rank, and reads match bits.
    pub fn report_as(&mut self, rank: Rank, layout: Option<BitLayout>) {
        (self.reporter.rank, self.reporter.layout) = (rank, layout);
    }

    /// A descriptor for an event loop to watch. After [`may_sleep`](Self::may_sleep) has said yes,
    /// it becomes readable once `progress` has to be called. Never read from it.
    pub fn wake_fd(&mut self) -> io::Result<OwnedFd> {
        self.alarm()?.as_fd().try_clone_to_owned()
    }

    /// Whether the caller may now wait for the [`wake_fd`](Self::wake_fd). If not, it makes progress,
    /// looks at what it is waiting for, and asks again. A yes holds until the next other call.
    pub fn may_sleep(&mut self) -> io::Result<bool> {
        self.report_if_asked();
        let time = self.arm();
        self.alarm()?.set(time)
    }

    fn alarm(&mut self) -> io::Result<&Alarm> {
        let alarm = match self.alarm.take() {
            Some(alarm) => alarm,
            None => Alarm::new().and_then(|alarm| alarm.follow(self).map(|()| alarm))?,
        };
        Ok(self.alarm.insert(alarm))
    }

    #[inline(always)]
    fn report_if_asked(&mut self) {
        if self.reporter.is_asked() {
            on!(&mut self.matching, |endpoint| self.reporter.answer(endpoint));
        }
    }
}

impl Mtl for Endpoint {
    delegate! {
        fn address(&{self}) -> Vec<u8>;
        fn del_procs(&mut {self}, peers: &[Peer]) -> Result<()>;
        fn isend(&mut {self}, to: Peer, bits: MatchBits, data: SendBuf, mode: SendMode, token: Token)
            -> Result<Started>;
        fn irecv(&mut {self}, pattern: Pattern, buffer: RecvBuf, token: Token) -> Result<Started>;
        fn imrecv(&mut {self}, message: Message, buffer: RecvBuf, token: Token) -> Result<Started>;
        fn cancel(&mut {self}, request: RequestId) -> Cancel;
        fn detach(&mut {self}, request: RequestId) -> bool;
        fn is_quiet(&mut {self}) -> bool;
        fn traffic(&{self}) -> Vec<(&'static str, Traffic)>;
        fn outstanding(&mut {self}) -> Option<Outstanding>;
        fn descriptors(&{self}) -> Vec<BorrowedFd<'_>>;
        fn arm(&mut {self}) -> Duration;
        fn reach(&{self}, peer: Peer) -> Reach;
        fn close_window(&mut {self}, window: usize) -> Poll<()>;
        fn access(&mut {self}, peer: Peer, target: Remote, access: Access, token: Token)
            -> Option<Result<Started>>;
    }

    fn add_procs(&mut self, procs: &[(Peer, &[u8])]) -> Result<()> {
        let added = on!(&mut self.matching, |endpoint| endpoint.add_procs(procs));
        let followed = self.alarm.as_ref().map_or(Ok(()), |alarm| alarm.follow(self));
        added.and(
            followed
                .map_err(|error| Error::Backend(format!("cannot watch a link: {error}").into())),
        )
    }

    fn finalize(&mut self) -> Poll<()> {
        self.report_if_asked();
        on!(&mut self.matching, |endpoint| endpoint.finalize())
    }

    #[inline]
    fn iprobe(&mut self, pattern: Pattern) -> Result<Option<Status>> {
        self.report_if_asked();
        on!(&mut self.matching, |endpoint| endpoint.iprobe(pattern))
    }

    #[inline]
    fn improbe(&mut self, pattern: Pattern) -> Result<Option<(Message, Status)>> {
        self.report_if_asked();
        on!(&mut self.matching, |endpoint| endpoint.improbe(pattern))
    }

    #[inline(always)]
    fn progress(&mut self) -> Progress {
        self.report_if_asked();
        on!(&mut self.matching, |endpoint| endpoint.progress())
    }

    unsafe fn open_window(&mut self, memory: *mut [u8]) -> Option<Window> {
        // SAFETY: the caller's promise.
        on!(&mut self.matching, |endpoint| unsafe { endpoint.open_window(memory) })
    }
}
