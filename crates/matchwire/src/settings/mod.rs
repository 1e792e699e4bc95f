//! The `MATCHWIRE_` environment variables.

mod table;
mod values;

use std::ffi::OsString;
use std::time::Duration;

use mtl_portals::PortalsConfig;
use mtl_shm::ShmConfig;
use mtl_tcp::TcpConfig;
#[cfg(feature = "verbs")]
use mtl_verbs::VerbsConfig;
use tracing_subscriber::filter::Targets;

pub use self::table::TABLE;
pub use self::values::duration as parse_duration;
use crate::Backend;

const PREFIX: &str = "MATCHWIRE_";

/// One environment variable.
pub struct Setting {
    /// Its name.
    pub name: &'static str,
    /// Its value when it is unset or empty, as a user would type it.
    pub default: &'static str,
    /// What it does.
    pub help: &'static str,
    apply: fn(&mut Settings, &str) -> Result<(), String>,
}

/// The values of the settings in [`TABLE`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The back ends that may be used. If there are none, Matchwire chooses.
    pub backends: Vec<Backend>,
    /// In bytes.
    pub unexpected_budget: usize,
    /// The settings of the shared-memory back end.
    pub shm: ShmConfig,
    /// The settings of the verbs back end.
    #[cfg(feature = "verbs")]
    pub verbs: VerbsConfig,
    /// The settings of the TCP back end.
    pub tcp: TcpConfig,
    /// The settings of the Portals back end.
    pub portals: PortalsConfig,
    /// How long to wait for the other ranks.
    pub join_timeout: Duration,
    /// Whether to print traffic on leaving.
    pub stats: bool,
    /// The number of the signal on which the rank prints what it is waiting for.
    pub report_signal: Option<i32>,
    /// `None` leaves `tracing` to the program.
    pub(crate) log: Option<Targets>,
    /// The variables that were set to something other than their defaults.
    pub(crate) given: Vec<&'static str>,
}

/// A variable that starts with `MATCHWIRE_` and cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    /// No setting has this name.
    #[error(
        "{name} is not a setting; the nearest is {nearest}, and `matchwire info` lists them all"
    )]
    Unknown {
        /// The variable.
        name: String,
        /// The setting with the most similar name.
        nearest: &'static str,
    },
    /// The value cannot be understood.
    #[error("{name} is {value:?}, but it must be {expected}")]
    Invalid {
        /// The variable.
        name: &'static str,
        /// Its value.
        value: String,
        /// What it takes.
        expected: String,
    },
}

impl Default for Settings {
    fn default() -> Self {
        let mut settings = Self {
            backends: Vec::new(),
            unexpected_budget: 0,
            shm: ShmConfig::default(),
            #[cfg(feature = "verbs")]
            verbs: VerbsConfig::default(),
            tcp: TcpConfig::default(),
            portals: PortalsConfig::default(),
            join_timeout: Duration::ZERO,
            stats: false,
            report_signal: None,
            log: None,
            given: Vec::new(),
        };
        for setting in TABLE {
            (setting.apply)(&mut settings, setting.default).expect("the default is valid");
        }
        settings
    }
}

impl Settings {
    /// The defaults, overridden by the process's environment.
    pub fn from_env() -> Result<Self, SettingsError> {
        Self::from_variables(std::env::vars_os())
    }

