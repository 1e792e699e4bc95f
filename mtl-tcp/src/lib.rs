//! Matchwire's link over TCP, for clusters and clouds with no RDMA.
//!
//! [`TcpLink`] is a [`Link`](mtl_core::Link): give it to an [`Engine`](mtl_core::Engine).
//! [`TcpConfig`] holds its settings, and [`survey`] says which addresses it would use.
//!
//! Two peers share one connection, which is made on first use and carries no frame until both
//! have proved that they belong to the job. There is no thread: all work is done inside calls.

mod address;
mod config;
mod connect;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod interfaces;
mod link;
mod os;
mod private_fd;
mod socket;
mod stream;

pub use config::{BadSetting, InterfaceList, PortRange, TcpConfig};
pub use interfaces::{Survey, survey};
pub use link::TcpLink;

/// Covers the address, the handshake and the framing. Links of different versions refuse each other.
const VERSION: u16 = 1;

/// The cause of a loss, when the peer's kernel says that nobody is there.
const ENDED: &str = "it has ended or left the job";

/// The same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
