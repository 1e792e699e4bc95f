//! One link made of several, so that all peers are under one matcher.
//!
//! Two peers use the first back end that both offer and that reaches from one to the other: shared
//! memory, verbs, TCP. Each sees both addresses, so they choose alike.

mod address;
mod network;

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::task::Poll;

use mtl_core::{
    Access, Error, Event, Link, Peer, Piece, Reach, Region, Remote, Rest, Result, Window,
};
use mtl_shm::ShmLink;

use self::address::Offers;
pub(crate) use self::network::Network;
use self::network::{Path, on};
use crate::Backend;

pub(crate) struct Router {
    /// Always there, so that its path has nothing to unwrap.
    shm: ShmLink,
    offers_shm: bool,
    /// How many peers use it, this process included.
    neighbours: usize,
    /// By peer, and empty while all use shared memory.
    paths: Vec<Option<Path>>,
    network: Box<Network>,
    network_first: bool,
}

/// Makes a call on the link that reaches a peer.
macro_rules! route {
    ($router:ident[$peer:expr], $($mut:ident)? |$link:ident| $call:expr) => {
        match $router.path($peer) {
            None => {
                let $link = &$($mut)? $router.shm;
                $call
            }
            Some(path) => on!($router.network, path, $($mut)? |$link| $call),
        }
    };
}

impl Router {
    pub fn new(shm: ShmLink, offers_shm: bool, network: Network) -> Self {
        let network = Box::new(network);
        Self { shm, offers_shm, neighbours: 0, paths: Vec::new(), network, network_first: false }
    }

    #[inline(always)]
    fn path(&self, peer: Peer) -> Option<Path> {
        *self.paths.get(peer.index())?
    }

    /// The links take turns at being asked first, so that neither starves the other.
    #[inline(never)]
    fn poll_all(&mut self) -> Option<Event<'_>> {
        if self.neighbours == 0 {
            return self.network.poll(false);
        }
        let has_company = self.neighbours > 1;
        self.network_first ^= true;
        if self.network_first {
            self.network.poll(has_company).or_else(|| self.shm.poll())
        } else {
            self.shm.poll().or_else(|| self.network.poll(has_company))
        }
    }
}

impl Link for Router {
    fn address(&self) -> Vec<u8> {
        let shm = self.offers_shm.then(|| (Backend::Shm, self.shm.address()));
        address::join(shm.into_iter().chain(self.network.addresses()))
    }

    fn add_peer(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        let offers = Offers::parse(address)
            .ok_or_else(|| Error::bad_address(peer, "its address is malformed"))?;
        let mut reasons = Vec::new();
        if let Some(address) = offers.of(Backend::Shm).filter(|_| self.offers_shm) {
            match self.shm.reaches(address) {
                Ok(()) => {
                    return self.shm.add_peer(peer, address).inspect(|()| self.neighbours += 1);
                }
                Err(reason) => reasons.push(reason.into()),
            }
        }
        let Some(path) = self.network.add_peer(peer, &offers, &mut reasons) else {
            let address = self.address();
            let ours = Offers::parse(&address).expect("our own address is well formed");
            reasons.push(format!("it offers {offers} and this process offers {ours}"));
            reasons.extend(self.network.passed_over.iter().cloned());
            return Err(Error::bad_address(peer, reasons.join("; ")));
        };
        self.paths.resize(self.paths.len().max(peer.index() + 1), None);
        self.paths[peer.index()] = Some(path);
        Ok(())
    }

    fn remove_peer(&mut self, peer: Peer) {
        route!(self[peer], mut |link| link.remove_peer(peer));
    }

    fn backend(&self, peer: Peer) -> &'static str {
        route!(self[peer], |link| link.backend(peer))
    }

    fn reach(&self, peer: Peer) -> Reach {
        route!(self[peer], |link| link.reach(peer))
    }

    fn watch(&mut self, peer: Peer) {
        route!(self[peer], mut |link| link.watch(peer));
    }

    #[inline(always)]
    fn eager_limit(&self, peer: Peer) -> usize {
        route!(self[peer], |link| link.eager_limit(peer))
    }

    #[inline(always)]
    fn fragment_len(&self, peer: Peer, message_len: usize) -> usize {
        route!(self[peer], |link| link.fragment_len(peer, message_len))
    }

    #[inline(always)]
    fn send(&mut self, to: Peer, header: &[u64], payload: Piece<'_>) -> bool {
        match self.path(to) {
            None => self.shm.send(to, header, payload),
            Some(path) => self.network.send(path, to, header, payload),
        }
    }

    #[inline(always)]
    fn flush(&mut self) {
        if !self.paths.is_empty() {
            self.network.flush();
        }
    }

    #[inline(always)]
    fn unsent(&self, to: Peer) -> Range<u64> {
        route!(self[to], |link| link.unsent(to))
    }

    #[inline(always)]
    fn prefers_to_batch(&self, to: Peer, message_len: usize) -> bool {
        route!(self[to], |link| link.prefers_to_batch(to, message_len))
    }

    #[inline(always)]
    fn is_mid_batch(&self) -> bool {
        !self.paths.is_empty() && self.network.is_mid_batch()
    }

    unsafe fn register(&mut self, peer: Peer, memory: *mut [u8]) -> Option<Region> {
        let path = self.path(peer)?;
        // SAFETY: the caller's promise.
        let region = on!(self.network, path, mut |link| unsafe { link.register(peer, memory) })?;
        Some(Region { id: path.mark(region.id), ..region })
    }

    fn deregister(&mut self, region: usize) {
        let (path, region) = Path::of(region);
        on!(self.network, path, mut |link| link.deregister(region));
    }

    fn put(&mut self, region: usize, target: Remote, range: Range<usize>) -> usize {
        let (path, region) = Path::of(region);
        self.network.expect_answer(path);
        on!(self.network, path, mut |link| link.put(region, target, range))
    }

    unsafe fn open_window(&mut self, memory: *mut [u8], is_only_way: bool) -> Option<Window> {
        let path = self.network.card()?;
        let is_only_way = is_only_way && !self.offers_shm && self.network.tcp.is_none();
        // SAFETY: the caller's promise.
        on!(self.network, path, mut |link| unsafe { link.open_window(memory, is_only_way) })
    }

    fn close_window(&mut self, window: usize) {
        if let Some(path) = self.network.card() {
            on!(self.network, path, mut |link| link.close_window(window));
        }
    }

    fn access(&mut self, peer: Peer, target: Remote, access: Access, id: usize) -> bool {
        route!(self[peer], mut |link| link.access(peer, target, access, id))
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Event<'_>> {
        if self.paths.is_empty() { self.shm.poll() } else { self.poll_all() }
    }

    #[inline(always)]
    fn is_quiet(&mut self) -> bool {
        self.paths.is_empty() && self.shm.is_quiet()
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let shm = (self.neighbours > 0).then(|| self.shm.descriptors());
        self.network.descriptors().chain(shm.into_iter().flatten()).collect()
    }

    fn arm(&mut self, stalled: &[Peer]) -> Rest {
        let mut rest = Rest::Unlimited;
        for path in self.network.paths_in_use().map(Some).chain([None]) {
            let stalled: Vec<_> =
                stalled.iter().copied().filter(|&peer| self.path(peer) == path).collect();
            rest = rest.min(match path {
                Some(path) => self.network.arm(path, &stalled),
                None => self.shm.arm(&stalled),
            });
        }
        rest
    }

    fn close(&mut self) -> Poll<()> {
        std::task::ready!(self.network.close());
        self.shm.close()
    }
}
