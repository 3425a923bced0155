//! `report` on what the collector recorded.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;
use trident_tests::{Process, require_root, trident, workload_path};

#[test]
fn the_report_of_a_recording_is_its_live_summary() {
    require_root!();
    for per in ["job", "process", "thread"] {
        let folder = TempDir::new().unwrap();
        let mut watch = trident("-I 20ms -o run.trident --summary live.json --per");
        watch.args([per, "--"]).arg(workload_path()).args(["threads", "3"]);
        Process::run(watch.current_dir(&folder)).expect_status(0);
        let mut report = trident("report run.trident --format json --per");
        let stored = Process::run(report.arg(per).current_dir(&folder)).expect_status(0).stdout;
        let live = fs::read_to_string(folder.path().join("live.json")).unwrap();
        let [stored, live] =
            [stored, live].map(|text| serde_json::from_str::<Value>(&text).unwrap());
        assert_eq!(stored, live);
    }
}
