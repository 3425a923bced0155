//! A launched job's ranks are found whoever runs it, however they are started and linked.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::Command;

use trident_tests::json::Job;
use trident_tests::{NOBODY, Process, require_root, trident_path};

use super::call_log::CallLog;
use super::{Fixture, LIBRARIES, ring};
use crate::confined;

/// Gives the folder to `nobody`, and runs a collector there on a script that cannot enter a cgroup.
fn for_nobody(fixture: &Fixture, script: &str, how: impl Fn(&mut Command)) -> Job {
    let copy = confined::public_copy();
    chown(fixture.dir(), Some(NOBODY), Some(NOBODY)).unwrap();
    let mut command = Command::new(copy.path("trident-bpf"));
    command.args(["--mpi", "--summary", "run.json", "--", "sh", "-ec"]);
    command.arg(format!("test $(id -u) = {NOBODY}; HOME=$PWD {script}"));
    how(command.current_dir(fixture.dir()));
    fixture.summary(&Process::run(&mut command).expect_status(0))
}

fn without_root(command: &mut Command) {
    command.uid(NOBODY).gid(NOBODY);
}

#[test]
fn every_call_is_right_without_root() {
    require_root!();
    for library in LIBRARIES {
        let fixture = Fixture::with(library, "traffic");
        let script = format!("./launch {library} shm 4 ./traffic");
        let job = for_nobody(&fixture, &script, without_root);
        CallLog::read(&fixture).assert_same(job.mpi());
    }
}

#[test]
fn every_call_is_right_when_sudo_runs_the_command_as_its_caller() {
    require_root!();
    let fixture = Fixture::with("mpich", "traffic");
    let job = for_nobody(&fixture, "./launch mpich shm 4 ./traffic", |command| {
        let id = NOBODY.to_string();
        command.envs([("SUDO_UID", &*id), ("SUDO_GID", &id), ("SUDO_USER", "nobody")]);
    });
    CallLog::read(&fixture).assert_same(job.mpi());
}

#[test]
fn an_unknown_mpi_runs_and_is_named_without_root() {
    require_root!();
    let fixture = Fixture::new();
    fixture.build("gcc -DLIBRARY -shared -fPIC", "unknown_mpi.c", "-o libmpi.so.1");
    fixture.build("gcc", "unknown_mpi.c", "-L. -l:libmpi.so.1 -o unknown");
    let job = for_nobody(&fixture, "LD_LIBRARY_PATH=$PWD ./unknown", without_root);
    assert_eq!((job.mpi().codes(), job.mpi().bytes_sent), (vec!["mpi_unknown"], None));
}

#[test]
#[ignore = "slow"]
fn the_recordings_of_a_collector_for_each_rank_join_into_the_whole_job() {
    for library in LIBRARIES {
        let fixture = Fixture::with(library, "traffic");
        let rank = format!(
            "exec '{}' --mpi --quiet -o rank-${{PMI_RANK:-$PMIX_RANK}}.trident -- ./traffic",
            trident_path().display()
        );
        fixture.write("rank", rank);
        fixture
            .run_unwatched(&format!("unset SUDO_UID SUDO_GID; ./launch {library} shm 4 sh rank"));
        let job = fixture.report("rank-0.trident rank-1.trident rank-2.trident rank-3.trident");
        CallLog::read(&fixture).assert_same(job.mpi());
        fixture.report("rank-2.trident").mpi().note("mpi_missing_ranks");
    }
}

#[test]
fn ranks_are_found_however_they_are_started() {
    let fixture = Fixture::with("mpich", "steps");
    fixture.build("gcc", "starter.c", "-o starter");
    for (ranks, script) in [
        (12, "./launch mpich shm 12 ./starter ./steps init ring=20"),
        (2, "env -i PATH=$PATH ./launch mpich shm 2 ./steps init ring=20"),
        (2, "./launch mpich shm 2 env -u LD_PRELOAD ./steps init ring=20"),
        (2, "./launch mpich shm 2 ./steps fork init ring=20"),
        (1, "env -i ./steps init ring=20"),
    ] {
        let job = fixture.measure("", script);
        assert_eq!(job.mpi().matrix(), ring(ranks, 20), "{script}");
        job.mpi().assert_whole(ranks);
    }
}

#[test]
#[ignore = "slow"]
fn a_users_own_wrapper_still_sees_every_call_and_none_counts_twice() {
    for library in LIBRARIES {
        let fixture = Fixture::with(library, "steps");
        // The library is linked to no MPI, since every program of the job loads it.
        let compiler = format!("mpicc.{library} -O2 -fPIC -c");
        fixture.build(&compiler, "profiler.c", "&& gcc -shared profiler.o -o profiler.so");
        let steps = "./steps init ring=20 misses=50000";
        let mut around = fixture.launcher("", &format!("./launch {library} shm 1 {steps}"));
        around.env("LD_PRELOAD", fixture.path("profiler.so"));
        let script = format!("./launch {library} shm 1 env LD_PRELOAD=./profiler.so {steps}");
        for mut command in [around, fixture.launcher("", &script)] {
            let ended = Process::run(&mut command).expect_status(0);
            assert_eq!(ended.stdout, "20 50000\n", "{command:?}");
            let job = fixture.summary(&ended);
            let rank = &job.mpi().ranks[0];
            let names = ["MPI_Sendrecv", "MPI_Iprobe", "MPI_Finalize"];
            assert_eq!(names.map(|name| rank.calls(name)), [20, 50_000, 1], "{command:?}");
            assert_eq!(job.mpi().matrix(), ring(1, 20));
        }
    }
}

#[test]
fn an_mpi_that_is_loaded_late_is_counted_and_gains_no_function() {
    // Open MPI 4.1 has none of MPI 4's functions.
    for (library, has) in [("openmpi", "0 0 0\n"), ("mpich", "1 1 1\n")] {
        let fixture = Fixture::new();
        fixture.build(&format!("mpicc.{library} -DPLUGIN -shared -fPIC"), "late.c", "-o plugin.so");
        fixture.build("gcc", "late.c", "-o late");
        let (job, ended) = fixture.attempt("", &format!("./launch {library} shm 2 ./late"));
        assert_eq!(ended.expect_status(0).stdout, has);
        job.mpi().assert_whole(2);
        assert_eq!(job.mpi().matrix(), ring(2, 20));
    }
}

#[test]
#[ignore = "slow"]
fn ranks_that_are_built_with_a_sanitizer_are_counted() {
    let fixture = Fixture::new();
    fixture.build("mpicc.openmpi -fsanitize=address", "steps.c", "-o steps");
    // The library leaks, and some kernels randomise addresses beyond what the sanitizer allows for.
    let job = "./launch openmpi shm 2 setarch -R ./steps init ring=20";
    let job = fixture.measure("", &format!("ASAN_OPTIONS=detect_leaks=0 {job}"));
    job.mpi().assert_whole(2);
    assert_eq!(job.mpi().matrix(), ring(2, 20));
}
