//! One connection's work in flight, and its credit in both directions.
//!
//! A packet needs a buffer of the receiver's shared queue, so it costs one credit. The receiver
//! gives a credit back only once it has posted that buffer again, and gives out no more in all
//! than it has buffers. Counts are totals that wrap, so a later one makes up for an earlier.

use std::collections::VecDeque;

use crate::connect::Connected;

/// The most credit that one peer has.
const WIDEST_WINDOW: u32 = 128;
const FIRST_WINDOW: u32 = 8;
/// Counts start here, so that every test takes them through a wrap.
const FIRST_COUNT: u32 = u32::MAX - 100;

/// What a work request holds until it, or a later one, completes.
#[derive(Clone, Copy)]
pub enum Holds {
    Nothing,
    SendBuffer(usize),
    /// It is the last put of this region.
    Region(usize),
    /// It is the last work of the access in this slot.
    Access(usize),
    /// It is a read, which shows that all before it has been placed.
    RoundTrip,
}

impl Holds {
    /// Soft iWARP completes a later write or send while a read is still under way.
    #[inline]
    pub fn needs_own_completion(self) -> bool {
        matches!(self, Self::Access(_) | Self::RoundTrip)
    }
}

pub struct Connection {
    pub wire: Connected,
    /// The work not known to be complete, oldest first, and how much has been posted in all.
    pub in_flight: VecDeque<Holds>,
    pub posted: u64,
    /// The work, by its number, that later work has passed and that needs its own completion.
    pub overtaken: Vec<(u32, Holds)>,
    pub unsignalled: usize,
    /// Packets sent, and how many may have been.
    sent: u32,
    allowed: u32,
    /// How many packets the peer may have sent, and how many it has been told of.
    pub granted: u32,
    told: u32,
    window: u32,
    /// The poll after which the last doorbell was rung.
    pub rung_at: u64,
}

impl Connection {
    /// Its first credit is its berth's buffer, and the rest come from `spare`.
    pub fn new(wire: Connected, spare: &mut u32) -> Self {
        let shared = (FIRST_WINDOW - 1).min(*spare / 32);
        *spare -= shared;
        let window = 1 + shared;
        Self {
            wire,
            in_flight: VecDeque::new(),
            posted: FIRST_COUNT.into(),
            overtaken: Vec::new(),
            unsignalled: 0,
            sent: FIRST_COUNT,
            allowed: FIRST_COUNT,
            granted: FIRST_COUNT + window,
            told: FIRST_COUNT,
            window,
            rung_at: 0,
        }
    }

    pub fn has_posted(&self) -> bool {
        self.posted > FIRST_COUNT.into()
    }

    /// The credit to give back to the pool when the connection ends.
    pub fn shared_credit(&self) -> u32 {
        self.window - 1
    }

    #[inline]
    pub fn note_grant(&mut self, granted: u32) {
        if granted.wrapping_sub(self.allowed).cast_signed() > 0 {
            self.allowed = granted;
        }
    }

    #[inline]
    pub fn has_credit(&self) -> bool {
        self.sent != self.allowed
    }

    #[inline]
    pub fn spend_credit(&mut self) {
        self.sent = self.sent.wrapping_add(1);
    }

    /// Doubles the window of a peer that ran out, from a pool that must serve others too.
    pub fn widen(&mut self, spare: &mut u32) {
        let more = self.window.min(WIDEST_WINDOW - self.window).min(*spare / 4);
        *spare -= more;
        self.window += more;
        self.granted = self.granted.wrapping_add(more);
    }

    /// Whether so much credit is owed that it cannot wait for a packet to ride on.
    #[inline]
    pub fn must_tell(&self) -> bool {
        self.granted.wrapping_sub(self.told) >= self.window.div_ceil(2)
    }

    #[inline]
    pub fn tell(&mut self) -> u32 {
        self.told = self.granted;
        self.granted
    }
}
