//! What an endpoint is waiting for, to tell why a job hangs.

use crate::{Pattern, SendMode, Status};

/// The requests and messages of an endpoint that have not ended, each kind in no order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outstanding {
    /// The sends.
    pub sends: Vec<PendingSend>,
    /// The receives that no message has matched, with the lengths of their buffers.
    pub receives: Vec<(Pattern, usize)>,
    /// The messages that a receive has matched, with how many of their bytes are known to be here.
    pub arriving: Vec<(Status, usize)>,
    /// The messages that no receive has taken.
    pub unexpected: Vec<Status>,
}

/// A send that has not completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PendingSend {
    /// The message and its destination.
    pub status: Status,
    /// The mode that it was started in.
    pub mode: SendMode,
    /// Whether it waits for a receive. If not, it waits for its destination to poll.
    pub is_unmatched: bool,
}
