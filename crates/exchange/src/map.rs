//! What a rank knows once the directory has answered.

use std::fmt;
use std::sync::Arc;

use crate::lanes::{Lanes, Lease};
use crate::positions::Positions;
use crate::wire::Address;
use crate::{Error, List, Result};

/// Which of this rank's values go to which ranks, and which come from them. It is cheap to clone.
///
/// A field on it has a value for each position of a list: all of the first level's, then all of the
/// second's, and so on.
#[derive(Clone)]
pub struct Map {
    routes: Arc<Routes>,
    levels: usize,
}

struct Routes {
    me: Address,
    lens: [usize; 2],
    by_list: [Vec<Route>; 2],
    lanes: Lanes,
}

/// The positions of one list that pair, in order, with positions of a partner's other list.
pub(crate) struct Route {
    pub partner: Address,
    pub positions: Positions,
}

impl Map {
    /// Each list's routes are in the order of the members.
    pub(crate) fn new(me: Address, lens: [usize; 2], by_list: [Vec<Route>; 2]) -> Self {
        Self { routes: Arc::new(Routes { me, lens, by_list, lanes: Lanes::default() }), levels: 1 }
    }

    /// The same map for fields of `levels` levels. It sends nothing, and takes no more memory.
    pub fn with_levels(&self, levels: usize) -> Result<Self> {
        let overflows = |&list: &List| self.level_len(list).checked_mul(levels).is_none();
        match [List::Held, List::Wanted].into_iter().find(overflows) {
            Some(list) => Err(Error::TooLarge(list)),
            None => Ok(Self { routes: Arc::clone(&self.routes), levels }),
        }
    }

    /// The number of levels, which is 1 at first.
    pub fn levels(&self) -> usize {
        self.levels
    }

    /// The values in a field: the list's length times the levels.
    pub fn field_len(&self, list: List) -> usize {
        self.level_len(list) * self.levels
    }

    pub(crate) fn level_len(&self, list: List) -> usize {
        self.routes.lens[list as usize]
    }

    pub(crate) fn routes(&self, list: List) -> &[Route] {
        &self.routes.by_list[list as usize]
    }

    pub(crate) fn me(&self) -> Address {
        self.routes.me
    }

    pub(crate) fn next_lane(&self) -> Result<Lease> {
        self.routes.lanes.lease()
    }
}

impl fmt::Debug for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([held, wanted], levels) = (self.routes.lens, self.levels);
        write!(f, "a map of {held} held and {wanted} wanted indices on {levels} levels")
    }
}
