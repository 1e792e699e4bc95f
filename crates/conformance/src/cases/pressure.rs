//! More messages than any queue has room for.

use std::collections::VecDeque;
use std::rc::Rc;

use mtl_core::Peer;

use super::{Case, LONG, pairs, promise};
use crate::endpoint::{Endpoint, Request};
use crate::letter::{Letter, anything};
use crate::memory::Memory;
use crate::os;

const SMALL_BUDGET: usize = 1 << 20;

/// More than a counter of 16 bits can tell apart.
const MANY: usize = 70_000;

pub const CASES: &[Case] = &[
    case!("pressure", flood_past_the_budget, promise::BUDGET).with_budget(SMALL_BUDGET),
    case!("pressure", many_unexpected, promise::ORDER),
    case!("pressure", many_posted, promise::ORDER),
    case!("pressure", receiver_that_makes_no_calls, promise::BACK_PRESSURE),
    case!("pressure", both_sides_at_once, promise::BACK_PRESSURE).with_budget(SMALL_BUDGET),
    case!("pressure", all_to_all, promise::COMPLETION),
];

/// Receives `count` letters in order, with enough receives posted to hide a slow network's delay.
#[track_caller]
fn receive_stream(
    ep: &mut Endpoint<'_>,
    from: Peer,
    count: usize,
    letter: impl Fn(usize) -> Letter,
) {
    const WINDOW: usize = 256;
    let mut receives = VecDeque::<Request>::new();
    for number in 0..count {
        for ahead in number + receives.len()..count.min(number + WINDOW) {
            receives.push_back(ep.post(anything().sent_by(from), letter(ahead).len));
        }
        let receive = receives.pop_front().expect("the window is not empty");
        ep.expect_from(receive, from, letter(number));
    }
}

/// The last rank floods rank 0, with letters short enough for any back end to send at once.
fn flood_past_the_budget(ep: &mut Endpoint<'_>) {
    const COUNT: usize = 24_000;
    /// For envelopes, requests and the back end's own buffers: a third of the flood.
    const ALLOWANCE: usize = 32 << 20;
    let (unwanted, wanted) = (Letter::new(1, 4000), Letter::new(2, 4000));
    ep.barrier();
    let before = os::resident_bytes();
    // The flood waits until every rank has measured.
    ep.barrier();
    if ep.me == ep.last() {
        let memory = Rc::new(Memory::new(unwanted.len).filled(unwanted.content(ep.me)));
        (0..COUNT).for_each(|_| _ = ep.send_memory(Peer(0), unwanted, Rc::clone(&memory)));
        ep.send_to(Peer(0), wanted);
    }
    if ep.me == Peer(0) {
        ep.receive_from(ep.last(), wanted);
    }
    let growth = os::resident_bytes().saturating_sub(before);
    assert!(
        growth <= SMALL_BUDGET + ALLOWANCE,
        "memory grew by {} MiB under a budget of {} MiB",
        growth >> 20,
        SMALL_BUDGET >> 20,
    );
    if ep.me == Peer(0) {
        receive_stream(ep, ep.last(), COUNT, |_| unwanted);
    }
}

fn numbered(number: usize) -> Letter {
    Letter::new(1, 8).numbered(number)
}

fn many_unexpected(ep: &mut Endpoint<'_>) {
    let end = Letter::new(2, 0);
    if ep.me == ep.last() {
        (0..MANY).map(numbered).chain([end]).for_each(|letter| _ = ep.send_to(Peer(0), letter));
    }
    if ep.me == Peer(0) {
        ep.receive_from(ep.last(), end);
        receive_stream(ep, ep.last(), MANY, numbered);
    }
}

fn many_posted(ep: &mut Endpoint<'_>) {
    let count = if ep.me == Peer(0) { MANY } else { 0 };
    let receives: Vec<_> = (0..count).map(|_| ep.post(anything(), 8)).collect();
    ep.barrier();
    if ep.me == ep.last() {
        (0..MANY).for_each(|number| _ = ep.send_to(Peer(0), numbered(number)));
    }
    for (number, receive) in receives.into_iter().enumerate() {
        ep.expect_from(receive, ep.last(), numbered(number));
    }
}

/// No rank calls `progress` until all of them have started their sends.
fn receiver_that_makes_no_calls(ep: &mut Endpoint<'_>) {
    const COUNT: usize = 3000;
    let letter = |number: usize| Letter::new(1, number % 5 * 700).numbered(number);
    (0..COUNT).for_each(|number| _ = ep.send(letter(number)));
    ep.meet();
    receive_stream(ep, ep.previous(), COUNT, letter);
}

/// Both neighbours get several budgets' worth before either receives anything.
fn both_sides_at_once(ep: &mut Endpoint<'_>) {
    const COUNT: usize = 1500;
    let letter = |number: usize| Letter::new(1, [8, 3000, 9000][number % 3]).numbered(number);
    let mut neighbours = vec![ep.next(), ep.previous()];
    neighbours.dedup();
    for (number, &to) in pairs(0..COUNT, &neighbours) {
        ep.send_to(to, letter(number));
    }
    ep.barrier();
    neighbours.into_iter().for_each(|from| receive_stream(ep, from, COUNT, letter));
}

fn all_to_all(ep: &mut Endpoint<'_>) {
    // A rank's memory stays the same in a larger job.
    for len in [8, 5000, 4 * LONG / ep.ranks as usize] {
        let letter = |to: Peer| Letter::new(1, len).numbered(to.index());
        ep.peers().for_each(|to| _ = ep.send_to(to, letter(to)));
        let receives: Vec<_> = ep.peers().map(|it| ep.post(anything().sent_by(it), len)).collect();
        for (receive, from) in receives.into_iter().zip(ep.peers()) {
            ep.expect_from(receive, from, letter(ep.me));
        }
    }
}
