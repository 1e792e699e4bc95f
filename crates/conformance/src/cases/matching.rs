//! Who matches whom.

use mtl_core::{BitLayout, Context, MatchBits, Pattern, Peer, Rank, SendMode, Tag};

use super::{Case, LENS, LONG, MODES, UNPROMISED_MODES, pairs, promise};
use crate::endpoint::Endpoint;
use crate::letter::{Letter, anything, bits};

pub const CASES: &[Case] = &[
    case!("matching", order_of_posted, promise::ORDER),
    case!("matching", order_of_unexpected, promise::ORDER),
    case!("matching", order_from_many_senders, promise::ORDER),
    case!("matching", earliest_receive, promise::EARLIEST),
    case!("matching", every_bit, promise::MASKS),
    case!("matching", arbitrary_masks, promise::MASKS),
    case!("matching", negative_tags, promise::NEGATIVE_TAGS),
    case!("matching", largest_tag_and_context, promise::CONTEXTS),
    case!("matching", internal_bits, promise::INTERNAL),
    case!("matching", named_peers, promise::NAMED).needing_two_ranks(),
];

/// Each kind of letter is followed by a short one, which has the best chance to overtake it.
fn medley(modes: &[SendMode]) -> Vec<Letter> {
    let kinds = pairs(LENS.into_iter().rev(), modes);
    let letters =
        kinds.flat_map(|(len, &mode)| [Letter::new(1, len).in_mode(mode), Letter::new(1, 8)]);
    letters.enumerate().map(|(number, letter)| letter.numbered(number)).collect()
}

fn order_of_posted(ep: &mut Endpoint<'_>) {
    let letters = medley(&MODES);
    let receives: Vec<_> = letters.iter().map(|it| ep.post(it.pattern(), it.len)).collect();
    ep.barrier();
    letters.iter().for_each(|&letter| _ = ep.send(letter));
    for (receive, letter) in receives.into_iter().zip(letters) {
        ep.expect(receive, letter);
    }
}

fn order_of_unexpected(ep: &mut Endpoint<'_>) {
    let (letters, end) = (medley(&UNPROMISED_MODES), Letter::new(2, 0));
    letters.iter().for_each(|&letter| _ = ep.send(letter));
    ep.send_unexpected(end);
    letters.into_iter().chain([end]).for_each(|letter| ep.receive_by(anything(), letter));
}

fn order_from_many_senders(ep: &mut Endpoint<'_>) {
    const EACH: usize = 40;
    let letter = |number: usize| Letter::new(number as u64 % 3, LENS[number % 4]).numbered(number);
    for (number, to) in pairs(0..EACH, ep.peers().collect::<Vec<_>>()) {
        ep.send_to(to, letter(number));
    }
    let mut counts = vec![0; ep.ranks as usize];
    for _ in 0..EACH * counts.len() {
        let from = ep.probe(anything()).peer;
        let receive = ep.post(anything(), LENS[3]);
        ep.expect_from(receive, from, letter(counts[from.index()]));
        counts[from.index()] += 1;
    }
}

/// Receives of every kind accept the same message, and each kind in turn is posted first.
fn earliest_receive(ep: &mut Endpoint<'_>) {
    let letter = Letter::new(0x55, 8);
    let unnamed = [0, 0x0f, 0xf0, !0].map(|ignore| Pattern::new(letter.bits, ignore));
    let mut patterns = [unnamed, unnamed.map(|pattern| pattern.sent_by(ep.previous()))].concat();
    for _ in 0..patterns.len() {
        patterns.rotate_left(1);
        let receives: Vec<_> = patterns.iter().map(|&pattern| ep.post(pattern, 8)).collect();
        ep.barrier();
        (0..receives.len()).for_each(|number| _ = ep.send(letter.numbered(number)));
        for (number, receive) in receives.into_iter().enumerate() {
            ep.expect(receive, letter.numbered(number));
        }
    }
}

