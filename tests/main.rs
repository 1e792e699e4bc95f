//! The tests that can share a program, since linking each one as the command is linked takes long.

mod collectives;
mod command;
mod faults;
mod hosts;
mod library;
mod mpi;
mod mpi_faults;
mod mpi_suites;
mod one_sided;
mod support;
