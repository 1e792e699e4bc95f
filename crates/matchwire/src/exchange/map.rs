//! Builds maps on a group.

use std::task::Poll;

use bytemuck::Pod;
use matchwire_exchange::{self as raw, Card, Draft, Indices, List};
use mtl_core::Peer;

use super::{Cpu, Device, Exchanger};
use crate::collectives::Group;
use crate::requests::Requests;
use crate::{Error, Job, Local, Result, Sharing};

/// Which of this rank's values go to which ranks, and which come from them.
///
/// A field has a value for each position of a list: all of the first level's, then all of the
/// second's, and so on. The map does not need its group or its lists to live on.
pub struct Map<'job, S: Sharing = Local> {
    pub(super) job: &'job Job<S>,
    pub(super) raw: raw::Map,
}

impl<'job, S: Sharing> Group<'job, S> {
    /// Finds the holder of each index that any member wants. It is one of the group's collectives.
    ///
    /// Either list may be empty, and may repeat an index. Of several holders the highest rank wins,
    /// and of one holder's positions the last. If a wanted index has no holder, every member gets
    /// an error that names one.
    pub fn map<'a>(
        &self,
        held: impl Into<Indices<'a>>,
        wanted: impl Into<Indices<'a>>,
    ) -> Result<Map<'job, S>> {
        let (job, held, wanted) = (self.job, held.into(), wanted.into());
        let draft = Draft::new(&mut job.lock().requests.exchanges, held, wanted);
        let mut cards = vec![draft.card(); self.size() as usize];
        let was_broken = job.lock().requests.collectives.machine.is_broken(&self.raw);
        if let Err(error) = self.allgather(&[draft.card()], &mut cards) {
            // Any other failure is every member's, as is one on a group that was already broken.
            if let Some(lost) = lost_member(&error).filter(|_| !was_broken) {
                self.withdraw(draft, lost);
            }
            return Err(error);
        }
        cards.sort_unstable_by_key(Card::peer);
        let mut setup = draft.start(&cards)?;
        // SAFETY: a job has one endpoint, which it drops first.
        let raw = job.wait_until(|Requests { exchanges, endpoint, .. }| unsafe {
            setup.poll(exchanges, endpoint)
        })?;
        Ok(Map { job, raw })
    }

    #[cold]
    fn withdraw(&self, draft: Draft, lost: Peer) {
        let Requests { exchanges, endpoint, collectives, .. } = &mut self.job.lock().requests;
        let mut members: Vec<_> = collectives.machine.members(&self.raw).collect();
        members.sort_unstable();
        // SAFETY: as in `map`.
        unsafe { draft.withdraw(exchanges, endpoint, &members, lost) };
    }
}

fn lost_member(error: &Error) -> Option<Peer> {
    use crate::collectives::Error::{MemberFailed, Transport};
    use mtl_core::Error::{PeerLost, Unreceived};
    match *error {
        Error::Collective(
            MemberFailed(peer) | Transport(PeerLost { peer, .. } | Unreceived(peer)),
        ) => Some(peer),
        _ => None,
    }
}

impl<S: Sharing> Job<S> {
    /// Makes progress until `poll` is ready.
    #[inline(always)]
    pub(super) fn wait_until<T>(&self, mut poll: impl FnMut(&mut Requests) -> Poll<T>) -> T {
        let check = |requests: &mut Requests| match poll(requests) {
            Poll::Ready(value) => Some(value),
            Poll::Pending => None,
        };
        self.wait_for(None, check).expect("the wait has no time limit")
    }
}

impl<'job, S: Sharing> Map<'job, S> {
    /// The same map for fields of `levels` levels. It sends nothing, and takes no more memory.
    pub fn with_levels(&self, levels: usize) -> Result<Self> {
        Ok(Self { job: self.job, raw: self.raw.with_levels(levels)? })
    }

    /// The number of levels, which is 1 at first.
    pub fn levels(&self) -> usize {
        self.raw.levels()
    }

    /// The values in a field: the list's length times the levels.
    pub fn field_len(&self, list: List) -> usize {
        self.raw.field_len(list)
    }

    /// An exchanger for slices of `T`. It sends nothing, but members make the exchangers of a map,
    /// on whatever levels, in the same order.
    pub fn exchanger<T: Pod>(&self) -> Result<Exchanger<'job, T, Cpu, S>> {
        self.exchanger_on(&Cpu)
    }

    /// An [`exchanger`](Self::exchanger) for fields on a device. Other members may use another.
    pub fn exchanger_on<T: Pod, D: Device>(&self, device: &D) -> Result<Exchanger<'job, T, D, S>> {
        Exchanger::new(self, device)
    }
}

impl<S: Sharing> Clone for Map<'_, S> {
    fn clone(&self) -> Self {
        Self { job: self.job, raw: self.raw.clone() }
    }
}

impl<S: Sharing> std::fmt::Debug for Map<'_, S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.raw.fmt(f)
    }
}
