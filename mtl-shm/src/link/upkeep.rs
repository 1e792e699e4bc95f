//! The link's rare work: making rings, taking in those of others, and noticing who has died.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use matchwire_host::{Visible, coarse_millis};
use mtl_core::{Link, Pace, Peer, Rest};

use super::{ShmLink, Standing};
use crate::address::LinkId;
use crate::door::Offer;
use crate::ring::{Memory, Writer};
use crate::segment::Segment;

/// A spinning process looks for new peers once in this many polls. One that polls rarely does so
/// whenever the kernel's coarse clock has ticked, every few milliseconds.
const POLLS_PER_UPKEEP: u32 = 4096;
const ROLL_CALL_MILLIS: i64 = 200;
/// Nothing announces a death, so a process that sleeps gets up to call the roll.
const ROLL_CALL_ASLEEP: Duration = Duration::from_secs(1);

const ENDED: &str = "it has ended or left the job";

#[derive(Default)]
pub(super) struct Upkeep {
    pub pace: Pace,
    next_roll_call: i64,
    watched: Vec<Peer>,
    leaving: Vec<(Peer, Arc<str>)>,
    /// For this poll to report.
    pub lost: Option<(Peer, Arc<str>)>,
    /// Rings from links that have not been added yet.
    early: HashMap<LinkId, io::Result<Segment>>,
}

impl Upkeep {
    #[inline]
    pub fn is_due(&mut self, polls: u32, idle: bool) -> bool {
        self.pace.is_due(polls - 1, idle, coarse_millis)
    }
}

impl ShmLink {
    #[cold]
    pub(super) fn keep_up(&mut self) {
        let now = coarse_millis();
        if now >= self.upkeep.next_roll_call {
            self.upkeep.next_roll_call = now + ROLL_CALL_MILLIS;
            self.call_the_roll();
        }
        if self.upkeep.pace.done_at(now) {
            self.lanes.review();
        }

        // After the roll call, so that a dead peer's ring is in before the peer is given up on.
        let mut offers = Vec::new();
        let collected_all = self
            .door
            .collect(|id, file| offers.push((id, Segment::open(&file, self.ringer.bell_of(id)))));
        for (id, ring) in offers {
            self.admit(id, ring);
        }

        let has_frame =
            |peer| self.lanes.iter().any(|lane| lane.peer == peer && lane.reader.peek().is_some());
        let drained =
            self.upkeep.leaving.iter().position(|&(peer, _)| collected_all && !has_frame(peer));
        self.upkeep.pace.again_in(if drained.is_some() { 0 } else { POLLS_PER_UPKEEP });
        if let Some(at) = drained {
            let (peer, cause) = self.upkeep.leaving.swap_remove(at);
            self.release(peer);
            self.upkeep.lost = Some((peer, cause));
        }
    }

    pub(super) fn lie_down(&mut self, stalled: &[Peer]) -> Rest {
        self.door.silence_bell();
        self.upkeep.pace.again_in(0);
        let mut is_announced = self.upkeep.leaving.is_empty() && !self.door.has_visitors();
        for &peer in stalled {
            // A ring that could not be offered yet has to be tried again.
            is_announced &= self.neighbour(peer).writer.as_ref().is_some_and(|it| it.lie_down());
        }
        self.lanes.iter().for_each(|lane| is_announced &= lane.reader.lie_down());
        if self.lanes.iter().any(|lane| lane.reader.peek().is_some()) {
            self.lanes.review();
            return Rest::Refused;
        }
        match (is_announced, self.upkeep.watched.is_empty()) {
            (false, _) => Rest::Brief,
            (true, false) => Rest::For(ROLL_CALL_ASLEEP),
            (true, true) => Rest::Unlimited,
        }
    }

    fn call_the_roll(&mut self) {
        let closed = self.lanes.iter().filter(|lane| lane.reader.memory().is_closed());
        let mut absent: Vec<Peer> = closed.map(|lane| lane.peer).collect();
        absent.extend(self.upkeep.watched.iter().filter(|peer| {
            self.neighbours[peer.index()].as_ref().is_some_and(|neighbour| {
                // A forked child keeps its dead parent's sockets open, so ask for the process too.
                !self.door.is_open(&neighbour.id)
                    || neighbour.process.is_some_and(Visible::has_ended)
                    || neighbour.writer.as_ref().is_some_and(|writer| writer.memory().is_closed())
            })
        }));
        for peer in absent {
            self.give_up_on(peer, ENDED);
        }
    }

    #[cold]
    pub(super) fn start_watching(&mut self, peer: Peer) {
        self.neighbour(peer).standing = Standing::Watched;
        self.upkeep.watched.push(peer);
    }

    fn give_up_on(&mut self, peer: Peer, cause: &str) {
        if self.neighbour(peer).standing == Standing::Watched {
            self.neighbour(peer).standing = Standing::Leaving;
            self.upkeep.leaving.push((peer, cause.into()));
            self.upkeep.pace.again_in(0);
        }
    }

    /// Makes the ring to `peer`, unless that has to be tried again later.
    #[cold]
    pub(super) fn connect(&mut self, peer: Peer) {
        self.watch(peer);
        if self.neighbour(peer).standing != Standing::Watched {
            return;
        }
        let id = self.neighbour(peer).id;
        let is_self = id == self.address.id;
        let mut own_ring = None;
        let offered = self.door.with_spare_files(|door| {
            let (segment, file) = Segment::create(self.ringer.bell_of(id))?;
            own_ring = is_self.then(|| Segment::open(&file, self.ringer.bell_of(id)));
            io::Result::Ok((segment, if is_self { Offer::Made } else { door.offer(&id, &file)? }))
        });
        if let Some(ring) = own_ring {
            self.admit(id, ring);
        }
        match offered {
            Ok((segment, Offer::Made)) => {
                tracing::debug!(%peer, "ring made");
                self.neighbour(peer).writer = Some(Box::new(Writer::new(segment)));
            }
            Ok((_, Offer::TryLater)) => {}
            Ok((_, Offer::NobodyThere)) => self.give_up_on(peer, ENDED),
            Err(error) => {
                self.give_up_on(peer, &format!("no memory could be shared with it: {error}"))
            }
        }
    }

    pub(super) fn admit_early_ring(&mut self, id: LinkId) {
        if let Some(ring) = self.upkeep.early.remove(&id) {
            self.admit(id, ring);
        }
    }

    fn admit(&mut self, id: LinkId, ring: io::Result<Segment>) {
        let Some(&peer) = self.peers_by_id.get(&id) else {
            self.upkeep.early.insert(id, ring);
            return;
        };
        self.watch(peer);
        match ring {
            Ok(segment) if self.neighbour(peer).standing == Standing::Gone => segment.close(),
            Ok(segment) => self.lanes.add(peer, segment),
            Err(error) => {
                self.give_up_on(peer, &format!("its shared memory could not be mapped: {error}"))
            }
        }
    }

    /// Unmaps the peer's rings, and marks them so that the peer gives up on us too.
    pub(super) fn release(&mut self, peer: Peer) {
        self.neighbour(peer).standing = Standing::Gone;
        self.upkeep.watched.retain(|&watched| watched != peer);
        self.upkeep.leaving.retain(|&(leaving, _)| leaving != peer);
        if let Some(writer) = self.neighbour(peer).writer.take() {
            self.wide_rings -= usize::from(writer.area() == Segment::WIDE);
            writer.memory().close();
        }
        while let Some(lane) = self.lanes.remove(peer) {
            lane.reader.memory().close();
        }
    }
}
