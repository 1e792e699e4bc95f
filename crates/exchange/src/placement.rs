//! Where in memory the values of each message lie, as plans.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use datatype::{Field, Layout, LayoutError, Plan};

use crate::map::Route;
use crate::positions::{loops, part};
use crate::runs::{even_runs, gaps};
use crate::wire::Address;
use crate::{Error, List, Map, Result, host};

/// The offsets in memory of both lists' positions, compiled by one exchanger. It is cheap to clone.
#[derive(Clone)]
pub struct Transform {
    pub(crate) sides: Arc<[Side; 2]>,
    /// Its address stands for the exchanger.
    pub(crate) maker: Arc<()>,
}

/// The messages that one list's fields are packed into, or unpacked from.
pub(crate) struct Side {
    pub list: List,
    /// In the order of the members.
    pub legs: Vec<Leg>,
    /// The fewest elements in a field.
    needed: usize,
    is_transformed: bool,
}

/// One field's part of one message, or of the copy within this rank.
pub(crate) struct Leg {
    pub partner: Address,
    pub is_own: bool,
    /// What `plan` repeats to make up the levels.
    #[cfg_attr(not(feature = "cuda"), expect(dead_code))]
    pub level: Layout,
    pub layout: Layout,
    pub plan: Arc<Plan>,
    /// Its bytes when the side's legs are packed one after another, with the own one last.
    pub packed: Range<usize>,
    pub host: host::Schedules,
    #[cfg(feature = "cuda")]
    pub cuda: crate::cuda::Tables,
}

impl Leg {
    /// Where the message lies in a buffer for all of the side's, which carry so many fields each.
    #[inline]
    pub fn message(&self, fields: usize) -> Range<usize> {
        self.packed.start * fields..self.packed.end * fields
    }

    /// Where one field lies in that buffer.
    #[inline]
    pub fn field_start(&self, field: usize, fields: usize) -> usize {
        self.packed.start * fields + field * self.packed.len()
    }
}

impl Side {
    /// Without `offsets`, values lie in the order of their positions.
    pub fn new(map: &Map, list: List, element: usize, offsets: Option<&[usize]>) -> Result<Self> {
        let needed = match offsets {
            Some(offsets) => check_transform(map, list, offsets)?,
            None => map.field_len(list),
        };
        let too_large = || Error::TooLarge(list);
        let bytes = needed.checked_mul(element).and_then(|bytes| isize::try_from(bytes).ok());
        let bytes = bytes.ok_or_else(too_large)?;

        let leg = |route: &Route| -> std::result::Result<_, LayoutError> {
            let (level, levels) = match offsets {
                _ if map.levels() == 0 => (Layout::bytes(0), 1),
                Some(offsets) => (transformed(map, list, route, element, offsets)?, 1),
                None => (route.positions.layout(element)?, map.levels()),
            };
            let level = level.resized(0, bytes / levels as isize)?;
            let layout = Layout::contiguous(levels, &level)?;
            let plan = Arc::new(layout.compile());
            // Positions come from other ranks, and every copy relies on this.
            assert!(plan.span(1).is_some_and(|span| span.start >= 0 && span.end <= bytes));
            Ok(Leg {
                partner: route.partner,
                is_own: route.partner == map.me(),
                level,
                layout,
                plan,
                packed: 0..0,
                host: Default::default(),
                #[cfg(feature = "cuda")]
                cuda: Default::default(),
            })
        };
        // With no levels the messages are empty, and still go: a partner may have some.
        let is_needed = |route: &&Route| map.levels() > 0 || route.partner != map.me();
        let routes = map.routes(list).iter().filter(is_needed);
        let legs: std::result::Result<Vec<_>, _> = routes.map(leg).collect();
        let mut legs = legs.map_err(|_| too_large())?;
        let (own, others): (Vec<_>, Vec<_>) = legs.iter_mut().partition(|leg| leg.is_own);
        let mut end = 0_usize;
        for leg in others.into_iter().chain(own) {
            leg.packed = end..end.checked_add(leg.plan.size()).ok_or_else(too_large)?;
            end = leg.packed.end;
        }
        Ok(Self { list, legs, needed, is_transformed: offsets.is_some() })
    }

