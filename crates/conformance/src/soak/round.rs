//! One rank's part in a round: it sends, receives in an order of its own, and checks.
//!
//! Whatever the timing, a receive takes the earliest of its sender's letters that it accepts and
//! that no earlier receive has taken. So each is checked against just one letter, and a letter that
//! is lost, doubled or out of order fails that check.

use fastrand::Rng;
use mtl_core::{Cancel, Error, Mtl, Pattern, Peer, Status};

use super::desk::{Desk, Request, Wanted};
use super::script::{Epoch, Round, TAG, UNIT, one_in};
use crate::letter::Letter;
use crate::memory::{Memory, Shape};

/// The letters of one sender that have not been taken.
#[derive(Clone)]
struct Untaken<'a> {
    from: Peer,
    letters: &'a [Letter],
    is_taken: Vec<bool>,
    first: usize,
}

impl Untaken<'_> {
    fn take(&mut self, pattern: Pattern) -> Option<Letter> {
        let accepts = |at: usize| pattern.matches(self.from, self.letters[at].bits);
        let at = (self.first..self.letters.len()).find(|&at| !self.is_taken[at] && accepts(at))?;
        self.is_taken[at] = true;
        self.first += self.is_taken[self.first..].iter().take_while(|&&taken| taken).count();
        Some(self.letters[at])
    }

    /// One of the next few, so that some receives have to step over others' letters.
    fn pick(&self, rng: &mut Rng, reach: usize) -> Letter {
        let at = self.first + rng.usize(..reach);
        self.letters[if self.is_taken.get(at) == Some(&false) { at } else { self.first }]
    }
}

struct Player<'a, M> {
    desk: &'a Desk<M>,
    rng: Rng,
    sends: Vec<(Request, Status)>,
    receives: Vec<(Request, Pattern)>,
}

/// Returns the number of letters received.
pub fn play<M: Mtl>(desk: &Desk<M>, mut round: Round) -> u64 {
    let rng = Rng::with_seed(round.rng.u64(..) ^ u64::from(desk.me.0));
    let count = round.letters.len() * round.distances.len();
    let (sends, receives) = (Vec::with_capacity(count), Vec::with_capacity(count));
    let mut player = Player { desk, rng, sends, receives };
    let letters = &round.letters[..];
    let sender = |&distance: &u32| {
        let from = ahead(desk, desk.ranks - distance);
        Untaken { from, letters, is_taken: vec![false; letters.len()], first: 0 }
    };
    let mut senders: Vec<_> = round.distances.iter().map(sender).collect();

    if let Some(note) = round.go_ahead {
        player.post_all(&round, &senders);
        for &distance in &round.distances {
            pass_note(desk, note, desk.ranks - distance);
        }
    }
    for &distance in &round.distances {
        letters.iter().for_each(|&letter| player.send(ahead(desk, distance), letter));
    }
    if round.go_ahead.is_none() {
        player.post_all(&round, &senders);
    }

    for (receive, pattern) in player.receives {
        check(desk, receive, pattern, &mut senders);
    }
    for (send, status) in player.sends {
        assert_eq!(desk.wait(send).0, Ok(status), "a send ended wrongly");
    }
    count as u64
}

/// Waits for every rank, and returns whether any of them wants to stop.
pub fn close_epoch<M: Mtl>(desk: &Desk<M>, epoch: Epoch, mut stops: bool) -> bool {
    for step in 0..desk.ranks.next_power_of_two().ilog2() {
        let note = Letter { len: stops.into(), ..epoch.closing_note(step) };
        stops |= pass_note(desk, note, 1 << step) > 0;
    }
    let stray = desk.probe(|mtl| mtl.iprobe(epoch.any_message()).map(Some));
    assert_eq!(stray, None, "a message has arrived twice, or was never sent");
    stops
}

fn ahead<M>(desk: &Desk<M>, distance: u32) -> Peer {
    Peer((desk.me.0 + distance) % desk.ranks)
}

/// Sends a note so far ahead, and returns the length of the one that comes from as far behind.
fn pass_note<M: Mtl>(desk: &Desk<M>, note: Letter, distance: u32) -> usize {
    let pattern = note.pattern().sent_by(ahead(desk, desk.ranks - distance));
    let receive = desk.receive(Wanted::Matching(pattern), Memory::new(1));
    let send = desk.send(ahead(desk, distance), note, Memory::new(note.len));
    desk.wait(send).0.expect("a send failed");
    desk.wait(receive).0.expect("a receive failed").len
}

