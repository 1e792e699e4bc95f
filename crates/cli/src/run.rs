//! `matchwire run`

use std::env;
use std::ffi::OsString;
use std::num::NonZeroU32;
use std::process::ExitCode;

use matchwire_launch::Launch;

#[derive(clap::Args)]
pub struct Arguments {
    /// How many ranks to start
    #[arg(short = 'n', long, value_name = "N")]
    ranks: NonZeroU32,
    /// Give each rank a core of its own, if there are enough
    #[arg(long)]
    bind: bool,
    /// Let the other ranks go on when one fails
    #[arg(long)]
    keep_going: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub fn start(
    Arguments { ranks, bind, keep_going, command }: Arguments,
) -> anyhow::Result<ExitCode> {
    supervise(&Launch::new(&command[0], &command[1..], ranks).bind(bind).keep_going(keep_going))
}

/// Runs this very command line as a job, in which it finds itself launched.
pub fn relaunch(ranks: NonZeroU32) -> anyhow::Result<ExitCode> {
    supervise(&Launch::new(env::current_exe()?, env::args_os().skip(1), ranks).bind(true))
}

fn supervise(launch: &Launch) -> anyhow::Result<ExitCode> {
    let outcome = launch.run()?;
    for failure in outcome.failures() {
        eprintln!("matchwire: {failure}");
    }
    Ok(outcome.exit_code().into())
}
