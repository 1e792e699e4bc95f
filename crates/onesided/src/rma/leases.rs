//! Finds the way to a peer's region.
//!
//! The first operation on a descriptor goes as a message that the owner checks and answers, and a
//! request for a lease goes with it. The owner tells its tenants before it deregisters. So under a
//! lease puts need no answer, and a card is never given a key that could break its connection.

use hashbrown::HashMap;
use matchwire_host::coarse_millis;
use mtl_core::{Atomic, Mtl, Peer, Reach};

use super::regions::uses_card;
use super::{Outcome, Rma, Task};
use crate::beacon::Beacon;
use crate::memory::{Memory, View};
use crate::shared::{Locator, Mapping};
use crate::wire::{Follower, Request};
use crate::{Descriptor, Error, Result};

/// The kernel limits a process's mappings, so ours are dropped when there are this many.
const MOST_MAPPINGS: usize = 1024;
/// A dead owner's memory stays mapped. While its beacon is dark, an access asks the transport
/// whether it lives, at most this often.
const MILLIS_PER_CHECK: i64 = 100;
/// A death is reported only after the frames that came before it, of which a probe takes few.
const PROBES_PER_CHECK: usize = 4096;

#[derive(Clone, Copy)]
pub(super) enum Route {
    /// The region is our own, or mapped.
    Direct(Memory),
    Card,
    /// By messages, on a descriptor that is known to be good.
    Leased,
    /// By messages that the owner answers.
    Unproven,
}

enum Lease {
    /// With the request's serial, and the slot, offset and change of each atomic that needs the card.
    Asked(u64, Vec<(usize, usize, Atomic)>),
    Granted(Route),
    Mapped(Mapping, Beacon),
}

#[derive(Default)]
pub(super) struct Leases {
    by_key: HashMap<(Peer, u64), (Descriptor, Lease)>,
    mappings: usize,
    /// When each owner whose beacon is dark is next asked for.
    next_checks: HashMap<Peer, i64>,
}

impl Leases {
    pub fn has_waiting(&self) -> bool {
        self.by_key
            .values()
            .any(|(_, lease)| matches!(lease, Lease::Asked(_, waiting) if !waiting.is_empty()))
    }

    /// Returns `false` if the lease is not being asked for.
    pub fn wait_for(&mut self, descriptor: &Descriptor, atomic: (usize, usize, Atomic)) -> bool {
        let Some((known, Lease::Asked(_, waiting))) =
            self.by_key.get_mut(&(descriptor.owner(), descriptor.key))
        else {
            return false;
        };
        waiting.extend((known == descriptor).then_some(atomic));
        known == descriptor
    }

    fn insert_mapping(&mut self, descriptor: &Descriptor, (mapping, beacon): (Mapping, Beacon)) {
        if self.mappings == MOST_MAPPINGS {
            self.by_key.retain(|_, (_, lease)| !matches!(lease, Lease::Mapped(..)));
            self.mappings = 0;
        }
        self.mappings += 1;
        self.by_key.insert(
            (descriptor.owner(), descriptor.key),
            (*descriptor, Lease::Mapped(mapping, beacon)),
        );
    }
}

impl Rma {
    /// A direct route is good only until the next call.
    #[inline(always)]
    pub(super) fn route<M: Mtl + ?Sized>(
        &mut self,
        mtl: &mut M,
        descriptor: &Descriptor,
    ) -> Result<Route> {
        let owner = descriptor.owner();
        if owner != self.me {
            return self.leased_route(mtl, descriptor);
        }
        let region = self.unlock(descriptor.key).map(|slot| &self.regions[slot]);
        let region = region.filter(|region| region.descriptor == *descriptor);
        region.map(|region| Route::Direct(region.memory)).ok_or(Error::BadDescriptor(owner))
    }

    /// As [`Self::route`], but to our own regions too as if they were a peer's.
    #[inline(always)]
    pub(super) fn leased_route<M: Mtl + ?Sized>(
        &mut self,
        mtl: &mut M,
        descriptor: &Descriptor,
    ) -> Result<Route> {
        match self.leases.by_key.get(&(descriptor.owner(), descriptor.key)) {
            Some((known, Lease::Mapped(mapping, beacon)))
                if known == descriptor && mapping.is_registered() =>
            {
                // SAFETY: a mapping is dropped only in a later call, or with an error.
                let memory = unsafe { Memory::new(mapping.bytes()) };
                if !beacon.is_lit() {
                    self.check_owner(mtl, descriptor.owner())?;
                }
                Ok(Route::Direct(memory))
            }
            Some((known, Lease::Granted(route))) if known == descriptor => Ok(*route),
            Some((_, Lease::Asked(..))) => Ok(Route::Unproven),
            Some(_) => Err(Error::BadDescriptor(descriptor.owner())),
            None => self.seek_lease(mtl, descriptor),
        }
    }

