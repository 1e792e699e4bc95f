//! Open MPI 4.1: its structures, its symbols and its quirks.

mod abi;
pub mod cm;
mod datatypes;
#[cfg(test)]
mod headers;
mod library;
mod modex;
mod modules;
mod objects;
mod requests;

pub use abi::*;
pub use datatypes::Memory;
pub use library::{
    load, my_place, progress, register_progress, unregister_progress, yields_when_idle,
};
pub use modex::{fetch, publish};
pub use modules::{MtlModule, PmlModule};
pub use objects::{send_mode, world};
pub use requests::{allocate_attached, free_attached, null_request};
