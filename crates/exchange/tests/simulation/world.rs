//! Ranks on the in-memory network, stepped in an order that a seed chooses.

use std::task::Poll;

use matchwire_exchange::{Card, Draft, Exchanges, Map, Result, Setup};
use mtl_core::{MatchBits, Mtl, Pattern, Peer, Progress, Service};

use crate::lists::{Dice, Lists};
use crate::network::{Endpoint, Network, Wiring};

pub struct Rank {
    pub mtl: Endpoint,
    pub exchanges: Exchanges,
}

impl Rank {
    /// Returns whether there was any to make.
    fn progress(&mut self) -> bool {
        let progress = self.mtl.progress();
        let Progress::Completed(done) = progress else { return progress == Progress::Moved };
        self.exchanges.complete(Service::Exchange.claim(done.token).unwrap(), done.result);
        true
    }
}

pub struct World {
    network: Network,
    /// `None` for the dead.
    pub ranks: Vec<Option<Rank>>,
    pub dice: Dice,
    /// Who is to die, after how many more steps.
    pub doom: Option<(usize, usize)>,
}

impl World {
    pub fn new(wiring: Wiring, ranks: usize) -> Self {
        let wiring = Wiring { fragment_len: 37 * wiring.fragment_len, ..wiring };
        let (network, endpoints) = Network::job(wiring, ranks, 1 << 16);
        let rank = |(me, mtl)| Some(Rank { mtl, exchanges: Exchanges::new(Peer(me)) });
        let ranks = (0..).zip(endpoints).map(rank).collect();
        Self { network, ranks, dice: Dice::new(wiring.seed), doom: None }
    }

    /// Polls each living rank until it is ready. A rank that is ready makes no more progress unless
    /// one has died, so a call that leaves work undone hangs another.
    pub fn run<T>(&mut self, mut poll: impl FnMut(usize, &mut Rank) -> Poll<T>) -> Vec<Option<T>> {
        let mut results: Vec<_> = self.ranks.iter().map(|_| None).collect();
        for _ in 0..5_000_000 {
            if let Some((victim, _)) = self.doom.take_if(|(_, steps)| *steps == 0) {
                self.network.cut(victim);
                (self.ranks[victim], results[victim]) = (None, None);
            }
            self.doom.iter_mut().for_each(|(_, steps)| *steps -= 1);
            if self.ranks.iter().zip(&results).all(|(rank, it)| rank.is_none() || it.is_some()) {
                return results;
            }
            let (at, all_live) =
                (self.dice.below(results.len()), self.ranks.iter().all(Option::is_some));
            let Some(rank) = &mut self.ranks[at] else { continue };
            if results[at].is_none()
                && let Poll::Ready(result) = poll(at, rank)
            {
                results[at] = Some(result);
            }
            if results[at].is_none() || !all_live {
                rank.progress();
            }
        }
        panic!("the ranks hang");
    }

    pub fn try_maps(&mut self, lists: &Lists) -> Vec<Option<Result<Map>>> {
        self.try_maps_by(lists, |_, _, draft, cards| draft.start(cards))
    }

    /// `start` takes each rank from its draft and the cards to its set-up.
    pub fn try_maps_by(
        &mut self,
        lists: &Lists,
        mut start: impl FnMut(usize, &mut Rank, Draft, &[Card]) -> Result<Setup>,
    ) -> Vec<Option<Result<Map>>> {
        let ranks = self.ranks.iter_mut().flatten().zip(lists);
        let drafts: Vec<_> = ranks
            .map(|(rank, [held, wanted])| {
                Draft::new(&mut rank.exchanges, held.given(), wanted.given())
            })
            .collect();
        let cards: Vec<_> = drafts.iter().map(Draft::card).collect();
        let mut setups: Vec<_> = (self.ranks.iter_mut().flatten().zip(drafts).enumerate())
            .map(|(at, (rank, draft))| start(at, rank, draft, &cards))
            .collect();
        self.run(|at, Rank { mtl, exchanges }| match &mut setups[at] {
            // SAFETY: a rank has one endpoint, which it drops first.
            Ok(setup) => unsafe { setup.poll(exchanges, mtl) },
            Err(error) => Poll::Ready(Err(error.clone())),
        })
    }

    pub fn maps(&mut self, lists: &Lists) -> Vec<Map> {
        let maps = self.try_maps(lists).into_iter().map(|map| map.unwrap().unwrap()).collect();
        assert!(self.ranks.iter().flatten().all(|rank| rank.exchanges.is_idle()));
        maps
    }

    pub fn assert_no_message_is_left(&mut self) {
        let anything = Pattern::new(Service::Exchange.bits(0), MatchBits::RUNTIME);
        self.network.run(|| {
            self.ranks.iter_mut().flatten().fold(false, |busy, rank| busy | rank.progress())
        });
        for Rank { mtl, exchanges } in self.ranks.iter_mut().flatten() {
            assert_eq!((mtl.iprobe(anything), exchanges.is_idle()), (Ok(None), true));
        }
    }

    pub fn messages_sent(&self) -> Vec<u64> {
        let sent = |rank: &Rank| rank.mtl.traffic().iter().map(|(_, traffic)| traffic.sent).sum();
        self.ranks.iter().flatten().map(sent).collect()
    }
}
