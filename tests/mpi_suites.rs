//! Test suites that others wrote for MPI, under `matchwire mpirun`. `tests/run` installs them.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Ran, Run, compile, mpirun_on_each};
use tempfile::TempDir;

fn scalapack() -> PathBuf {
    format!("/usr/lib/{}-linux-gnu/scalapack/openmpi-tests", std::env::consts::ARCH).into()
}

/// A working folder with the input files of `from`.
fn folder_with_inputs(from: &Path) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for file in fs::read_dir(from).expect("scalapack-mpi-test is installed") {
        let path = file.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "dat") {
            fs::copy(&path, folder.path().join(path.file_name().unwrap())).unwrap();
        }
    }
    folder
}

/// Adds up the numbers that come just before `words`.
fn total_before(ran: &Ran, words: &str) -> u32 {
    let output = [&*ran.stdout, &*ran.stderr].concat();
    let number = |(at, _)| output[..at].split_whitespace().next_back()?.parse::<u32>().ok();
    output.match_indices(words).filter_map(number).sum()
}

#[test]
fn mpi4py() {
    let source = Path::new(env!("CARGO_TARGET_TMPDIR")).join("mpi4py-3.1.4");
    assert!(source.exists(), "tests/run downloads {}", source.display());
    for mut job in mpirun_on_each(2) {
        job.args([
            "/usr/bin/python3",
            "test/runtests.py",
            "--no-builddir",
            "-e",
            "spawn",
            "-e",
            "dynproc",
        ]);
        let ran = job.current_dir(&source).run();
        ran.succeeds_on_matchwire()
            .require(total_before(&ran, " tests in ") >= 2 * 1358, "1358 tests on each rank");
    }
}

#[test]
fn blacs() {
    let tests = scalapack().join("BLACS");
    for mut job in mpirun_on_each(4) {
        let folder = folder_with_inputs(&tests);
        let ran = job.current_dir(&folder).arg(tests.join("xCbtest")).run();
        // Its last test aborts on purpose, so no rank finalizes.
        ran.prints("The final auxiliary test is for BLACS_ABORT").exits(255);
        ran.require(total_before(&ran, " PASSED,") == 28_618, "28,618 passes");
        ran.require(
            ran.stdout.matches("FAILED").count() == ran.stdout.matches(" 0 FAILED").count(),
            "no failure",
        );
    }
}

#[test]
fn scalapack_solvers() {
    let folder = folder_with_inputs(&scalapack());
    let preload = format!("LD_PRELOAD={}", compile("lacon", &["-shared", "-fPIC"]).display());
    let mut passed = 0;
    for name in ["xdlu", "xdllt", "xdqr", "xdinv", "xdls", "xdhrd", "xdtrd", "xdbrd", "xzlu"] {
        for mut job in mpirun_on_each(4) {
            let ran =
                job.current_dir(&folder).args(["-x", &preload]).arg(scalapack().join(name)).run();
            ran.succeeds_on_matchwire()
                .require(total_before(&ran, " tests completed and failed") == 0, "no failure");
            passed += total_before(&ran, " tests completed and passed");
        }
    }
    assert_eq!(passed, 2 * 2982);
}

#[test]
fn hpcc() {
    for mut job in mpirun_on_each(4) {
        let folder = tempfile::tempdir().unwrap();
        fs::copy("/usr/share/doc/hpcc/examples/_hpccinf.txt", folder.path().join("hpccinf.txt"))
            .expect("hpcc is installed");
        job.current_dir(&folder).arg("hpcc").run().succeeds_on_matchwire();
        let report = fs::read_to_string(folder.path().join("hpccoutf.txt")).unwrap();
        assert!(report.contains("\nSuccess=1\n") && !report.contains("FAILED"), "{report}");
    }
}
