//! Puts a back end through the suite, on four ranks. To test yours, change `open`.
//!
//! ```sh
//! cargo run --release -p matchwire-conformance --example own_back_end -- [--full] [FILTER]
//! ```

use std::env;
use std::error::Error;
use std::num::NonZeroU32;
use std::process::ExitCode;
use std::time::Duration;

use matchwire_conformance::{Options, Setup};
use matchwire_launch::Launch;
use mtl_core::{Engine, EngineConfig, Mtl};
use mtl_shm::{ShmConfig, ShmLink};

const RANKS: NonZeroU32 = NonZeroU32::new(4).unwrap();

/// A back end that only moves bytes is a `Link` inside an `Engine`, as here. One that matches
/// messages itself implements `Mtl`.
fn open(setup: Setup) -> Result<impl Mtl, Box<dyn Error>> {
    let Setup { ranks, unexpected_budget, .. } = setup;
    let link = ShmLink::open(ShmConfig::default())?;
    Ok(Engine::new(link, EngineConfig { unexpected_budget, expected_peers: ranks }))
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    if !matchwire_launch::is_launched() {
        let outcome = Launch::new(env::current_exe()?, env::args_os().skip(1), RANKS).run()?;
        return Ok(outcome.exit_code().into());
    }
    let mut bootstrap = matchwire_launch::from_environment(Duration::from_secs(60))?;
    let full = env::args().any(|arg| arg == "--full");
    let filter = env::args().skip(1).find(|arg| arg != "--full");
    let options = Options { full, filter, ..Options::default() };
    let report = matchwire_conformance::run(&mut *bootstrap, open, &options)?;
    Ok(if report.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
