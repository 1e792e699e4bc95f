//! `libmatchwire`: the `matchwire` crate behind a C interface.
//!
//! Each public item here becomes one of `include/matchwire.h`, with its comment, and has C's name.
//! `seats` decides which thread may use a job and stops panics; `session` holds all that a job's
//! handles name. The rest check arguments and call the Rust library.

#![allow(non_camel_case_types, reason = "the names are those of the header")]
#![allow(clippy::missing_safety_doc, reason = "the header opens with the one rule for pointers")]
#![allow(clippy::too_many_arguments, reason = "C has no methods to spread them over")]

mod arguments;
#[cfg(test)]
mod header;
mod seats;
mod session;

pub mod collectives;
pub mod error;
pub mod exchange;
pub mod handles;
pub mod job;
pub mod layouts;
pub mod maps;
pub mod messages;
pub mod notices;
pub mod one_sided;
pub mod reductions;
pub mod regions;
pub mod requests;
