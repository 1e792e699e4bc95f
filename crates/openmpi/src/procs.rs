//! Numbers Open MPI's processes as peers, and exchanges their addresses.

use std::collections::{HashMap, HashSet};

use mtl_core::{BitLayout, Mtl, Peer};

use crate::ompi::{self, ProcName};

/// Jobs up to this size have one layout, so they can spawn and connect to each other.
const COMMON_RANKS: u32 = 4096;

/// A rank of this job is the peer of that number. Processes of other jobs come after them.
pub struct Procs {
    pub me: ProcName,
    pub layout: BitLayout,
    added: Vec<bool>,
    foreign: HashMap<ProcName, Peer>,
    /// Those whose launcher has put more ranks on their host than it has cores.
    pub crowded: HashSet<Peer>,
}

impl Procs {
    pub fn new(me: ProcName, size: u32) -> mtl_core::Result<Self> {
        let layout = BitLayout::for_ranks(size.max(COMMON_RANKS))?;
        let (foreign, crowded) = Default::default();
        Ok(Self { me, layout, added: vec![false; size as usize], foreign, crowded })
    }

    pub fn publish(&self, endpoint: &impl Mtl) -> Result<(), String> {
        let (ranks, is_crowded) = (self.layout.ranks().to_le_bytes(), ompi::yields_when_idle());
        let published = [&ranks[..], &[is_crowded.into()], &endpoint.address()].concat();
        let failed = |cause| format!("Open MPI could not publish this rank's address ({cause})");
        ompi::series().modex.publish(&published).map_err(failed)
    }

    pub fn fetch(name: ProcName) -> Result<Vec<u8>, String> {
        let failed =
            |cause| format!("{name} is not using Matchwire: it published no address ({cause})");
        ompi::series().modex.fetch(name).map_err(failed)
    }

    /// # Panics
    ///
    /// If the process is of another job, and has not been added.
    pub fn peer(&self, name: ProcName) -> Peer {
        if name.job == self.me.job { Peer(name.rank) } else { self.foreign[&name] }
    }

    pub fn knows(&self, name: ProcName) -> bool {
        if name.job == self.me.job {
            self.added[name.rank as usize]
        } else {
            self.foreign.contains_key(&name)
        }
    }

    /// Adds a process, given what it published.
    pub fn add(
        &mut self,
        endpoint: &mut impl Mtl,
        name: ProcName,
        published: &[u8],
    ) -> Result<(), String> {
        if self.knows(name) {
            return Ok(());
        }
        let (&[ranks @ .., is_crowded], address): (&[u8; 5], _) =
            published.split_first_chunk().ok_or_else(|| format!("{name} published no address"))?;
        let (theirs, ours) = (u32::from_le_bytes(ranks), self.layout.ranks());
        if theirs != ours {
            return Err(format!(
                "cannot connect to {name}: its job divides the match bits for {theirs} ranks, and this one for {ours}"
            ));
        }
        let is_ours = name.job == self.me.job;
        let peer =
            Peer(if is_ours { name.rank } else { (self.added.len() + self.foreign.len()) as u32 });
        endpoint.add_procs(&[(peer, address)]).map_err(|error| error.to_string())?;
        self.crowded.extend((is_crowded != 0).then_some(peer));
        if is_ours {
            self.added[peer.index()] = true;
        } else {
            self.foreign.insert(name, peer);
        }
        Ok(())
    }
}
