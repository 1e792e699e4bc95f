//! Joining and leaving in good order.

use mtl_core::{Error, Peer, SendMode};

use super::{Case, LENS, LONG, UNPROMISED_MODES, pairs, promise};
use crate::endpoint::Endpoint;
use crate::letter::{Letter, anything};

pub const CASES: &[Case] = &[
    case!("membership", peers_added_late, promise::ADD).adding_peers().needing_two_ranks(),
    case!("membership", bad_addresses, promise::BAD_ADDRESS).adding_peers(),
    case!("membership", unknown_peers, promise::UNKNOWN_PEER),
    case!("membership", removed_peer, promise::REMOVE).needing_two_ranks(),
    case!("membership", finalize_after_last_send, promise::LAST_SEND).needing_two_ranks(),
    case!("membership", finalize_after_last_receive, promise::SYNCHRONOUS).needing_two_ranks(),
    case!("membership", finalize_with_leftovers, promise::LEFTOVERS),
    case!("membership", finalized_but_kept, promise::SEEN_AS_DEAD).needing_two_ranks(),
];

/// The last rank sends to the others before they have added it, and while they are at work.
fn peers_added_late(ep: &mut Endpoint<'_>) {
    let (late, letters) = (ep.last(), [Letter::new(1, 8), Letter::new(1, LONG)]);
    if ep.me == late {
        ep.add(0..ep.ranks);
        pairs(0..late.0, letters).for_each(|(to, letter)| _ = ep.send_to(Peer(to), letter));
        ep.meet();
        return;
    }
    ep.add(0..late.0);
    let receive = ep.post(letters[0].pattern(), 8);
    ep.meet();
    let own = Letter::new(2, LONG);
    ep.send_to(ep.me, own);
    ep.receive_from(ep.me, own);

    ep.add(late.0..ep.ranks);
    ep.expect_from(receive, late, letters[0]);
    ep.receive_from(late, letters[1]);
}

fn bad_addresses(ep: &mut Endpoint<'_>) {
    let (first, stranger) = (Peer(0), Peer(ep.ranks));
    let address = ep.address(first);
    let mut refuse = |procs: &[(Peer, &[u8])], culprit| {
        let result = ep.mtl().add_procs(procs);
        let names_it = matches!(result, Err(Error::BadAddress { peer, .. }) if peer == culprit);
        assert!(names_it, "adding {culprit} should be refused by name, but gave {result:?}");
    };
    refuse(&[(first, &address), (stranger, &[])], stranger);
    refuse(&[(stranger, &address[..1])], stranger);
    refuse(&[(first, &address)], first);

    ep.add(1..ep.ranks);
    let letter = Letter::new(1, 8);
    ep.send(letter);
    ep.receive(letter);
}

fn unknown_peers(ep: &mut Endpoint<'_>) {
    let letter = Letter::new(1, 8);
    ep.send_unexpected(letter);
    for stranger in [Peer(ep.ranks), Peer(Peer::LIMIT), Peer(u32::MAX)] {
        let pattern = anything().sent_by(stranger);
        let (send, receive) = (ep.send_to(stranger, letter), ep.post(pattern, 8));
        let errors = [
            ep.wait(send).0.err(),
            ep.wait(receive).0.err(),
            ep.mtl().iprobe(pattern).err(),
            ep.mtl().improbe(pattern).err(),
            ep.mtl().del_procs(&[stranger]).err(),
        ];
        assert_eq!(errors, [(); 5].map(|()| Some(Error::UnknownPeer(stranger))));
    }
    ep.receive(letter);
}

fn removed_peer(ep: &mut Endpoint<'_>) {
    let (removed, letter) = (ep.last(), Letter::new(1, 8).in_mode(SendMode::Synchronous));
    if ep.me == removed {
        // It stays until the others are done, so that its death is not what they see.
        ep.meet();
        return ep.vanish();
    }
    let before = [ep.send_to(removed, letter), ep.post(anything().sent_by(removed), 8)];
    let unnamed = ep.post(anything(), 8);
    ep.mtl().del_procs(&[removed]).expect("del_procs failed");
    let after = [ep.send_to(removed, letter), ep.post(anything().sent_by(removed), 8)];
    before.into_iter().chain(after).for_each(|request| ep.expect_lost(request, removed));
    ep.meet();

    ep.ranks -= 1;
    ep.send(letter);
    ep.expect(unnamed, letter);
}

/// Odd ranks start their sends and leave, with no call but `finalize`.
fn finalize_after_last_send(ep: &mut Endpoint<'_>) {
    let mut letters: Vec<_> = (0..500).map(|number| Letter::new(1, 100).numbered(number)).collect();
    letters.extend(LENS.map(|len| Letter::new(1, len)));
    if ep.me.0 % 2 == 1 {
        let sends: Vec<_> = letters.iter().map(|&it| ep.send_to(ep.previous(), it)).collect();
        ep.finalize();
        sends.into_iter().for_each(|send| _ = ep.expect_sent(send));
    } else if ep.me == ep.last() {
        ep.finalize();
    } else {
        let receives: Vec<_> = letters.iter().map(|it| ep.post(it.pattern(), it.len)).collect();
        for (receive, letter) in receives.into_iter().zip(letters) {
            ep.expect_from(receive, ep.next(), letter);
        }
        ep.finalize();
    }
}

/// Odd ranks leave at once, and their senders must still hear of every match.
fn finalize_after_last_receive(ep: &mut Endpoint<'_>) {
    let letter = |number| Letter::new(1, 8).in_mode(SendMode::Synchronous).numbered(number);
    let letters: Vec<_> = (0..2000).map(letter).collect();
    if ep.me.0 % 2 == 1 {
        let receives: Vec<_> = letters.iter().map(|it| ep.post(it.pattern(), it.len)).collect();
        for (receive, letter) in receives.into_iter().zip(letters) {
            ep.expect(receive, letter);
        }
    } else if ep.me != ep.last() {
        letters.into_iter().for_each(|letter| _ = ep.send(letter));
        ep.expect_all_sent();
    }
    ep.finalize();
}

fn finalize_with_leftovers(ep: &mut Endpoint<'_>) {
    let receive = ep.post(Letter::new(2, 8).pattern(), 8);
    let letters =
        pairs(LENS, UNPROMISED_MODES).map(|(len, mode)| Letter::new(1, len).in_mode(mode));
    let sends: Vec<_> = letters.map(|letter| (ep.send(letter), letter.mode)).collect();
    ep.barrier();
    ep.finalize();

    ep.expect_cancelled(receive);
    for (send, mode) in sends {
        match ep.wait(send).0 {
            Ok(_) => assert_eq!(mode, SendMode::Standard, "a send succeeded with no match"),
            Err(Error::Unreceived(peer) | Error::PeerLost { peer, .. }) => {
                assert_eq!(peer, ep.next());
            }
            Err(error) => panic!("a send that was not received ended with: {error}"),
        }
    }
}

/// The last rank finalizes, and then waits elsewhere without dropping its endpoint.
fn finalized_but_kept(ep: &mut Endpoint<'_>) {
    let leaver = ep.last();
    if ep.me == leaver {
        ep.retry("finalize", |ep| ep.mtl().finalize().is_ready().then_some(()));
        ep.meet();
        ep.meet();
    } else {
        ep.meet();
        let send = ep.send_to(leaver, Letter::new(1, 8).in_mode(SendMode::Synchronous));
        ep.expect_lost(send, leaver);
        ep.meet();
    }
    ep.finalize();
}
