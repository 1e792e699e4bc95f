//! Puts, gets and atomics with completion, on any [`Mtl`](mtl_core::Mtl).
//!
//! Programs use this through the `matchwire` crate. A runtime that drives an endpoint itself keeps
//! an [`Rma`] beside it. Memory is named by a [`Descriptor`], and an operation's ends are reported
//! as [`Completion`]s.
//!
//! An operation takes the first way that is open to it: loads and stores on memory that its owner
//! has [allocated](Rma::allocate), the network card, or messages that the owner acts on.

mod beacon;
mod descriptor;
mod error;
mod id;
mod in_order;
mod memory;
mod queue;
mod rma;
mod scatter;
mod shared;
mod wire;

pub use descriptor::{Descriptor, Place};
pub use error::{Error, Result};
pub use id::{Id, Ids};
pub use queue::{Completion, Filter, Folded, Side};
pub use rma::{Advert, Issued, Operation, Part, RegionId, Rma, Source};
pub use scatter::Scatter;