    #[inline]
    pub fn own(&self) -> Option<&Leg> {
        self.legs.iter().find(|leg| leg.is_own)
    }

    /// The legs that are messages, each with its place in `legs`.
    #[inline]
    pub fn others(&self) -> impl Iterator<Item = (usize, &Leg)> {
        self.legs.iter().enumerate().filter(|(_, leg)| !leg.is_own)
    }

    /// The length of a buffer for the messages, and for the own leg if it is asked for.
    #[inline]
    pub fn packed_len(&self, fields: usize, with_own: bool) -> Result<usize> {
        let legs = self.legs.iter().filter(|leg| with_own || !leg.is_own);
        let len = legs.map(|leg| leg.packed.end).max().unwrap_or(0).checked_mul(fields);
        len.filter(|&len| isize::try_from(len).is_ok()).ok_or(Error::TooLarge(self.list))
    }

    /// Checks a field of `bytes` bytes.
    #[inline]
    pub fn check(&self, bytes: usize, element: usize) -> Result<()> {
        let Self { list, needed, .. } = *self;
        if bytes >= needed * element {
            Ok(())
        } else if self.is_transformed {
            Err(Error::OffsetOutOfRange { list, offset: needed - 1, len: bytes / element })
        } else {
            Err(Error::TooShort { list, len: bytes / element, needed })
        }
    }
}

impl fmt::Debug for Transform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [held, wanted] = self.sides.each_ref().map(|side| side.needed);
        write!(f, "a transform for fields of {held} held and {wanted} wanted elements")
    }
}

/// Returns how many elements the offsets reach over.
fn check_transform(map: &Map, list: List, offsets: &[usize]) -> Result<usize> {
    let (len, needed) = (offsets.len(), map.field_len(list));
    if len != needed {
        return Err(Error::TransformLength { list, len, needed });
    }
    if list == List::Wanted {
        let mut sorted = offsets.to_vec();
        sorted.sort_unstable();
        if let Some(&[offset, _]) = sorted.array_windows().find(|[a, b]| a == b) {
            return Err(Error::RepeatedOffset(offset));
        }
    }
    Ok(offsets.iter().max().map_or(0, |most| most.saturating_add(1)))
}

/// The layout of all levels of a route, whose positions lie at `offsets`.
fn transformed(
    map: &Map,
    list: List,
    route: &Route,
    element: usize,
    offsets: &[usize],
) -> std::result::Result<Layout, LayoutError> {
    let mut slots = Vec::new();
    for level in offsets.chunks(map.level_len(list)) {
        route.positions.for_each(|position| slots.push(level[position as usize]));
    }
    let runs: Vec<_> = even_runs(&slots).collect();
    let mut parts: Vec<(usize, Field)> = Vec::new();
    for run in &runs {
        let (start, next) = (slots[run.start], slots[run.start + 1]);
        let axis = (run.len(), next.wrapping_sub(start).cast_signed());
        parts.push((run.start, loops(element, start, &[axis])?));
    }
    for gap in gaps(runs.into_iter(), slots.len()) {
        // A table's slots have 32 bits, so a field with more has one for each upper half.
        for near in slots[gap.clone()].chunk_by(|a, b| a >> 32 == b >> 32) {
            let low: Vec<_> = near.iter().map(|&slot| slot as u32).collect();
            let base = (near[0] >> 32 << 32) * element;
            parts.push((gap.start, part(base as isize, Layout::scattered(element, &low)?)));
        }
    }
    parts.sort_by_key(|(at, _)| *at);
    Layout::structure(parts.into_iter().map(|(_, part)| part))
}
