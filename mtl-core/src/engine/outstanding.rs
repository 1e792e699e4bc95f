//! Lists what the engine is waiting for.

use super::State;
use super::outbox::Stage;
use crate::{Outstanding, PendingSend};

impl State {
    pub(super) fn outstanding(&self) -> Outstanding {
        let sends = self.sends.iter().map(|(_, send)| PendingSend {
            status: send.status,
            mode: send.mode,
            is_unmatched: send.stage == Stage::Unmatched,
        });
        let receives = self
            .posted
            .iter()
            .map(|(slot, pattern)| (pattern, self.receives[slot].buffer.capacity()));
        Outstanding {
            sends: sends.collect(),
            receives: receives.collect(),
            arriving: self.transfers.iter().map(|(_, it)| (it.status, it.arrived)).collect(),
            unexpected: self.held.iter().map(|(_, held)| held.status).collect(),
        }
    }
}
