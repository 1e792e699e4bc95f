//! One endpoint's matching, done by scanning lists. Requests and messages are plain numbers.

use std::collections::{HashMap, HashSet};

use mtl_core::{MatchBits, Pattern, Peer};

/// A pattern, with a matching rule that shares no code with the engine's.
#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    pub bits: MatchBits,
    pub ignore: u64,
    pub peer: Option<Peer>,
}

impl Wanted {
    pub fn pattern(self) -> Pattern {
        let pattern = Pattern::new(self.bits, self.ignore);
        self.peer.map_or(pattern, |peer| pattern.sent_by(peer))
    }

    fn accepts(self, envelope: &Envelope) -> bool {
        let compared = !self.ignore | 0xf << 60;
        self.bits.get() & compared == envelope.bits.get() & compared
            && self.peer.unwrap_or(envelope.from) == envelope.from
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    pub send: usize,
    pub from: Peer,
    pub bits: MatchBits,
}

/// How a receive must end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Takes { send: usize },
    Cancelled,
    Lost(Peer),
}

#[derive(Default)]
pub struct Model {
    posted: Vec<(usize, Wanted)>,
    unexpected: Vec<Envelope>,
    /// By receive. One that is still posted has none.
    pub fates: HashMap<usize, Fate>,
    pub lost: HashSet<Peer>,
    pub finalizing: bool,
}

impl Model {
    pub fn arrive(&mut self, envelope: Envelope) {
        match self.posted.iter().position(|(_, wanted)| wanted.accepts(&envelope)) {
            Some(at) => {
                self.fates.insert(self.posted.remove(at).0, Fate::Takes { send: envelope.send });
            }
            None => self.unexpected.push(envelope),
        }
    }

    pub fn post(&mut self, receive: usize, wanted: Wanted) {
        match (self.take(wanted), self.lost_source(wanted)) {
            (Some(send), _) => _ = self.fates.insert(receive, Fate::Takes { send }),
            (None, Some(peer)) => _ = self.fates.insert(receive, Fate::Lost(peer)),
            (None, None) => self.posted.push((receive, wanted)),
        }
    }

    pub fn find(&self, wanted: Wanted) -> Option<usize> {
        self.unexpected.iter().find(|envelope| wanted.accepts(envelope)).map(|found| found.send)
    }

    pub fn take(&mut self, wanted: Wanted) -> Option<usize> {
        let send = self.find(wanted)?;
        self.unexpected.retain(|envelope| envelope.send != send);
        Some(send)
    }

    pub fn lost_source(&self, wanted: Wanted) -> Option<Peer> {
        wanted.peer.filter(|peer| self.lost.contains(peer))
    }

    /// The peer that a posted receive names.
    pub fn source(&self, receive: usize) -> Option<Peer> {
        self.posted.iter().find(|&&(posted, _)| posted == receive)?.1.peer
    }

    /// Whether a receive has taken this send's message.
    pub fn has_received(&self, send: usize) -> bool {
        self.fates.values().any(|&fate| fate == Fate::Takes { send })
    }

    /// Returns whether the request was a posted receive.
    pub fn cancel(&mut self, request: usize) -> bool {
        self.end_posted(|receive, _| receive == request, Fate::Cancelled) > 0
    }

    pub fn lose(&mut self, peer: Peer) {
        self.lost.insert(peer);
        self.end_posted(|_, wanted| wanted.peer == Some(peer), Fate::Lost(peer));
    }

    pub fn finalize(&mut self) {
        self.finalizing = true;
        self.end_posted(|_, _| true, Fate::Cancelled);
    }

    fn end_posted(&mut self, ends: impl Fn(usize, Wanted) -> bool, fate: Fate) -> usize {
        let before = self.posted.len();
        let ended = self.posted.extract_if(.., |&mut (receive, wanted)| ends(receive, wanted));
        self.fates.extend(ended.map(|(receive, _)| (receive, fate)));
        before - self.posted.len()
    }
}
