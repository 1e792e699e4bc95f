//! What the transport keeps for each communicator.

use std::ffi::c_int;

use matchwire_collectives::Group;
use mtl_core::{Context, Peer, Rank};

use crate::ompi::Communicator;

pub struct Channel {
    pub context: Context,
    pub my_rank: Rank,
    pub size: u32,
    /// By rank. It is empty where each rank is the peer of its number, as in a copy of the world.
    peers: Box<[Peer]>,
    /// The PML's requests on it. Together they hold one reference to the communicator.
    pub requests: usize,
    /// Made for its first collective.
    pub group: Option<Group>,
}

impl Channel {
    /// The process that a send or a receive means by `rank`, which MPI has checked.
    #[inline(always)]
    pub fn peer(&self, rank: c_int) -> Peer {
        let rank = rank.cast_unsigned();
        self.peers.get(rank as usize).copied().unwrap_or(Peer(rank))
    }

    pub fn peers(&self) -> impl Iterator<Item = Peer> {
        (0..self.size.cast_signed()).map(|rank| self.peer(rank))
    }
}

/// By context.
#[derive(Default)]
pub struct Channels(Vec<Option<Channel>>);

impl Channels {
    pub fn add(&mut self, comm: &Communicator, mut peers: Vec<Peer>) {
        let (context, size) = (comm.context(), peers.len() as u32);
        if peers.iter().copied().eq((0..size).map(Peer)) {
            peers.clear();
        }
        let (at, my_rank, peers) = (context.0 as usize, comm.my_rank(), peers.into());
        self.0.resize_with(self.0.len().max(at + 1), || None);
        self.0[at] = Some(Channel { context, my_rank, size, peers, requests: 0, group: None });
    }

    pub fn remove(&mut self, comm: &Communicator) -> Option<Channel> {
        self.0.get_mut(comm.context().0 as usize)?.take()
    }

    #[inline(always)]
    pub fn of(&mut self, comm: &Communicator) -> &mut Channel {
        self.0[comm.context().0 as usize].as_mut().expect("Open MPI has added the communicator")
    }
}
