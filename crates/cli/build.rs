//! Builds the Open MPI plug-in, for the command to carry.
//!
//! `cargo install` installs only programs, and stable cargo cannot depend on a shared object, so
//! this runs cargo again with a build folder of its own.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

fn main() {
    let workspace = Path::new(&variable("CARGO_MANIFEST_DIR")).join("../..");
    let build_folder = PathBuf::from(variable("OUT_DIR")).join("plugin");
    let (target, profile) = (variable("TARGET"), variable("PROFILE"));
    // Clippy makes no program, and checks the plug-in as a member of the workspace.
    if cfg!(clippy) {
        println!("cargo::rustc-env=PLUGIN_PATH=/dev/null");
        return;
    }

    let features = variable("CARGO_CFG_FEATURE");
    let back_ends: Vec<_> = features.split(',').filter(|&feature| feature != "cuda").collect();

    let status = Command::new(variable("CARGO"))
        .current_dir(&workspace)
        .args(["build", "--locked", "--package", "matchwire-openmpi", "--target", &target])
        .args((profile == "release").then_some("--release"))
        .args(["--features", &back_ends.join(",")])
        .env("CARGO_TARGET_DIR", &build_folder)
        // Sharing the outer build's folder would wait for ever on its lock.
        .env("CARGO_BUILD_BUILD_DIR", &build_folder)
        .status()
        .expect("cargo runs");
    assert!(status.success(), "the Open MPI plug-in did not build");

    let plugin = build_folder.join(target).join(profile).join("libmca_matchwire.so");
    println!("cargo::rustc-env=PLUGIN_PATH={}", plugin.display());

    // Cargo lists every source of the plug-in in a makefile rule, with spaces escaped.
    let rule = fs::read_to_string(plugin.with_extension("d")).expect("cargo writes the rule");
    for source in rule.trim().replace("\\ ", "\0").split(' ').skip(1) {
        let source = source.replace('\0', " ");
        // What that build has just generated would count as changed the next time.
        if !Path::new(&source).starts_with(&build_folder) {
            println!("cargo::rerun-if-changed={source}");
        }
    }
    for manifest in ["Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", workspace.join(manifest).display());
    }
}
