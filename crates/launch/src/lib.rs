//! Starts the ranks of a Matchwire job on this host, and introduces ranks however they started.
//!
//! [`Launch`] runs a program as N ranks and gives their [`Outcome`]. Each rank calls
//! [`from_environment`] for a [`Bootstrap`], through which the ranks swap addresses before they
//! have a transport. That call also works under `mpirun`, `srun` and `torchrun`. A program that
//! knows better how it was started has [`from_rendezvous`], [`from_mpi`] and [`from_allgather`].
//!
//! ```
//! use std::time::Duration;
//!
//! let mut job = matchwire_launch::from_environment(Duration::from_secs(60))?;
//! let addresses = job.allgather(b"my address")?;
//! assert_eq!(addresses[job.rank() as usize], b"my address");
//! # Ok::<(), matchwire_launch::BootstrapError>(())
//! ```

mod blocks;
mod bootstrap;
mod client;
mod environment;
mod error;
#[cfg(test)]
mod fuzz;
mod guardian;
mod hub;
mod launch;
mod lines;
mod local;
mod mpi;
mod output;
mod pmix;
mod ranks;
mod round;
mod signals;
mod supervisor;
mod tcp;
mod terminal;
mod variables;
mod wait;
mod wire;

pub use blocks::from_allgather;
pub use bootstrap::{Bootstrap, MAX_CONTRIBUTION};
pub use environment::{from_environment, is_launched};
pub use error::BootstrapError;
pub use launch::{Failure, Launch, LaunchError, Outcome};
pub use mpi::from_mpi;
pub use pmix::Store as PmixStore;
pub use tcp::{Secret, from_rendezvous};
pub use variables::VARIABLES;
