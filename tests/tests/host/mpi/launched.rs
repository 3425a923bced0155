//! A launched job's ranks are found whoever runs it, however they are started and linked.

use std::{
    fs,
    os::unix::{fs::chown, process::CommandExt},
    process::Command,
};

use trident_tests::{Process, json::Job, require_root, trident_path};

use super::{Bench, LIBRARIES, ledger::Ledger, ring};
use crate::confined::{self, NOBODY};

/// Gives the folder to `nobody`, and runs a collector there on a script that cannot enter a cgroup.
fn for_nobody(bench: &Bench, script: &str, how: impl Fn(&mut Command)) -> Job {
    let copy = confined::public_copy();
    chown(&bench.folder, Some(NOBODY), Some(NOBODY)).unwrap();
    let mut command = Command::new(copy.path().join("trident-bpf"));
    command.args(["--mpi", "--summary", "run.json", "--", "sh", "-ec"]);
    command.arg(format!("test $(id -u) = {NOBODY}; HOME=$PWD {script}"));
    how(command.current_dir(&bench.folder));
    bench.summary(&Process::run(&mut command).expect_status(0))
}

fn without_root(command: &mut Command) {
    command.uid(NOBODY).gid(NOBODY);
}

#[test]
fn every_call_is_right_without_root() {
    require_root!();
    for library in LIBRARIES {
        let bench = Bench::with(library, "traffic");
        let script = format!("./launch {library} shm 4 ./traffic");
        let job = for_nobody(&bench, &script, without_root);
        Ledger::read(&bench).assert_same(job.mpi());
    }
}

#[test]
fn every_call_is_right_when_sudo_runs_the_command_as_its_caller() {
    require_root!();
    let bench = Bench::with("mpich", "traffic");
    let job = for_nobody(&bench, "./launch mpich shm 4 ./traffic", |command| {
        let id = NOBODY.to_string();
        command.envs([("SUDO_UID", &*id), ("SUDO_GID", &id), ("SUDO_USER", "nobody")]);
    });
    Ledger::read(&bench).assert_same(job.mpi());
}

#[test]
fn an_unknown_mpi_runs_and_is_named_without_root() {
    require_root!();
    let bench = Bench::new();
    bench.build("gcc -DLIBRARY -shared -fPIC", "stranger.c", "-o libmpi.so.1");
    bench.build("gcc", "stranger.c", "-L. -l:libmpi.so.1 -o stranger");
    let job = for_nobody(&bench, "LD_LIBRARY_PATH=$PWD ./stranger", without_root);
    assert_eq!((job.mpi().codes(), job.mpi().bytes_sent), (vec!["mpi_unknown"], None));
}

#[test]
fn the_recordings_of_a_collector_for_each_rank_join_into_the_whole_job() {
    for library in LIBRARIES {
        let bench = Bench::with(library, "traffic");
        let rank = format!(
            "exec '{}' --mpi --quiet -o rank-${{PMI_RANK:-$PMIX_RANK}}.trident -- ./traffic",
            trident_path().display()
        );
        fs::write(bench.path("rank"), rank).unwrap();
        bench.run(&format!("unset SUDO_UID SUDO_GID; ./launch {library} shm 4 sh rank"));
        let job = bench.report("rank-0.trident rank-1.trident rank-2.trident rank-3.trident");
        Ledger::read(&bench).assert_same(job.mpi());
        bench.report("rank-2.trident").mpi().note("mpi_missing_ranks");
    }
}

#[test]
fn ranks_are_found_however_they_are_started() {
    let bench = Bench::with("mpich", "steps");
    bench.build("gcc", "starter.c", "-o starter");
    for (ranks, script) in [
        (12, "./launch mpich shm 12 ./starter ./steps init ring=20"),
        (2, "env -i PATH=$PATH ./launch mpich shm 2 ./steps init ring=20"),
        (2, "./launch mpich shm 2 env -u LD_PRELOAD ./steps init ring=20"),
        (2, "./launch mpich shm 2 ./steps fork init ring=20"),
        (1, "env -i ./steps init ring=20"),
    ] {
        let job = bench.measure("", script);
        assert_eq!(job.mpi().matrix(), ring(ranks, 20), "{script}");
        job.mpi().assert_whole(ranks);
    }
}

#[test]
fn a_users_own_wrapper_still_sees_every_call_and_none_counts_twice() {
    for library in LIBRARIES {
        let bench = Bench::with(library, "steps");
        // The library is linked to no MPI, since every program of the job loads it.
        let compiler = format!("mpicc.{library} -O2 -fPIC -c");
        bench.build(&compiler, "profiler.c", "&& gcc -shared profiler.o -o profiler.so");
        let steps = "./steps init ring=20 misses=50000";
        let mut around = bench.launcher("", &format!("./launch {library} shm 1 {steps}"));
        around.env("LD_PRELOAD", bench.path("profiler.so"));
        let script = format!("./launch {library} shm 1 env LD_PRELOAD=./profiler.so {steps}");
        for mut command in [around, bench.launcher("", &script)] {
            let ended = Process::run(&mut command).expect_status(0);
            assert_eq!(ended.stdout, "20 50000\n", "{command:?}");
            let job = bench.summary(&ended);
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
        let bench = Bench::new();
        bench.build(&format!("mpicc.{library} -DPLUGIN -shared -fPIC"), "late.c", "-o plugin.so");
        bench.build("gcc", "late.c", "-o late");
        let (job, ended) = bench.attempt("", &format!("./launch {library} shm 2 ./late"));
        assert_eq!(ended.expect_status(0).stdout, has);
        job.mpi().assert_whole(2);
        assert_eq!(job.mpi().matrix(), ring(2, 20));
    }
}

#[test]
fn ranks_that_are_built_with_a_sanitizer_are_counted() {
    let bench = Bench::new();
    bench.build("mpicc.openmpi -fsanitize=address", "steps.c", "-o steps");
    // The library leaks, and some kernels randomise addresses beyond what the sanitizer allows for.
    let job = "./launch openmpi shm 2 setarch -R ./steps init ring=20";
    let job = bench.measure("", &format!("ASAN_OPTIONS=detect_leaks=0 {job}"));
    job.mpi().assert_whole(2);
    assert_eq!(job.mpi().matrix(), ring(2, 20));
}
