//! Waiting for descriptors.

use std::io;
use std::time::Instant;

use rustix::event::{PollFd, Timespec, poll};
use rustix::io::retry_on_intr;

/// Waits for an event or the deadline, and says which descriptors have an event.
pub(crate) fn ready(fds: &mut [PollFd<'_>], deadline: Option<Instant>) -> io::Result<Vec<bool>> {
    retry_on_intr(|| {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        poll(fds, left.and_then(|left| Timespec::try_from(left).ok()).as_ref())
    })?;
    Ok(fds.iter().map(|fd| !fd.revents().is_empty()).collect())
}
