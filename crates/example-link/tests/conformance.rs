//! Runs the conformance suite on four ranks: `cargo test --test conformance -- [--full] [FILTER]`.

use std::env;
use std::error::Error;
use std::num::NonZeroU32;
use std::process::ExitCode;
use std::time::Duration;

use example_link::DatagramLink;
use matchwire_conformance::{Options, Setup};
use matchwire_launch::Launch;
use mtl_core::{Engine, EngineConfig, Mtl};

const RANKS: NonZeroU32 = NonZeroU32::new(4).unwrap();

fn open(Setup { ranks, unexpected_budget, .. }: Setup) -> Result<impl Mtl, Box<dyn Error>> {
    Ok(Engine::new(
        DatagramLink::open()?,
        EngineConfig { unexpected_budget, expected_peers: ranks },
    ))
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    if !matchwire_launch::is_launched() {
        let outcome = Launch::new(env::current_exe()?, env::args_os().skip(1), RANKS).run()?;
        return Ok(outcome.exit_code().into());
    }
    let mut bootstrap = matchwire_launch::from_environment(Duration::from_secs(60))?;
    let full = env::args().any(|arg| arg == "--full");
    let filter = env::args().skip(1).find(|arg| !arg.starts_with('-'));
    let options = Options { full, filter, ..Options::default() };
    let report = matchwire_conformance::run(&mut *bootstrap, open, &options)?;
    Ok(if report.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
