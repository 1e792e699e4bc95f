//! The size and bounds of a layout. Every check for overflow is made here.

/// A lower and an upper bound, whose difference fits an `isize`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Interval {
    pub lower: isize,
    pub upper: isize,
}

impl Interval {
    pub fn new(lower: isize, upper: isize) -> Option<Self> {
        upper.checked_sub(lower).map(|_| Self { lower, upper })
    }

    /// The hull of `count` copies, `stride` apart, the first moved by `offset`. `count` is not 0.
    fn repeated(self, offset: isize, count: usize, stride: isize) -> Option<Self> {
        let reach = isize::try_from((count - 1) as i128 * stride as i128).ok()?;
        Self::new(
            self.lower.checked_add(offset)?.checked_add(reach.min(0))?,
            self.upper.checked_add(offset)?.checked_add(reach.max(0))?,
        )
    }
}

/// What is known of a layout without looking at its blocks. Methods give `None` on overflow.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Bounds {
    /// Packed bytes, at most `isize::MAX`.
    pub size: usize,
    /// From the lowest byte to just past the highest, if there are any.
    pub data: Option<Interval>,
    /// MPI's bound markers: set by a resize, inherited by outer layouts, and preferred to `data`.
    pub markers: Option<Interval>,
}

impl Bounds {
    pub fn bytes(size: usize) -> Option<Self> {
        let data = Interval::new(0, size.try_into().ok()?)?;
        Some(Self { size, data: (size > 0).then_some(data), markers: None })
    }

    pub fn lower_bound(&self) -> isize {
        self.markers.or(self.data).map_or(0, |bounds| bounds.lower)
    }

    pub fn extent(&self) -> isize {
        self.markers.or(self.data).map_or(0, |bounds| bounds.upper - bounds.lower)
    }

    /// The bounds of `count` copies, `stride` apart, the first moved by `offset`.
    pub fn repeated(&self, offset: isize, count: usize, stride: isize) -> Option<Self> {
        if count == 0 {
            return Some(Self::default());
        }
        let repeated = |interval: Option<Interval>| match interval {
            Some(interval) => interval.repeated(offset, count, stride).map(Some),
            None => Some(None),
        };
        Some(Self {
            size: within_limit(self.size.checked_mul(count)?)?,
            data: repeated(self.data)?,
            markers: repeated(self.markers)?,
        })
    }

    pub fn followed_by(&self, next: &Self) -> Option<Self> {
        let hull = |a: Option<Interval>, b: Option<Interval>| match (a, b) {
            (Some(a), Some(b)) => {
                Interval::new(a.lower.min(b.lower), a.upper.max(b.upper)).map(Some)
            }
            _ => Some(a.or(b)),
        };
        Some(Self {
            size: within_limit(self.size + next.size)?,
            data: hull(self.data, next.data)?,
            markers: hull(self.markers, next.markers)?,
        })
    }
}

fn within_limit(size: usize) -> Option<usize> {
    isize::try_from(size).is_ok().then_some(size)
}
