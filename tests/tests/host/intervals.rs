//! An interval has what happened in it, and nothing from before.

use trident_tests::{Collector, Workload, allowed_cpus, require_root};

/// The exact bound is tested in a guest, whose clock no hypervisor disturbs.
#[test]
fn the_first_interval_has_nothing_from_before_its_start() {
    require_root!();
    let cpu = allowed_cpus()[0];
    let mut spinner = Workload::held(&format!("--cpu {cpu} spin 2m"));
    spinner.release();
    let run = Collector::start("--all --stacks -I 10ms -d 100ms").finish();
    assert!(run.job().task(spinner.pid()).cpu_seconds > 0.0);
    let first = &run.intervals[0];
    let spun = first.only_job().tasks.iter().filter(|task| task.pid == Some(spinner.pid()));
    let lived: f64 = spun.map(|task| task.cpu_seconds + task.run_queue_seconds).sum();
    // The collector reads an interval after it ends, and before the next one ends.
    let most = first.seconds + run.intervals[1].seconds;
    assert!(lived < most, "one thread lived {lived} s in the first {} s", first.seconds);
}
