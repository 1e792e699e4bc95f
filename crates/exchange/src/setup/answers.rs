//! What a member computes between the rounds: its questions, its answers and its map.

use std::{iter, mem, slice};

use datatype::table_with_capacity;

use super::cuts::Cuts;
use super::directory::{Directory, Entries, Intervals};
use super::pairs::Pairs;
use super::parcel::{Parcel, Section};
use super::round::{Post, Roster};
use crate::indices::{Listing, Run, Single};
use crate::map::Route;
use crate::positions::{Form, Positions};
use crate::{Error, List, Map};

/// Sorts both lists by the member whose share each index is in.
pub fn questions(roster: &Roster, shares: &Cuts, lists: &[Listing; 2]) -> Vec<Post> {
    let mut parcels = one_each::<Parcel>(roster);
    for (list, listing) in iter::zip([List::Held, List::Wanted], lists) {
        let (mut runs, mut words) = (one_each::<Vec<u32>>(roster), one_each::<usize>(roster));
        listing
            .singles()
            .for_each(|one| words[shares.interval_of(one.index)] += size_of::<Single>() / 4);
        let mut singles: Vec<Vec<u32>> = words.into_iter().map(table_with_capacity).collect();
        for (keeper, run) in listing.runs.iter().flat_map(|&run| shares.split(run)) {
            runs[keeper].extend_from_slice(bytemuck::cast_slice(&[run]));
        }
        listing.singles().for_each(|one| {
            singles[shares.interval_of(one.index)].extend_from_slice(bytemuck::cast_slice(&[one]));
        });
        for (parcel, (runs, singles)) in iter::zip(&mut parcels, iter::zip(runs, singles)) {
            parcel.push(list, Form::Regular, roster.me, runs);
            parcel.push(list, Form::Singles, roster.me, singles);
        }
    }
    parcels.into_iter().map(Ok).collect()
}

/// Answers the questions that have come to this member's share.
pub fn of(roster: &Roster, questions: Vec<Section>) -> Vec<Post> {
    let [held, wanted] = [List::Held, List::Wanted].map(|list| {
        questions.iter().filter(|section| section.list == list).map(entries_in).collect::<Vec<_>>()
    });
    let (mut directory, mut answers) = (Directory::new(&held, &wanted), Answers::new(roster));
    for entries in &wanted {
        answers.add(entries.member, |by_holder| directory.look_up(entries, by_holder));
    }
    answers.finish()
}

/// Answers this member's own questions, given the interval that each member holds.
pub fn own(roster: &Roster, held: &[Run], wanted: &Listing) -> Vec<Post> {
    let entries = |(member, run)| Entries { member, runs: slice::from_ref(run), singles: &[] };
    let directory = Intervals::new(&held.iter().enumerate().map(entries).collect::<Vec<_>>());
    let mut answers = Answers::new(roster);
    answers
        .add(roster.me, |by_holder| directory.look_up(&wanted.runs, wanted.singles(), by_holder));
    answers.finish()
}

/// Both ends of a route have the same sections in the same order, so their positions pair up.
pub fn into_map(roster: &Roster, lens: [usize; 2], mut answers: Vec<Section>) -> Map {
    answers.sort_by_key(|section| section.partner);
    let mut by_list = [Vec::<Route>::new(), Vec::new()];
    for Section { list, form, partner, words } in answers {
        let (routes, partner) = (&mut by_list[list as usize], roster.members[partner]);
        match routes.last_mut() {
            Some(route) if route.partner == partner => route.positions.0.push((form, words)),
            _ => routes.push(Route { partner, positions: Positions(vec![(form, words)]) }),
        }
    }
    Map::new(roster.own_address(), lens, by_list)
}

fn entries_in(section: &Section) -> Entries<'_> {
    let none = Entries { member: section.partner, runs: &[], singles: &[] };
    match section.form {
        Form::Regular => Entries { runs: section.words.items(), ..none },
        Form::Singles => Entries { singles: section.words.items(), ..none },
    }
}

fn one_each<T: Default>(roster: &Roster) -> Vec<T> {
    roster.members.iter().map(|_| T::default()).collect()
}

struct Answers<'a> {
    roster: &'a Roster,
    by_holder: Vec<Pairs>,
    parcels: Vec<Parcel>,
    /// By wanter.
    unheld: Vec<Option<Error>>,
}

impl<'a> Answers<'a> {
    fn new(roster: &'a Roster) -> Self {
        let (by_holder, parcels, unheld) = (one_each(roster), one_each(roster), one_each(roster));
        Self { roster, by_holder, parcels, unheld }
    }

    fn add(&mut self, wanter: usize, look_up: impl FnOnce(&mut [Pairs]) -> Result<(), u64>) {
        if let Err(index) = look_up(&mut self.by_holder) {
            let wanted_by = self.roster.members[wanter].peer;
            self.unheld[wanter] = Some(Error::Unheld { index, wanted_by });
        }
        for (holder, pairs) in self.by_holder.iter_mut().enumerate().filter(|(_, p)| !p.is_empty())
        {
            for (form, [held, wanted]) in mem::take(pairs).finish() {
                self.parcels[holder].push(List::Held, form, wanter, held);
                self.parcels[wanter].push(List::Wanted, form, holder, wanted);
            }
        }
    }

    /// If an index has no holder all are told, each of its own if it has one.
    fn finish(self) -> Vec<Post> {
        match self.unheld.iter().flatten().next().cloned() {
            None => self.parcels.into_iter().map(Ok).collect(),
            Some(any) => {
                self.unheld.into_iter().map(|own| Err(own.unwrap_or(any.clone()))).collect()
            }
        }
    }
}
