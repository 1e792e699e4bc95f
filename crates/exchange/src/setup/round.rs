//! One round of the set-up, in which any member may have a parcel for any other.
//!
//! First each member gets a notice from every other, with the length of its parcel or with bad
//! news. Notices travel in log₂ steps (Bruck's all-to-all), so that only the members that have
//! parcels for each other ever talk directly. A member that has failed still takes every step and
//! sends what it has announced, so nobody waits for it in vain.

use std::mem::{self, ManuallyDrop};
use std::sync::Arc;
use std::task::Poll;

use bytemuck::{Pod, Zeroable};
use mtl_core::{Mtl, Peer, RecvBuf, SendBuf};

use super::Card;
use super::parcel::{Parcel, Sealed, Section};
use crate::exchanges::Batch;
use crate::indices::{Run, Single};
use crate::positions::Grid;
use crate::wire::{Address, Lane, Note};
use crate::{Error, Exchanges};

/// Questions, delivery, answers and receipts.
const MOST_ROUNDS: usize = 4;

/// The members of a map, in order.
pub struct Roster {
    pub members: Vec<Address>,
    pub me: usize,
    /// No parcel is longer.
    most_words: u64,
    /// The sends of parcels each keep a clone of the first, and those of notices of the second.
    sending: Arc<()>,
    notifying: Arc<()>,
}

impl Roster {
    pub fn new(cards: &[Card], me: usize) -> Self {
        // An index gives rise to less than 16 words, and a member to less than 32 of labels.
        let most_words = cards.iter().map(|card| 16 * card.weight() + 32).sum();
        let members = cards.iter().map(Card::address).collect();
        Self { members, me, most_words, sending: Arc::new(()), notifying: Arc::new(()) }
    }

    /// Whether some send is left that its receiver is sure to take, in a set-up that has so ended.
    pub fn is_sending<T>(&self, ending: &Result<T, Error>) -> bool {
        let is_used = |arc| Arc::strong_count(arc) > 1;
        match ending {
            Ok(_) => is_used(&self.sending) || is_used(&self.notifying),
            Err(Error::Unheld { .. }) => is_used(&self.notifying),
            Err(_) => false,
        }
    }

    pub fn own_address(&self) -> Address {
        self.members[self.me]
    }

    fn after(&self, distance: usize) -> usize {
        (self.me + distance) % self.members.len()
    }

