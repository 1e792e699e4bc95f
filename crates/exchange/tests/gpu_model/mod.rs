//! Builds `driver.cpp`, the model that stands in for NVIDIA's driver.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// Whether the tests are to use the machine's own GPU.
pub fn is_real() -> bool {
    std::env::var_os("EXCHANGE_TEST_GPU").is_some()
}

/// Returns the library, which is alone in its folder.
pub fn build() -> PathBuf {
    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(compile);
    LIBRARY.clone()
}

fn compile() -> PathBuf {
    let folder =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(concat!("gpu-", env!("CARGO_PKG_NAME")));
    std::fs::create_dir_all(&folder).unwrap();
    let library = folder.join("libcuda.so");
    let status = Command::new("timeout")
        .args(["60", "c++", "-std=c++17", "-O1", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"])
        .args(["-fno-strict-aliasing", "-Wl,-soname,libcuda.so", "-o"])
        .arg(&library)
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../exchange/tests/gpu_model/driver.cpp"))
        .status();
    assert!(status.unwrap().success(), "the model of a GPU did not compile");
    library
}
