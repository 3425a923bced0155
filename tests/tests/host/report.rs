//! `report` on what the collector recorded.

use serde_json::Value;
use trident_tests::{Folder, require_root, succeed, trident, workload_path};

#[test]
fn the_report_of_a_recording_is_its_live_summary() {
    require_root!();
    for per in ["job", "process", "thread"] {
        let folder = Folder::new();
        let mut watch = trident("-I 20ms -o run.trident --summary live.json --per");
        watch.args([per, "--"]).arg(workload_path()).args(["threads", "3"]);
        succeed(watch.current_dir(&folder));
        let stored = folder.stdout(&format!("report run.trident --format json --per {per}"));
        let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
        assert_eq!(json(&stored), json(&folder.read("live.json")));
    }
}
