//! Exchanges of fields on the back end. A value is its index, plus its field's number.

use std::mem::{self, ManuallyDrop};
use std::task::Poll;
use std::thread;

use datatype::reduce::{Op, Reducer, Type};
use matchwire_exchange::{Call, Card, Device, Draft, Error, Exchanger, Exchanges, Map, Result};
use mtl_core::{Mtl, Peer, Progress, Service};

use super::Case;
use super::failure::lose_last;
use crate::endpoint::Endpoint;

const VALUES: &str = "An exchange gives each wanted index its holder's value.";

pub const CASES: &[Case] = &[
    case!("exchange", short_and_long_fields, VALUES),
    case!("exchange", an_unheld_index, "An index that nobody holds fails the map on all."),
    case!("exchange", a_holder_dies, "An exchange with a dead rank fails, and names it.")
        .needing_two_ranks(),
];

struct Player(Exchanges);

impl Drop for Player {
    fn drop(&mut self) {
        // A failed case unwinds to here while the endpoint still has its memory.
        if thread::panicking() {
            mem::forget(mem::replace(&mut self.0, Exchanges::new(Peer(0))));
        }
    }
}

impl Player {
    fn new(ep: &Endpoint<'_>) -> Self {
        Self(Exchanges::new(ep.me))
    }

    #[track_caller]
    fn wait<T>(
        &mut self,
        ep: &mut Endpoint<'_>,
        mut poll: impl FnMut(&mut Exchanges, &mut dyn Mtl) -> Poll<T>,
    ) -> T {
        let mut result = None;
        ep.retry("an exchange", |ep| {
            loop {
                if result.is_none()
                    && let Poll::Ready(ready) = poll(&mut self.0, ep.mtl())
                {
                    result = Some(ready);
                }
                if result.is_some() && self.0.is_idle() {
                    return result.take();
                }
                match ep.mtl().progress() {
                    Progress::Completed(done) => {
                        let own = Service::Exchange.claim(done.token).expect("a stray token");
                        self.0.complete(own, done.result);
                    }
                    Progress::Moved => {}
                    Progress::Idle => return None,
                }
            }
        })
    }

    fn map(&mut self, ep: &mut Endpoint<'_>, held: &[u64], wanted: &[u64]) -> Result<Map> {
        let draft = Draft::new(&mut self.0, held.into(), wanted.into());
        // The allgather makes no progress, which another rank's last message may need.
        ep.barrier();
        let cards = ep.allgather(bytemuck::bytes_of(&draft.card()));
        let cards: Vec<Card> =
            cards.iter().map(|card| bytemuck::pod_read_unaligned(card)).collect();
        let mut setup = draft.start(&cards)?;
        // SAFETY: there is one endpoint, and the exchanges are dropped only once they are idle.
        self.wait(ep, |exchanges, mtl| unsafe { setup.poll(exchanges, mtl) })
    }

    /// Gives the outputs back.
    fn exchange(
        &mut self,
        ep: &mut Endpoint<'_>,
        map: &Map,
        reducer: Option<&Reducer>,
        fields: [Vec<Vec<u64>>; 2],
    ) -> Result<Vec<Vec<u64>>> {
        let exchanger = Exchanger::new(map, size_of::<u64>(), Device::Cpu)?;
        let mut lent = ManuallyDrop::new((exchanger, fields));
        let (exchanger, [inputs, outputs]) = &mut *lent;
        let inputs = inputs.iter().map(|field| bytemuck::cast_slice(field) as *const [u8]);
        let outputs =
            outputs.iter_mut().map(|field| bytemuck::cast_slice_mut(field) as *mut [u8]);
        let call = Call { transform: None, reducer, lends: true };
        // SAFETY: as in `map`, and all that is lent is dropped only after the end.
        let result = unsafe {
            exchanger.begin(&mut self.0, ep.mtl(), call, inputs, outputs)?;
            self.wait(ep, |exchanges, _| exchanger.end(exchanges))
        };
        let (_, [_, outputs]) = ManuallyDrop::into_inner(lent);
        result.map(|()| outputs)
    }
}

/// Every `ranks`th index is held, and a share of all of them is wanted, in a scattered order.
fn lists(ep: &Endpoint<'_>, each: u64) -> [Vec<u64>; 2] {
    let (me, ranks) = (u64::from(ep.me.0), u64::from(ep.ranks));
    let held = (0..each).map(|at| at * ranks + me);
    // Triangular numbers permute the remainders of a power of two.
    let wanted = (0..each).map(|at| me * each + at * (at + 1) / 2 % each);
    [held.collect(), wanted.collect()]
}

fn fields(indices: &[u64], count: u64, value: fn(u64) -> u64) -> Vec<Vec<u64>> {
    (0..count).map(|field| indices.iter().map(|index| value(index + field)).collect()).collect()
}

/// One field goes straight through the link, and two through a buffer.
fn short_and_long_fields(ep: &mut Endpoint<'_>) {
    let (mut player, sum) = (Player::new(ep), Reducer::new(Op::Sum, Type::U64).expect("a sum"));
    for each in [8, 1 << 17] {
        let [held, wanted] = lists(ep, each);
        let map = player.map(ep, &held, &wanted).expect("every index is held");
        for count in [1, 2] {
            let [mine, copies] = [&held, &wanted].map(|list| fields(list, count, |value| value));
            let found =
                player.exchange(ep, &map, None, [mine.clone(), fields(&wanted, count, |_| 0)]);
            assert!(found.expect("an exchange failed") == copies, "wrong values of {each}");
            let found = player.exchange(ep, &map, Some(&sum), [copies, mine]);
            assert!(
                found.expect("a reduction failed") == fields(&held, count, |it| 2 * it),
                "wrong sums of {each}"
            );
        }
    }
}

fn an_unheld_index(ep: &mut Endpoint<'_>) {
    let [held, mut wanted] = lists(ep, 64);
    wanted.extend((ep.me == ep.last()).then_some(u64::MAX));
    let unheld = Error::Unheld { index: u64::MAX, wanted_by: ep.last() };
    assert_eq!(Player::new(ep).map(ep, &held, &wanted).err(), Some(unheld));
}

fn a_holder_dies(ep: &mut Endpoint<'_>) {
    let (mut player, held, wanted) = (Player::new(ep), [ep.me.0.into()], [ep.last().0.into()]);
    let map = player.map(ep, &held, &wanted).expect("every index is held");
    ep.barrier();
    let Some(dead) = lose_last(ep) else { return };
    let result = player.exchange(ep, &map, None, [vec![held.into()], vec![vec![0]]]);
    let lost = |error: &Error| matches!(error, Error::Transport(mtl_core::Error::PeerLost { peer, .. }) if *peer == dead);
    assert!(result.as_ref().is_err_and(lost), "it ended with {result:?}");
}
