//! Redistributes fields between decompositions, over any [`Mtl`](mtl_core::Mtl).
//!
//! Programs use the `matchwire` crate. This one is for runtimes that drive an endpoint themselves,
//! and for bindings: an element is a size, and a field is a pointer.
//!
//! Each member makes a [`Draft`] of the indices that it holds and wants. Once the drafts' [`Card`]s
//! have been gathered, by any allgather, a [`Setup`] builds the [`Map`]. An [`Exchanger`] then moves
//! fields along it. Nothing here waits for a peer: the owner drives the endpoint, hands
//! [`Exchanges`] the completions that [`Service::Exchange`](mtl_core::Service) claims, and polls.
//!
//! ```
//! use std::task::Poll;
//! use matchwire_exchange::{Card, Draft, Exchanges, Map, Result};
//! use mtl_core::{Mtl, Progress, Service};
//!
//! fn map(
//!     all: &mut Exchanges,
//!     mtl: &mut impl Mtl,
//!     allgather: impl FnOnce(Card) -> Vec<Card>,
//! ) -> Result<Map> {
//!     let draft = Draft::new(all, (&[7, 3]).into(), (&[3, 3, 9]).into());
//!     let cards = allgather(draft.card());
//!     let mut setup = draft.start(&cards)?;
//!     loop {
//!         // SAFETY: `mtl` is the only endpoint that `all` is given, and is dropped first.
//!         if let Poll::Ready(map) = unsafe { setup.poll(all, mtl) } {
//!             return map;
//!         }
//!         if let Progress::Completed(completion) = mtl.progress()
//!             && let Some(own) = Service::Exchange.claim(completion.token)
//!         {
//!             all.complete(own, completion.result);
//!         }
//!     }
//! }
//! ```

#[cfg(feature = "cuda")]
pub mod cuda;
mod error;
mod exchanger;
mod exchanges;
mod host;
mod indices;
mod lanes;
mod map;
mod placement;
mod positions;
mod runs;
mod setup;
mod stage;
mod wire;

pub use error::{Error, List, Result};
pub use exchanger::{Call, Device, Exchanger};
pub use exchanges::Exchanges;
pub use indices::{Indices, MAX_INDICES, Strided};
pub use map::Map;
pub use placement::Transform;
pub use setup::{Card, Draft, Setup};
