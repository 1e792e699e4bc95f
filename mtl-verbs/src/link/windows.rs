//! The memory that is open to peers, and our own accesses to it.

use std::ops::Range;
use std::{io, ptr};

use hashbrown::HashMap;
use mtl_core::{Access, Remote, Window};

use super::buffers::BERTH_LEN;
use super::traffic::Traffic;
use crate::atomics::{Attempt, Loopback};
use crate::connect::Origin;
use crate::verbs::{Pinned, Registration, sys};

/// A window leaves locked memory for this many of the connections that are yet to be made.
const MOST_SPARED_BERTHS: usize = 64;

struct Open {
    memory: Range<usize>,
    has_atomics: bool,
    _registration: Registration,
}

#[derive(Default)]
pub struct Windows {
    /// Made for the first window that has atomics.
    loopback: Option<Loopback>,
    /// By key, which is also a window's id.
    open: HashMap<u32, Open>,
}

impl Windows {
    pub fn close(&mut self, window: usize) {
        self.open.remove(&(window as u32));
    }

    pub fn any_has_atomics(&self) -> bool {
        self.open.values().any(|open| open.has_atomics)
    }

    /// Carries out an access to a window of our own.
    pub fn apply(&mut self, target: Remote, access: Access) -> io::Result<()> {
        let place = |len: usize| {
            let (open, start) = (self.open.get(&(target.key as u32)), target.address as usize);
            open.filter(|open| {
                open.memory.start <= start && start.saturating_add(len) <= open.memory.end
            })
            .map(|_| ptr::with_exposed_provenance_mut::<u8>(start))
            .ok_or_else(|| io::Error::other("it is outside every window"))
        };
        let local = access.memory().expect("the buffer is contiguous");
        let (from, to, len) = match access {
            Access::Put(_) => (local.cast(), place(local.len())?, local.len()),
            Access::Get(_) => (place(local.len())?, local.cast(), local.len()),
            Access::Atomic(atomic, mut buffer) => {
                let loopback = self
                    .loopback
                    .as_mut()
                    .ok_or_else(|| io::Error::other("no window has atomics"))?;
                buffer.write(0, &loopback.apply(Attempt::new(atomic, target))?.to_ne_bytes());
                return Ok(());
            }
        };
        // SAFETY: one range is the access's buffer, and the other is in an open window.
        unsafe { ptr::copy(from, to, len) };
        Ok(())
    }
}

impl Traffic {
    /// It may have atomics if there is a `way_back` to our own port.
    ///
    /// # Safety
    ///
    /// As for `Link::open_window`.
    pub unsafe fn open_window(
        &mut self,
        memory: Range<usize>,
        way_back: Option<&Origin>,
    ) -> io::Result<Window> {
        if let (Some(origin), None) = (way_back, &self.windows.loopback) {
            self.windows.loopback = Loopback::open(&self.spec, origin)
                .inspect_err(|error| tracing::debug!(%error, "a window will have no atomics"))
                .ok();
        }
        let has_atomics = way_back.is_some() && self.windows.loopback.is_some();
        let rights = sys::IBV_ACCESS_REMOTE_READ
            | sys::IBV_ACCESS_REMOTE_WRITE
            | if has_atomics { sys::IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
        let spared = self.peers_without_berths().take(MOST_SPARED_BERTHS).count() * BERTH_LEN;
        let registration = self.registry.register_with(|domain| {
            let _headroom = (spared > 0).then(|| Pinned::new(domain, spared, 0)).transpose()?;
            // SAFETY: the caller's promise.
            unsafe { Registration::new(domain, memory.clone(), rights) }
        })?;
        let key = registration.remote_key();
        let remote = Remote { address: memory.start as u64, key: key.into() };
        self.windows.open.insert(key, Open { memory, has_atomics, _registration: registration });
        // The card would rewrite the other half of a 32-bit word's cell, and could undo a store there.
        Ok(Window { id: key as usize, remote, has_atomics, has_narrow_atomics: false })
    }
}
