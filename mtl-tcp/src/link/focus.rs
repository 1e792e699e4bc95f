//! Which connections to read directly instead of asking epoll.
//!
//! A direct read finds a frame with one system call and not two, and a socket that is out of the
//! epoll set spares its sender the wake-up. That pays while one or two peers do all the talking.

/// Reads in a row from the same two connections before they are worth two calls on epoll each.
const STREAK: u32 = 64;

#[derive(Default)]
pub(super) struct Focus {
    /// The last connections to deliver, the latest first. Any two will do to begin with.
    recent: [usize; 2],
    /// How many reads in a row have come from `recent`, and how many from its first alone.
    streak: u32,
    solo: u32,
    direct: [Option<usize>; 2],
    turn: usize,
}

impl Focus {
    /// Notes that a connection has delivered. Returns whether [`Self::direct`] has changed.
    #[inline]
    pub fn note(&mut self, slot: usize) -> bool {
        if self.recent[0] != slot {
            self.streak *= u32::from(self.recent[1] == slot);
            (self.recent, self.solo) = ([slot, self.recent[0]], 0);
        }
        (self.streak, self.solo) = (STREAK.min(self.streak + 1), STREAK.min(self.solo + 1));
        let [latest, other] = self.recent.map(Some);
        let direct = match (self.streak, self.solo) {
            (_, STREAK) => [latest, None],
            (STREAK, _) => [latest.max(other), latest.min(other)],
            _ => [None; 2],
        };
        std::mem::replace(&mut self.direct, direct) != direct
    }

    #[inline]
    pub fn direct(&self) -> [Option<usize>; 2] {
        self.direct
    }

    /// The direct connection whose turn it is.
    #[inline]
    pub fn next(&mut self) -> Option<usize> {
        self.turn ^= 1;
        self.direct[self.turn].or(self.direct[0])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_one_or_two_talkers() {
        let mut focus = Focus::default();
        let mut after = |talkers: &[usize]| {
            let changes =
                talkers.iter().cycle().take(300).filter(|&&slot| focus.note(slot)).count();
            let mut turns = [focus.next(), focus.next()];
            turns.sort();
            (changes, turns)
        };
        assert_eq!(after(&[7]), (1, [Some(7); 2]));
        assert_eq!(after(&[7, 3]), (2, [Some(3), Some(7)]));
        assert_eq!(after(&[3]), (1, [Some(3); 2]));
        assert_eq!(after(&[1, 2, 3]), (1, [None; 2]));
    }
}
