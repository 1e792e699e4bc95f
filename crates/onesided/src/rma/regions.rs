//! The memory that this process has registered.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::mem;
use std::ops::Range;
use std::task::{Poll, ready};

use mtl_core::{Mtl, Peer, Reach};

use super::{Rma, Task};
use crate::memory::{Memory, View};
use crate::shared::{Arena, Locator, Mapping};
use crate::wire::{Follower, Request};
use crate::{Descriptor, Error, Result, Scatter};

/// A key's low bits are its region's slot, and the rest cannot be guessed.
const SLOT_BITS: u32 = 20;

/// This process's name for a region of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegionId(u64);

impl RegionId {
    /// `len` bytes of it, from `offset`.
    #[inline]
    pub fn part(self, offset: usize, len: usize) -> Part<'static> {
        Part { region: self, offset, len, scatter: None }
    }

    /// The bytes of it that a layout picks out, from `offset` as its base.
    pub fn scattered(self, offset: usize, scatter: &Scatter) -> Part<'_> {
        Part { region: self, offset, len: scatter.size(), scatter: Some(scatter) }
    }
}

/// The local side of an operation. Its region cannot be deregistered before the operation ends.
#[derive(Clone, Copy, Debug)]
pub struct Part<'a> {
    region: RegionId,
    offset: usize,
    len: usize,
    scatter: Option<&'a Scatter>,
}

pub(super) struct Region {
    pub memory: Memory,
    pub descriptor: Descriptor,
    is_registered: bool,
    window: Option<usize>,
    allocation: Option<Mapping>,
    /// The transfers that use it, and the peers whose cards still may.
    pub users: usize,
    /// The peers that have a lease on it.
    pub tenants: BTreeSet<Peer>,
}

impl Rma {
    /// Opens memory of the caller's to peers.
    ///
    /// # Safety
    ///
    /// The memory must stay readable and writable until [`deregister`](Self::deregister) is ready
    /// or the endpoint is dropped, and no reference to it may be used meanwhile.
    pub unsafe fn register<M: Mtl + ?Sized>(
        &mut self,
        mtl: &mut M,
        memory: *mut [u8],
    ) -> Result<RegionId> {
        // SAFETY: the caller's promise.
        unsafe { self.add_region(Some(mtl), memory, Locator::default()) }
    }

    /// As [`register`](Self::register), for memory that is only the local side of operations.
    /// That costs nothing on any back end.
    ///
    /// # Safety
    ///
    /// As for `register`.
    pub unsafe fn lend(&mut self, memory: *mut [u8]) -> Result<RegionId> {
        // SAFETY: the caller's promise.
        unsafe { self.add_region::<dyn Mtl>(None, memory, Locator::default()) }
    }

    /// Registers new, zeroed memory that peers on this host reach with loads and stores. It starts
    /// on a page, and is freed once it is deregistered and those peers have made progress.
    pub fn allocate<M: Mtl + ?Sized>(
        &mut self,
        mtl: &mut M,
        len: usize,
    ) -> Result<(RegionId, *mut [u8])> {
        let refused = |error| {
            Error::Exhausted(format!("cannot allocate a region of {len} bytes: {error}").into())
        };
        let arena = match &mut self.arena {
            Some(arena) => arena,
            none => none.insert(Arena::new(self.secret.hash_one(())).map_err(refused)?),
        };
        let (mut mapping, locator) = arena.allocate(len).map_err(refused)?;
        let memory = mapping.bytes();
        // SAFETY: the region keeps the mapping.
        let id = unsafe { self.add_region(Some(mtl), memory, locator) }?;
        let slot = self.slot_of(id)?;
        mapping.publish(&self.regions[slot].descriptor);
        self.regions[slot].allocation = Some(mapping);
        Ok((id, memory))
    }

    unsafe fn add_region<M: Mtl + ?Sized>(
        &mut self,
        mtl: Option<&mut M>,
        bytes: *mut [u8],
        locator: Locator,
    ) -> Result<RegionId> {
        if self.regions.len() == 1 << SLOT_BITS {
            return Err(Error::Exhausted(
                format!("at most {} regions can be registered", 1 << SLOT_BITS).into(),
            ));
        }
        // SAFETY: the caller's promise, for both.
        let (memory, window) = unsafe {
            (
                Memory::new(bytes),
                mtl.filter(|_| !bytes.is_empty()).and_then(|mtl| mtl.open_window(bytes)),
            )
        };
        let descriptor = Descriptor::new(self.me, 0, bytes, window, locator);
        let (window, tenants) = (window.map(|window| window.id), BTreeSet::new());
        let (slot, handle) = self.regions.insert(Region {
            memory,
            descriptor,
            is_registered: true,
            window,
            allocation: None,
            users: 0,
            tenants,
        });
        let serial = self.next_serial();
        self.regions[slot].descriptor.key =
            (self.secret.hash_one(serial) | 1) << SLOT_BITS | slot as u64;
        Ok(RegionId(handle))
    }

