//! How long an endpoint's owner may sleep.

use std::time::Duration;

const SHORTEST_MICROS: u32 = 50;
const LONGEST_MICROS: u32 = 20_000;

/// How long a [`Link`](crate::Link) can go unpolled while none of its descriptors is readable. The
/// answer for several links is the least of theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rest {
    /// It has something to report.
    Refused,
    /// It waits for something that no descriptor will announce.
    Brief,
    /// It has upkeep to do after this time.
    For(Duration),
    /// Its descriptors announce all that can happen.
    Unlimited,
}

/// Gives [`Rest::Brief`] a length, which grows for as long as nothing happens.
#[derive(Debug, Default)]
pub struct Patience {
    /// Zero if something has happened since the last answer.
    micros: u32,
}

impl Patience {
    /// Something has happened.
    #[inline(always)]
    pub fn stir(&mut self) {
        self.micros = 0;
    }

    /// The answer for [`Mtl::arm`](crate::Mtl::arm).
    pub fn allow(&mut self, rest: Rest) -> Duration {
        let pause = Duration::from_micros(self.micros.into());
        self.micros = (2 * self.micros).clamp(SHORTEST_MICROS, LONGEST_MICROS);
        match rest {
            _ if pause.is_zero() => Duration::ZERO,
            Rest::Refused => Duration::ZERO,
            Rest::Brief => pause,
            Rest::For(time) => time,
            Rest::Unlimited => Duration::MAX,
        }
    }
}
