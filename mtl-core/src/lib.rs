//! Matchwire's transport: the contract, and the protocols that turn a byte mover into it.
//!
//! Programs use the `matchwire` crate. This one is for runtimes that drive a transport from their
//! own loop, and for authors of back ends.
//!
//! - [`Mtl`] is a tag-matching transport. Its doc comments are the contract.
//! - [`Link`] moves frames and knows nothing of tags. [`Engine`] makes an [`Mtl`] of any link.
//!
//! The crate makes no system call and reads no clock, so a test can run it deterministically.

mod access;
mod bits;
mod buffer;
mod completions;
mod engine;
mod error;
mod fields;
mod link;
mod matcher;
mod mtl;
mod outstanding;
mod pace;
mod rest;
mod service;
mod table;
mod wire;

pub use access::{Access, Atomic, AtomicOp, Reach, Window};
pub use bits::{MatchBits, Pattern, Peer};
pub use buffer::{Piece, RecvBuf, SendBuf};
pub use engine::{Engine, EngineConfig};
pub use error::{Error, Result};
pub use fields::{BitLayout, Context, Rank, Tag};
pub use link::{Event, Link, MAX_HEADER_WORDS, Region, Remote};
pub use mtl::{
    Cancel, Completion, Message, Mtl, Progress, RequestId, SendMode, Started, Status, Token,
    Traffic,
};
pub use outstanding::{Outstanding, PendingSend};
pub use pace::Pace;
pub use rest::Rest;
pub use service::Service;

/// The engine's bookkeeping, for back ends that implement [`Mtl`] themselves.
pub mod parts {
    pub use crate::completions::Completions;
    pub use crate::matcher::{PostedQueue, UnexpectedQueue};
    pub use crate::rest::Patience;
    pub use crate::table::Table;
}
