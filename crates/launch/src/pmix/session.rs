//! Rounds, made of PMIx's keys and fences.
//!
//! Each rank publishes its bytes, all pass a fence, and each fetches the others'. Every round has
//! keys of its own, because a key that is published again may be read stale.
//!
//! A fence waits for ever for a rank that has finalized. So a rank that exits publishes a farewell
//! for the round that it will miss, and a rank that waits long looks for that of the next rank,
//! and passes it on as its own. That costs each rank one look a second, however large the job.
//! That look finds only a rank on the same host, so the farewell is posted with the launcher too.

use std::ffi::CString;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use super::abi::{ERR_PARTIAL_SUCCESS, IMMEDIATE, Info, Status};
use super::library::Connection;
use crate::BootstrapError;

/// A contribution is published in pieces of this size and a shorter last one, because a value
/// larger than a segment of PMIx's shared store, 4 MiB, crashes the launcher.
const PIECE: usize = 1 << 20;
/// How often a rank that waits looks for a farewell.
const WATCH: Duration = Duration::from_secs(1);
/// After the timeout, how long the launcher may take to find one more rank that did join.
const ROLL_CALL: Duration = Duration::from_secs(2);

pub(super) struct Session {
    pub rank: u32,
    pub size: u32,
    connection: Connection,
    /// The round that is under way, or else the next.
    round: u64,
    /// A fence that failed or timed out cannot be taken back, so later ones would be out of step.
    is_broken: bool,
}

impl Session {
    pub fn new(connection: Connection) -> Result<Self, BootstrapError> {
        let (rank, size) = (connection.rank(), connection.size()?);
        Ok(Self { rank, size, connection, round: 0, is_broken: false })
    }

    pub fn allgather(
        &mut self,
        mine: &[u8],
        timeout: Option<Duration>,
    ) -> Result<Vec<Vec<u8>>, BootstrapError> {
        if std::mem::replace(&mut self.is_broken, true) {
            return Err(BootstrapError::Pmix("an earlier round has failed".into()));
        }
        for index in 0..=mine.len() / PIECE {
            let piece = mine.chunks(PIECE).nth(index).unwrap_or_default();
            self.connection.store.put(&self.key(index), piece)?;
        }
        self.connection.commit()?;
        match self.wait(&self.connection.start_fence(), timeout)? {
            // Fetching finds out who is gone.
            ERR_PARTIAL_SUCCESS => {}
            status => self.connection.store.check("PMIx_Fence", status)?,
        }
        let all = (0..self.size).map(|rank| self.fetch(rank)).collect::<Result<_, _>>()?;
        (self.round, self.is_broken) = (self.round + 1, false);
        Ok(all)
    }

    /// Finalizes PMIx, unless MPI still uses it.
    pub fn leave(self) {
        if !self.is_broken {
            self.say_farewell(self.rank);
            self.connection.post(&self.key("farewell"), self.rank);
        }
    }

    fn key(&self, part: impl std::fmt::Display) -> CString {
        CString::new(format!("matchwire.{}.{part}", self.round)).expect("it has no zero byte")
    }

    fn fetch(&self, rank: u32) -> Result<Vec<u8>, BootstrapError> {
        let (mut bytes, mut pieces) = (Vec::new(), 0);
        while bytes.len() == pieces * PIECE {
            let key = self.key(pieces);
            let mut piece =
                self.connection.fetch(rank, &key, &[Info::flag(IMMEDIATE)]).ok().flatten();
            if piece.is_none() {
                // PMIx 5 ends a fence without a rank that has gone, and then asks its host for ever.
                if let Some(rank) = self.connection.posted(&self.key("farewell")) {
                    return Err(BootstrapError::Exited { rank });
                }
                piece = self.connection.fetch(rank, &key, &[])?;
            }
            bytes.extend(piece.ok_or(BootstrapError::Exited { rank })?);
            pieces += 1;
        }
        Ok(bytes)
    }

    fn wait(
        &self,
        fence: &Receiver<Status>,
        timeout: Option<Duration>,
    ) -> Result<Status, BootstrapError> {
        let (start, timeout) = (Instant::now(), timeout.unwrap_or(Duration::MAX));
        while let Some(left) = timeout.checked_sub(start.elapsed()) {
            if let Ok(status) = fence.recv_timeout(left.min(WATCH)) {
                return Ok(status);
            }
            if let Some(rank) =
                self.watch().or_else(|| self.connection.posted(&self.key("farewell")))
            {
                self.say_farewell(rank);
                return Err(BootstrapError::Exited { rank });
            }
        }
        match self.absent() {
            ranks if ranks.is_empty() => fence.recv_timeout(timeout.max(ROLL_CALL)).map_err(|_| {
                BootstrapError::Pmix("all ranks have joined, but the launcher's fence hangs".into())
            }),
            ranks => Err(BootstrapError::TimedOut { ranks, timeout }),
        }
    }

    /// Tells the rank before this one that the round cannot end, because `exited` is gone.
    fn say_farewell(&self, exited: u32) {
        let put = self.connection.store.put(&self.key("farewell"), &exited.to_le_bytes());
        // It fails if the launcher is gone, and then the others' fences fail too.
        _ = put.and_then(|()| self.connection.commit());
    }

    /// Who is gone, if the next rank is on this host and has said so.
    fn watch(&self) -> Option<u32> {
        // PMIx makes later questions about a rank wait for an earlier one and share its failure.
        // One that could stay open might thus fail a round in which nobody has left.
        let at_once = [Info::flag(IMMEDIATE)];
        let next = (self.rank + 1) % self.size;
        let farewell = self.connection.fetch(next, &self.key("farewell"), &at_once).ok()??;
        farewell.try_into().ok().map(u32::from_le_bytes)
    }

    /// The ranks that have published nothing in this round. The launcher answers for such a rank
    /// late or never, so all are asked for at once.
    fn absent(&self) -> Vec<u32> {
        let ((sender, found), key) = (mpsc::channel(), self.key(0));
        let others = (0..self.size).filter(|&rank| rank != self.rank);
        others.clone().for_each(|rank| self.connection.look_for(rank, &key, sender.clone()));
        drop(sender);
        let mut is_present = vec![false; self.size as usize];
        while let Ok(rank) = found.recv_timeout(ROLL_CALL) {
            is_present[rank as usize] = true;
        }
        others.filter(|&rank| !is_present[rank as usize]).collect()
    }
}