    /// What peers reach a region by.
    pub fn descriptor(&self, region: RegionId) -> Result<Descriptor> {
        Ok(self.regions[self.slot_of(region)?].descriptor)
    }

    /// Refuses all further operations on a region. Call it, and make progress, until it is ready:
    /// then the transfers under way have ended, and no peer's card can reach the memory. That takes
    /// a call by each peer that has used the region through a card.
    pub fn deregister<M: Mtl + ?Sized>(&mut self, mtl: &mut M, id: RegionId) -> Poll<()> {
        let Some(slot) = self.regions.slot(id.0) else { return Poll::Ready(()) };
        if mem::take(&mut self.regions[slot].is_registered) {
            self.revoke(mtl, slot);
        }
        let region = &self.regions[slot];
        if region.users > 0 {
            return Poll::Pending;
        }
        ready!(region.window.map_or(Poll::Ready(()), |window| mtl.close_window(window)));
        let Region { allocation, descriptor, .. } = self.regions.remove(slot);
        let shared = allocation.filter(Mapping::is_shared).map(|it| it.extent(&descriptor));
        shared.into_iter().for_each(|extent| self.reclaim(id, extent));
        Poll::Ready(())
    }

    /// Frees an allocation that killed tenants have left behind, once the region is gone.
    pub(super) fn reclaim(&self, region: RegionId, extent: Range<u64>) {
        if let (Some(arena), None) = (&self.arena, self.regions.slot(region.0)) {
            arena.reclaim(extent);
        }
    }

    fn revoke<M: Mtl + ?Sized>(&mut self, mtl: &mut M, slot: usize) {
        let region = &mut self.regions[slot];
        region.allocation.iter().for_each(Mapping::withdraw);
        let descriptor = region.descriptor;
        let extent = region.allocation.as_ref().map(|mapping| mapping.extent(&descriptor));
        for tenant in mem::take(&mut region.tenants) {
            let task = if uses_card(mtl, tenant, &descriptor) {
                self.regions[slot].users += 1;
                Some(Task::Release(slot))
            } else {
                let mapped = extent.clone().filter(|_| mtl.reach(tenant) == Reach::SharedMemory);
                mapped.map(|extent| Task::Vacate(RegionId(self.regions.handle(slot)), extent))
            };
            let serial = task.map(|task| {
                let serial = self.next_serial();
                let (pattern, nothing) =
                    (Follower::Answer.pattern(serial, tenant), View::of(&[]).sink());
                self.start(mtl, task, |mtl, token| mtl.irecv(pattern, nothing, token));
                serial
            });
            self.tell(mtl, tenant, Request::Revoke(descriptor.key, serial));
        }
    }

    #[inline]
    fn slot_of(&self, region: RegionId) -> Result<usize> {
        self.regions
            .slot(region.0)
            .filter(|&slot| self.regions[slot].is_registered)
            .ok_or(Error::Deregistered)
    }

    /// The slot of the registered region that has this key.
    #[inline(always)]
    pub(super) fn unlock(&self, key: u64) -> Option<usize> {
        let slot = (key & ((1 << SLOT_BITS) - 1)) as usize;
        self.regions
            .get(slot)
            .is_some_and(|it| it.descriptor.key == key && it.is_registered)
            .then_some(slot)
    }

    /// A part's bytes, and its region's slot.
    #[inline]
    pub(super) fn locate<'a>(&self, part: Part<'a>) -> Result<(View<'a>, usize)> {
        let slot = self.slot_of(part.region)?;
        Ok((self.regions[slot].memory.view(part.offset, part.len, part.scatter)?, slot))
    }
}

/// Whether a lease between us and this peer is used through the card.
pub(super) fn uses_card<M: Mtl + ?Sized>(mtl: &M, peer: Peer, descriptor: &Descriptor) -> bool {
    descriptor.has_card_atomics() || descriptor.has_window() && mtl.reach(peer) == Reach::Card
}