    /// The defaults, overridden by these variables in turn.
    pub fn from_variables(
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Self, SettingsError> {
        let (mut settings, variables) = (Self::default(), Vec::from_iter(variables));
        for (name, value) in &variables {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            let upper = name.to_ascii_uppercase();
            if !upper.starts_with(PREFIX) || matchwire_launch::VARIABLES.contains(&&*name) {
                continue;
            }
            let Some(setting) = TABLE.iter().find(|setting| setting.name == name) else {
                if is_from_kubernetes(&name, &variables) {
                    continue;
                }
                let names =
                    TABLE.iter().map(|setting| setting.name).chain(matchwire_launch::VARIABLES);
                let nearest = names.min_by_key(|known| strsim::damerau_levenshtein(known, &upper));
                return Err(SettingsError::Unknown {
                    name: name.into(),
                    nearest: nearest.expect("there are settings"),
                });
            };
            // Environment files keep the quotes and line ends that a shell would remove.
            let text = value.trim().trim_matches(['"', '\'']).trim();
            if !text.is_empty() {
                let invalid = |expected| SettingsError::Invalid {
                    name: setting.name,
                    value: text.into(),
                    expected,
                };
                (setting.apply)(&mut settings, text).map_err(invalid)?;
                settings
                    .given
                    .extend((!text.eq_ignore_ascii_case(setting.default)).then_some(setting.name));
            }
        }
        Ok(settings)
    }
}

/// Kubernetes describes each service, such as `matchwire-job`, in variables named after it.
fn is_from_kubernetes(name: &str, variables: &[(OsString, OsString)]) -> bool {
    let mut services =
        variables.iter().filter_map(|(other, _)| other.to_str()?.strip_suffix("_SERVICE_HOST"));
    services.any(|service| {
        let rest = name.strip_prefix(service).unwrap_or_default();
        rest == "_PORT" || rest.starts_with("_PORT_") || rest.starts_with("_SERVICE_")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Result<Settings, String> {
        Settings::from_variables([(name.into(), value.into())]).map_err(|error| error.to_string())
    }

    #[test]
    fn the_ordinary_spellings_work() {
        for text in
            ["65536", "64K", "64k", "64 KiB", "64kb", " 64 kB\r", "\"64K\"", "0.0625M", "65_536"]
        {
            assert_eq!(
                with("MATCHWIRE_SHM_EAGER_LIMIT", text).unwrap().shm.eager_limit,
                65536,
                "{text}"
            );
        }
        for text in ["90", "90s", "90 S", "1.5 min", "1m 30s", "90 seconds", "90000ms"] {
            assert_eq!(
                with("MATCHWIRE_JOIN_TIMEOUT", text).unwrap().join_timeout.as_secs(),
                90,
                "{text}"
            );
        }
        assert_eq!(with("MATCHWIRE_BACKEND", "SHM ").unwrap().backends, [Backend::Shm]);
        assert_eq!(
            with("MATCHWIRE_BACKEND", "TCP, shm").unwrap().backends,
            [Backend::Tcp, Backend::Shm]
        );
        assert_eq!(with("MATCHWIRE_BACKEND", "").unwrap().backends, []);
        for text in ["USR1", "sigusr1", "SIGUSR1 ", "10"] {
            assert_eq!(
                with("MATCHWIRE_REPORT_SIGNAL", text).unwrap().report_signal,
                Some(libc::SIGUSR1)
            );
        }
        assert_eq!(with("MATCHWIRE_REPORT_SIGNAL", "None").unwrap().report_signal, None);
        assert!(with("MATCHWIRE_STATS", "True").unwrap().stats);
        assert!(with("MATCHWIRE_LOG", "mtl_shm=DEBUG, warn").unwrap().log.is_some());
    }

    #[test]
    fn anything_else_is_named() {
        for (name, value, wanted) in [
            (
                "MATCHWIRE_BAKEND",
                "shm",
                "MATCHWIRE_BAKEND is not a setting; the nearest is MATCHWIRE_BACKEND",
            ),
            ("matchwire_stats", "1", "the nearest is MATCHWIRE_STATS"),
            ("MATCHWIRE_BACKEND", "pigeon", "MATCHWIRE_BACKEND is \"pigeon\""),
            ("MATCHWIRE_UNEXPECTED_BUDGET", "-1", "must be a size"),
            ("MATCHWIRE_UNEXPECTED_BUDGET", "99999999 TiB", "must be a size"),
            ("MATCHWIRE_JOIN_TIMEOUT", "0", "above zero"),
            ("MATCHWIRE_PORTALS_BLOCKS", "0", "a number from 1 to 1024"),
            ("MATCHWIRE_BACKEND", "shm,portals", "portals alone"),
            ("MATCHWIRE_TCP_PORTS", "9-1", "a rising range"),
            ("MATCHWIRE_TCP_EXCLUDE", "10.1.0", "a subnet"),
            ("MATCHWIRE_RENDEVOUS", "a:1", "the nearest is MATCHWIRE_RENDEZVOUS"),
            ("MATCHWIRE_PORT", "1", "is not a setting"),
            ("MATCHWIRE_REPORT_SIGNAL", "KILL", "USR1, USR2"),
            ("MATCHWIRE_STATS", "2", "MATCHWIRE_STATS is \"2\""),
            ("MATCHWIRE_LOG", "debgu", "MATCHWIRE_LOG is \"debgu\""),
        ] {
            let error = with(name, value).unwrap_err();
            assert!(error.contains(wanted), "{error}");
        }
    }

    #[test]
    fn a_kubernetes_service_of_our_name_is_no_setting() {
        let names = ["MATCHWIRE_PORT", "MATCHWIRE_SERVICE_HOST", "MATCHWIRE_PORT_80_TCP_ADDR"];
        let service = || names.map(|name| (name.into(), "10.0.0.1".into())).into_iter();
        Settings::from_variables(service()).unwrap();
        let misspelt = ("MATCHWIRE_PORTALS_BLOKS".into(), "1".into());
        Settings::from_variables(service().chain([misspelt])).unwrap_err();
    }

    #[test]
    fn the_defaults_agree_with_the_back_ends() {
        assert_eq!(Settings::default().shm.eager_limit, ShmConfig::default().eager_limit);
        assert_eq!(format!("{:?}", Settings::default().tcp), format!("{:?}", TcpConfig::default()));
        assert_eq!(Settings::default().portals, PortalsConfig::default());
        #[cfg(feature = "verbs")]
        assert_eq!(
            format!("{:?}", Settings::default().verbs),
            format!("{:?}", VerbsConfig::default())
        );
    }
}
