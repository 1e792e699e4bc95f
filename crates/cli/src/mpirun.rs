//! `matchwire mpirun`

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::{env, io};

use anyhow::{Context, bail, ensure};

use crate::plugin;

const SEARCH_PATH: &str = "mca_base_component_path";
/// Its other name. Under the first, 5.0 hands it to PMIx as well, which then warns of our files.
const LONG_SEARCH_PATH: &str = "opal_mca_base_component_path";
/// Open MPI's names for the folders that it searches unless told otherwise.
const USUAL_FOLDERS: &str = "SYSTEM_DEFAULT:USER_DEFAULT";

/// The version of the `mpirun` on PATH, or why the plug-in cannot serve it.
pub fn supported_version() -> anyhow::Result<String> {
    let output = match Command::new("mpirun").arg("--version").output() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            bail!(
                "there is no mpirun on PATH; install Open MPI 4.1 or 5.0 (Debian's package is openmpi-bin)"
            )
        }
        output => output.context("cannot run the mpirun on PATH")?,
    };
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let version = text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default().trim();
    // Any other MPI would ignore our settings, and run without us.
    let is_served = ["(Open MPI) 4.1.", "(OpenRTE) 4.1.", "(Open MPI) 5.0."]
        .iter()
        .any(|series| version.contains(series));
    ensure!(
        is_served,
        "the mpirun on PATH is {version:?}, and Matchwire supports Open MPI 4.1 and 5.0"
    );
    Ok(version.to_owned())
}

/// Becomes `mpirun`. Our choices go in the environment, so the user's `--mca` options override them.
pub fn exec(mut arguments: Vec<OsString>) -> anyhow::Result<ExitCode> {
    supported_version()?;
    let folder = plugin::unpack()?;
    ensure!(
        !folder.as_os_str().as_encoded_bytes().contains(&b':'),
        "Open MPI cannot search {}, which has a colon in it; XDG_CACHE_HOME chooses another place",
        folder.display()
    );

    let value_of = |arguments: &[OsString], name: &str| {
        let is_option = |word: &OsString| {
            ["--mca", "-mca", "--gmca", "-gmca"].iter().any(|option| word == *option)
        };
        arguments
            .windows(3)
            .position(|words| is_option(&words[0]) && words[1] == name)
            .map(|at| at + 2)
    };

    let users =
        |name: &str| env::var_os(format!("OMPI_MCA_{name}")).filter(|value| !value.is_empty());
    // A search path of the user's own adds to ours.
    let ours_then = |others: &OsStr| [folder.as_os_str(), others].join(OsStr::new(":"));
    for name in [SEARCH_PATH, LONG_SEARCH_PATH] {
        if let Some(at) = value_of(&arguments, name) {
            (arguments[at - 1], arguments[at]) =
                (LONG_SEARCH_PATH.into(), ours_then(&arguments[at]));
        }
    }
    let search_path = users(SEARCH_PATH).or_else(|| users(LONG_SEARCH_PATH));
    // Only `cm` uses an MTL, so naming one asks for it.
    let mtl = value_of(&arguments, "mtl").map(|at| arguments[at].clone()).or_else(|| users("mtl"));
    let names_mtl = mtl.is_some_and(|list| !list.as_encoded_bytes().starts_with(b"^"));
    let (pml, mtl) = (if names_mtl { "cm" } else { "matchwire" }, "matchwire");
    for (name, ours) in [("pml", pml), ("mtl", mtl)] {
        if let Some(at) = value_of(&arguments, name) {
            arguments[at] = choice(Some(arguments[at].clone()), ours);
        }
    }
    let settings = [
        (LONG_SEARCH_PATH, ours_then(&search_path.unwrap_or(USUAL_FOLDERS.into()))),
        ("pml", choice(users("pml"), pml)),
        ("mtl", choice(users("mtl"), mtl)),
    ];
    let variables = settings.map(|(name, value)| (format!("OMPI_MCA_{name}"), value));
    // `mpirun` takes variables with this prefix to other hosts, whatever its other options are.
    let forwarded = matchwire::settings::TABLE
        .iter()
        .filter_map(|setting| Some((format!("OMPI_{}", setting.name), env::var_os(setting.name)?)));
    let mut mpirun = Command::new("mpirun");
    mpirun.args(arguments).env_remove(format!("OMPI_MCA_{SEARCH_PATH}"));
    Err(mpirun.envs(variables).envs(forwarded).exec()).context("cannot run mpirun")
}

/// A list that only rules out others, as sites' `^ucx` does, leaves the choice to us.
fn choice(users: Option<OsString>, ours: &str) -> OsString {
    let allows_ours = |list: &OsString| {
        list.to_string_lossy()
            .strip_prefix('^')
            .is_some_and(|excluded| !excluded.split(',').any(|name| name == ours))
    };
    users.filter(|list| !allows_ours(list)).unwrap_or(ours.into())
}
