//! Gives each of a map's exchangers a lane that no other live one has.
//!
//! Members agree on lanes without a message, by counting. They need not agree on which exchangers
//! are still alive, so a lane that is taken cannot be skipped: it ends the count.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hashbrown::HashSet;

use crate::wire::Lane;
use crate::{Error, Result};

#[derive(Clone, Default)]
pub struct Lanes(Arc<Mutex<Ledger>>);

#[derive(Default)]
struct Ledger {
    given: u64,
    taken: HashSet<Lane>,
    /// Members that were not refused may since have sent on any lane.
    has_refused: bool,
}

/// An exchanger's hold on its lane.
pub struct Lease {
    pub lane: Lane,
    /// How many exchangers have had the lane before.
    pub lap: u64,
    lanes: Option<Lanes>,
}

impl Lanes {
    pub fn lease(&self) -> Result<Lease> {
        let mut ledger = self.ledger();
        let (lane, lap) = Lane::of_exchanger(ledger.given);
        if ledger.has_refused || !ledger.taken.insert(lane) {
            ledger.has_refused = true;
            return Err(Error::TooManyExchangers);
        }
        ledger.given += 1;
        Ok(Lease { lane, lap, lanes: Some(self.clone()) })
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Lease {
    /// Requests that have been started keep their order, so they need not have ended.
    pub fn release(&mut self) {
        if let Some(lanes) = self.lanes.take() {
            lanes.ledger().taken.remove(&self.lane);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.release();
    }
}
