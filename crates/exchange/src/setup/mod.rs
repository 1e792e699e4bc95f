//! Builds a map, through a directory that the members share.
//!
//! | Round | What travels |
//! |---|---|
//! | Cards | A summary of each member's lists. The caller gathers them. |
//! | Questions | Each held and wanted index, to the member whose share it is in. |
//! | Delivery | Nothing. A member that began to answer would stall the questions that it still sends. |
//! | Answers | For each wanted index, its position to its wanter and its holder's to its holder. |
//! | Receipts | Nothing. Whoever passes it knows that all have their answers. |
//!
//! If every member holds consecutive indices, the cards are the directory, and each member answers
//! its own questions.

mod answers;
mod card;
mod cuts;
mod directory;
mod join;
mod pairs;
mod parcel;
mod round;

use std::mem;
use std::task::{Poll, ready};

use mtl_core::{Mtl, Peer};

pub use self::card::Card;
use self::parcel::{Parcel, Section};
use self::round::{Roster, Round};
use crate::indices::Listing;
use crate::wire::Lane;
use crate::{Error, Exchanges, Indices, List, Map, Result};

/// One member's lists, before it has heard from the others.
pub struct Draft<'a> {
    card: Card,
    lists: Result<[Listing<'a>; 2]>,
}

/// A map that is being built. Dropping it midway leaks memory, and leaves the others waiting.
pub struct Setup {
    roster: Roster,
    lens: [usize; 2],
    round: Round,
    phase: Phase,
}

enum Phase {
    Questions,
    Delivery(Vec<Section>),
    Answers,
    Receipts(Result<Map>),
    Ended(Result<Map>),
}

impl<'a> Draft<'a> {
    /// Reads the lists. If they are wrong the card says so, and every member fails to start.
    pub fn new(exchanges: &mut Exchanges, held: Indices<'a>, wanted: Indices<'a>) -> Self {
        let me = exchanges.new_address();
        let read = || match me.map {
            u32::MAX => Err(Error::TooManyMaps),
            _ => Ok([Listing::new(held, List::Held)?, Listing::new(wanted, List::Wanted)?]),
        };
        let lists = read();
        Self { card: Card::new(me, lists.as_ref().ok()), lists }
    }

    /// What to give the allgather.
    pub fn card(&self) -> Card {
        self.card
    }

    /// Takes the place of [`start`](Self::start) if the allgather has failed here because `lost`
    /// died. It may have succeeded on others, who would wait for this member. `members` are in the
    /// order of the cards. It waits for nobody.
    ///
    /// # Safety
    ///
    /// As for [`Setup::poll`].
    pub unsafe fn withdraw<M: Mtl + ?Sized>(
        self,
        exchanges: &mut Exchanges,
        mtl: &mut M,
        members: &[Peer],
        lost: Peer,
    ) {
        round::withdraw(exchanges, mtl, self.card.address(), members, &Error::MemberFailed(lost));
    }

    /// Takes every member's card, in the same order on all. Of several holders of an index, the one
    /// with the last card wins.
    pub fn start(self, cards: &[Card]) -> Result<Setup> {
        let lists = self.lists?;
        if let Some(card) = cards.iter().find(|card| card.is_refused()) {
            return Err(Error::Refused(card.peer()));
        }
        if let Some(card) = cards.iter().find(|card| !card.is_sound()) {
            return Err(Error::Malformed(card.peer()));
        }
        let me = cards.iter().position(|card| *card == self.card).ok_or(Error::NotAMember)?;
        let roster = Roster::new(cards, me);
        let intervals: Option<Vec<_>> = cards.iter().map(Card::held_interval).collect();
        let (phase, lane, posts) = match intervals {
            Some(held) => (Phase::Answers, Lane::ANSWERS, answers::own(&roster, &held, &lists[1])),
            None => {
                let posts = answers::questions(&roster, &card::shares(cards), &lists);
                (Phase::Questions, Lane::QUESTIONS, posts)
            }
        };
        let round = Round::new(&roster, lane, posts);
        Ok(Setup { roster, lens: lists.map(|list| list.len), round, phase })
    }
}

impl Setup {
    /// Goes as far as it can. Call it after each of the service's completions, until it is ready.
    ///
    /// # Safety
    ///
    /// `exchanges` must be what made the draft. It must always be given the same endpoint, and that
    /// endpoint's completions unchanged, and must not be dropped before it unless it is idle.
    pub unsafe fn poll<M: Mtl + ?Sized>(
        &mut self,
        exchanges: &mut Exchanges,
        mtl: &mut M,
    ) -> Poll<Result<Map>> {
        let Self { roster, lens, round, phase } = self;
        let to_all = |error: Option<&Error>| {
            let post = |_| error.cloned().map_or(Ok(Parcel::default()), Err);
            roster.members.iter().map(post).collect()
        };
        loop {
            let received = match phase {
                // Messages move only while their sender drives its endpoint.
                Phase::Ended(map) if roster.is_sending(map) => return Poll::Pending,
                Phase::Ended(map) => return Poll::Ready(map.clone()),
                // SAFETY: the caller's promise.
                _ => ready!(unsafe { round.poll(roster, exchanges, mtl) }),
            };
            let posts;
            (posts, *phase) = match (&mut *phase, received) {
                (Phase::Questions, all) => {
                    (to_all(all.as_ref().err()), Phase::Delivery(all.unwrap_or_default()))
                }
                (Phase::Delivery(all), Ok(_)) => {
                    (answers::of(roster, mem::take(all)), Phase::Answers)
                }
                (Phase::Delivery(_), Err(error)) => (to_all(Some(&error)), Phase::Answers),
                (Phase::Answers, answers) => {
                    let map = answers.map(|all| answers::into_map(roster, *lens, all));
                    (to_all(map.as_ref().err()), Phase::Receipts(map))
                }
                (Phase::Receipts(map) | Phase::Ended(map), receipts) => {
                    *phase = Phase::Ended(map.clone().and_then(|map| receipts.map(|_| map)));
                    continue;
                }
            };
            *round = Round::new(roster, Lane::ANSWERS, posts);
        }
    }
}
