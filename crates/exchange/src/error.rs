//! What building a map, or an exchange, can end with.

use std::fmt;

use mtl_core::Peer;

use crate::wire::Lane;
use crate::{MAX_INDICES, Strided};

/// A result whose error is an exchange's.
pub type Result<T> = std::result::Result<T, Error>;

/// One of a rank's two lists of indices, and the fields that follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum List {
    /// What it holds.
    Held,
    /// What it wants.
    Wanted,
}

impl fmt::Display for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Held { "held" } else { "wanted" })
    }
}

/// Why a map was not built, or an exchange did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A request of this rank failed.
    #[error(transparent)]
    Transport(#[from] mtl_core::Error),
    /// An index is wanted and not held. A rank that wants such an index is told of its own.
    #[error("no rank holds index {index}, which {wanted_by} wants")]
    Unheld {
        /// The global index.
        index: u64,
        /// A rank that wants it.
        wanted_by: Peer,
    },
    /// A strided range passes an end of the 64-bit numbers.
    #[error(
        "{} {list} indices from {} in steps of {} do not all fit in 64 bits",
        range.count, range.start, range.stride
    )]
    RangeOverflows {
        /// The list that it is in.
        list: List,
        /// The range.
        range: Strided,
    },
    /// A list is too long.
    #[error("the {0} list has more than {MAX_INDICES} indices: use levels, or more ranks")]
    TooManyIndices(List),
    /// An endpoint has used up the numbers of its maps.
    #[error("this rank has made {} maps, and can make no more", u32::MAX)]
    TooManyMaps,
    /// A new exchanger's messages could not be told from those of an old one that is still alive.
    #[error(
        "an exchanger has outlived {} later ones, so its map can make no more: build the map again",
        Lane::FOR_EXCHANGERS - 1
    )]
    TooManyExchangers,
    /// Another rank's lists were wrong, and it has the error that says how.
    #[error("{0} gave wrong indices for a map")]
    Refused(Peer),
    /// The cards that were gathered lack this rank's.
    #[error("the cards of a map do not include this rank's")]
    NotAMember,
    /// Another rank has died or failed.
    #[error("{0} died or failed in an exchange")]
    MemberFailed(Peer),
    /// A message is not of the exchange that this rank has begun.
    #[error(
        "{0} disagrees with this rank on an exchange: the element's size, the levels, the number \
         of fields or the direction differs"
    )]
    Disagreement(Peer),
    /// What a member has said while a map was built makes no sense.
    #[error("{0} sent something that is not part of a map")]
    Malformed(Peer),
    /// A field, or an offset in it, is more than memory could hold.
    #[error("the {0} fields of an exchange, or an offset in them, are too large for memory")]
    TooLarge(List),
    /// The elements have no bytes.
    #[error("the elements of an exchange must have at least one byte")]
    EmptyElement,
    /// A field is shorter than its list.
    #[error("a field of {len} elements is too short for {needed} {list} values")]
    TooShort {
        /// The list that the field follows.
        list: List,
        /// The field's length in elements.
        len: usize,
        /// The list's length times the levels.
        needed: usize,
    },
    /// A transform has an offset past the end of a field.
    #[error("offset {offset} of the {list} transform is outside a field of {len} elements")]
    OffsetOutOfRange {
        /// The list that the field follows.
        list: List,
        /// The transform's greatest offset.
        offset: usize,
        /// The field's length in elements.
        len: usize,
    },
    /// A transform does not have one offset for each position and level.
    #[error("the {list} transform has {len} offsets, and must have {needed}")]
    TransformLength {
        /// The list that it is for.
        list: List,
        /// Its length.
        len: usize,
        /// The list's length times the levels.
        needed: usize,
    },
    /// Two wanted values would be stored in one place.
    #[error("the wanted transform has offset {0} twice")]
    RepeatedOffset(usize),
    /// A transform was given to another exchanger than the one that made it.
    #[error("the transform was made by another exchanger")]
    ForeignTransform,
    /// There are not as many outputs as inputs.
    #[error("an exchange of {inputs} input fields has {outputs} output fields")]
    FieldCount {
        /// The number of inputs.
        inputs: usize,
        /// The number of outputs.
        outputs: usize,
    },
    /// The operation cannot take the type.
    #[error(transparent)]
    Unsupported(#[from] datatype::reduce::Unsupported),
    /// A reduction is for elements of another size.
    #[error("a reduction on {reducer} bytes cannot take elements of {element}")]
    ReducerSize {
        /// The size of the reduction's operands.
        reducer: usize,
        /// The size of the exchanger's elements.
        element: usize,
    },
    /// An exchange was begun before the exchanger's last one had ended.
    #[error("the exchanger's last exchange is still in flight")]
    InFlight,
    /// There is no usable GPU, or a call on it failed.
    #[error("CUDA: {0}")]
    Cuda(String),
}
