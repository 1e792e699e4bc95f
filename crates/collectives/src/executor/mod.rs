//! Runs one schedule on an endpoint.

mod failure;

use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};

use datatype::reduce::Reducer;
use mtl_core::{Mtl, Pattern, RecvBuf, SendBuf, SendMode, Service, Started, Status, Token};

use self::failure::Failure;
use crate::group::Roster;
use crate::schedule::{Schedule, Span, Step, TRACKS, Transfer};
use crate::scratch::Scratch;
use crate::wire::{self, Note};
use crate::{Buffers, Result};

/// What a token says: which run, track and step a request belongs to.
#[derive(Clone, Copy)]
pub struct Origin {
    pub slot: usize,
    track: usize,
    step: usize,
    /// The request is a send of bad news.
    is_news: bool,
}

impl Origin {
    const STEPS: usize = 1 << 26;

    #[inline]
    fn token(self) -> Token {
        let own = (self.slot * TRACKS + self.track) * Self::STEPS + self.step;
        Service::Collectives.token((own as u64) << 1 | u64::from(self.is_news))
    }

    #[inline]
    pub fn parse(own: u64) -> Self {
        let (rest, step) = ((own >> 1) as usize / Self::STEPS, (own >> 1) as usize % Self::STEPS);
        Self { slot: rest / TRACKS, track: rest % TRACKS, step, is_news: own & 1 == 1 }
    }
}

/// A thread of execution, which takes every [`TRACKS`]th segment.
#[derive(Clone, Default)]
struct Track {
    steps: Range<usize>,
    segment: usize,
    /// The segment that follows these steps.
    next: usize,
    pending: usize,
}

/// In the order of `Area`.
struct Bases([*mut u8; 3]);

impl Bases {
    #[inline(always)]
    fn of(&self, span: Span) -> *mut u8 {
        self.0[span.area as usize].wrapping_add(span.offset)
    }
}

/// How a collective ended, in one word: moving a `Result` through memory stalls the processor.
pub struct Ending(Option<Box<Failure>>);

impl Ending {
    #[inline(always)]
    pub fn into_result(self) -> Result<()> {
        self.0.map_or(Ok(()), |failure| Err(failure.error))
    }
}

pub struct Executor {
    pub schedule: Schedule,
    pub scratch: Scratch,
    pub buffers: Buffers,
    pub reducer: Option<Reducer>,
    pub sequence: u32,
    slot: usize,
    tracks: [Track; TRACKS],
    in_roll_call: bool,
    /// The tracks that have not ended.
    running: usize,
    failure: Option<Box<Failure>>,
}

impl Executor {
    pub fn new(slot: usize, schedule: Schedule) -> Self {
        Self {
            schedule,
            scratch: Scratch::default(),
            buffers: Buffers::NONE,
            reducer: None,
            sequence: 0,
            slot,
            tracks: Default::default(),
            in_roll_call: false,
            running: 0,
            failure: None,
        }
    }

    /// Returns whether the collective has ended.
    ///
    /// # Safety
    ///
    /// Until it has, the buffers must be lent to it and have passed [`Schedule::check`], and the
    /// scratch memory and the reducer must be those that the schedule was made for.
    #[inline]
    pub unsafe fn begin<M: Mtl + ?Sized>(&mut self, mtl: &mut M, roster: &Roster) -> bool {
        self.tracks[0] = Track { steps: self.schedule.roll_call.clone(), ..Track::default() };
        self.in_roll_call = true;
        if let Some(lost) = roster.lost.get() {
            self.begin_broken(roster, lost);
        }
        self.advance(mtl, roster, 0)
    }

    /// Takes the end of a request. Returns whether the collective has ended.
    #[inline]
    pub fn resume<M: Mtl + ?Sized>(
        &mut self,
        mtl: &mut M,
        roster: &Roster,
        origin: Origin,
        result: mtl_core::Result<Status>,
    ) -> bool {
        let pending = &mut self.tracks[origin.track].pending;
        *pending = pending.checked_sub(1).expect("a completion is of a pending request");
        match result {
            Ok(status) => self.on_success(roster, origin.step, status),
            Err(error) => self.on_error(mtl, roster, origin, error),
        }
        self.tracks[origin.track].pending == 0 && self.advance(mtl, roster, origin.track)
    }

    #[inline]
    pub fn take_ending(&mut self) -> Ending {
        Ending(self.failure.take())
    }

    #[inline(always)]
    fn advance<M: Mtl + ?Sized>(&mut self, mtl: &mut M, roster: &Roster, track: usize) -> bool {
        (self.tracks[track].steps.is_empty() || self.take_steps(mtl, roster, track))
            && (self.schedule.segments == 0 && self.failure.is_none()
                || self.next_part(mtl, roster, track))
    }

