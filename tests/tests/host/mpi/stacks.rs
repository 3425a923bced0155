//! `--mpi` with `--stacks`.

use trident_tests::{CallStack, CallStacks, figure, require_root};

use super::{Fixture, LIBRARIES};

const SAMPLING: &str = "--stacks --sample-event cpu-clock --sample-rate 997 --force -o run.trident";

/// A truncated stack may have lost its MPI call, so every truncated stack counts as a miss.
#[track_caller]
fn nearly_all_are_whole(what: &str, fixture: &Fixture) {
    let stacks = CallStacks::of(&fixture.path("run.trident")).filter(|stack| stack.comm == "steps");
    let calls = ["MPI_", "trident_mpi"];
    let is_in_call = |stack: &CallStack| calls.iter().any(|call| stack.passes(&[call]));
    let is_cut =
        |stack: &CallStack| !stack.whole || is_in_call(stack) && !stack.passes(&["_start", "main"]);
    let cut = stacks.filter(|stack| stack.samples > 0.0 && is_cut(stack));
    assert!(
        stacks.through(&["trident_mpi", "MPI_"]).0.is_empty(),
        "the wrapper hides who is called"
    );
    let whole = stacks.filter(|stack| is_in_call(stack) && !is_cut(stack)).samples();
    let share = whole / (whole + cut.samples());
    figure!("{what}: {:.2} % of {} samples are whole", 100.0 * share, whole + cut.samples());
    assert!(whole > 500.0 && share >= 0.99, "{}", cut.folded());
}

#[test]
fn stacks_through_the_calls_of_a_launched_rank_are_whole() {
    require_root!();
    for library in LIBRARIES {
        let fixture = Fixture::with(library, "steps");
        let script = format!("./launch {library} shm 1 ./steps init busy=1000");
        fixture.measure(SAMPLING, &script).mpi().assert_whole(1);
        nearly_all_are_whole(library, &fixture);
    }
}

#[test]
#[ignore = "slow"]
fn stacks_through_the_calls_of_an_attached_rank_are_whole() {
    require_root!();
    for library in LIBRARIES {
        let fixture = Fixture::with(library, "steps");
        let script = format!("./launch {library} shm 1 ./steps init hold busy=1000");
        let job = fixture.measure_attached(SAMPLING, 1, &script);
        assert!(job.mpi().ranks[0].calls("MPI_Sendrecv") >= 1000);
        nearly_all_are_whole(library, &fixture);
    }
}