    /// If the owner is gone, lets go of all its memory.
    #[cold]
    fn check_owner<M: Mtl + ?Sized>(&mut self, mtl: &mut M, owner: Peer) -> Result<()> {
        let Leases { by_key, mappings, next_checks } = &mut self.leases;
        let (now, next) = (coarse_millis(), next_checks.entry(owner).or_default());
        if now < *next {
            return Ok(());
        }
        *next = now + MILLIS_PER_CHECK;
        (0..PROBES_PER_CHECK).try_for_each(|_| Self::check_alive(mtl, owner)).inspect_err(|_| {
            let is_its = |&(peer, _): &_, (_, lease): &mut _| {
                peer == owner && matches!(lease, Lease::Mapped(..))
            };
            *mappings -= by_key.extract_if(is_its).count();
        })
    }

    #[cold]
    fn seek_lease<M: Mtl + ?Sized>(
        &mut self,
        mtl: &mut M,
        descriptor: &Descriptor,
    ) -> Result<Route> {
        let (owner, key) = (descriptor.owner(), descriptor.key);
        let mut mapping = None;
        if descriptor.locator != Locator::default() && mtl.reach(owner) == Reach::SharedMemory {
            match Mapping::open(descriptor) {
                Ok(found) => mapping = Some(found.ok_or(Error::BadDescriptor(owner))?),
                Err(error) => tracing::debug!(%owner, %error, "a region cannot be mapped"),
            }
        }
        // One who maps it need not wait for the answer, and asks so as to be told when to let go.
        let serial = self.next_serial();
        self.request(mtl, owner, &Request::Lease(*descriptor, serial), None, None)?;
        let is_mapped = mapping.is_some();
        match mapping {
            Some(mapping) => self.leases.insert_mapping(descriptor, mapping),
            None => {
                _ = self
                    .leases
                    .by_key
                    .insert((owner, key), (*descriptor, Lease::Asked(serial, Vec::new())))
            }
        }
        let (pattern, nothing) = (Follower::Answer.pattern(serial, owner), View::of(&[]).sink());
        self.start(mtl, Task::Lease(owner, key, serial), |mtl, token| {
            mtl.irecv(pattern, nothing, token)
        });
        match self.leases.by_key.contains_key(&(owner, key)) {
            true if is_mapped => self.leased_route(mtl, descriptor),
            _ => Ok(Route::Unproven),
        }
    }

    pub(super) fn on_lease_answered<M: Mtl + ?Sized>(
        &mut self,
        mtl: &mut M,
        (owner, key, serial): (Peer, u64, u64),
        outcome: Outcome,
    ) {
        let is_granted = outcome.as_ref().is_ok_and(|answer| !Follower::is_refusal(answer.bits));
        let descriptor = match self.leases.by_key.get(&(owner, key)) {
            Some(&(descriptor, Lease::Asked(asked, _))) if asked == serial => descriptor,
            Some((_, Lease::Mapped(..))) if !is_granted => {
                return self.end_lease(mtl, owner, key, Error::BadDescriptor(owner));
            }
            // It is mapped, or has been revoked meanwhile.
            _ => return,
        };
        match outcome {
            Ok(_) if is_granted => {
                let route =
                    if uses_card(mtl, owner, &descriptor) { Route::Card } else { Route::Leased };
                let asked =
                    self.leases.by_key.insert((owner, key), (descriptor, Lease::Granted(route)));
                for (operation, offset, atomic) in waiting(asked) {
                    self.apply_by_card(mtl, operation, descriptor.on_card(offset), atomic);
                    self.end_leg(mtl, operation, Ok(()));
                }
            }
            Ok(_) => self.end_lease(mtl, owner, key, Error::BadDescriptor(owner)),
            Err(error) => self.end_lease(mtl, owner, key, error.into()),
        }
    }

    pub(super) fn end_lease<M: Mtl + ?Sized>(
        &mut self,
        mtl: &mut M,
        owner: Peer,
        key: u64,
        error: Error,
    ) {
        let lease = self.leases.by_key.remove(&(owner, key));
        self.leases.mappings -= usize::from(matches!(lease, Some((_, Lease::Mapped(..)))));
        for (operation, ..) in waiting(lease) {
            self.end_leg(mtl, operation, Err(error.clone()));
        }
    }
}

fn waiting(lease: Option<(Descriptor, Lease)>) -> Vec<(usize, usize, Atomic)> {
    if let Some((_, Lease::Asked(_, waiting))) = lease { waiting } else { Vec::new() }
}
