//! Unmodified MPI programs under `matchwire mpirun`. The programs are in `tests/mpi`.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{
    MATCHWIRE, OpenMpi, Ran, Run, compile, limited, matchwire, mpirun, mpirun_on_each, root,
};

const COLL_IS_CHOSEN: &str = "matchwire, priority  40, Enabled";

/// Runs a program on both series and both components, once with each set of options.
fn runs(name: &str, ranks: u32, options: &[&[&str]]) -> Vec<Ran> {
    let mut runs = Vec::new();
    for series in OpenMpi::BOTH {
        let program = series.compile(name, &[]);
        for options in options {
            for job in mpirun_on_each(ranks) {
                runs.push(series.chosen_for(job).args(*options).arg(&program).run());
                runs.last().unwrap().succeeds_on_matchwire().prints("ok\n");
            }
        }
    }
    runs
}

fn passes(name: &str, ranks: u32) {
    runs(name, ranks, &[&[]]);
}

#[test]
fn collectives_on_crowded_hosts_and_others() {
    let options = ["0", "1"]
        .map(|it| ["--mca", "mpi_yield_when_idle", it, "--mca", "coll_base_verbose", "9"]);
    for ran in runs("collectives", 5, &[&options[0], &options[1]]) {
        ran.complains(COLL_IS_CHOSEN);
    }
}

#[test]
fn send_modes_probes_cancels_and_persistent_requests() {
    passes("point_to_point", 2);
}

#[test]
fn nothing_is_left_over_and_nothing_stalls() {
    passes("leftovers", 2);
}

#[test]
fn waits_take_any_mix_of_requests() {
    passes("waits", 2);
}

#[test]
fn derived_datatypes_move_what_mpi_pack_does() {
    passes("datatypes", 2);
}

#[test]
fn intercommunicators_and_sixty_five_thousand_communicators() {
    passes("communicators", 4);
}

#[test]
fn spawned_jobs_talk_to_their_parents_and_each_other() {
    passes("spawn", 2);
}

#[test]
fn windows_work_beside_our_messages() {
    passes("put_notify", 2);
}

#[test]
fn threads_share_the_transport() {
    passes("threads", 2);
}

#[test]
fn a_send_that_names_a_dead_rank_fails() {
    for mut job in mpirun_on_each(2) {
        job.args(["--mca", "orte_allowed_exit_without_sync", "1"]).arg(compile("dead_rank", &[]));
        job.run().fails().complains("matchwire: rank 1 is gone");
    }
}

#[test]
fn the_users_own_mca_settings_win() {
    let program = compile("hello", &[]);
    for ran in [
        mpirun(2).args(["--mca", "pml", "ob1"]).arg(&program).run(),
        mpirun(2).env("OMPI_MCA_pml", "ob1").arg(&program).run(),
    ] {
        ran.exits(0)
            .prints("ok")
            .require(!ran.stderr.contains("matchwire"), "a job without Matchwire");
    }
    for (options, pml) in [
        (&[][..], "matchwire"),
        (&["--mca", "mtl", "matchwire"], "cm"),
        (&["--mca", "pml", "^ucx"], "matchwire"),
        (&["--mca", "pml", "matchwire,cm"], "matchwire"),
    ] {
        let ran =
            mpirun(2).args(options).args(["--mca", "pml_base_verbose", "10"]).arg(&program).run();
        ran.succeeds_on_matchwire().complains(&format!("select: component {pml} selected"));
    }
    mpirun(2).env("OMPI_MCA_pml", "^ucx").arg(&program).run().succeeds_on_matchwire();
    let names = ["mca_base_component_path", "opal_mca_base_component_path"];
    for (series, name) in OpenMpi::BOTH.into_iter().flat_map(|it| names.map(|name| (it, name))) {
        let mut job = series.chosen_for(mpirun(2));
        job.args(["--mca", name, "SYSTEM_DEFAULT"]);
        let ran = job.arg(series.compile("hello", &[])).run();
        let is_quiet = ran.stderr.lines().all(|line| line.starts_with("matchwire: rank"));
        ran.succeeds_on_matchwire().require(is_quiet, "no warning");
    }
}

#[test]
fn a_rank_with_a_bad_setting_ends_the_job() {
    mpirun(2)
        .args(["-x", "MATCHWIRE_BACKEND=pigeon"])
        .arg(compile("hello", &[]))
        .run()
        .fails()
        .complains("\"pigeon\"");
}

#[test]
fn a_damaged_plugin_in_the_cache_is_replaced() {
    let cache = tempfile::Builder::new().prefix("a cache $(with) spaces").tempdir().unwrap();
    fs::write(plugin_in(cache.path()), "damaged").unwrap();
    mpirun(2)
        .env("XDG_CACHE_HOME", cache.path())
        .arg(compile("hello", &[]))
        .run()
        .succeeds_on_matchwire();
}

fn plugin_in(cache: &Path) -> PathBuf {
    let ran = matchwire(&["info"]).env("XDG_CACHE_HOME", cache).run();
    ran.exits(0)
        .stdout
        .lines()
        .find_map(|line| line.trim().strip_prefix("plug-in: "))
        .unwrap()
        .into()
}

/// A plain `mpirun` at a site that has followed the manual, and put `settings` in its file too.
fn at_a_site(series: OpenMpi, settings: &str, program: &Path) -> Ran {
    let home = tempfile::tempdir().unwrap();
    let (plugin, folder) = (plugin_in(home.path()), home.path().join(".openmpi"));
    let path = format!("{}:SYSTEM_DEFAULT:USER_DEFAULT", plugin.parent().unwrap().display());
    fs::create_dir(&folder).unwrap();
    fs::write(
        folder.join("mca-params.conf"),
        format!("opal_mca_base_component_path = {path}\n{settings}\n"),
    )
    .unwrap();
    let mut mpirun = series.chosen_for(limited("mpirun"));
    mpirun.args([
        "--oversubscribe",
        "-n",
        "2",
        "--mca",
        "pml_base_verbose",
        "10",
        "--mca",
        "coll_base_verbose",
        "9",
    ]);
    mpirun.arg(program).env("HOME", home.path()).env("MATCHWIRE_STATS", "1").run()
}

#[test]
fn a_site_can_make_the_components_the_default() {
    for series in OpenMpi::BOTH {
        let program = series.compile("hello", &[]);
        for (settings, pml) in [("pml = matchwire", "matchwire"), ("", "cm")] {
            at_a_site(series, settings, &program)
                .succeeds_on_matchwire()
                .complains(&format!("select: component {pml} selected"))
                .complains(COLL_IS_CHOSEN);
        }
    }
}

#[test]
fn an_unknown_layout_is_declined_by_name() {
    for (series, name) in [(OpenMpi::V4, "Open MPI v4.1."), (OpenMpi::V5, "Open MPI v5.0.")] {
        let program = series.compile("hello", &["-DOTHER_BUILD"]);
        let (falls_back, insists) =
            (at_a_site(series, "", &program), at_a_site(series, "pml = matchwire", &program));
        for ran in [falls_back.exits(0).prints("ok"), insists.fails()] {
            ran.complains(&format!("cannot serve {name}"))
                .complains("opal_convertor_t")
                .complains("4.1 and 5.0");
        }
    }
}

#[test]
fn the_sweep_draws_both_libraries() {
    let plot = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sweep.svg");
    let ran = limited(root().join("tests/sweep")).arg(MATCHWIRE).arg(&plot).args(["1", "16"]).run();
    ran.exits(0).prints("least lead over stock Open MPI: ");
    assert!(fs::read_to_string(plot).unwrap().contains("Both ways at once"));
}