impl<M: Mtl> Player<'_, M> {
    fn send(&mut self, to: Peer, letter: Letter) {
        let memory = self.memory(letter.len).filled(letter.content(self.desk.me));
        let send = self.desk.send(to, letter, memory);
        if self.cancels(send) {
            return self.send(to, letter);
        }
        if one_in(&mut self.rng, 64) {
            self.desk.detach(send);
        }
        self.sends.push((send, letter.status(to)));
    }

    fn post_all(&mut self, round: &Round, senders: &[Untaken<'_>]) {
        if let [sender] = senders {
            let (mut sender, reach) = (sender.clone(), 1 << self.rng.u32(..6));
            return round.letters.iter().for_each(|_| self.post_next(round, &mut sender, reach));
        }
        // With rivals, a mixture of wildcards could leave a receive with nothing that it accepts.
        let ignore = round.ignore | if self.rng.bool() { TAG } else { 0 };
        let longest = round.letters.iter().map(|letter| letter.len).max().unwrap_or(0);
        for letter in senders.iter().flat_map(|sender| sender.letters) {
            self.post(Pattern::new(letter.bits, ignore), |_| Memory::new(longest));
        }
    }

    fn post_next(&mut self, round: &Round, sender: &mut Untaken<'_>, reach: usize) {
        let ignore = round.ignore | if one_in(&mut self.rng, 4) { TAG } else { 0 };
        let mut pattern = Pattern::new(sender.pick(&mut self.rng, reach).bits, ignore);
        if !one_in(&mut self.rng, 4) {
            pattern = pattern.sent_by(sender.from);
        }
        let letter = sender.take(pattern).expect("the pattern was made from a letter");
        let due = letter.status(sender.from);
        let capacity = match self.rng.u8(..64) {
            0 => self.rng.usize(..=letter.len),
            1..8 => letter.len + UNIT,
            _ => letter.len,
        };
        // Before the go-ahead there is nothing to find.
        match round.go_ahead.is_none().then(|| self.rng.u8(..64)) {
            Some(0) => {
                let (message, status) = self.desk.probe(|mtl| mtl.improbe(pattern));
                assert_eq!(status, due, "a matched probe found the wrong message");
                let memory = self.memory(capacity);
                self.receives.push((self.desk.receive(Wanted::Probed(message), memory), pattern));
                return;
            }
            Some(1) => {
                let status = self.desk.probe(|mtl| mtl.iprobe(pattern));
                assert_eq!(status, due, "a probe found the wrong message");
            }
            _ => {}
        }
        self.post(pattern, |this| this.memory(capacity));
    }

    fn post(&mut self, pattern: Pattern, memory: impl Fn(&mut Self) -> Memory) {
        loop {
            let receive = self.desk.receive(Wanted::Matching(pattern), memory(self));
            if !self.cancels(receive) {
                return self.receives.push((receive, pattern));
            }
        }
    }

    /// Now and then tries to cancel a request that has just started. Returns whether it is gone.
    fn cancels(&mut self, request: Request) -> bool {
        let is_gone = one_in(&mut self.rng, 64)
            && self.desk.cancel(request, self.rng.u32(..4)) == Cancel::Cancelled;
        if is_gone {
            let (result, memory) = self.desk.wait(request);
            assert_eq!(result, Err(Error::Cancelled), "a cancelled request ended wrongly");
            assert!(memory.is_blank_beyond(0), "a cancelled receive has written to its buffer");
        }
        is_gone
    }

    fn memory(&mut self, len: usize) -> Memory {
        let shape = if len > 0 && len.is_multiple_of(UNIT) && self.rng.bool() {
            let block_len = [7, 8, UNIT][self.rng.usize(..3)];
            Shape::Strided { block_len, gap: self.rng.usize(1..=8) }
        } else {
            Shape::Contiguous { skew: self.rng.usize(..8) }
        };
        Memory::shaped(len, shape)
    }
}

fn check<M: Mtl>(desk: &Desk<M>, receive: Request, pattern: Pattern, senders: &mut [Untaken<'_>]) {
    let (result, memory) = desk.wait(receive);
    let status = match result {
        Ok(status) | Err(Error::Truncated { status, .. }) => status,
        Err(error) => panic!("a receive failed: {error}"),
    };
    let sender = senders.iter_mut().find(|sender| sender.from == status.peer);
    let Some(letter) = sender.and_then(|sender| sender.take(pattern)) else {
        panic!("a receive took {status:?}, which has arrived twice or was never sent");
    };
    const WHY: &str = "a message is lost, doubled, damaged or out of order";
    assert_eq!(status, letter.status(status.peer), "{WHY}");
    assert_eq!(result.is_err(), letter.len > memory.len(), "truncation is misreported: {result:?}");
    let kept = letter.len.min(memory.len());
    let wrong = memory.first_wrong_byte(letter.content(status.peer), kept);
    assert_eq!(wrong, None, "{WHY}: this byte of {status:?} is wrong");
    assert!(memory.is_blank_beyond(kept), "bytes outside the buffer of {status:?} changed");
}
