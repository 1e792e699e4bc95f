//! Tells a dead host from a busy or stopped peer, while a request through rdma_cm has no answer.
//!
//! Each link keeps a port on which it does not listen. A request to that is refused by the kernel,
//! with no help from the process, so silence there is the host's.

use std::io::{self, ErrorKind};
use std::mem;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::cm_handles::{Event, Id, IdKey, Listener};
use crate::verbs::{QueuePair, QueuePairSpec, sys};

/// The pause before the first knock. It doubles after each refusal, up to a quarter of the timeout.
const FIRST_PAUSE: Duration = Duration::from_millis(500);

/// The queue pair goes before its id.
struct Request {
    queue_pair: Option<QueuePair>,
    id: Id,
}

pub struct Knocker {
    door: SocketAddr,
    timeout: Duration,
    request: Option<Request>,
    pause: Duration,
    next_knock: Instant,
    last_poll: Instant,
    /// For how long knocks have gone unanswered; `None` after a refusal.
    silence: Option<Duration>,
}

impl Knocker {
    pub fn new(door: SocketAddr, timeout: Duration) -> Self {
        let (now, pause) = (Instant::now(), FIRST_PAUSE);
        Self {
            door,
            timeout,
            request: None,
            pause,
            next_knock: now + pause,
            last_poll: now,
            silence: None,
        }
    }

    /// Knocks if that is due, and returns whether the host has been silent for the timeout. The events
    /// must just have been read.
    pub fn is_deserted(&mut self, listener: &Listener) -> bool {
        let now = Instant::now();
        let waited = now - mem::replace(&mut self.last_poll, now);
        // Until a knock has left, it is waiting for our polls as much as for the host.
        let has_left = self.request.as_ref().is_some_and(|it| it.queue_pair.is_some());
        if let Some(silence) = &mut self.silence {
            *silence += if has_left { waited } else { waited.min(FIRST_PAUSE) };
        }
        if self.request.is_none() && now >= self.next_knock {
            self.silence.get_or_insert_default();
            match listener.resolve(self.door) {
                Ok(id) => self.request = Some(Request { queue_pair: None, id }),
                Err(error) => self.end(&error),
            }
        }
        self.silence >= Some(self.timeout)
    }

    fn end(&mut self, error: &io::Error) {
        // Running out of something here says nothing against the host.
        if matches!(
            error.kind(),
            ErrorKind::ConnectionRefused | ErrorKind::OutOfMemory | ErrorKind::AddrNotAvailable
        ) {
            (self.silence, self.pause) = (None, (2 * self.pause).min(self.timeout / 4));
        }
        let pause = if self.silence.is_some() { FIRST_PAUSE } else { self.pause };
        (self.request, self.next_knock) = (None, Instant::now() + pause);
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
            sys::RDMA_CM_EVENT_REJECTED => Err(ErrorKind::ConnectionRefused.into()),
            _ => Err(ErrorKind::HostUnreachable.into()),
        };
        outcome.unwrap_or_else(|error| self.end(&error));
    }
}
