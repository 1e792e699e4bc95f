//! Runs the built command under a time limit, and checks what it printed.

#![allow(dead_code, reason = "each test program uses its own part")]

pub mod waiting;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub const MATCHWIRE: &str = env!("CARGO_BIN_EXE_matchwire");

/// The repository's root.
pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// `program`, ended after two minutes.
pub fn limited(program: impl AsRef<OsStr>) -> Command {
    limited_to(program, 120)
}

/// `program`, in an environment that no setting of the user's reaches.
pub fn limited_to(program: impl AsRef<OsStr>, seconds: u32) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--kill-after=5", &seconds.to_string()]).arg(program).stdin(Stdio::null());
    for (name, _) in std::env::vars_os() {
        if ["MATCHWIRE_", "OMPI_MCA_"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            command.env_remove(name);
        }
    }
    command
        .env("XDG_CACHE_HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache"))
        .envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
    command
}

pub fn matchwire(arguments: &[&str]) -> Command {
    let mut command = limited(MATCHWIRE);
    command.args(arguments);
    command
}

/// `matchwire mpirun`, whose ranks say that they used Matchwire as they finalize.
pub fn mpirun(ranks: u32) -> Command {
    let mut command = matchwire(&["mpirun", "--oversubscribe", "-n", &ranks.to_string()]);
    command.env("MATCHWIRE_STATS", "1");
    command
}

/// `mpirun` on each component in turn: the PML, and the MTL under Open MPI's `cm`.
pub fn mpirun_on_each(ranks: u32) -> [Command; 2] {
    ["matchwire", "cm"].map(|pml| {
        let mut command = mpirun(ranks);
        command.args(["--mca", "pml", pml]);
        command
    })
}

/// Runs the calling test as a job, with `wrapper` around the launcher. Inside a rank, does nothing.
pub fn launch(wrapper: &[&str], ranks: u32) -> Option<Ran> {
    launch_with(wrapper, &[], ranks)
}

/// As [`launch`], with options for `matchwire run`.
pub fn launch_with(wrapper: &[&str], options: &[&str], ranks: u32) -> Option<Ran> {
    if matchwire_launch::is_launched() {
        return None;
    }
    let (program, test) =
        (std::env::current_exe().unwrap(), std::thread::current().name().unwrap().to_owned());
    let ranks = ranks.to_string();
    let launcher = [wrapper, &[MATCHWIRE, "run", "-n", &ranks], options].concat();
    let mut words = launcher.into_iter().map(OsStr::new).chain([program.as_os_str()]);
    Some(limited(words.next().unwrap()).args(words).args(["--exact", &test, "--nocapture"]).run())
}

pub fn wrapped_job(
    wrapper: &[&str],
    ranks: u32,
    body: impl FnOnce(matchwire::Job) -> matchwire::Result<()>,
) {
    match launch(wrapper, ranks) {
        Some(ran) => drop(ran.exits(0).prints("1 passed")),
        None => body(matchwire::join().unwrap()).unwrap(),
    }
}

pub fn job(ranks: u32, body: impl FnOnce(matchwire::Job) -> matchwire::Result<()>) {
    wrapped_job(&[], ranks, body);
}

/// One of the `matchwire` crate's, as its own tests have built it.
pub fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("debug").join("examples").join(name)
}

pub fn host_has_a_device() -> bool {
    std::fs::read_dir("/sys/class/infiniband").is_ok_and(|mut devices| devices.next().is_some())
}

/// A script that `launcher` runs, in which `matchwire` is the built command and `$1` onwards are
/// `arguments`.
pub fn shell(launcher: &[&str], script: &str, arguments: &[&OsStr]) -> Command {
    let programs = Path::new(MATCHWIRE).parent().unwrap();
    let script = format!(
        "export PATH=\"$0:$PATH\" OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1\n{script}"
    );
    let mut shared = programs.parent().unwrap().as_os_str().to_owned();
    if let Some(portals) = std::env::var_os("PORTALS4_DIR") {
        shared.extend([OsStr::new(":"), &portals]);
    }
    let mut command = limited_to(launcher[0], 300);
    command.current_dir(root()).env("RDMA_VM_SHARE", shared).args(&launcher[1..]);
    command.args(["bash", "-ec", &script]).arg(programs).args(arguments);
    command
}

/// An installation of Open MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenMpi {
    /// The system's.
    V4,
    /// The one that `tests/run` installs in the build folder.
    V5,
}

impl OpenMpi {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V5];

    /// Makes it the one that `command` finds.
    pub fn chosen_for(self, mut command: Command) -> Command {
        if self == Self::V5 {
            let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("openmpi-5");
            assert!(prefix.exists(), "tests/run installs {}", prefix.display());
            let mut path = prefix.join("bin").into_os_string();
            path.extend([OsStr::new(":"), &std::env::var_os("PATH").unwrap()]);
            command
                .env("PATH", path)
                .env("OMPI_CC", "gcc")
                .env("LD_LIBRARY_PATH", prefix.join("lib"));
        }
        command
    }

    /// Builds a C file of `tests/mpi`.
    pub fn compile(self, name: &str, options: &[&str]) -> PathBuf {
        // A file for each test, so that none is rewritten while it runs. A search path takes no colon.
        let test = std::thread::current().name().unwrap().replace("::", "-");
        let built = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{test}-{name}-{self:?}"));
        let mut compiler = self.chosen_for(limited("mpicc"));
        compiler.args(["-O2", "-Wall", "-Wextra", "-Werror", "-pthread"]).args(options);
        compiler
            .arg(root().join(format!("tests/mpi/{name}.c")))
            .arg("-o")
            .arg(&built)
            .run()
            .exits(0);
        built
    }
}

pub fn compile(name: &str, options: &[&str]) -> PathBuf {
    OpenMpi::V4.compile(name, options)
}

/// A message that differs for each seed.
pub fn numbers(seed: u32, bytes: usize) -> Vec<u32> {
    (0..bytes as u32 / 4).map(|at| at.wrapping_mul(2_654_435_761) ^ seed).collect()
}

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub trait Run {
    fn run(&mut self) -> Ran;
}

/// Jobs run one at a time: ranks spin, and two `mpirun`s race to make the same session folder.
fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Run for Command {
    fn run(&mut self) -> Ran {
        let _turn = take_turn();
        self.output().expect("the command starts").into()
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn require(&self, holds: bool, what: &str) -> &Self {
        assert!(
            holds,
            "expected {what}\nexit code: {:?}\nstdout:\n{}\nstderr:\n{}",
            self.code, self.stdout, self.stderr
        );
        self
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        self.require(self.code == Some(code), &format!("exit code {code}"))
    }

    /// Not by the time limit, and not by a signal.
    #[track_caller]
    pub fn fails(&self) -> &Self {
        self.require(self.code.is_some_and(|code| (1..124).contains(&code)), "a failure")
    }

    #[track_caller]
    pub fn prints(&self, text: &str) -> &Self {
        self.require(self.stdout.contains(text), &format!("{text:?} on stdout"))
    }

    #[track_caller]
    pub fn complains(&self, text: &str) -> &Self {
        self.require(self.stderr.contains(text), &format!("{text:?} on stderr"))
    }

    #[track_caller]
    pub fn succeeds_on_matchwire(&self) -> &Self {
        self.exits(0).complains("matchwire: rank 0 shm: sent ")
    }
}
