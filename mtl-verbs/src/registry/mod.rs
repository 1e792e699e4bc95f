//! Registers the program's buffers, and keeps the registrations of those that it reuses.

mod monitor;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashSet;

use self::monitor::Monitor;
use crate::verbs::{self, Domain, Registration, sys};

const MOST_KEPT: usize = 1024;
const MOST_SIGHTINGS: usize = 4 * MOST_KEPT;

struct Kept {
    end: usize,
    registration: Arc<Registration>,
    last_use: u64,
}

pub struct Registry {
    /// By where each starts.
    kept: BTreeMap<usize, Kept>,
    /// Buffers that were used once. Watching costs more than registering, so it waits for reuse.
    sightings: HashSet<Range<usize>>,
    /// It is there once anything has been kept.
    monitor: Option<&'static Monitor>,
    changes_seen: u64,
    uses: u64,
    most_kept: usize,
    is_fork_safe: bool,
    domain: Arc<Domain>,
}

impl Registry {
    /// `device_limit` is how many registrations the device can hold.
    pub fn new(domain: &Arc<Domain>, device_limit: usize) -> Self {
        Self {
            kept: BTreeMap::new(),
            sightings: HashSet::new(),
            monitor: None,
            changes_seen: 0,
            uses: 0,
            most_kept: MOST_KEPT.min(device_limit / 4),
            is_fork_safe: verbs::is_fork_safe(),
            domain: Arc::clone(domain),
        }
    }

    /// How the program's buffers are treated, for `matchwire info`.
    pub fn policy(&self) -> String {
        match Monitor::get() {
            _ if !self.is_fork_safe => {
                "copied, because on this kernel a fork would move registered pages".into()
            }
            Ok(_) => "registered, and kept so while they are reused".into(),
            Err(error) => {
                format!("registered for each message, because there is no userfaultfd: {error}")
            }
        }
    }

    /// A registration of the pages that are at these addresses now, if they can have one.
    ///
    /// # Safety
    ///
    /// As for [`Registration::new`].
    pub unsafe fn register(&mut self, memory: Range<usize>) -> Option<Arc<Registration>> {
        if !self.is_fork_safe {
            return None;
        }
        self.uses += 1;
        if let Some(registration) = self.reuse(&memory) {
            return Some(registration);
        }
        // SAFETY: the caller's promise.
        let register = |domain: &_| unsafe {
            Registration::new(domain, memory.clone(), sys::IBV_ACCESS_REMOTE_WRITE)
        };
        let registration = self.register_with(register);
        let registration = Arc::new(
            registration
                .inspect_err(|error| tracing::debug!(%error, "a buffer will be copied"))
                .ok()?,
        );
        // SAFETY: it has just been registered.
        let keeps = self.is_reused(&memory) && unsafe { self.watch(&memory) };
        tracing::trace!(bytes = memory.len(), keeps, "registered");
        if keeps {
            self.keep(memory, &registration);
        }
        Some(registration)
    }

    /// The kept registration that covers `memory`, if it is still of the same pages.
    fn reuse(&mut self, memory: &Range<usize>) -> Option<Arc<Registration>> {
        self.covering(memory)?;
        // SAFETY: it was ours to watch when it was kept, and has not been unmapped since.
        if !unsafe { self.monitor?.is_intact(memory) } {
            return None;
        }
        let now = self.uses;
        let kept = self.covering(memory)?;
        kept.last_use = now;
        Some(Arc::clone(&kept.registration))
    }

    /// By the changes that are known so far.
    fn covering(&mut self, memory: &Range<usize>) -> Option<&mut Kept> {
        self.drop_stale();
        let (_, kept) = self.kept.range_mut(..=memory.start).next_back()?;
        (kept.end >= memory.end).then_some(kept)
    }

    /// Makes a registration that is not kept here, at the cost of those that are if need be.
    pub fn register_with(
        &mut self,
        register: impl Fn(&Arc<Domain>) -> io::Result<Registration>,
    ) -> io::Result<Registration> {
        if !self.is_fork_safe {
            return Err(io::Error::other("on this kernel a fork would move registered pages"));
        }
        let mut registration = register(&self.domain);
        if registration.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::OutOfMemory)
            && self.release_idle()
        {
            registration = register(&self.domain);
        }
        registration
    }

    /// Lets go of the pages that the program has unmapped or discarded.
    pub fn drop_stale(&mut self) {
        while !self.kept.is_empty()
            && let Some(change) =
                self.monitor.and_then(|monitor| monitor.next_change(&mut self.changes_seen))
        {
            self.drop_within(&change);
        }
    }

    fn drop_within(&mut self, pages: &Range<usize>) {
        self.kept.retain(|&start, kept| kept.end <= pages.start || pages.end <= start);
    }

    /// Makes room under the limit on locked memory. Returns whether there was any to make.
    pub fn release_idle(&mut self) -> bool {
        !std::mem::take(&mut self.kept).is_empty()
    }

    fn is_reused(&mut self, memory: &Range<usize>) -> bool {
        if self.sightings.len() == MOST_SIGHTINGS {
            self.sightings.clear();
        }
        self.sightings.remove(memory) || !self.sightings.insert(memory.clone())
    }

    /// # Safety
    ///
    /// `memory` must be registered.
    unsafe fn watch(&mut self, memory: &Range<usize>) -> bool {
        self.monitor = self.monitor.or_else(|| Monitor::get().ok());
        // SAFETY: registering has brought every page in.
        let Some(monitor) = self.monitor.filter(|it| unsafe { it.watch(memory) }) else {
            return false;
        };
        // The changes so far do not concern a registration that has just been made.
        while let Some(change) = monitor.next_change(&mut self.changes_seen) {
            self.drop_within(&change);
        }
        true
    }

    fn keep(&mut self, memory: Range<usize>, registration: &Arc<Registration>) {
        self.kept.insert(
            memory.start,
            Kept { end: memory.end, registration: Arc::clone(registration), last_use: self.uses },
        );
        if self.kept.len() > self.most_kept {
            let oldest =
                self.kept.iter().min_by_key(|(_, kept)| kept.last_use).map(|(&start, _)| start);
            oldest.and_then(|start| self.kept.remove(&start));
        }
    }
}
