//! When a send completes.

use mtl_core::{SendMode, Traffic};

use super::{Case, LENS, MODES, UNPROMISED_MODES, pairs, promise};
use crate::endpoint::Endpoint;
use crate::letter::Letter;

pub const CASES: &[Case] = &[
    case!("modes", synchronous, promise::SYNCHRONOUS),
    case!("modes", ready, promise::READY),
    case!("modes", blocking, promise::BLOCKING),
    case!("modes", detach, promise::DETACH),
    case!("modes", traffic, promise::TRAFFIC),
];

fn synchronous(ep: &mut Endpoint<'_>) {
    for len in LENS {
        let letter = Letter::new(1, len).in_mode(SendMode::Synchronous);
        let send = ep.send_unexpected(letter);
        // An answer to the probe would have the time to come back before this letter does.
        let reply = Letter::new(2, 0);
        ep.send_to(ep.previous(), reply);
        ep.receive_from(ep.next(), reply);
        ep.barrier();
        assert!(!ep.is_done(send), "a synchronous send of {len} bytes ended before its match");
        ep.barrier();
        ep.receive(letter);
        ep.expect_sent(send);
    }
}

fn ready(ep: &mut Endpoint<'_>) {
    for len in LENS.into_iter().chain([5 << 20]) {
        let letter = Letter::new(1, len).in_mode(SendMode::Ready);
        let receive = ep.post(letter.pattern(), len + 1);
        ep.barrier();
        ep.send(letter);
        ep.expect(receive, letter);
    }
}

fn blocking(ep: &mut Endpoint<'_>) {
    for (len, mode) in pairs(LENS, MODES) {
        let letter = Letter::new(1, len).in_mode(mode);
        let receive = ep.post(letter.pattern(), len);
        ep.barrier();
        ep.send_blocking(ep.next(), letter);
        ep.expect(receive, letter);
    }
}

/// Sends are detached at once, once they are announced, and while the payload moves.
fn detach(ep: &mut Endpoint<'_>) {
    for (len, mode) in pairs(LENS, UNPROMISED_MODES) {
        let letters = [1, 2, 3].map(|tag| Letter::new(tag, len).in_mode(mode));
        let sends = letters.map(|letter| ep.send(letter));
        ep.detach(sends[0]);
        ep.probe(letters[2].pattern());
        ep.detach(sends[1]);
        let receives = letters.map(|letter| ep.post(letter.pattern(), len));
        ep.barrier();
        ep.detach(sends[2]);
        for (receive, letter) in receives.into_iter().zip(letters) {
            ep.expect(receive, letter);
        }
        ep.expect_all_sent();
    }
}

fn traffic(ep: &mut Endpoint<'_>) {
    for letter in LENS.map(|len| Letter::new(1, len)) {
        ep.send(letter);
        ep.receive(letter);
    }
    ep.expect_all_sent();
    let back_ends = ep.mtl().traffic();
    let total = |count: fn(&Traffic) -> u64| back_ends.iter().map(|(_, it)| count(it)).sum::<u64>();
    let bytes = LENS.iter().sum::<usize>() as u64;
    assert_eq!([total(|it| it.sent_bytes), total(|it| it.received_bytes)], [bytes; 2]);
    assert_eq!(total(|it| it.sent), LENS.len() as u64);
    // The empty letters of the closing barrier may be here already.
    assert!((0..u64::from(ep.ranks)).contains(&(total(|it| it.received) - LENS.len() as u64)));
}
