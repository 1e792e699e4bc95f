//! The conformance suite: checks any [`Mtl`](mtl_core::Mtl) against its contract, through the
//! trait alone.
//!
//! Every rank of a job calls [`run`] with the same [`Options`] and a way to open an endpoint, and
//! gets the same [`Report`]. Each case has a fresh endpoint and a watchdog, and names the sentence
//! of the contract that it checks. `crates/example-link` has a whole program.
//!
//! ```
//! use std::time::Duration;
//!
//! use matchwire_conformance::{Options, Setup, run};
//! use mtl_core::{Engine, EngineConfig};
//! use mtl_shm::{ShmConfig, ShmLink};
//!
//! let mut bootstrap = matchwire_launch::from_environment(Duration::from_secs(60))?;
//! let open = |Setup { ranks, unexpected_budget, .. }| {
//!     let link = ShmLink::open(ShmConfig::default())?;
//!     Ok(Engine::new(link, EngineConfig { unexpected_budget, expected_peers: ranks }))
//! };
//! let options = Options { filter: Some("cancel".into()), ..Options::default() };
//! assert!(run(&mut *bootstrap, open, &options)?.success());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`soak()`] keeps one endpoint under seeded traffic for as long as is asked.
//!
//! The suite needs the process to itself: cases measure its memory, fork it and take `SIGALRM`.
//! A case fails by panicking, so where panics abort, the first failure ends the job.

mod cases;
mod endpoint;
mod letter;
mod meeting;
mod memory;
mod os;
mod report;
mod soak;
mod suite;
mod watchdog;

pub use report::{Failure, Report};
pub use soak::{Soak, Soaked, soak};
pub use suite::{Error, Options, Setup, run};