    fn before(&self, distance: usize) -> usize {
        self.after(self.members.len() - distance)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Notice {
    words: u64,
    index: u64,
    peer: u32,
    news: u32,
}

impl Notice {
    const UNHELD: u32 = 1;
    const FAILED: u32 = 2;

    fn of(error: &Error, me: Peer) -> Self {
        use mtl_core::Error::{PeerLost, Unreceived};
        let (news, Peer(peer), index) = match *error {
            Error::Unheld { index, wanted_by } => (Self::UNHELD, wanted_by, index),
            Error::MemberFailed(peer)
            | Error::Transport(PeerLost { peer, .. } | Unreceived(peer)) => (Self::FAILED, peer, 0),
            _ => (Self::FAILED, me, 0),
        };
        Self { words: 0, index, peer, news }
    }

    fn error(self) -> Option<Error> {
        match self.news {
            0 => None,
            Self::UNHELD => Some(Error::Unheld { index: self.index, wanted_by: Peer(self.peer) }),
            _ => Some(Error::MemberFailed(Peer(self.peer))),
        }
    }
}

/// Sends the notices of every step of every round, with bad news. It needs nobody's card, as notices
/// go under their sender's number. `members` are in the order of the cards.
pub fn withdraw<M: Mtl + ?Sized>(
    all: &mut Exchanges,
    mtl: &mut M,
    me: Address,
    members: &[Peer],
    error: &Error,
) {
    let Some(position) = members.iter().position(|&peer| peer == me.peer) else { return };
    for step in 0..members.len().next_power_of_two().ilog2() {
        let travelling = (0..members.len()).filter(|distance| distance >> step & 1 == 1);
        let notices = vec![Notice::of(error, me.peer); travelling.count()];
        let to = members[(position + (1 << step)) % members.len()];
        for _ in 0..MOST_ROUNDS {
            let send = send_notices(all, mtl, me, to, &notices);
            all.bequeath(send, ());
        }
    }
}

fn send_notices<M: Mtl + ?Sized>(
    all: &mut Exchanges,
    mtl: &mut M,
    me: Address,
    to: Peer,
    notices: &[Notice],
) -> Batch {
    let (batch, bytes) = (all.open(Note::SETUP), bytemuck::cast_slice(notices).to_vec());
    all.requests(&batch).send(mtl, to, Lane::NOTICES.bits(me, Note::SETUP), SendBuf::from(bytes));
    batch
}

/// What a member has for another: a parcel, or the reason why it has none.
pub type Post = Result<Parcel, Error>;

/// What a round is waiting for. Its memory is leaked if the round is dropped meanwhile.
enum Awaited {
    Notices(ManuallyDrop<Vec<Notice>>),
    /// By member.
    Parcels(ManuallyDrop<Vec<Vec<u32>>>),
}

pub struct Round {
    lane: Lane,
    /// At first by how far after us the receiver is, and at last by how far before us the sender is.
    notices: Vec<Notice>,
    /// How far the next step reaches.
    distance: usize,
    own: Parcel,
    outgoing: Vec<(Address, Sealed)>,
    awaited: Option<(Batch, Awaited)>,
    failure: Option<Error>,
}

impl Round {
    /// `posts` has one for each member.
    pub fn new(roster: &Roster, lane: Lane, posts: Vec<Post>) -> Self {
        let (mut own, mut outgoing) = (Parcel::default(), Vec::new());
        let notice = |(member, post): (usize, Post)| match post {
            Err(error) => Notice::of(&error, roster.own_address().peer),
            Ok(parcel) if member == roster.me => {
                own = parcel;
                Notice::zeroed()
            }
            Ok(parcel) => {
                let sealed = parcel.seal();
                let words = sealed.words() as u64;
                outgoing.extend((words > 0).then_some((roster.members[member], sealed)));
                Notice { words, ..Notice::zeroed() }
            }
        };
        let mut notices: Vec<_> = posts.into_iter().enumerate().map(notice).collect();
        notices.rotate_left(roster.me);
        Self { lane, notices, distance: 1, own, outgoing, awaited: None, failure: None }
    }

    /// Once the round has ended, the sections for this member in the order of their senders.
    ///
    /// # Safety
    ///
    /// As for [`Setup::poll`](super::Setup::poll).
    pub unsafe fn poll<M: Mtl + ?Sized>(
        &mut self,
        roster: &Roster,
        exchanges: &mut Exchanges,
        mtl: &mut M,
    ) -> Poll<Result<Vec<Section>, Error>> {
        loop {
            match self.awaited.take_if(|(batch, _)| exchanges.requests(batch).is_over()) {
                None if self.awaited.is_some() => return Poll::Pending,
                None if self.distance < self.notices.len() => {
                    self.pass_notices(roster, exchanges, mtl)
                }
                None => self.pass_parcels(roster, exchanges, mtl),
                Some((batch, Awaited::Notices(notices))) => {
                    let mut notices = ManuallyDrop::into_inner(notices);
                    if let Err(error) = exchanges.close(batch) {
                        notices.fill(Notice::of(&error, roster.own_address().peer));
                        self.failure.get_or_insert(error);
                    }
                    self.travelling().zip(notices).for_each(|(slot, notice)| *slot = notice);
                    self.distance *= 2;
                }
                Some((batch, Awaited::Parcels(parcels))) => {
                    let parcels = ManuallyDrop::into_inner(parcels);
                    return Poll::Ready(
                        exchanges.close(batch).and_then(|()| self.conclude(roster, parcels)),
                    );
                }
            }
        }
    }

    /// The notices that move in this step.
    fn travelling(&mut self) -> impl Iterator<Item = &mut Notice> {
        self.notices.chunks_mut(self.distance).skip(1).step_by(2).flatten()
    }

    fn pass_notices<M: Mtl + ?Sized>(&mut self, roster: &Roster, all: &mut Exchanges, mtl: &mut M) {
        let mut notices: Vec<_> = self.travelling().map(|notice| *notice).collect();
        let from = roster.members[roster.before(self.distance)];
        let to = roster.members[roster.after(self.distance)].peer;
        let len = size_of_val(&notices[..]);
        let send = send_notices(all, mtl, roster.own_address(), to, &notices);
        // The round does not wait for it: a member that has withdrawn receives nothing.
        all.bequeath(send, Arc::clone(&roster.notifying));
        // SAFETY: the vector is left alone until the batch is over, and is not dropped before.
        let room = unsafe { RecvBuf::from_raw(notices.as_mut_ptr().cast(), len) };
        let batch = all.open(Note::SETUP);
        all.requests(&batch).receive(mtl, Lane::NOTICES.pattern(from.peer, from), room, 0);
        self.awaited = Some((batch, Awaited::Notices(ManuallyDrop::new(notices))));
    }

    fn pass_parcels<M: Mtl + ?Sized>(&mut self, roster: &Roster, all: &mut Exchanges, mtl: &mut M) {
        let mut parcels = ManuallyDrop::new(vec![Vec::new(); self.notices.len()]);
        let batch = all.open(Note::SETUP);
        for (distance, notice) in self.notices.iter().enumerate().filter(|(_, one)| one.words > 0) {
            let (from, words) = (roster.before(distance), notice.words as usize);
            if notice.words > roster.most_words {
                self.failure.get_or_insert(Error::Malformed(roster.members[from].peer));
                continue;
            }
            parcels[from] = datatype::table_with_capacity(words);
            parcels[from].resize(words, 0);
            // SAFETY: as in `pass_notices`.
            let room = unsafe { RecvBuf::from_raw(parcels[from].as_mut_ptr().cast(), 4 * words) };
            let pattern = self.lane.pattern(roster.members[from].peer, roster.own_address());
            all.requests(&batch).receive(mtl, pattern, room, from);
        }
        self.awaited = Some((batch, Awaited::Parcels(parcels)));

        // The round does not wait for these: a receiver whose notice was lost never takes them.
        for (to, sealed) in mem::take(&mut self.outgoing) {
            // SAFETY: the batch keeps the parcel until it is over.
            let (send, message) = (all.open(Note::SETUP), unsafe { sealed.message() });
            all.requests(&send).send(mtl, to.peer, self.lane.bits(to, Note::SETUP), message);
            all.bequeath(send, (sealed, Arc::clone(&roster.sending)));
        }
    }

    fn conclude(&mut self, roster: &Roster, parcels: Vec<Vec<u32>>) -> Result<Vec<Section>, Error> {
        let me = roster.own_address().peer;
        let rank = |error: &Error| match *error {
            Error::Unheld { index, wanted_by } => Some((wanted_by != me, index)),
            _ => None,
        };
        let news = self.notices.iter().filter_map(|notice| notice.error()).min_by_key(rank);
        if let Some(error) = self.failure.take().or(news) {
            return Err(error);
        }
        let items = match self.lane {
            Lane::QUESTIONS => [size_of::<Run>(), size_of::<Single>()],
            _ => [size_of::<Grid>(), size_of::<u32>()],
        };
        let mut sections = Vec::new();
        for (member, words) in parcels.into_iter().enumerate() {
            if member == roster.me {
                sections.append(&mut self.own.0);
            } else if !words.is_empty() {
                let parcel =
                    Parcel::open(words.into(), roster.members.len(), items.map(|it| it / 4));
                sections.extend(parcel.ok_or(Error::Malformed(roster.members[member].peer))?.0);
            }
        }
        Ok(sections)
    }
}
