//! The back ends of this build, as one link.

use std::ops::Range;
use std::task::Poll;

use mtl_core::{Event, Link, Peer, Piece, Region, Remote};
use mtl_shm::ShmLink;
#[cfg(feature = "verbs")]
use mtl_verbs::VerbsLink;

use crate::{Error, Result, Settings};

/// A way of moving messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// Shared memory, within one host.
    Shm,
    /// InfiniBand, RoCE or iWARP, with the cargo feature `verbs`.
    Verbs,
}

impl Backend {
    /// Every back end, in this build or not.
    pub const ALL: &[Self] = &[Self::Shm, Self::Verbs];

    /// The name that `MATCHWIRE_BACKEND` takes.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Shm => "shm",
            Self::Verbs => "verbs",
        }
    }

    /// What it finds on this host, as lines for `matchwire info`.
    pub fn describe(self, settings: &Settings) -> Result<Vec<String>> {
        Ok(match AnyLink::open(self, settings, 1)? {
            AnyLink::Shm(_) => Vec::new(),
            #[cfg(feature = "verbs")]
            AnyLink::Verbs(link) => {
                let (verdict, pins) = (mtl_verbs::survey(&settings.verbs), link.footprint());
                let mut lines: Vec<_> =
                    verdict.chosen.iter().map(|port| format!("uses {port}")).collect();
                lines.extend(
                    verdict.passed_over.iter().map(|reason| format!("passed over {reason}")),
                );
                lines.push(format!(
                    "pins {} KiB, and {} KiB for each connected peer",
                    pins.base >> 10,
                    pins.per_peer >> 10
                ));
                lines.push(format!("long messages' buffers are {}", pins.user_buffers));
                lines
            }
        })
    }
}

/// The link of whichever back end the settings chose.
#[allow(
    clippy::large_enum_variant,
    reason = "there is one, and a box would cost every message a load"
)]
pub enum AnyLink {
    /// Shared memory.
    Shm(ShmLink),
    /// RDMA verbs.
    #[cfg(feature = "verbs")]
    Verbs(VerbsLink),
}

impl AnyLink {
    #[cfg_attr(not(feature = "verbs"), expect(unused_variables))]
    pub(crate) fn open(backend: Backend, settings: &Settings, ranks: u32) -> Result<Self> {
        let opened = match backend {
            Backend::Shm => ShmLink::open(settings.shm).map(Self::Shm),
            #[cfg(feature = "verbs")]
            Backend::Verbs => VerbsLink::open(&settings.verbs, ranks).map(Self::Verbs),
            #[cfg(not(feature = "verbs"))]
            Backend::Verbs => {
                Err(std::io::Error::other("this build lacks the cargo feature `verbs`"))
            }
        };
        opened.map_err(|cause| Error::Open { backend: backend.name(), cause })
    }
}

macro_rules! delegate {
    ($any:expr, $link:ident => $call:expr) => {
        match $any {
            AnyLink::Shm($link) => $call,
            #[cfg(feature = "verbs")]
            AnyLink::Verbs($link) => $call,
        }
    };
}

impl Link for AnyLink {
    fn address(&self) -> Vec<u8> {
        delegate!(self, link => link.address())
    }

    fn add_peer(&mut self, peer: Peer, address: &[u8]) -> mtl_core::Result<()> {
        delegate!(self, link => link.add_peer(peer, address))
    }

    fn remove_peer(&mut self, peer: Peer) {
        delegate!(self, link => link.remove_peer(peer));
    }

    fn backend(&self, peer: Peer) -> &'static str {
        delegate!(self, link => link.backend(peer))
    }

    fn watch(&mut self, peer: Peer) {
        delegate!(self, link => link.watch(peer));
    }

    #[inline(always)]
    fn eager_limit(&self, peer: Peer) -> usize {
        delegate!(self, link => link.eager_limit(peer))
    }

    #[inline(always)]
    fn fragment_len(&self, peer: Peer, message_len: usize) -> usize {
        delegate!(self, link => link.fragment_len(peer, message_len))
    }

    #[inline(always)]
    fn send(&mut self, to: Peer, header: &[u64], payload: Piece<'_>) -> bool {
        delegate!(self, link => link.send(to, header, payload))
    }

    #[inline(always)]
    fn flush(&mut self) {
        delegate!(self, link => link.flush());
    }

    #[inline(always)]
    fn prefers_to_batch(&self, to: Peer, message_len: usize) -> bool {
        delegate!(self, link => link.prefers_to_batch(to, message_len))
    }

    #[inline(always)]
    fn is_mid_batch(&self) -> bool {
        delegate!(self, link => link.is_mid_batch())
    }

    unsafe fn register(&mut self, peer: Peer, memory: *mut [u8]) -> Option<Region> {
        // SAFETY: the caller's promise.
        unsafe { delegate!(self, link => link.register(peer, memory)) }
    }

    fn deregister(&mut self, region: usize) {
        delegate!(self, link => link.deregister(region));
    }

    fn put(&mut self, region: usize, target: Remote, range: Range<usize>) -> usize {
        delegate!(self, link => link.put(region, target, range))
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Event<'_>> {
        delegate!(self, link => link.poll())
    }

    fn close(&mut self) -> Poll<()> {
        delegate!(self, link => link.close())
    }
}
