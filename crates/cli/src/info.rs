//! `matchwire info`

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;

use matchwire::settings::{self, SettingsError};
use matchwire::{Backend, Settings};

use crate::{mpirun, plugin};

/// Prints all it can even when a setting is wrong, since this is where users look them up.
pub fn print(settings: Result<Settings, SettingsError>) -> anyhow::Result<ExitCode> {
    let out = &mut io::stdout().lock();
    writeln!(out, "matchwire {}\n\nBack ends", env!("CARGO_PKG_VERSION"))?;
    for &backend in Backend::ALL {
        match backend.describe(&settings.as_ref().cloned().unwrap_or_default()) {
            Ok(lines) => {
                writeln!(out, "  {}: available", backend.name())?;
                lines.iter().try_for_each(|line| writeln!(out, "      {line}"))?;
            }
            Err(reason) => writeln!(out, "  {}: passed over: {reason}", backend.name())?,
        }
    }

    writeln!(out, "\nOpen MPI")?;
    match mpirun::supported_version().and_then(|version| Ok((version, plugin::unpack()?))) {
        Ok((version, folder)) => {
            writeln!(out, "  {version}\n  plug-in: {}", folder.join(plugin::FILE_NAME).display())?
        }
        Err(reason) => writeln!(out, "  passed over: {reason:#}")?,
    }

    writeln!(out, "\nSettings")?;
    for setting in settings::TABLE {
        match env::var_os(setting.name).filter(|value| !value.is_empty()) {
            Some(value) => writeln!(
                out,
                "  {}={} (default: {})",
                setting.name,
                value.display(),
                setting.default
            )?,
            None => writeln!(out, "  {}={} (default)", setting.name, setting.default)?,
        }
        writeln!(out, "      {}", setting.help)?;
    }
    settings?;
    Ok(ExitCode::SUCCESS)
}
