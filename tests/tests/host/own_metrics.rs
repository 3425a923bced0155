//! `--metrics` on a live run.

use tempfile::NamedTempFile;
use trident_tests::scenario::count;
use trident_tests::{Process, check, require_root, trident};

fn file(text: &str) -> (NamedTempFile, String) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let option = format!("--metrics {}", file.path().display());
    (file, option)
}

#[test]
fn the_events_of_own_metrics_are_counted_beside_the_chosen_ones() {
    require_root!();
    let (_file, option) = file(
        "twice = \"2 * user\"\nmillis = \"1000 * cpu_seconds\"\n[events]\nuser = \"page-faults:u\"",
    );
    let (run, _) = count("faults 5000", &format!("-e major-faults {option}"));
    let job = run.job();
    check::about_pages(job.count("page-faults:u"), 5000);
    assert!(job.counters.contains_key("major-faults"));
    assert_eq!(job.metrics["twice"], Some(2.0 * job.count("page-faults:u") as f64));
    assert!((job.metrics["millis"].unwrap() - 1000.0 * job.cpu_seconds).abs() < 0.01);
}

#[test]
fn the_table_shows_own_metrics() {
    require_root!();
    let (_file, option) =
        file(include_str!("../traces/samples/metrics.toml").split_once('\n').unwrap().1);
    let ended = Process::run(&mut trident(&format!("{option} -- true"))).expect_status(0);
    assert!(ended.stderr.contains(" faults_per_second\n"), "{}", ended.stderr);
}

#[test]
fn a_mistake_is_wrong_usage_and_names_its_line() {
    require_root!();
    for formula in ["1 +", "secnods", "'page-fualts'", "x"] {
        let (_file, option) = file(&format!("\n[metrics]\nx = \"{formula}\"\n"));
        Process::run(&mut trident(&format!("{option} -- true"))).expect_error(2, ", line 3: x: ");
    }
}
