//! The `matchwire` command.

mod bench;
mod conformance;
mod info;
mod mpirun;
mod plugin;
mod run;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use matchwire::Settings;

/// Tag-matching transport for parallel programs.
#[derive(Parser)]
#[command(name = "matchwire", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start the ranks of a Matchwire program on this host
    Run(run::Arguments),
    /// Run Open MPI's mpirun with Matchwire as its transport
    #[command(disable_help_flag = true)]
    Mpirun {
        /// Passed on to mpirun
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Time messages between two ranks, on the native API
    Bench(bench::Arguments),
    /// Check the transport against its contract
    Conformance(conformance::Arguments),
    /// Show the back ends, Open MPI and every setting
    Info,
    /// Write the Open MPI components into a folder, for a plain mpirun to load
    Components {
        /// It is made if it is missing
        folder: PathBuf,
    },
}

fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    // Here, so that a bad setting is reported once and not by every rank.
    let settings = Settings::from_env();
    match command {
        Command::Info => info::print(settings),
        Command::Components { folder } => plugin::write_to(&folder).map(|()| ExitCode::SUCCESS),
        Command::Run(arguments) => settings.map(|_| run::start(arguments))?,
        Command::Mpirun { arguments } => settings.map(|_| mpirun::exec(arguments))?,
        Command::Bench(arguments) => bench::run(&arguments, &settings?),
        Command::Conformance(arguments) => conformance::run(&arguments, &settings?),
    }
}

fn main() -> ExitCode {
    dispatch(Cli::parse().command).unwrap_or_else(|error| {
        let reader_left = error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        if !reader_left {
            eprintln!("matchwire: {error:#}");
        }
        ExitCode::FAILURE
    })
}
