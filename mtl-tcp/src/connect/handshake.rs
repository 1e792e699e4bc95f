//! How two links prove to each other that they belong to the job, and agree on one connection.
//!
//! 1. The caller sends `Call`, signed with the other's key. That is enough to turn strangers away,
//!    and needs no knowledge of the caller, who may not have been added yet.
//! 2. The other sends `Answer`. From here on a note is signed with both keys and both nonces, so
//!    none can be replayed.
//! 3. The link with the higher id sends `Offer`, on every connection that gets so far.
//! 4. The other sends `Choice` on the first, and drops the rest. Frames follow it.
//!
//! Every signature covers the address that was dialled, so a stranger at a wrong address gains
//! nothing by passing the notes on to the right one.

use std::net::SocketAddr;

use bytemuck::{Pod, Zeroable};

use crate::VERSION;
use crate::address::{self, Identity, LinkId};

const MAGIC: [u8; 4] = *b"mwTH";

pub(crate) type Nonce = [u8; 16];

/// Every step of the handshake has this form.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Note {
    magic: [u8; 4],
    version: [u8; 2],
    kind: u8,
    from: LinkId,
    nonce: Nonce,
    signature: [u8; 32],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Call,
    Answer,
    Offer,
    Choice,
    /// In place of `Answer`, to a peer that has been removed or given up on.
    Farewell,
    /// In place of `Answer`, to a stranger. It is not signed.
    Rebuff,
}

/// Why a note ends the handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("a stranger is there")]
    Stranger,
    #[error("it speaks TCP wire version {0} and this process speaks {VERSION}")]
    Version(u16),
    #[error("it has given up on this process")]
    Farewell,
}

impl Note {
    fn unsigned(kind: Kind, from: LinkId, nonce: Nonce) -> Self {
        let version = VERSION.to_le_bytes();
        Self { magic: MAGIC, version, kind: kind as u8, from, nonce, signature: [0; 32] }
    }

    pub fn rebuff() -> Self {
        Self::unsigned(Kind::Rebuff, LinkId::default(), Nonce::default())
    }

    fn digest(&self, secret: &Secret) -> blake3::Hash {
        blake3::keyed_hash(secret, bytemuck::bytes_of(&Self { signature: [0; 32], ..*self }))
    }

    fn signed(self, secret: &Secret) -> Self {
        Self { signature: self.digest(secret).into(), ..self }
    }

    fn verify(&self, secret: &Secret) -> Result<(), Refusal> {
        match u16::from_le_bytes(self.version) {
            version if self.magic == MAGIC && version != VERSION => Err(Refusal::Version(version)),
            // Hashes are compared in constant time.
            _ if self.digest(secret) == self.signature => Ok(()),
            _ => Err(Refusal::Stranger),
        }
    }
}

type Secret = [u8; 32];

fn secret(place: SocketAddr, parts: &[[u8; 16]]) -> Secret {
    blake3::Hasher::new_derive_key("Matchwire TCP handshake")
        .update(&address::as_ipv6(place.ip()).octets())
        .update(&place.port().to_le_bytes())
        .update(parts.as_flattened())
        .finalize()
        .into()
}

/// A `Call` that was signed with our key.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub from: LinkId,
    nonce: Nonce,
    place: SocketAddr,
}

impl Call {
    /// Checks the first note of a connection that was accepted at `place`.
    pub fn parse(note: &Note, me: &Identity, place: SocketAddr) -> Result<Self, Refusal> {
        note.verify(&secret(place, &[me.key]))?;
        let call = Self { from: note.from, nonce: note.nonce, place };
        (note.kind == Kind::Call as u8).then_some(call).ok_or(Refusal::Stranger)
    }

    pub fn answer(self, me: &Identity, caller: &Identity, nonce: Nonce) -> (Handshake, Vec<Note>) {
        let mut handshake = Handshake::new(me, caller, self.place, nonce);
        handshake.secret = secret(self.place, &[caller.key, me.key, self.nonce, nonce]);
        let notes = [handshake.note(Kind::Answer)].into_iter().chain(handshake.offer()).collect();
        (handshake, notes)
    }

    pub fn turn_away(self, me: &Identity, caller: &Identity, nonce: Nonce) -> Note {
        self.answer(me, caller, nonce).0.note(Kind::Farewell)
    }
}

/// One side of the handshake on one connection.
#[derive(Clone, Copy)]
pub(crate) struct Handshake {
    me: Identity,
    peer: Identity,
    place: SocketAddr,
    nonce: Nonce,
    /// Meaningless while `Answer` is expected.
    secret: Secret,
    expected: Kind,
}

/// What a good note leads to.
pub(crate) struct Step {
    pub reply: Option<Note>,
    /// After the reply, this is the pair's connection.
    pub is_last: bool,
}

impl Handshake {
    fn new(me: &Identity, peer: &Identity, place: SocketAddr, nonce: Nonce) -> Self {
        Self { me: *me, peer: *peer, place, nonce, secret: [0; 32], expected: Kind::Answer }
    }

    pub fn call(me: &Identity, peer: &Identity, place: SocketAddr, nonce: Nonce) -> (Self, Note) {
        let call = Note::unsigned(Kind::Call, me.id, nonce).signed(&secret(place, &[peer.key]));
        (Self::new(me, peer, place, nonce), call)
    }

    fn note(&self, kind: Kind) -> Note {
        Note::unsigned(kind, self.me.id, self.nonce).signed(&self.secret)
    }

