//! The Open MPI plug-in that the command carries, and its place on disk.

use std::hash::{DefaultHasher, Hasher};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::PathBuf;
use std::{env, fs};

use anyhow::Context;

const PLUGIN: &[u8] = include_bytes!(env!("PLUGIN_PATH"));
pub const FILE_NAME: &str = "mca_mtl_matchwire.so";
/// Links and not copies, so that the components are loaded as one object.
const OTHER_NAMES: [&str; 2] = ["mca_pml_matchwire.so", "mca_coll_matchwire.so"];

/// A folder of the user's cache that is this build's alone.
fn folder() -> anyhow::Result<PathBuf> {
    let chosen =
        env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|cache| cache.is_absolute());
    let cache = chosen.or_else(|| Some(env::home_dir()?.join(".cache")));
    let mut build = DefaultHasher::new();
    build.write(PLUGIN);
    let cache =
        cache.context("there is no home folder for the Open MPI plug-in; set XDG_CACHE_HOME")?;
    Ok(cache.join("matchwire").join(format!("{:016x}", build.finish())))
}

/// Writes the plug-in unless it is there, and returns its folder.
pub fn unpack() -> anyhow::Result<PathBuf> {
    let folder = folder()?;

    let write = || {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        // Renamed into place, so that a job that starts meanwhile never loads half of it.
        for name in OTHER_NAMES {
            let link =
                tempfile::Builder::new().make_in(&folder, |link| symlink(FILE_NAME, link))?;
            link.persist(folder.join(name)).map_err(|failure| failure.error)?;
        }
        let mut file = tempfile::Builder::new()
            .permissions(fs::Permissions::from_mode(0o644))
            .tempfile_in(&folder)?;
        file.write_all(PLUGIN)?;
        file.persist(folder.join(FILE_NAME)).map_err(|failure| failure.error)
    };
    let is_whole = |name| fs::read(folder.join(name)).is_ok_and(|present| present == PLUGIN);
    if !OTHER_NAMES.into_iter().all(is_whole) {
        write().with_context(|| {
            format!("cannot write to {}; XDG_CACHE_HOME chooses another place", folder.display())
        })?;
    }
    Ok(folder)
}
