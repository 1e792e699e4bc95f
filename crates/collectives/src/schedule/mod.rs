//! A collective as the steps that one member takes.
//!
//! A schedule has a roll call and a body. The roll call is recursive doubling whatever the call,
//! so members that disagree still meet in it, and all of them find out. The body is run once for
//! each segment of a long vector, so its size and its scratch memory do not grow with the count.

mod builder;
mod doubling;
mod ring;
mod tree;

use std::ops::Range;

use mtl_core::Peer;

use self::builder::Builder;
use self::tree::Tree;
use crate::call::Shape;
use crate::group::{Member, Roster};
use crate::{Algorithm, Buffers, Error, Kind, Result, wire};

/// So many segments are in flight at once: one travels while another is combined.
pub const TRACKS: usize = 2;

/// Up to so many bytes, the number of rounds matters more than the bytes moved.
const SHORT: usize = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    Input,
    Output,
    Scratch,
}

/// Bytes of a buffer, counted from the start of the segment or of the track's scratch memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub area: Area,
    pub offset: usize,
    pub len: usize,
}

impl Span {
    const EMPTY: Self = Self::new(Area::Scratch, 0);

    const fn new(area: Area, len: usize) -> Self {
        Self { area, offset: 0, len }
    }

    fn part(self, bytes: Range<usize>) -> Self {
        assert!(bytes.start <= bytes.end && bytes.end <= self.len);
        Self { offset: self.offset + bytes.start, len: bytes.len(), ..self }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub peer: Peer,
    pub position: u32,
    /// In its place in the match bits.
    pub context: u64,
    pub span: Span,
}

impl Transfer {
    fn new(roster: &Roster, position: usize, span: Span) -> Self {
        let Member { peer, context } = roster.members[position];
        Self { peer, position: position as u32, context: wire::context(context), span }
    }
}

#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum Step {
    Send(Transfer),
    Receive(Transfer),
    /// Waits for every send and receive so far. Each part of a schedule ends with none pending.
    Wait,
    Combine {
        left: Span,
        right: Span,
        out: Span,
        count: usize,
    },
    Copy {
        from: Span,
        to: Span,
    },
}

#[derive(Debug, Default)]
pub struct Schedule {
    /// The roll call, the body of a whole segment, and the body of a shorter last one.
    pub steps: Vec<Step>,
    pub roll_call: Range<usize>,
    whole: Range<usize>,
    last: Range<usize>,
    withdrawal: Option<Range<usize>>,
    pub segments: usize,
    /// The bytes from one segment to the next.
    pub stride: usize,
    /// The bytes of scratch memory for each track.
    pub scratch: usize,
    pub signature: u32,
    input_len: Option<usize>,
    output_len: Option<usize>,
}

impl Schedule {
    pub fn new(roster: &Roster, shape: Shape) -> Result<Self> {
        let Shape { kind, count, element, in_place, .. } = shape;
        let size = roster.members.len();
        let root = match kind {
            Kind::Broadcast { root } | Kind::Reduce { root } | Kind::Gather { root } => root,
            _ => 0,
        };
        if root as usize >= size {
            return Err(mtl_core::Error::out_of_range("root", root, size as u32).into());
        }
        let blocks = if matches!(kind, Kind::Gather { .. } | Kind::Allgather) { size } else { 1 };
        let total = count.checked_mul(element).and_then(|bytes| bytes.checked_mul(blocks));
        let total = total.filter(|&total| isize::try_from(total).is_ok());
        let total = total.ok_or(Error::TooLong(count))?;
        let bytes = total / blocks;

        let has_result = !matches!(kind, Kind::Reduce { .. } | Kind::Gather { .. })
            || root as usize == roster.position;
        let has_input = !in_place && !matches!(kind, Kind::Broadcast { .. });
        let algorithm = choose(shape, bytes, size, roster.options.chunk);
        let stride = segment_len(shape, algorithm, size, roster.options.chunk).min(bytes);
        let mut segments = bytes.div_ceil(stride.max(1)).max(1);

        let mut builder = Builder::new(roster, shape, root as usize);
        let mut body = |len| builder.part(|builder| body(builder, algorithm, len, bytes));
        let whole = body(stride);
        let rest = bytes - (segments - 1) * stride;
        let last = if rest == stride { whole.clone() } else { body(rest) };
        let is_roll_call = segments == 1
            && algorithm == Algorithm::Doubling
            && matches!(kind, Kind::Barrier | Kind::Allreduce | Kind::Allgather);
        let roll_call = if is_roll_call {
            segments = 0;
            whole.clone()
        } else {
            builder.part(doubling::roll_call)
        };
        Ok(Self {
            steps: builder.steps,
            scratch: builder.scratch_needed,
            roll_call,
            whole,
            last,
            withdrawal: None,
            segments,
            stride,
            signature: roster.signature(Shape { in_place: false, ..shape }),
            input_len: has_input.then_some(bytes),
            output_len: if has_result { Some(total) } else { in_place.then_some(bytes) },
        })
    }

    /// The schedule of a member that has only bad news to give.
    pub fn roll_call_only(roster: &Roster, shape: Shape) -> Self {
        let mut builder = Builder::new(roster, shape, 0);
        let roll_call = builder.part(doubling::roll_call);
        Self { steps: builder.steps, roll_call, ..Self::default() }
    }