    /// Moves on to the choosing, which starts with a note from this side if there is one.
    fn offer(&mut self) -> Option<Note> {
        let offers = self.me.id > self.peer.id;
        self.expected = if offers { Kind::Choice } else { Kind::Offer };
        offers.then(|| self.note(Kind::Offer))
    }

    pub fn take(&mut self, note: &Note) -> Result<Step, Refusal> {
        if self.expected == Kind::Answer {
            self.secret = secret(self.place, &[self.me.key, self.peer.key, self.nonce, note.nonce]);
        }
        note.verify(&self.secret)?;
        match self.expected {
            _ if note.from != self.peer.id => Err(Refusal::Stranger),
            _ if note.kind == Kind::Farewell as u8 => Err(Refusal::Farewell),
            expected if note.kind != expected as u8 => Err(Refusal::Stranger),
            Kind::Answer => Ok(Step { reply: self.offer(), is_last: false }),
            Kind::Offer => Ok(Step { reply: Some(self.note(Kind::Choice)), is_last: true }),
            _ => Ok(Step { reply: None, is_last: true }),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    #[derive(Clone, Copy, Debug)]
    struct Side {
        id: LinkId,
        own_key: [u8; 16],
        others_key: [u8; 16],
        place: SocketAddr,
        nonce: Nonce,
    }

    fn sides() -> impl Strategy<Value = [Side; 2]> {
        any::<([LinkId; 2], [[u8; 16]; 2], [Nonce; 2], SocketAddr)>().prop_map(
            |(ids, keys, nonces, place)| {
                [0, 1].map(|at| Side {
                    id: ids[at],
                    own_key: keys[at],
                    others_key: keys[1 - at],
                    place,
                    nonce: nonces[at],
                })
            },
        )
    }

    /// Plays a handshake, in which `on_the_way` sees each note and its number. Returns whether
    /// the caller, and the other, took the connection.
    fn play(
        sides: [Side; 2],
        mut on_the_way: impl FnMut(usize, &mut Note),
    ) -> Result<[bool; 2], Refusal> {
        let me = sides.map(|side| Identity { id: side.id, key: side.own_key });
        let other = [0, 1].map(|at| Identity { id: sides[1 - at].id, key: sides[at].others_key });
        let (caller, mut call) = Handshake::call(&me[0], &other[0], sides[0].place, sides[0].nonce);
        on_the_way(0, &mut call);
        let (callee, notes) =
            Call::parse(&call, &me[1], sides[1].place)?.answer(&me[1], &other[1], sides[1].nonce);

        let (mut ends, mut done) = ([caller, callee], [false; 2]);
        let mut in_flight: VecDeque<_> = notes.into_iter().map(|note| (0, note)).collect();
        for number in 1.. {
            let Some((to, mut note)) = in_flight.pop_front() else { break };
            on_the_way(number, &mut note);
            let step = ends[to].take(&note)?;
            done[to] = step.is_last;
            in_flight.extend(step.reply.map(|reply| (1 - to, reply)));
        }
        Ok(done)
    }

    fn record(sides: [Side; 2]) -> Vec<Note> {
        let mut notes = Vec::new();
        assert_eq!(play(sides, |_, note| notes.push(*note)), Ok([true; 2]));
        notes
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn members_agree_and_show_no_key(sides in sides()) {
            let notes = record(sides);
            prop_assert_eq!(notes.len(), 4);
            let mut windows = bytemuck::cast_slice::<_, u8>(&notes).windows(16);
            prop_assert!(!windows.any(|bytes| sides.iter().any(|side| side.own_key == bytes)));
        }

        #[test]
        fn any_changed_bit_is_refused(sides in sides(), victim in 0..4_usize, at: Index, bit in 0..8_u8) {
            let flip = |number, note: &mut Note| if number == victim {
                *at.get_mut(bytemuck::bytes_of_mut(note)) ^= 1_u8 << bit;
            };
            prop_assert!(play(sides, flip).is_err());
        }

        #[test]
        fn each_side_needs_the_others_key(mut sides in sides(), guesser in 0..2_usize, guess: [u8; 16]) {
            sides[guesser].others_key = guess;
            prop_assert_eq!(play(sides, |_, _| ()), Err(Refusal::Stranger));
        }

        #[test]
        fn notes_cannot_be_passed_on(mut sides in sides(), elsewhere: SocketAddr) {
            sides[0].place = elsewhere;
            prop_assert_eq!(play(sides, |_, _| ()), Err(Refusal::Stranger));
        }

        #[test]
        fn notes_cannot_be_replayed(mut sides in sides(), fresh in 0..2_usize, nonce: Nonce) {
            let old = record(sides);
            sides[fresh].nonce = nonce;
            prop_assert_eq!(play(sides, |number, note| *note = old[number]), Err(Refusal::Stranger));
        }

        #[test]
        fn notes_cannot_stand_for_each_other(sides in sides(), victim in 0..4_usize, shift in 1..4_usize) {
            let other = record(sides)[(victim + shift) % 4];
            let swap = |number, note: &mut Note| if number == victim { *note = other };
            prop_assert_eq!(play(sides, swap), Err(Refusal::Stranger));
        }

        #[test]
        fn another_version_is_named(sides in sides(), victim in 0..4_usize) {
            let age = |number, note: &mut Note| if number == victim { note.version = [9, 0] };
            prop_assert_eq!(play(sides, age), Err(Refusal::Version(9)));
        }
    }
}
