//! `--mpi` with `--stacks`.

use trident_tests::{CallPath, CallPaths, figure, require_root};

use super::{Bench, LIBRARIES};

const SAMPLING: &str = "--stacks --sample-event cpu-clock --sample-rate 997 --force -o run.trident";

/// A truncated stack may have lost its MPI call, so every truncated stack counts as a miss.
#[track_caller]
fn nearly_all_are_whole(what: &str, bench: &Bench) {
    let paths = CallPaths::of(&bench.path("run.trident")).filter(|path| path.comm == "steps");
    let calls = ["MPI_", "trident_mpi"];
    let is_in_call = |path: &CallPath| calls.iter().any(|call| path.passes(&[call]));
    let is_cut =
        |path: &CallPath| !path.whole || is_in_call(path) && !path.passes(&["_start", "main"]);
    let cut = paths.filter(|path| path.samples > 0.0 && is_cut(path));
    assert!(
        paths.through(&["trident_mpi", "MPI_"]).0.is_empty(),
        "the wrapper hides who is called"
    );
    let whole = paths.filter(|path| is_in_call(path) && !is_cut(path)).samples();
    let share = whole / (whole + cut.samples());
    figure!("{what}: {:.2} % of {} samples are whole", 100.0 * share, whole + cut.samples());
    assert!(whole > 500.0 && share >= 0.99, "{}", cut.folded());
}

#[test]
fn paths_through_the_calls_of_a_launched_rank_are_whole() {
    require_root!();
    for library in LIBRARIES {
        let bench = Bench::with(library, "steps");
        let script = format!("./launch {library} shm 1 ./steps init busy=1000");
        bench.measure(SAMPLING, &script).mpi().assert_whole(1);
        nearly_all_are_whole(library, &bench);
    }
}

#[test]
fn paths_through_the_calls_of_an_attached_rank_are_whole() {
    require_root!();
    for library in LIBRARIES {
        let bench = Bench::with(library, "steps");
        let script = format!("./launch {library} shm 1 ./steps init hold busy=1000");
        let job = bench.measure_attached(SAMPLING, 1, &script);
        assert!(job.mpi().ranks[0].calls("MPI_Sendrecv") >= 1000);
        nearly_all_are_whole(library, &bench);
    }
}