    /// The steps of a member that has failed the roll call: it tells every other member, and may
    /// wait to be told the same by each. They are added only when they are needed.
    pub fn withdraw(&mut self, roster: &Roster, waits_for_all: bool) -> Range<usize> {
        let start = self.withdrawal.as_ref().map_or(self.steps.len(), |steps| steps.start);
        let others = (0..roster.members.len()).filter(|&position| position != roster.position);
        let others = others.map(|position| Transfer::new(roster, position, Span::EMPTY));
        self.steps.truncate(start);
        self.steps.extend(others.clone().map(Step::Send));
        self.steps.extend(others.filter(|_| waits_for_all).map(Step::Receive));
        self.steps.push(Step::Wait);
        self.withdrawal.insert(start..self.steps.len()).clone()
    }

    pub fn is_withdrawal(&self, step: usize) -> bool {
        self.withdrawal.as_ref().is_some_and(|steps| steps.contains(&step))
    }

    #[inline]
    pub fn body(&self, segment: usize) -> Range<usize> {
        if segment + 1 == self.segments { self.last.clone() } else { self.whole.clone() }
    }

    #[inline]
    pub fn scratch_len(&self) -> usize {
        self.scratch * self.segments.clamp(1, TRACKS)
    }

    /// The executor relies on this: every span is inside buffers that pass.
    #[inline]
    pub fn check(&self, buffers: &Buffers) -> Result<()> {
        let check = |buffer, len, needed| match needed {
            Some(needed) if needed != len => Err(Error::WrongLength { buffer, len, needed }),
            _ => Ok(()),
        };
        check("input", buffers.input.len(), self.input_len)?;
        check("output", buffers.output.len(), self.output_len)
    }
}

/// Resolves [`Algorithm::Auto`], from what all members have in common.
fn choose(shape: Shape, bytes: usize, size: usize, chunk: usize) -> Algorithm {
    // A ring takes a round for each member, which pays once each round carries enough.
    let fills_a_ring = bytes / size >= chunk / 2;
    match (shape.algorithm, shape.kind) {
        (Algorithm::Auto, Kind::Barrier | Kind::Allreduce) if bytes <= SHORT => Algorithm::Doubling,
        (Algorithm::Auto, Kind::Allreduce) => {
            // Halving leaves the members past a power of two idle.
            let suits_ring = fills_a_ring && shape.is_commutative && !size.is_power_of_two();
            if suits_ring { Algorithm::Ring } else { Algorithm::Halving }
        }
        (Algorithm::Auto, Kind::Allgather) if bytes <= SHORT => Algorithm::Doubling,
        (Algorithm::Auto, Kind::Allgather) => Algorithm::Ring,
        (Algorithm::Auto, Kind::Gather { .. }) if bytes > SHORT => Algorithm::Direct,
        (Algorithm::Auto, _) if fills_a_ring => Algorithm::Ring,
        (Algorithm::Auto, _) => Algorithm::Tree,
        (Algorithm::Halving, Kind::Allgather) => Algorithm::Doubling,
        (chosen, _) => chosen,
    }
}

/// The most bytes of each member's vector in one segment: whole elements, and at least one.
fn segment_len(shape: Shape, algorithm: Algorithm, size: usize, chunk: usize) -> usize {
    let bytes = match (shape.kind, algorithm) {
        // These go from buffer to buffer, and the transport pipelines each message.
        (Kind::Allgather, _) | (Kind::Gather { .. }, Algorithm::Direct) => usize::MAX,
        (Kind::Gather { .. }, _) => chunk / size,
        (Kind::Allreduce, Algorithm::Halving) => chunk.saturating_mul(2),
        (Kind::Allreduce, Algorithm::Ring) if shape.is_commutative => chunk.saturating_mul(size),
        _ => chunk,
    };
    let element = shape.element.max(1);
    (bytes / element).max(1) * element
}

/// Writes the steps for `len` bytes of vectors that have `bytes` in all.
fn body(builder: &mut Builder<'_>, algorithm: Algorithm, len: usize, bytes: usize) {
    let Shape { kind, in_place, is_commutative, .. } = builder.shape;
    let output = Span::new(Area::Output, len);
    let input = if in_place { output } else { Span::new(Area::Input, len) };
    let tree = Tree::new(algorithm, builder.size, builder.root, builder.me);
    match (kind, algorithm) {
        (Kind::Broadcast { .. }, _) => tree.broadcast(builder, output),
        (Kind::Reduce { .. }, _) => tree.reduce(builder, input, tree.is_root().then_some(output)),
        (Kind::Gather { .. }, _) => tree.gather(builder, input, bytes),
        (Kind::Scan, Algorithm::Ring) => ring::scan(builder, input, output),
        (Kind::Scan, _) => doubling::scan(builder, input, output),
        (Kind::Allgather, _) => {
            let all = Span::new(Area::Output, len * builder.size);
            let blocks = |members: Range<usize>| all.part(members.start * len..members.end * len);
            if !in_place {
                builder.copy(input, blocks(builder.me..builder.me + 1));
            }
            match algorithm {
                Algorithm::Ring => ring::allgather(builder, blocks),
                Algorithm::Doubling => doubling::allgather(builder, blocks),
                _ => tree.allgather(builder, blocks),
            }
        }
        (_, Algorithm::Doubling) => doubling::allreduce(builder, input, output),
        (_, Algorithm::Halving) => doubling::allreduce_by_halving(builder, input, output),
        (_, Algorithm::Ring) if is_commutative => ring::allreduce(builder, input, output),
        _ => {
            tree.reduce(builder, input, Some(output));
            tree.broadcast(builder, output);
        }
    }
}
