//! The links to other hosts, and how often each is polled.

use std::os::fd::BorrowedFd;
use std::task::Poll;

use matchwire_host::coarse_millis;
use mtl_core::{Error, Event, Link, Pace, Peer, Piece, Rest};
use mtl_tcp::TcpLink;
#[cfg(feature = "verbs")]
use mtl_verbs::VerbsLink;

use super::address::Offers;
use crate::Backend;

/// Polling TCP is a system call, which would delay messages from the same host. While it is quiet
/// it gets one poll in this many, which together take less time than that call.
const POLLS_PER_QUIET_POLL: u32 = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Path {
    Tcp,
    #[cfg(feature = "verbs")]
    Verbs,
}

impl Path {
    /// A link's number for a region, made different from the other link's.
    pub fn mark(self, region: usize) -> usize {
        region << 1 | self as usize
    }

    pub fn of(marked: usize) -> (Self, usize) {
        let path = match marked & 1 {
            #[cfg(feature = "verbs")]
            1 => Self::Verbs,
            _ => Self::Tcp,
        };
        (path, marked >> 1)
    }

    fn mark_event(self, event: Event<'_>) -> Event<'_> {
        match event {
            Event::Put { region } => Event::Put { region: self.mark(region) },
            other => other,
        }
    }
}

#[derive(Default)]
pub(crate) struct Network {
    pub tcp: Option<TcpLink>,
    #[cfg(feature = "verbs")]
    pub verbs: Option<VerbsLink>,
    /// Why a link that might have been opened was not.
    pub passed_over: Vec<String>,
    /// By path, whether any peer takes it.
    in_use: [bool; 2],
    #[cfg(feature = "verbs")]
    verbs_first: bool,
    tcp_pace: Pace,
}

/// Makes a call on the link of a path.
macro_rules! on {
    ($network:expr, $path:expr, $($mut:ident)? |$link:ident| $call:expr) => {
        match ($path, &$($mut)? *$network) {
            (Path::Tcp, Network { tcp: Some($link), .. }) => $call,
            #[cfg(feature = "verbs")]
            (Path::Verbs, Network { verbs: Some($link), .. }) => $call,
            _ => unreachable!("a peer takes only a link that is open"),
        }
    };
}
pub(super) use on;

impl Network {
    /// The open ones, best first.
    fn paths(&self) -> impl Iterator<Item = (Path, Backend)> + use<> {
        [
            #[cfg(feature = "verbs")]
            self.verbs.is_some().then_some((Path::Verbs, Backend::Verbs)),
            self.tcp.is_some().then_some((Path::Tcp, Backend::Tcp)),
        ]
        .into_iter()
        .flatten()
    }

    /// The ones that are polled.
    pub(super) fn paths_in_use(&self) -> impl Iterator<Item = Path> + use<> {
        let in_use = self.in_use;
        self.paths().map(|(path, _)| path).filter(move |&path| in_use[path as usize])
    }

    /// The link that has windows, if it is open.
    pub(super) fn card(&self) -> Option<Path> {
        self.paths().find(|&(_, backend)| backend == Backend::Verbs).map(|(path, _)| path)
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = (Backend, Vec<u8>)> {
        self.paths().map(|(path, backend)| (backend, on!(self, path, |link| link.address())))
    }

    /// Adds the peer to the first link that takes it, and the others' objections to `reasons`.
    pub(super) fn add_peer(
        &mut self,
        peer: Peer,
        offers: &Offers,
        reasons: &mut Vec<String>,
    ) -> Option<Path> {
        for (path, backend) in self.paths() {
            let Some(address) = offers.of(backend) else { continue };
            match on!(self, path, mut |link| link.add_peer(peer, address)) {
                Ok(()) => {
                    self.in_use[path as usize] = true;
                    return Some(path);
                }
                Err(Error::BadAddress { cause, .. }) => reasons.push(cause.to_string()),
                Err(error) => reasons.push(error.to_string()),
            }
        }
        None
    }

    #[inline(never)]
    pub(super) fn send(
        &mut self,
        path: Path,
        to: Peer,
        header: &[u64],
        payload: Piece<'_>,
    ) -> bool {
        self.expect_answer(path);
        on!(self, path, mut |link| link.send(to, header, payload))
    }

    #[inline]
    pub(super) fn expect_answer(&mut self, path: Path) {
        if path == Path::Tcp {
            self.tcp_pace.again_in(0);
        }
    }

    #[inline(never)]
    pub(super) fn flush(&mut self) {
        self.paths().for_each(|(path, _)| on!(self, path, mut |link| link.flush()));
    }

    #[inline(never)]
    pub(super) fn is_mid_batch(&self) -> bool {
        self.paths().any(|(path, _)| on!(self, path, |link| link.is_mid_batch()))
    }

    /// `has_company` is whether messages also come from other processes on this host.
    #[inline]
    pub(super) fn poll(&mut self, has_company: bool) -> Option<Event<'_>> {
        let (pace, is_paced) = (&mut self.tcp_pace, has_company || self.in_use == [true; 2]);
        let tcp = self.tcp.as_mut().filter(|_| self.in_use[Path::Tcp as usize]);
        let poll_tcp = || {
            let link = tcp.filter(|_| !is_paced || pace.is_due(0, true, coarse_millis))?;
            let event = link.poll();
            if is_paced {
                pace.done_at(coarse_millis());
                pace.again_in(if event.is_some() { 0 } else { POLLS_PER_QUIET_POLL });
            }
            event.map(|event| Path::Tcp.mark_event(event))
        };
        #[cfg(feature = "verbs")]
        if let Some(verbs) = self.verbs.as_mut().filter(|_| self.in_use[Path::Verbs as usize]) {
            let poll_verbs = || {
                let link = verbs;
                link.poll().map(|event| Path::Verbs.mark_event(event))
            };
            self.verbs_first ^= true;
            return if self.verbs_first {
                poll_verbs().or_else(poll_tcp)
            } else {
                poll_tcp().or_else(poll_verbs)
            };
        }
        poll_tcp()
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.paths_in_use().flat_map(|path| on!(self, path, |link| link.descriptors()))
    }

    pub(super) fn arm(&mut self, path: Path, stalled: &[Peer]) -> Rest {
        self.expect_answer(path);
        on!(self, path, mut |link| link.arm(stalled))
    }

    pub(super) fn close(&mut self) -> Poll<()> {
        let open =
            self.paths().filter(|&(path, _)| on!(self, path, mut |link| link.close()).is_pending());
        if open.count() == 0 { Poll::Ready(()) } else { Poll::Pending }
    }
}
