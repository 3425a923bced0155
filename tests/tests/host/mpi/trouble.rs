//! Jobs that cannot be counted, and ranks and collectors that die.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;
use trident_tests::json::Job;
use trident_tests::{Collector, Ended, figure, require_root, wait_until, workload_path};

use super::{Fixture, LIBRARIES, is_probed, ring};

/// Checks that the note is in the JSON and the table, and that the program has its usual
/// measurements. A brief program gets those only under root.
#[track_caller]
fn tells(job: &Job, ended: &Ended, code: &str, program: &str) {
    let text = job.mpi().note(code);
    figure!("{text}");
    let table = ended.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(table.contains(text), "{}", ended.stderr);
    let task = job.tasks.iter().find(|task| task.comm == program).expect("the program is a task");
    assert!(task.cpu_seconds > 0.0 && task.faults() > 10, "{task:?}");
}

/// Checks that the job has only this note, and that its MPI figures are absent rather than zero.
#[track_caller]
fn only_tells(fixture: &Fixture, script: &str, code: &str, program: &str) {
    let (job, ended) = fixture.attempt("", script);
    tells(&job, &ended.expect_status(0), code, program);
    let mpi = job.mpi();
    assert_eq!((mpi.codes(), mpi.ranks.len(), mpi.bytes_sent), (vec![code], 0, None));
}

#[test]
fn a_job_without_mpi_is_told_so() {
    require_root!();
    let script = format!("{} faults 1000", workload_path().display());
    only_tells(&Fixture::new(), &script, "no_mpi", "workload");
}

#[test]
#[ignore = "slow"]
fn a_static_mpi_is_named_as_the_reason_even_if_stripped() {
    require_root!();
    let fixture = Fixture::new();
    for strip in ["", "-s"] {
        let flags =
            format!("{strip} -Wl,--as-needed -l:libmpich.a -lhwloc -lucp -lucs -lm -o steps");
        fixture.build("mpicc.mpich", "steps.c", &flags);
        only_tells(&fixture, "./launch mpich shm 2 ./steps init ring=10", "mpi_static", "steps");
    }
}

#[test]
fn an_unknown_mpi_is_named_as_the_reason() {
    require_root!();
    let fixture = Fixture::new();
    fixture.build("gcc -DLIBRARY -shared -fPIC", "unknown_mpi.c", "-o libmpi.so.1");
    fixture.build("gcc", "unknown_mpi.c", "-L. -l:libmpi.so.1 -o unknown");
    only_tells(&fixture, "LD_LIBRARY_PATH=$PWD ./unknown", "mpi_unknown", "unknown");
}

#[test]
fn a_rank_that_crashes_or_is_killed_keeps_its_calls() {
    require_root!();
    for library in LIBRARIES {
        let fixture = Fixture::with(library, "steps");
        for end in ["crash", "kill"] {
            let script =
                format!("./launch {library} shm 2 ./steps init ring=50 barrier {end} barrier");
            let (job, ended) = fixture.attempt("", &script);
            assert!(!ended.status.success(), "the launcher's status is passed on");
            tells(&job, &ended, "mpi_crashed", "steps");
            assert_eq!(job.mpi().ranks[1].fate, "crashed");
            assert_eq!(job.mpi().ranks[1].calls("MPI_Barrier"), 1);
            assert_eq!(job.mpi().matrix(), ring(2, 50));
        }
    }
}

/// One rank is inside an MPI call when the collector is killed.
#[test]
fn after_kill_9_of_the_collector_attached_ranks_run_on_and_are_right() {
    require_root!();
    for library in LIBRARIES {
        let fixture = Fixture::with(library, "steps");
        let launcher =
            fixture.start(&format!("./launch {library} shm 2 ./steps init stall ring=100"));
        let pids = fixture.held(&launcher, 2);
        fixture.attach("", &pids).process().signal(Signal::KILL);
        wait_until("the probes to go", || !pids.iter().any(|&pid| is_probed(pid)));
        fixture.finish(launcher);
    }
}

#[test]
#[ignore = "slow"]
fn kill_9_of_the_collector_while_wrapped_ranks_are_starting_holds_up_none_of_them() {
    require_root!();
    let fixture = Fixture::with("mpich", "steps");
    let script = format!("{}; ./launch mpich shm 4 ./steps init ring=5", fixture.site_wrapper());
    for milliseconds in [0, 20, 40, 80, 160] {
        let collector = Collector::watch(fixture.cgroup(), "--mpi");
        let launcher = fixture.start(&script);
        sleep(Duration::from_millis(milliseconds));
        collector.process().signal(Signal::KILL);
        assert_eq!(launcher.wait().expect_status(0).stderr, "");
    }
}

#[test]
fn a_rank_that_sleeps_until_the_end_of_the_measurement_was_outside_mpi() {
    require_root!();
    let fixture = Fixture::with("mpich", "steps");
    let collector = Collector::watch(fixture.cgroup(), "--mpi");
    let job = "./launch mpich shm 2 ./steps init barrier stall barrier";
    let launcher = fixture.start(&format!("{}; {job}", fixture.site_wrapper()));
    fixture.held(&launcher, 2);
    sleep(Duration::from_secs(1));
    let run = collector.stop();
    let ranks = &run.job().mpi().ranks;
    assert!(ranks[0].application_seconds > 0.9 && ranks[1].mpi_seconds > 0.9, "{ranks:?}");
    assert!(ranks.iter().all(|rank| rank.fate == "running"));
    fixture.finish(launcher);
}

#[test]
fn attached_ranks_that_begin_no_call_are_told_of() {
    require_root!();
    let fixture = Fixture::with("mpich", "steps");
    let launcher = fixture.start("./launch mpich shm 2 ./steps init hold");
    let run = fixture.attach("", &fixture.held(&launcher, 2)).stop();
    assert_eq!(run.job().mpi().codes(), ["mpi_silent"]);
    fixture.finish(launcher);
}
