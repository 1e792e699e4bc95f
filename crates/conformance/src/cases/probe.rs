//! Looking at messages before receiving them.

use super::{Case, LENS, LONG, UNPROMISED_MODES, pairs, promise};
use crate::endpoint::Endpoint;
use crate::letter::{Letter, anything};

pub const CASES: &[Case] = &[
    case!("probe", leaves_the_message, promise::PROBE),
    case!("probe", makes_progress, promise::PROBE),
    case!("probe", matched, promise::MATCHED_PROBE),
];

fn leaves_the_message(ep: &mut Endpoint<'_>) {
    for (len, mode) in pairs(LENS, UNPROMISED_MODES) {
        let letters = [Letter::new(1, len).in_mode(mode), Letter::new(2, 8)];
        letters.iter().for_each(|&letter| _ = ep.send_unexpected(letter));
        assert_eq!(ep.mtl().iprobe(Letter::new(3, 0).pattern()), Ok(None));
        for letter in letters {
            for _ in 0..2 {
                let status = letter.status(ep.previous());
                assert_eq!(ep.mtl().iprobe(anything()), Ok(Some(status)));
            }
            ep.receive_by(anything(), letter);
        }
    }
}

/// The letter that is probed for is sent only after a long one has got through, which takes work
/// from a receiver that does nothing but probe.
fn makes_progress(ep: &mut Endpoint<'_>) {
    let (long, reply) = (Letter::new(1, 8 * LONG), Letter::new(2, 8));
    for is_matched in [false, true] {
        let is_prober = ep.me == ep.last();
        let receive = is_prober.then(|| ep.post(long.pattern(), long.len));
        ep.barrier();
        if ep.me.0 == 0 {
            let send = ep.send_to(ep.last(), long);
            ep.expect_sent(send);
            ep.send_to(ep.last(), reply);
        }
        let Some(receive) = receive else { continue };
        let answer = if is_matched {
            let (message, _) = ep.matched_probe(reply.pattern());
            ep.post_probed(message, reply.len)
        } else {
            ep.probe(reply.pattern());
            ep.post(reply.pattern(), reply.len)
        };
        ep.expect_from(answer, ep.next(), reply);
        ep.expect_from(receive, ep.next(), long);
    }
}

fn matched(ep: &mut Endpoint<'_>) {
    for (len, mode) in pairs(LENS, UNPROMISED_MODES) {
        let letters = [0, 1, 2].map(|number| Letter::new(1, len).in_mode(mode).numbered(number));
        letters.iter().for_each(|&letter| _ = ep.send(letter));
        let [(first, status), (second, _)] = [(); 2].map(|()| ep.matched_probe(anything()));
        assert_eq!(status, letters[0].status(ep.previous()));
        ep.receive_by(anything(), letters[2]);

        let (truncated, whole) = (ep.post_probed(second, len / 2), ep.post_probed(first, len));
        ep.expect(truncated, letters[1]);
        ep.expect(whole, letters[0]);
    }
}
