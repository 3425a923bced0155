//! Jobs that cannot be probed, and ranks and collectors that die.

use std::{thread::sleep, time::Duration};

use rustix::process::Signal;
use trident_tests::{Collector, Ended, figure, json::Job, require_root, wait_until, workload_path};

use super::{Bench, LIBRARIES, is_probed, ring};

/// The note is in the JSON and in the table, and the program has its usual measurements.
#[track_caller]
fn tells(job: &Job, ended: &Ended, code: &str, program: &str) {
    let text = job.mpi().note(code);
    figure!("{text}");
    let table = ended.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(table.contains(text), "{}", ended.stderr);
    let task = job.tasks.iter().find(|task| task.comm == program).expect("the program is a task");
    assert!(task.cpu_seconds > 0.0 && task.faults() > 10, "{task:?}");
}

/// Nothing is passed off as zero.
#[track_caller]
fn only_tells(bench: &Bench, script: &str, code: &str, program: &str) {
    let (job, ended) = bench.attempt("", script);
    tells(&job, &ended.expect_status(0), code, program);
    let mpi = job.mpi();
    assert_eq!((mpi.codes(), mpi.ranks.len(), mpi.bytes_sent), (vec![code], 0, None));
}

#[test]
fn a_job_without_mpi_is_told_so() {
    require_root!();
    let script = format!("{} faults 1000", workload_path().display());
    only_tells(&Bench::new(), &script, "no_mpi", "workload");
}

#[test]
fn a_static_mpi_is_named_as_the_reason_even_if_stripped() {
    require_root!();
    let bench = Bench::new();
    for strip in ["", "-s"] {
        let flags =
            format!("{strip} -Wl,--as-needed -l:libmpich.a -lhwloc -lucp -lucs -lm -o steps");
        bench.build("mpicc.mpich", "steps.c", &flags);
        only_tells(&bench, "./launch mpich shm 2 ./steps init ring=10", "mpi_static", "steps");
    }
}

#[test]
fn an_unknown_mpi_is_named_as_the_reason() {
    require_root!();
    let bench = Bench::new();
    bench.build("gcc -DLIBRARY -shared -fPIC", "stranger.c", "-o libmpi.so.1");
    bench.build("gcc", "stranger.c", "-L. -l:libmpi.so.1 -o stranger");
    only_tells(&bench, "LD_LIBRARY_PATH=$PWD ./stranger", "mpi_unknown", "stranger");
}

#[test]
fn a_rank_that_crashes_keeps_its_calls() {
    require_root!();
    for library in LIBRARIES {
        let script = format!("./launch {library} shm 2 ./steps init ring=50 barrier crash barrier");
        let (job, ended) = Bench::with(library, "steps").attempt("", &script);
        assert!(!ended.status.success(), "the launcher's status is passed on");
        tells(&job, &ended, "mpi_crashed", "steps");
        assert_eq!(job.mpi().ranks[1].fate, "crashed");
        assert_eq!(job.mpi().matrix(), ring(2, 50));
    }
}

/// One rank is inside a call by then, and has yet to return through its probe.
#[test]
fn after_kill_9_of_the_collector_the_ranks_run_on_and_are_right() {
    require_root!();
    for library in LIBRARIES {
        let bench = Bench::with(library, "steps");
        let collector = Collector::watch(&bench.cgroup, "--mpi");
        let launcher =
            bench.start(&format!("./launch {library} shm 2 ./steps init stall ring=100"));
        let pids = bench.held(&launcher, 2);
        assert!(pids.iter().all(|&pid| is_probed(pid)));
        collector.process().signal(Signal::KILL);
        wait_until("the probes to go", || !pids.iter().any(|&pid| is_probed(pid)));
        bench.release();
        launcher.wait().expect_status(0);
    }
}

#[test]
fn kill_9_while_ranks_are_starting_leaves_none_of_them_stopped() {
    require_root!();
    let bench = Bench::with("mpich", "steps");
    for milliseconds in [0, 10, 20, 40, 80, 160] {
        let collector = Collector::watch(&bench.cgroup, "--mpi");
        let launcher = bench.start("./launch mpich shm 4 ./steps init ring=5");
        sleep(Duration::from_millis(milliseconds));
        collector.process().signal(Signal::KILL);
        launcher.wait().expect_status(0);
    }
}

#[test]
fn a_program_that_throws_through_mpi_is_left_alone_and_any_other_in_cpp_is_probed() {
    require_root!();
    for library in LIBRARIES {
        let (bench, compiler) = (Bench::new(), format!("mpicxx.{library} -O2 -w"));
        let script = format!("./launch {library} shm 2 ./throws");
        bench.build(&compiler, "throws.cpp", "-o throws");
        bench.measure("", &script).mpi().assert_whole(2);
        bench.build(&compiler, "throws.cpp", "-DHANDLER -o throws");
        only_tells(&bench, &script, "mpi_throws", "throws");
    }
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "the return address is not on the stack")]
fn calls_after_a_longjmp_out_of_one_are_counted() {
    require_root!();
    let script = "./launch openmpi shm 2 ./steps init escape=30";
    assert_eq!(Bench::with("openmpi", "steps").measure("", script).mpi().matrix(), ring(2, 30));
}

#[test]
fn a_rank_that_sleeps_until_the_end_of_the_measurement_was_outside_mpi() {
    require_root!();
    let bench = Bench::with("mpich", "steps");
    let collector = Collector::watch(&bench.cgroup, "--mpi");
    let launcher = bench.start("./launch mpich shm 2 ./steps init barrier stall barrier");
    bench.held(&launcher, 2);
    sleep(Duration::from_secs(1));
    let run = collector.stop();
    let ranks = &run.job().mpi().ranks;
    assert!(ranks[0].application_seconds > 0.9 && ranks[1].mpi_seconds > 0.9, "{ranks:?}");

    // One that comes now finds both where they were, and no call begins.
    let run = Collector::watch(&bench.cgroup, "--mpi -I 200ms");
    run.wait_intervals(3);
    assert_eq!(run.stop().job().mpi().codes(), ["mpi_silent"]);
    bench.release();
    launcher.wait().expect_status(0);
}

#[test]
fn a_rank_that_was_forked_before_mpi_init_is_found() {
    require_root!();
    let script = "./launch openmpi shm 2 ./steps fork init rest=300 barrier ring=20";
    assert_eq!(Bench::with("openmpi", "steps").measure("", script).mpi().matrix(), ring(2, 20));
}
