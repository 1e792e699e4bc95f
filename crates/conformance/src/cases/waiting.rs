//! The ways of waiting other than calling `progress` in a loop.

use std::time::Duration;

use mtl_core::{Peer, PendingSend, SendMode};
use rustix::event::{PollFd, PollFlags, poll};

use super::failure::lose_last;
use super::{Case, LENS, LONG, UNPROMISED_MODES, pairs, promise};
use crate::endpoint::{Endpoint, Request};
use crate::letter::Letter;

pub const CASES: &[Case] = &[
    case!("waiting", by_the_short_cut, promise::QUIET),
    case!("waiting", is_explained, promise::OUTSTANDING),
    case!("waiting", asleep, promise::SLEEP),
    case!("waiting", asleep_after_a_probe, promise::SLEEP),
    case!("waiting", asleep_for_a_message, promise::SLEEP).needing_two_ranks(),
    case!("waiting", asleep_for_room, promise::SLEEP).needing_two_ranks(),
    case!("waiting", asleep_for_a_dead_peer, promise::SLEEP).needing_two_ranks(),
];

/// A back end that allows a longer sleep than this relies on its descriptors.
const NAP: Duration = Duration::from_millis(100);
const SLEEPER: Peer = Peer(0);
const WAKER: Peer = Peer(1);

/// Returns whether a descriptor became readable in time.
fn sleep(ep: &mut Endpoint<'_>, time: Duration) -> bool {
    let (descriptors, time) = (ep.mtl().descriptors(), time.min(100 * NAP).try_into().ok());
    let mut watched: Vec<_> = descriptors.iter().map(|it| PollFd::new(it, PollFlags::IN)).collect();
    poll(&mut watched, time.as_ref()) != Ok(0)
}

fn sleep_until_done(ep: &mut Endpoint<'_>, request: Request) {
    ep.retry("a request, asleep", |ep| {
        while ep.step() {}
        ep.is_done(request).then_some(()).or_else(|| {
            let time = ep.mtl().arm();
            sleep(ep, time);
            None
        })
    });
}

/// Arms the endpoint until it is at rest. Returns whether only a descriptor would then wake it soon.
fn settle(ep: &mut Endpoint<'_>) -> bool {
    (0..16).any(|_| {
        while ep.step() {}
        let time = ep.mtl().arm();
        !sleep(ep, time.min(NAP / 10)) && time > NAP
    })
}

/// Sends each kind of letter round the ring.
fn pass_letters(ep: &mut Endpoint<'_>, wait: impl Fn(&mut Endpoint<'_>, Request)) {
    for (len, mode) in pairs(LENS.into_iter().chain([4 * LONG]), UNPROMISED_MODES) {
        let letter = Letter::new(1, len).in_mode(mode);
        let (receive, send) = (ep.post(letter.pattern(), len), ep.send(letter));
        wait(ep, send);
        wait(ep, receive);
        ep.expect(receive, letter);
    }
}

fn by_the_short_cut(ep: &mut Endpoint<'_>) {
    pass_letters(ep, |ep, request| {
        ep.retry("a request", |ep| {
            while !ep.mtl().is_quiet() && ep.step() {}
            ep.is_done(request).then_some(())
        })
    });
}

fn is_explained(ep: &mut Endpoint<'_>) {
    let (unwanted, unsent) = (Letter::new(1, 8).in_mode(SendMode::Synchronous), Letter::new(2, 16));
    let receive = ep.post(unsent.pattern(), unsent.len);
    ep.send_unexpected(unwanted);
    let status = unwanted.status(ep.next());
    let send = PendingSend { status, mode: unwanted.mode, is_unmatched: true };
    let list = ep.retry("the send to be announced", |ep| {
        ep.step();
        Some(ep.mtl().outstanding())
            .filter(|list| list.as_ref().is_none_or(|it| it.sends == [send]))
    });
    if let Some(list) = list {
        assert_eq!(list.receives, [(unsent.pattern(), unsent.len)]);
        assert_eq!(
            (list.unexpected, list.arriving),
            (vec![unwanted.status(ep.previous())], vec![])
        );
    }
    ep.meet();
    ep.receive(unwanted);
    ep.send(unsent);
    ep.expect(receive, unsent);
}

fn asleep(ep: &mut Endpoint<'_>) {
    pass_letters(ep, sleep_until_done);
}

/// The probe for the second letter takes in the first, which its owner may have looked for already.
fn asleep_after_a_probe(ep: &mut Endpoint<'_>) {
    let letters = [1, 2].map(|tag| Letter::new(tag, 8));
    ep.barrier();
    settle(ep);
    ep.meet();
    letters.into_iter().for_each(|letter| _ = ep.send(letter));
    ep.probe(letters[1].pattern());
    assert_eq!(ep.mtl().arm(), Duration::ZERO, "a message would have been slept through");
    letters.into_iter().for_each(|letter| ep.receive(letter));
}

/// The sleeper settles, the waker acts, and the sleeper must be woken.
fn expect_waking(ep: &mut Endpoint<'_>, act: impl FnOnce(&mut Endpoint<'_>)) {
    let relies_on_descriptors = ep.me == SLEEPER && settle(ep);
    ep.meet();
    if ep.me == WAKER {
        act(ep);
    }
    assert!(!relies_on_descriptors || sleep(ep, Duration::MAX), "no descriptor became readable");
}

/// The first letter makes the connection, and a stream of them may change how it is polled.
fn asleep_for_a_message(ep: &mut Endpoint<'_>) {
    let letter = Letter::new(1, 8);
    for count in [1, 200, 1] {
        expect_waking(ep, |ep| (0..count).for_each(|_| _ = ep.send_to(SLEEPER, letter)));
        ep.expect_all_sent();
        if ep.me == SLEEPER {
            (0..count).for_each(|_| ep.receive_from(WAKER, letter));
        }
        ep.meet();
    }
}

fn asleep_for_room(ep: &mut Endpoint<'_>) {
    let (letter, go) = (Letter::new(1, 16 * LONG), Letter::new(2, 0));
    let mut receive = None;
    ep.barrier();
    if ep.me == SLEEPER {
        ep.send_to(WAKER, letter);
        ep.receive_from(WAKER, go);
    } else if ep.me == WAKER {
        ep.probe(letter.pattern());
        receive = Some(ep.post(letter.pattern(), letter.len));
        let send = ep.send_to(SLEEPER, go);
        ep.expect_sent(send);
    }
    let is_stalled = ep.me == SLEEPER
        && settle(ep)
        && ep.mtl().outstanding().is_some_and(|it| !it.sends.is_empty());
    let relies_on_descriptors = is_stalled && settle(ep);
    ep.meet();
    receive.inspect(|&receive| _ = ep.expect_from(receive, SLEEPER, letter));
    assert!(!relies_on_descriptors || sleep(ep, Duration::MAX), "no descriptor became readable");
}

fn asleep_for_a_dead_peer(ep: &mut Endpoint<'_>) {
    let receive = ep.post(Letter::new(1, 8).pattern().sent_by(ep.last()), 8);
    ep.barrier();
    ep.meet();
    let Some(dead) = lose_last(ep) else { return };
    sleep_until_done(ep, receive);
    ep.expect_lost(receive, dead);
}
