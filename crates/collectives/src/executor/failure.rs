//! What a member does once a collective has failed, so that nobody waits for it in vain.
//!
//! After the roll call all are known to have the same schedule. A member that fails there still
//! takes every step, but computes nothing and sends the bad news in place of data. So no message is
//! left over, and the news reaches all whose results depend on it.
//!
//! A member that fails the roll call cannot know who waits for it, as schedules may differ. So it
//! *withdraws*: it tells every member, once on each track, and sends nothing else.
//!
//! | It has heard of | So | It then receives |
//! |---|---|---|
//! | a difference, or a loss in an earlier collective | nobody has passed | every member's withdrawal |
//! | only a loss | some may have passed, and will send | by its schedule, from each until that withdraws |
//!
//! The second row leaves withdrawals over. They mislead nobody, since that member fails all of the
//! group's later roll calls, and with them every other member's.

use hashbrown::HashSet;
use mtl_core::{Mtl, SendMode, Service, Started};

use super::{Executor, Origin, Track};
use crate::Error;
use crate::group::Roster;
use crate::schedule::{Step, TRACKS, Transfer};
use crate::wire::{self, Note};

/// Why a collective has failed here, and what the others are told.
pub(super) struct Failure {
    note: Note,
    pub error: Error,
    /// This member has sent nothing but bad news, so no other can pass the roll call.
    is_from_start: bool,
    is_withdrawing: bool,
    /// By position and track.
    withdrawn: HashSet<(u32, usize)>,
}

impl Failure {
    #[cold]
    pub fn has_withdrawn(&self, position: u32, track: usize) -> bool {
        self.withdrawn.contains(&(position, track))
    }
}

impl Executor {
    /// Keeps the first of the gravest failures.
    #[cold]
    pub fn fail(&mut self, note: Note, error: Error) {
        self.failure_with(note, error);
    }

    fn failure_with(&mut self, note: Note, error: Error) -> &mut Failure {
        let failure = self.failure.get_or_insert_with(|| {
            let (error, withdrawn) = (error.clone(), HashSet::new());
            Box::new(Failure {
                note,
                error,
                is_from_start: false,
                is_withdrawing: false,
                withdrawn,
            })
        });
        if note.gravity() > failure.note.gravity() {
            (failure.note, failure.error) = (note, error);
        }
        failure
    }

    #[cold]
    pub(super) fn begin_broken(&mut self, roster: &Roster, lost: u32) {
        let error = Error::MemberFailed(roster.members[lost as usize].peer);
        self.failure_with(Note::Failed(lost), error).is_from_start = true;
    }

    #[inline]
    pub(super) fn has_failed_roll_call(&self, roster: &Roster) -> bool {
        self.failure.as_ref().is_some_and(|it| roster.options.roll_call && it.note.gravity() > 0)
    }

    #[cold]
    pub(super) fn withdraw<M: Mtl + ?Sized>(&mut self, mtl: &mut M, roster: &Roster) {
        let failure = self.failure.as_mut().expect("the roll call has failed");
        failure.is_withdrawing = true;
        if let Note::Failed(lost) = failure.note {
            roster.lost.set(roster.lost.get().or(Some(lost)));
        }
        let none_has_passed = failure.is_from_start || failure.note.calls_off();
        let steps = self.schedule.withdraw(roster, none_has_passed);
        self.running = TRACKS;
        for track in 0..TRACKS {
            let next = if none_has_passed { self.schedule.segments } else { track };
            self.tracks[track] = Track { steps: steps.clone(), next, ..Track::default() };
            if self.take_steps(mtl, roster, track) {
                self.run_segments(mtl, roster, track, next);
            }
        }
    }

    #[cold]
    pub(super) fn on_panic(&mut self, roster: &Roster) {
        let note = match self.in_roll_call && roster.options.roll_call {
            true => Note::Spoilt(self.schedule.signature),
            false => Note::Failed(roster.position as u32),
        };
        self.fail(note, Error::OperationPanicked);
    }

    /// Takes a message, from this position, that is not the data that was due.
    #[cold]
    pub(super) fn on_news(&mut self, roster: &Roster, from: u32, bits: u64) {
        let note = Note::parse(bits);
        // A sender that disagrees on the group may name a position that ours lacks.
        let culprit = note.culprit().filter(|&it| (it as usize) < roster.members.len());
        let culprit = culprit.unwrap_or(from);
        let peer = roster.members[culprit as usize].peer;
        match note {
            Note::Spoilt(signature) if signature == self.schedule.signature => {
                self.fail(note, Error::MemberFailed(peer));
            }
            Note::Data(_) | Note::Spoilt(_) | Note::Disagreed(_) => {
                self.fail(Note::Disagreed(culprit), Error::Disagreement(peer));
            }
            Note::Failed(_) => self.fail(Note::Failed(culprit), Error::MemberFailed(peer)),
            Note::Refused(_) => self.fail(Note::Refused(culprit), Error::Refused(peer)),
            Note::Withdrawn(_) => {
                let failure = self.failure_with(Note::Failed(culprit), Error::MemberFailed(peer));
                failure.withdrawn.insert((from, wire::track(bits)));
            }
        }
    }

    #[cold]
    pub(super) fn on_error<M: Mtl + ?Sized>(
        &mut self,
        mtl: &mut M,
        roster: &Roster,
        origin: Origin,
        error: mtl_core::Error,
    ) {
        use mtl_core::Error::{PeerLost, Truncated, Unreceived};
        let step = self.schedule.steps[origin.step];
        let (Step::Send(Transfer { position, .. }) | Step::Receive(Transfer { position, .. })) =
            step
        else {
            unreachable!("only a transfer has a request")
        };
        match error {
            Truncated { status, .. } => self.on_success(roster, origin.step, status),
            PeerLost { .. } | Unreceived(_) => self.fail(Note::Failed(position), error.into()),
            _ => {
                self.fail(Note::Failed(roster.position as u32), error.into());
                // The receiver is alive, and waits for a message.
                if matches!(step, Step::Send(_)) && !origin.is_news {
                    self.send_news(mtl, roster, origin);
                }
            }
        }
    }

    #[cold]
    pub(super) fn send_news<M: Mtl + ?Sized>(
        &mut self,
        mtl: &mut M,
        roster: &Roster,
        origin: Origin,
    ) {
        let (Step::Send(to), Some(failure)) = (self.schedule.steps[origin.step], &self.failure)
        else {
            unreachable!("news of a failure takes the place of a send")
        };
        let note = match failure.note.culprit().filter(|_| failure.is_withdrawing) {
            None => failure.note,
            Some(culprit) if self.schedule.is_withdrawal(origin.step) => Note::Withdrawn(culprit),
            Some(_) => return,
        };
        let bits = Service::Collectives.bits(to.context | self.stream(origin.track) | note.bits());
        let origin = Origin { is_news: true, ..origin };
        match mtl.isend(to.peer, bits, Vec::new().into(), SendMode::Standard, origin.token()) {
            Ok(Started::Done(_)) => {}
            Ok(Started::Pending(_)) => self.tracks[origin.track].pending += 1,
            Err(error) => self.on_error(mtl, roster, origin, error),
        }
    }
}
