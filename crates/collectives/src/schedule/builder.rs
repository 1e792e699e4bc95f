//! The words that algorithms are written in. Members are named by their positions.

use std::ops::Range;

use super::{Area, Span, Step, Transfer};
use crate::call::Shape;
use crate::group::Roster;

const CACHE_LINE: usize = 64;

pub struct Builder<'a> {
    pub roster: &'a Roster,
    pub shape: Shape,
    pub me: usize,
    pub size: usize,
    pub root: usize,
    pub steps: Vec<Step>,
    pub scratch_needed: usize,
    /// The scratch memory that the current part has set aside.
    reserved: usize,
}

impl<'a> Builder<'a> {
    pub fn new(roster: &'a Roster, shape: Shape, root: usize) -> Self {
        let (me, size) = (roster.position, roster.members.len());
        Self { roster, shape, me, size, root, steps: Vec::new(), scratch_needed: 0, reserved: 0 }
    }

    /// The steps that `write` adds, as a part of the schedule.
    pub fn part(&mut self, write: impl FnOnce(&mut Self)) -> Range<usize> {
        let start = self.steps.len();
        self.reserved = 0;
        write(self);
        self.wait();
        start..self.steps.len()
    }

    /// Scratch memory until the next use of any.
    pub fn temporary(&mut self, len: usize) -> Span {
        let end = self.reserved + len.next_multiple_of(CACHE_LINE);
        self.scratch_needed = self.scratch_needed.max(end);
        Span { area: Area::Scratch, offset: self.reserved, len }
    }

    /// Scratch memory until the end of the part.
    pub fn reserve(&mut self, len: usize) -> Span {
        let span = self.temporary(len);
        self.reserved += len.next_multiple_of(CACHE_LINE);
        span
    }

    /// The `share`th of `shares` nearly equal runs of whole elements, in a span of `len` bytes.
    pub fn share(&self, len: usize, share: usize, shares: usize) -> Range<usize> {
        let element = self.shape.element.max(1);
        let (each, more) = (len / element / shares, len / element % shares);
        let start = |share: usize| (share * each + share.min(more)) * element;
        start(share)..start(share + 1)
    }

    pub fn send(&mut self, to: usize, span: Span) {
        self.steps.push(Step::Send(Transfer::new(self.roster, to, span)));
    }

    pub fn receive(&mut self, from: usize, span: Span) {
        // A member that withdraws says so once, so a second receive from it would never end.
        let mut pending = self.steps.iter().rev().take_while(|step| !matches!(step, Step::Wait));
        debug_assert!(
            !pending.any(|step| matches!(step, Step::Receive(it) if it.position as usize == from))
        );
        self.steps.push(Step::Receive(Transfer::new(self.roster, from, span)));
    }

    pub fn wait(&mut self) {
        let latest = self.steps.iter().rfind(|step| !matches!(step, Step::Copy { .. }));
        if matches!(latest, Some(Step::Send(_) | Step::Receive(_))) {
            self.steps.push(Step::Wait);
        }
    }

    pub fn copy(&mut self, from: Span, to: Span) {
        assert_eq!(from.len, to.len);
        if from != to && to.len > 0 {
            self.steps.push(Step::Copy { from, to });
        }
    }

    pub fn combine(&mut self, left: Span, right: Span, out: Span) {
        assert!(left.len == out.len && right.len == out.len);
        if out.len > 0 {
            let count = out.len / self.shape.element;
            self.steps.push(Step::Combine { left, right, out, count });
        }
    }

    /// Receives a partial result, waits for all that is pending, and combines it with `mine` into
    /// `out`. The earlier member's is the left operand, so two that swap compute the same bits.
    pub fn absorb(&mut self, from: usize, mine: Span, out: Span) {
        let theirs = if mine == out { self.temporary(out.len) } else { out };
        self.receive(from, theirs);
        self.wait();
        let (left, right) = if from < self.me { (theirs, mine) } else { (mine, theirs) };
        self.combine(left, right, out);
    }
}
