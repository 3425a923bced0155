//! `perf stat`, imported from each of its forms, against the collector on the same command.

use std::process::Command;

use trident_tests::{Imported, Process, Run, require_root, trident, workload_path};

#[test]
fn imported_perf_stat_agrees_with_the_collector() {
    require_root!();

    let script = format!("exec '{}' faults 20000 >/dev/null", workload_path().display());
    let command = ["sh", "-c", &script];
    let ended = Process::run(trident("--format json -e page-faults --").args(command));
    let run = Run::parse(&ended.expect_status(0).stderr);
    let ours = run.job().count("page-faults");
    for form in ["", "-x,", "-x;", "-j"] {
        for mode in ["", "-I 10", "-I 10 --summary", "-r 2"] {
            let mut perf = Command::new("perf");
            perf.args(
                format!("stat -e task-clock,page-faults {form} {mode} --").split_whitespace(),
            );
            let ended = Process::run(perf.args(command)).expect_status(0);
            let theirs = Imported::text(ended.stderr, "").total("page-faults");
            // Two runs differ by the few faults of starting a process.
            assert!((theirs - ours).abs() < ours / 100, "{form} {mode}: {theirs} and {ours}");
        }
    }
}
