//! Groups, and the contexts that keep their messages apart.

use std::cell::Cell;
use std::hash::{Hash, Hasher};

use hashbrown::{HashMap, HashSet};
use mtl_core::Peer;

use crate::{Error, Result, wire};

/// An ordered set of peers, in the [`Collectives`](crate::Collectives) that made it.
#[derive(Debug)]
pub struct Group {
    pub(crate) slot: usize,
    pub(crate) position: u32,
    pub(crate) size: u32,
}

impl Group {
    /// Where this member is in the group's order.
    #[inline]
    pub fn position(&self) -> u32 {
        self.position
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> u32 {
        self.size
    }
}

/// How a group works. Every member must give the same.
#[derive(Clone, Copy, Debug)]
pub struct GroupOptions {
    /// A number below 2²³ that no other live group of any member has. With `None`, the default,
    /// any two peers must make the groups that both are in, in the same order. A group that has
    /// lost a member can leave messages over, so its number is not to be given again.
    pub context: Option<u32>,
    /// Whether each collective opens with a roll call, in which every member hears from every
    /// other that it is alive and has made the same call. It is on by default, and is free for a
    /// barrier and a short allreduce or allgather. Without it, members whose calls differ may
    /// hang, and one that needs nothing from a dead member may succeed. It compares the
    /// lists of members too, so it must be off where members number their peers differently.
    pub roll_call: bool,
    /// Long vectors are pipelined in messages of about this many bytes: 128 KiB by default.
    pub chunk: usize,
}

impl Default for GroupOptions {
    fn default() -> Self {
        Self { context: None, roll_call: true, chunk: 128 << 10 }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Member {
    pub peer: Peer,
    /// What this member and we know the group by.
    pub context: u32,
}

/// What a collective needs to know of its group.
pub(crate) struct Roster {
    pub members: Box<[Member]>,
    pub position: usize,
    pub options: GroupOptions,
    /// The member whose loss has failed a roll call here. Every later one then fails from its start.
    pub lost: Cell<Option<u32>>,
    fingerprint: u64,
}

impl Roster {
    /// A number that members who make the same call on the same group agree on.
    pub fn signature(&self, call: impl Hash) -> u32 {
        (hash((self.fingerprint, call)) >> (u64::BITS - wire::SIGNATURES.ilog2())) as u32
    }
}

/// Hands out contexts with no communication.
///
/// A receive names its sender, so a context has to be agreed only within each pair. The number of
/// groups that a pair has had in common is that, and unlike a hash of the members it cannot collide.
#[derive(Default)]
pub(crate) struct Contexts {
    shared_with: HashMap<Peer, u32>,
    given: HashSet<u32>,
}

impl Contexts {
    pub fn enrol(&mut self, me: Peer, peers: &[Peer], options: GroupOptions) -> Result<Roster> {
        let size = u32::try_from(peers.len()).unwrap_or(u32::MAX);
        if size >= wire::MEMBERS {
            return Err(mtl_core::Error::out_of_range("group size", size, wire::MEMBERS).into());
        }
        let position = peers.iter().position(|&peer| peer == me).ok_or(Error::NotAMember(me))?;
        let mut seen = HashSet::with_capacity(peers.len());
        if let Some(&peer) = peers.iter().find(|&&peer| !seen.insert(peer)) {
            return Err(Error::RepeatedMember(peer));
        }
        let is_spent = |&&peer: &&Peer| self.shared_with.get(&peer) == Some(&wire::CONTEXTS);
        match (options.context, peers.iter().find(is_spent)) {
            (Some(context @ wire::CONTEXTS..), _) => {
                Err(mtl_core::Error::out_of_range("group context", context, wire::CONTEXTS))?;
            }
            (Some(context), _) if !self.given.insert(context) => Err(Error::ContextInUse(context))?,
            (None, Some(&peer)) => Err(Error::TooManyGroups(peer))?,
            _ => {}
        }
        let member = |&peer| {
            let context = options.context.unwrap_or_else(|| {
                let shared = self.shared_with.entry(peer).or_default();
                *shared += u32::from(peer != me);
                wire::CONTEXTS + *shared - 1
            });
            Member { peer, context }
        };
        let members = peers.iter().map(member).collect();
        let fingerprint = hash((size, options.roll_call.then_some(peers), options.chunk));
        Ok(Roster { members, position, options, lost: Cell::new(None), fingerprint })
    }

    pub fn release(&mut self, roster: &Roster) {
        if let Some(context) = roster.options.context {
            self.given.remove(&context);
        }
    }
}

/// FNV-1a, with a last multiplication to fill the top bits. The standard library's hash may differ
/// between the builds in one job.
fn hash(value: impl Hash) -> u64 {
    struct Fnv(u64);

    impl Hasher for Fnv {
        fn write(&mut self, bytes: &[u8]) {
            for &byte in bytes {
                self.0 = (self.0 ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
            }
        }

        fn finish(&self) -> u64 {
            self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15)
        }
    }

    let mut hasher = Fnv(0xcbf2_9ce4_8422_2325);
    value.hash(&mut hasher);
    hasher.finish()
}
