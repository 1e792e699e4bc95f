//! A queue pair that is joined to itself, so that our own atomics go through the card as peers' do.

use std::sync::atomic::Ordering;
use std::{hint, io};

use super::Attempt;
use crate::connect::{self, Origin};
use crate::verbs::{Batch, CompletionQueue, Pinned, QueuePair, QueuePairSpec};

/// The queue pair goes before the memory that it uses.
pub struct Loopback {
    queue_pair: QueuePair,
    spec: QueuePairSpec,
    batch: Batch,
    found: Pinned,
}

impl Loopback {
    pub fn open(spec: &QueuePairSpec, origin: &Origin) -> io::Result<Self> {
        let completions = CompletionQueue::new(&spec.domain, 1)?;
        let spec = QueuePairSpec { completions, depth: 1, inline: 0, ..spec.clone() };
        let (queue_pair, found) =
            (connect::to_itself(&spec, origin)?, Pinned::new(&spec.domain, 8, 0)?);
        Ok(Self { queue_pair, spec, batch: Batch::default(), found })
    }

    /// Returns the word's old value. It waits for our own card, and for no peer.
    pub fn apply(&mut self, mut attempt: Attempt) -> io::Result<u64> {
        loop {
            self.batch.push(0, attempt.request(), self.found.span(0, 8), true, false);
            // SAFETY: the word is read only after the completion.
            unsafe { self.queue_pair.post(&mut self.batch) }?;
            let mut result = None;
            while result.is_none() {
                hint::spin_loop();
                self.spec.completions.poll(|finished| result = Some(finished.result));
            }
            result.transpose().map_err(io::Error::other)?;
            if let Some(old) = attempt.conclude(self.found.word(0).load(Ordering::Acquire)) {
                return Ok(old);
            }
        }
    }
}
