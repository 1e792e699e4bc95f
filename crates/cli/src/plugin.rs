//! The Open MPI plug-in that the command carries, and its place on disk.

use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Context;

const PLUGIN: &[u8] = include_bytes!(env!("PLUGIN_PATH"));
pub const FILE_NAME: &str = "mca_mtl_matchwire.so";
/// Links and not copies, so that the components are loaded as one object.
const OTHER_NAMES: [&str; 2] = ["mca_pml_matchwire.so", "mca_coll_matchwire.so"];
/// Where `packaging/install` puts the components, from the prefix that has the command in `bin`.
const INSTALLED: &str = "lib/matchwire/openmpi";

/// A folder of the user's cache that is this build's alone.
fn cache_folder() -> anyhow::Result<PathBuf> {
    let chosen =
        env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|cache| cache.is_absolute());
    let cache = chosen.or_else(|| Some(env::home_dir()?.join(".cache")));
    let mut build = DefaultHasher::new();
    build.write(PLUGIN);
    let cache =
        cache.context("there is no home folder for the Open MPI plug-in; set XDG_CACHE_HOME")?;
    Ok(cache.join("matchwire").join(format!("{:016x}", build.finish())))
}

/// Whether a folder has this build's components.
fn is_whole(folder: &Path) -> bool {
    OTHER_NAMES.iter().all(|name| fs::read(folder.join(name)).is_ok_and(|found| found == PLUGIN))
}

fn write(folder: &Path, mode: u32) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(mode).create(folder)?;
    // Renamed into place, so that a job that starts meanwhile never loads half of it.
    for name in OTHER_NAMES {
        let link = tempfile::Builder::new().make_in(folder, |link| symlink(FILE_NAME, link))?;
        link.persist(folder.join(name))?;
    }
    let mut file = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o644))
        .tempfile_in(folder)?;
    file.write_all(PLUGIN)?;
    file.persist(folder.join(FILE_NAME))?;
    Ok(())
}

/// `matchwire components`
pub fn write_to(folder: &Path) -> anyhow::Result<()> {
    write(folder, 0o755).with_context(|| format!("cannot write to {}", folder.display()))
}

/// A folder that has the plug-in: the one installed with the command, or else one in the cache,
/// which is written unless it is there.
pub fn unpack() -> anyhow::Result<PathBuf> {
    let prefix = env::current_exe().ok().and_then(|it| Some(it.parent()?.parent()?.to_owned()));
    if let Some(installed) = prefix.map(|it| it.join(INSTALLED)).filter(|it| is_whole(it)) {
        return Ok(installed);
    }
    let folder = cache_folder()?;
    if !is_whole(&folder) {
        write(&folder, 0o700).with_context(|| {
            format!("cannot write to {}; XDG_CACHE_HOME chooses another place", folder.display())
        })?;
    }
    Ok(folder)
}
