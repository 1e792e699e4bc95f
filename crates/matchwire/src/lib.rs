//! Tagged messages between the processes of a parallel job, in safe Rust.
//!
//! [`join`] gives a [`Job`], whose [`Channel`]s send and receive. [`Channel::scope`] keeps several
//! messages in flight, and [`Job::share`] lets threads use one job.
//!
//! ```
#![doc = include_str!("../examples/ring.rs")]
//! ```
//!
//! A runtime that has its own loop takes an [`Endpoint`] instead, and drives it through
//! [`Mtl`](mtl_core::Mtl).

mod alarm;
mod backend;
mod backoff;
mod buffer;
mod channel;
pub mod collectives;
mod endpoint;
mod error;
pub mod exchange;
mod job;
pub mod one_sided;
mod open;
pub mod raw;
mod report;
mod requests;
mod router;
mod scope;
pub mod settings;
mod sharing;

pub use backend::Backend;
pub use backoff::Backoff;
pub use buffer::{Incoming, LaidOut, Outgoing};
pub use channel::{ANY_SOURCE, ANY_TAG, Channel, Envelope};
pub use datatype;
pub use endpoint::Endpoint;
pub use error::{Error, Result};
pub use job::{Job, join};
pub use mtl_core::{self, Context, Rank, SendMode, Tag};
pub use open::{JobShape, join_endpoint, open_endpoint};
pub use report::report_traffic;
pub use scope::{Receiving, Scope, Sending};
pub use settings::Settings;
pub use sharing::{Local, Shared, Sharing};

/// The ways in which ranks find each other, for [`Job::join_with`] and [`join_endpoint`].
pub mod start {
    pub use matchwire_launch::{
        Bootstrap, BootstrapError, Secret, from_allgather, from_environment, from_mpi,
        from_rendezvous,
    };
}

/// Runs the examples in the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../README.md")]
    struct Readme;
    #[doc = include_str!("../../../docs/embedding.md")]
    struct Embedding;
    #[doc = include_str!("../../../docs/one-sided.md")]
    struct OneSided;
    #[doc = include_str!("../../../docs/collectives.md")]
    struct Collectives;
    #[cfg(feature = "cuda")]
    #[doc = include_str!("../../../docs/exchange.md")]
    struct Exchange;
}