/// Sends these bits in order, to receives with these patterns that are posted first and then to
/// ones that are posted last. Either way, each takes the first message left that it accepts.
#[track_caller]
fn check_pairing(ep: &mut Endpoint<'_>, sent: &[MatchBits], patterns: &[Pattern]) {
    let letter = |(number, &bits)| Letter::new(0, 8).with_bits(bits).numbered(number);
    let letters: Vec<_> = sent.iter().enumerate().map(letter).collect();
    let mut left = letters.clone();
    let from = ep.previous();
    let mut take = |pattern: &Pattern| {
        let at = left.iter().position(|letter| pattern.matches(from, letter.bits));
        at.map(|at| left.remove(at))
    };
    let taken: Vec<_> = patterns.iter().map(&mut take).collect();

    for is_posted_first in [true, false] {
        let post = |ep: &mut Endpoint<'_>| patterns.iter().map(|&it| ep.post(it, 8)).collect();
        let early: Option<Vec<_>> = is_posted_first.then(|| post(ep));
        ep.barrier();
        letters.iter().for_each(|&letter| _ = ep.send(letter));
        let end = Letter::new(0, 0).with_bits(bits(1 << 40).internal());
        ep.send(end);
        ep.receive(end);

        let receives = early.unwrap_or_else(|| post(ep));
        for (&receive, letter) in receives.iter().zip(&taken) {
            if let Some(letter) = letter {
                ep.expect(receive, *letter);
            }
        }
        // These must go first, or they could take the messages that are left.
        for (&receive, _) in receives.iter().zip(&taken).filter(|(_, taken)| taken.is_none()) {
            ep.cancel(receive);
            ep.expect_cancelled(receive);
        }
        left.iter().for_each(|&letter| ep.receive(letter));
    }
}

fn every_bit(ep: &mut Endpoint<'_>) {
    let sent: Vec<_> = (0..60).map(|bit| bits(1 << bit)).collect();
    let exact: Vec<_> = sent.iter().rev().map(|&bits| Pattern::exact(bits)).collect();
    check_pairing(ep, &sent, &exact);
    let ignoring: Vec<_> = (0..60).rev().map(|bit| Pattern::new(bits(0), 1 << bit)).collect();
    check_pairing(ep, &sent, &ignoring);
}

fn arbitrary_masks(ep: &mut Endpoint<'_>) {
    const IN_USE: u64 = 0x0801_0081_8000_0103;
    let noise = Letter::new(0, 0).content(Peer(0));
    let random =
        |index| u64::from_le_bytes(noise.word(index)).wrapping_mul(0x2545_f491) >> 3 & IN_USE;
    let sent: Vec<_> = (0..300).map(|index| bits(random(index))).collect();
    let pattern = |index: usize| {
        let pattern = Pattern::new(bits(random(1000 + index)), random(2000 + index));
        if index.is_multiple_of(3) { pattern.sent_by(ep.previous()) } else { pattern }
    };
    let patterns: Vec<_> = (0..300).map(pattern).collect();
    check_pairing(ep, &sent, &patterns);
}

fn negative_tags(ep: &mut Endpoint<'_>) {
    let (layout, context, source) = (BitLayout::default(), Context(0), Rank(0));
    let sent = [-1, i32::MIN, 0, -7, i32::MAX].map(|tag| layout.bits(context, source, Tag(tag)));
    let patterns = [None, None, None, Some(Tag(-7))].map(|tag| layout.pattern(context, None, tag));
    check_pairing(ep, &sent.map(Result::unwrap), &patterns.map(Result::unwrap));
}

fn largest_tag_and_context(ep: &mut Endpoint<'_>) {
    let layout = BitLayout::default();
    let (source, tag, last) = (Rank(layout.ranks() - 1), Tag(i32::MAX), layout.contexts() - 1);
    let contexts = [0, 1, last / 2, last - 1, last].map(Context);
    let sent = contexts.map(|context| layout.bits(context, source, tag).unwrap());
    for (source, tag) in [(None, None), (Some(source), Some(tag))] {
        let mut patterns = contexts.map(|context| layout.pattern(context, source, tag).unwrap());
        patterns.reverse();
        check_pairing(ep, &sent, &patterns);
    }
}

fn internal_bits(ep: &mut Endpoint<'_>) {
    let (plain, internal) = (bits(5), bits(5).internal());
    check_pairing(ep, &[internal, plain], &[anything(), anything()]);
    check_pairing(ep, &[plain, internal], &[Pattern::new(internal, 0xff); 2]);
}

/// Every sender uses the same bits, so only the name in the pattern tells them apart.
fn named_peers(ep: &mut Endpoint<'_>) {
    for len in [8, LONG] {
        let letter = Letter::new(1, len);
        let named = |ep: &mut Endpoint<'_>, from| (ep.post(anything().sent_by(from), len), from);
        let receives: Vec<_> = ep.peers().rev().map(|from| named(ep, from)).collect();
        ep.barrier();
        for to in ep.peers().chain(ep.peers()) {
            ep.send_to(to, letter);
        }
        for (receive, from) in receives {
            ep.expect_from(receive, from, letter);
        }
        for from in ep.peers() {
            assert_eq!(ep.probe(anything().sent_by(from)), letter.status(from));
        }
        ep.peers().rev().for_each(|from| ep.receive_from(from, letter));
        ep.expect_all_sent();
    }
}
