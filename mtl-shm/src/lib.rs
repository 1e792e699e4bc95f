//! Matchwire's link between the processes of one host.
//!
//! [`ShmLink`] is a [`Link`](mtl_core::Link): give it to an [`Engine`](mtl_core::Engine).
//!
//! On its first send to a peer, a process makes a ring in anonymous shared memory and hands it
//! over through a local socket. From then on no message makes a system call. Nothing is kept in
//! a file system, no process reads another's private memory, and no descriptor is held per peer.

mod address;
mod bell;
mod cpu;
mod door;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod lanes;
mod link;
mod ring;
mod segment;
mod shuttles;

pub use link::{ShmConfig, ShmLink};
