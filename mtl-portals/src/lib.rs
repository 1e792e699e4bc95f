//! Matchwire's transport on Portals 4, where the network interface does the matching.
//!
//! [`Endpoint`] is an [`Mtl`](mtl_core::Mtl) over any [`Interface`], the few Portals calls that it
//! needs. With the feature `portals`, `Native` makes them on the installed library, and
//! `Endpoint::open` puts the two together. The tests run the same protocol on a model.

mod config;
mod endpoint;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
pub mod interface;
mod memory;
#[cfg(feature = "portals")]
mod native;
pub mod remote;
mod wire;

pub use config::PortalsConfig;
pub use endpoint::Endpoint;
pub use interface::Interface;
#[cfg(feature = "portals")]
pub use native::Native;
