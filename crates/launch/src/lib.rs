//! Starts the ranks of a Matchwire job on this host and introduces them to each other.
//!
//! [`Launch`] runs a program as N ranks and gives their [`Outcome`]. Each rank calls
//! [`from_environment`] for a [`Bootstrap`], through which the ranks swap addresses before they
//! have a transport.
//!
//! ```
//! use std::time::Duration;
//!
//! let mut job = matchwire_launch::from_environment(Duration::from_secs(60))?;
//! let addresses = job.allgather(b"my address")?;
//! assert_eq!(addresses[job.rank() as usize], b"my address");
//! # Ok::<(), matchwire_launch::BootstrapError>(())
//! ```

mod bootstrap;
mod client;
mod launch;
mod lines;
mod output;
mod ranks;
mod rendezvous;
mod signals;
mod supervisor;
mod terminal;
mod wait;
mod wire;

pub use bootstrap::{Bootstrap, BootstrapError, MAX_CONTRIBUTION};
pub use client::{VARIABLES, from_environment, is_launched};
pub use launch::{Failure, Launch, LaunchError, Outcome};
