//! Open MPI's structures, symbols and quirks. `v4_1` and `v5_0` hold what differs between the series.

mod abi;
pub mod cm;
mod communicators;
mod datatypes;
#[cfg(test)]
mod headers;
mod identity;
mod library;
mod modules;
mod objects;
mod plans;
mod reductions;
mod requests;
mod series;
mod v4_1;
mod v5_0;

pub use abi::*;
pub use communicators::world;
pub use datatypes::Memory;
pub use library::{
    allows_threads, load, my_place, progress, register_progress, series, unregister_progress,
    yields_when_idle,
};
pub use modules::*;
pub use objects::send_mode;
pub use reductions::Reductions;
pub use requests::{allocate_attached, free_attached, null_request, waits};
pub use series::PmlLayout;
