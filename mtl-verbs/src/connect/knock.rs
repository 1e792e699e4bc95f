//! Tells a dead host from a busy or stopped peer, while a request through rdma_cm has no answer.
//!
//! Each link keeps a port on which it does not listen. A request to that is refused by the kernel,
//! with no help from the process, so silence there is the host's.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::cm_handles::{Event, Id, IdKey, Listener};
use crate::verbs::{QueuePair, QueuePairSpec, sys};

/// The pause before a knock. It is also the most that counts of a time in which we did not poll.
const PAUSE: Duration = Duration::from_millis(500);

/// The queue pair goes before its id.
struct Request {
    queue_pair: Option<QueuePair>,
    id: Id,
}

pub struct Knocker {
    door: SocketAddr,
    request: Option<Request>,
    last_knock: Instant,
    last_poll: Instant,
    silence: Duration,
}

impl Knocker {
    pub fn new(door: SocketAddr) -> Self {
        let now = Instant::now();
        Self { door, request: None, last_knock: now, last_poll: now, silence: Duration::ZERO }
    }

    /// Knocks if that is due, and returns for how long the host has been silent.
    pub fn poll(&mut self, listener: &Listener, now: Instant) -> Duration {
        self.silence += PAUSE.min(now - std::mem::replace(&mut self.last_poll, now));
        if self.request.is_none() && now - self.last_knock >= PAUSE {
            self.last_knock = now;
            self.request =
                listener.resolve(self.door).ok().map(|id| Request { queue_pair: None, id });
        }
        self.silence.saturating_sub(PAUSE)
    }

    pub fn has_id(&self, id: IdKey) -> bool {
        self.request.as_ref().is_some_and(|request| request.id.key() == id)
    }

    /// Takes an event of the knock that is under way.
    pub fn on_event(&mut self, spec: &QueuePairSpec, event: &Event) {
        let Some(request) = &mut self.request else { return };
        let outcome = match event.kind {
            sys::RDMA_CM_EVENT_ADDR_RESOLVED => request.id.resolve_route(),
            sys::RDMA_CM_EVENT_ROUTE_RESOLVED => {
                // SAFETY: the request drops the queue pair before the id.
                unsafe { request.id.open(spec, false, &[]) }.map(|it| request.queue_pair = Some(it))
            }
            sys::RDMA_CM_EVENT_REJECTED => Err(io::ErrorKind::ConnectionRefused.into()),
            _ => Err(io::ErrorKind::HostUnreachable.into()),
        };
        let Err(error) = outcome else { return };
        // Lacking memory for a knock says nothing against the host.
        if matches!(error.kind(), io::ErrorKind::ConnectionRefused | io::ErrorKind::OutOfMemory) {
            self.silence = Duration::ZERO;
        }
        self.request = None;
    }
}
