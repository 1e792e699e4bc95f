//! Reads values as people type them. An error says what would have been understood.

use std::time::Duration;

use mtl_tcp::{BadSetting, InterfaceList, PortRange};
#[cfg(feature = "verbs")]
use mtl_verbs::Connect;
use tracing_subscriber::filter::Targets;

use crate::Backend;

pub fn auto_or<T>(
    text: &str,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    if text.eq_ignore_ascii_case("auto") {
        return Ok(None);
    }
    parse(text).map(Some).map_err(|expected| format!("auto or {expected}"))
}

pub fn backends(text: &str) -> Result<Vec<Backend>, String> {
    let named =
        |name: &str| Backend::ALL.iter().copied().find(|it| it.name().eq_ignore_ascii_case(name));
    let names = text.split([',', ' ', '+']).filter(|name| !name.is_empty());
    let backends: Option<Vec<_>> = names.map(named).collect();
    backends
        .filter(|all| !all.is_empty() && (all.len() == 1 || !all.contains(&Backend::Portals)))
        .ok_or_else(|| "one or more of shm, verbs and tcp, or portals alone".into())
}

/// `nothing` is the word for the empty list.
pub fn interfaces(text: &str, nothing: &str) -> Result<InterfaceList, String> {
    let list = if text.eq_ignore_ascii_case(nothing) { "" } else { text };
    list.parse().map_err(|error: BadSetting| format!("a list in which each is {}", error.expected))
}

pub fn ports(text: &str) -> Result<PortRange, String> {
    text.parse().map_err(|error: BadSetting| error.expected.into())
}

#[cfg(feature = "verbs")]
pub fn small_number(text: &str) -> Result<u8, String> {
    text.parse().map_err(|_| "a number up to 255".into())
}

#[cfg(feature = "verbs")]
pub fn connect(text: &str) -> Result<Connect, String> {
    match text.to_ascii_lowercase().as_str() {
        "cm" | "rdma_cm" | "rdmacm" => Ok(Connect::Cm),
        "gid" => Ok(Connect::Gid),
        _ => Err("cm or gid".into()),
    }
}

pub fn size(text: &str) -> Result<usize, String> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text).ok();
    bytes
        .and_then(|bytes| bytes.try_into().ok())
        .ok_or_else(|| "a size such as 4096, 64K or 2 MiB".into())
}

pub fn count(text: &str, most: usize) -> Result<usize, String> {
    let count = size(text).ok().filter(|count| (1..=most).contains(count));
    count.ok_or_else(|| format!("a number from 1 to {most}"))
}

/// Reads a time as the settings do. An error says what would have been understood.
pub fn duration(text: &str) -> Result<Duration, String> {
    let time = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
    };
    time.filter(|time| !time.is_zero())
        .ok_or_else(|| "a time above zero, such as 30, 30s or 5 min".into())
}

pub fn switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "y" | "yes" | "on" | "true" => Ok(true),
        "0" | "n" | "no" | "off" | "false" => Ok(false),
        _ => Err("1, yes, on or true, or else 0, no, off or false".into()),
    }
}

pub fn signal(text: &str) -> Result<Option<i32>, String> {
    let signals = [
        ("USR1", libc::SIGUSR1),
        ("USR2", libc::SIGUSR2),
        ("URG", libc::SIGURG),
        ("QUIT", libc::SIGQUIT),
    ];
    let typed = text.to_ascii_uppercase();
    let is_named = |&(name, number): &_| {
        typed.trim_start_matches("SIG") == name || typed.parse() == Ok(number)
    };
    match signals.into_iter().find(is_named) {
        Some((_, number)) => Ok(Some(number)),
        None if typed == "NONE" || switch(text) == Ok(false) => Ok(None),
        None => Err("USR1, USR2, URG, QUIT or none".into()),
    }
}

pub fn log_filter(text: &str) -> Result<Option<Targets>, String> {
    let filter: Option<Targets> = text.replace(' ', "").parse().ok();
    // A word that is no level parses as the name of a crate, so a misspelt level would log nothing.
    let is_ours =
        |(target, _): (&str, _)| target.starts_with("mtl") || target.starts_with("matchwire");
    match filter.filter(|filter| filter.iter().all(is_ours)) {
        Some(filter) => Ok(Some(filter).filter(|_| !text.eq_ignore_ascii_case("off"))),
        None => {
            Err("off, error, warn, info, debug or trace, or a list such as mtl_shm=debug,warn"
                .into())
        }
    }
}
