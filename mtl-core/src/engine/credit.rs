//! Keeps unexpected payload within the budget.
//!
//! A sender spends credit on every eager message, and the receiver gives out only as much as it
//! could hold. Each peer is sure of a small floor, so that one flood cannot stall the others, and
//! draws on a common pool beyond it. A sender that runs short asks for more. Only if the answer
//! is too little do its waiting messages go as envelopes alone.
//!
//! Credit cannot be taken back from a peer that falls silent. So floors take at most half of the
//! budget and credit beyond them a quarter, and the rest is always there for actual messages.

use super::{EngineConfig, Handled, State, Violation};
use crate::Peer;
use crate::wire::Header;

/// Charged for each message, for its envelope and the rounding of its storage.
const OVERHEAD: usize = 256;

/// The most credit that a sender has at once: well above what a link holds in flight.
const WINDOW: usize = 2 << 20;

/// Small jobs leave room in the budget for jobs that connect later.
const FEWEST_PEERS: u32 = 32;

#[inline]
pub(super) fn cost(len: usize) -> usize {
    len.saturating_add(OVERHEAD)
}

/// Whether a message can ever be paid for.
pub(super) fn affordable(len: usize) -> bool {
    cost(len) <= WINDOW
}

/// The sender's side.
pub(super) struct Credit {
    pub bytes: usize,
    /// `Starved` is on its way, or its answer is.
    pub asked: bool,
    /// How many of the queued sends were there when the answer was too little.
    pub refused: usize,
}

impl Credit {
    pub fn new(floor: usize) -> Self {
        Self { bytes: floor, asked: false, refused: 0 }
    }
}

/// The receiver's side. `allowance + held <= reserved`, once a latecomer has been settled with.
pub(super) struct Account {
    /// The credit given and not yet seen spent.
    allowance: usize,
    /// What the allowance is refilled to. It grows when the sender has to ask.
    target: usize,
    /// The cost of the sender's messages that are being held.
    held: usize,
    /// The sender's share of the budget.
    reserved: usize,
}

impl Account {
    pub fn new(floor: usize, reserved: usize) -> Self {
        Self { allowance: floor, target: floor, held: 0, reserved }
    }

    /// Takes the cost of an arriving message. Returns `false` if the sender had no credit for it.
    #[inline]
    pub fn charge(&mut self, cost: usize) -> bool {
        self.allowance.checked_sub(cost).map(|left| self.allowance = left).is_some()
    }

    #[inline]
    pub fn hold(&mut self, cost: usize) {
        self.held += cost;
    }

    #[inline]
    pub fn is_low(&self) -> bool {
        self.allowance < self.target / 2
    }
}

pub(super) struct Budget {
    floor: usize,
    /// What no peer has reserved. Floors are owed even when it is spent, so it can be negative.
    pool: isize,
    /// How many more peers have their floors set aside as they are added.
    expected: usize,
    /// By how much the targets may still grow, all together.
    growth: usize,
}

impl Budget {
    pub fn new(config: EngineConfig) -> Self {
        let peers = config.expected_peers.max(FEWEST_PEERS) as usize;
        let floor = (config.unexpected_budget / 2 / peers).min(WINDOW);
        Self {
            floor,
            pool: config.unexpected_budget.try_into().unwrap_or(isize::MAX),
            expected: peers,
            growth: config.unexpected_budget / 4,
        }
    }

    pub fn floor(&self) -> u32 {
        self.floor as u32
    }

    /// Sets a new peer's floor aside, and returns how much that was. For one beyond the expected
    /// it is nothing yet: any number may be added, and never heard from or seen to go.
    pub fn reserve_floor(&mut self) -> u32 {
        let Some(expected) = self.expected.checked_sub(1) else { return 0 };
        self.expected = expected;
        self.pool -= self.floor.cast_signed();
        self.floor()
    }

    /// A held message has been received or dropped.
    #[inline]
    pub fn release(&mut self, account: &mut Account, cost: usize) {
        account.held -= cost;
        self.reserve(
            account,
            account.reserved.min(account.held + account.target.max(account.allowance)),
        );
    }

    /// The peer is gone, and will spend nothing more.
    pub fn close(&mut self, account: &mut Account) {
        self.growth += account.target.saturating_sub(self.floor);
        (account.allowance, account.target) = (0, 0);
        self.release(account, 0);
    }

    /// Doubles the target of a sender that had to ask, as far as the growth allows.
    fn grow(&mut self, account: &mut Account, need: usize) {
        let step = (account.target.max(need) * 2)
            .min(WINDOW)
            .saturating_sub(account.target)
            .min(self.growth);
        account.target += step;
        self.growth -= step;
    }

    /// Raises the allowance towards its target or `need`, if by `least` or more. Returns by how much.
    fn refill(&mut self, account: &mut Account, need: usize, least: usize) -> usize {
        self.reserve(account, account.reserved.max(account.held + account.allowance));
        let available = account.reserved + self.pool.max(0).cast_unsigned();
        let reserved =
            available.min(account.held + account.target.max(need).max(account.allowance));
        let grant = reserved - account.held - account.allowance;
        if grant < least {
            return 0;
        }
        self.reserve(account, reserved);
        account.allowance += grant;
        grant
    }

    #[inline]
    fn reserve(&mut self, account: &mut Account, reserved: usize) {
        self.pool += account.reserved.cast_signed() - reserved.cast_signed();
        account.reserved = reserved;
    }
}

impl State {
    /// Gives credit before the sender has to ask, in amounts that are worth a frame. The message
    /// that has just been charged `arriving` may yet have to be held.
    #[cold]
    pub(super) fn top_up(&mut self, peer: Peer, arriving: usize) {
        let account = &mut self.peers[peer].account;
        account.held += arriving;
        let bytes = self.budget.refill(account, 0, account.target / 4);
        account.held -= arriving;
        if bytes > 0 {
            self.answer(peer, Header::Credit { bytes });
        }
    }

    #[cold]
    pub(super) fn on_starved(&mut self, from: Peer, need: usize) -> Handled {
        let account = &mut self.peers[from].account;
        if need > WINDOW {
            return Err(Violation("it asked for more credit than a message can cost"));
        }
        self.budget.grow(account, need);
        let bytes = self.budget.refill(account, need, 0);
        let enough = account.allowance >= need;
        self.answer(from, Header::Relief { bytes, enough });
        Ok(())
    }

    #[cold]
    pub(super) fn on_credit(&mut self, from: Peer, bytes: usize) -> Handled {
        let credit = &mut self.peers[from].credit;
        credit.bytes = credit.bytes.saturating_add(bytes);
        Ok(())
    }

    #[cold]
    pub(super) fn on_relief(&mut self, from: Peer, bytes: usize, enough: bool) -> Handled {
        let peer = &mut self.peers[from];
        peer.credit.asked = false;
        peer.credit.refused = if enough { 0 } else { peer.outbox.ordered.len() };
        self.on_credit(from, bytes)
    }
}