    /// Goes on from the end of the roll call or of a segment.
    #[inline(never)]
    fn next_part<M: Mtl + ?Sized>(&mut self, mtl: &mut M, roster: &Roster, track: usize) -> bool {
        if !std::mem::take(&mut self.in_roll_call) {
            self.run_segments(mtl, roster, track, self.tracks[track].next);
        } else if self.has_failed_roll_call(roster) {
            self.withdraw(mtl, roster);
        } else {
            self.running = TRACKS;
            (0..TRACKS).for_each(|track| self.run_segments(mtl, roster, track, track));
        }
        self.running == 0
    }

    fn run_segments<M: Mtl + ?Sized>(
        &mut self,
        mtl: &mut M,
        roster: &Roster,
        track: usize,
        first: usize,
    ) {
        for segment in (first..self.schedule.segments).step_by(TRACKS) {
            let (steps, next) = (self.schedule.body(segment), segment + TRACKS);
            self.tracks[track] = Track { steps, segment, next, pending: 0 };
            if !self.take_steps(mtl, roster, track) {
                return;
            }
        }
        self.running -= 1;
    }

    /// Returns whether the track has come to the end of its part.
    fn take_steps<M: Mtl + ?Sized>(&mut self, mtl: &mut M, roster: &Roster, track: usize) -> bool {
        let (bases, stream) = (self.bases(track), self.stream(track));
        for step in self.tracks[track].steps.clone() {
            let origin = Origin { slot: self.slot, track, step, is_news: false };
            match self.schedule.steps[step] {
                Step::Wait if self.tracks[track].pending > 0 => {
                    self.tracks[track].steps.start = step + 1;
                    return false;
                }
                Step::Wait => {}
                Step::Send(_) if self.failure.is_some() => self.send_news(mtl, roster, origin),
                Step::Send(Transfer { peer, context, span, .. }) => {
                    let note = Note::Data(self.schedule.signature).bits();
                    let bits = Service::Collectives.bits(context | stream | note);
                    // SAFETY: the promise made to `begin`; no step writes a span until a `Wait`.
                    let data = unsafe { SendBuf::from_raw(bases.of(span), span.len) };
                    match mtl.isend(peer, bits, data, SendMode::Standard, origin.token()) {
                        Ok(Started::Done(_)) => {}
                        Ok(Started::Pending(_)) => self.tracks[track].pending += 1,
                        Err(error) => self.on_error(mtl, roster, origin, error),
                    }
                }
                Step::Receive(Transfer { position, .. })
                    if self
                        .failure
                        .as_ref()
                        .is_some_and(|it| it.has_withdrawn(position, track)) => {}
                Step::Receive(Transfer { peer, context, span, .. }) => {
                    let bits = Service::Collectives.bits(context | stream);
                    let pattern = Pattern::new(bits, wire::NOTE).sent_by(peer);
                    // SAFETY: as for a send, and no step reads it either.
                    let room = unsafe { RecvBuf::from_raw(bases.of(span), span.len) };
                    match mtl.irecv(pattern, room, origin.token()) {
                        Ok(Started::Done(status)) => self.on_success(roster, step, status),
                        Ok(Started::Pending(_)) => self.tracks[track].pending += 1,
                        Err(error) => self.on_error(mtl, roster, origin, error),
                    }
                }
                _ if self.failure.is_some() => {}
                Step::Combine { left, right, out, count } => {
                    let (left, right) = (bases.of(left), bases.of(right));
                    let out = bases.of(out);
                    let reducer = self.reducer.as_ref().expect("a reduction has a reducer");
                    // SAFETY: the promise made to `begin`, and spans are the same or apart.
                    let apply = || unsafe { reducer.apply(left, right, out, count) };
                    // Unwinding would free buffers that the endpoint still has.
                    if panic::catch_unwind(AssertUnwindSafe(apply)).is_err() {
                        self.on_panic(roster);
                    }
                }
                Step::Copy { from, to } => {
                    let (source, target) = (bases.of(from), bases.of(to));
                    // SAFETY: the promise made to `begin`.
                    unsafe { target.copy_from(source, to.len) }
                }
            }
        }
        true
    }

    #[inline(always)]
    fn stream(&self, track: usize) -> u64 {
        wire::stream(self.sequence, if self.in_roll_call { wire::ROLL_CALL } else { track })
    }

    /// Where each area begins for the track's segment.
    #[inline(always)]
    fn bases(&mut self, track: usize) -> Bases {
        let segment = self.tracks[track].segment * self.schedule.stride;
        Bases([
            self.buffers.input.cast::<u8>().cast_mut().wrapping_add(segment),
            self.buffers.output.cast::<u8>().wrapping_add(segment),
            self.scratch.as_mut_ptr().wrapping_add(track * self.schedule.scratch),
        ])
    }

    #[inline(always)]
    fn on_success(&mut self, roster: &Roster, step: usize, status: Status) {
        if let Step::Receive(Transfer { position, span, .. }) = self.schedule.steps[step]
            && (status.len != span.len
                || status.bits.get() & wire::NOTE != Note::Data(self.schedule.signature).bits())
        {
            self.on_news(roster, position, status.bits.get());
        }
    }
}
