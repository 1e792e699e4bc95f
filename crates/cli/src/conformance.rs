//! `matchwire conformance`

use std::env;
use std::num::NonZeroU32;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::anyhow;
use matchwire::settings::{TABLE, parse_duration};
use matchwire::{JobShape, Rank, Settings};
use matchwire_conformance::{Options, Setup, Soak};

#[derive(clap::Args)]
pub struct Arguments {
    /// How many ranks to start
    #[arg(short = 'n', long, value_name = "N", default_value = "4")]
    ranks: NonZeroU32,
    /// Add messages past 2 GiB and 4 GiB
    #[arg(long)]
    full: bool,
    /// In place of the cases, check mixed traffic for this long, such as 30 or 10 min
    #[arg(long, value_name = "SECONDS", num_args = 1.., conflicts_with_all = ["full", "filter"])]
    soak: Vec<String>,
    /// Chooses the traffic of a soak
    #[arg(long, value_name = "N", default_value = "0", requires = "soak")]
    seed: u64,
    /// Run only the cases whose names contain this
    filter: Option<String>,
}

pub fn run(arguments: &Arguments, settings: &Settings) -> anyhow::Result<ExitCode> {
    let soak_time = arguments.soak_time()?;
    if !matchwire_launch::is_launched() {
        return crate::run::relaunch(arguments.ranks);
    }
    let mut bootstrap = matchwire_launch::from_environment(settings.join_timeout)?;
    let shape = JobShape::of(&mut *bootstrap)?;
    let open = |Setup { unexpected_budget, .. }| {
        let mut settings = settings.clone();
        settings.unexpected_budget = unexpected_budget;
        Ok(matchwire::open_endpoint(&settings, shape)?)
    };
    let (traffic, success) = if let Some(time) = soak_time {
        let replay = replay_command(bootstrap.size(), time, arguments.seed)?;
        let soak = Soak { replay, ..Soak::new(time, arguments.seed) };
        (matchwire_conformance::soak(&mut *bootstrap, open, &soak)?.traffic, true)
    } else {
        let (full, filter) = (arguments.full, arguments.filter.clone());
        let options = Options { full, filter, ..Options::default() };
        let report = matchwire_conformance::run(&mut *bootstrap, open, &options)?;
        (Vec::from_iter(report.traffic.clone()), report.success())
    };
    if settings.stats {
        matchwire::report_traffic(Rank(bootstrap.rank()), traffic);
    }
    Ok(if success { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Arguments {
    fn soak_time(&self) -> anyhow::Result<Option<Duration>> {
        // `10 min` comes as two words, unless it was quoted.
        let text = self.soak.join(" ");
        let time = (!self.soak.is_empty()).then(|| parse_duration(text.trim())).transpose();
        time.map_err(|expected| anyhow!("--soak is {text:?}, but it must be {expected}"))
    }
}

/// The same soak, with the settings that are in force, as a shell would read it.
fn replay_command(ranks: u32, time: Duration, seed: u64) -> anyhow::Result<String> {
    let mut command = String::new();
    for setting in TABLE {
        if let Ok(value) = env::var(setting.name) {
            command += &format!("{}={} ", setting.name, shlex::try_quote(&value)?);
        }
    }
    let (program, seconds) = (env::current_exe()?, time.as_secs_f64());
    let program = shlex::try_quote(&program.to_string_lossy())?.into_owned();
    Ok(format!("{command}{program} conformance -n {ranks} --soak {seconds} --seed {seed}"))
}
