//! `--perfmon` in a live run, with Intel's own files.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::Value;
use tempfile::TempDir;
use trident_tests::{check, require_reference};

use crate::servers::SAPPHIRE_RAPIDS;
use crate::vendor::Definitions;
use crate::{TRACE, opened, rehearse, report};

#[test]
fn intels_files_add_deeper_levels_to_a_run_and_to_its_report() {
    require_root_and_two_cpus!();
    let reference = require_reference!();
    let (server, folder) = (&SAPPHIRE_RAPIDS, TempDir::new().unwrap());
    let folder = folder.path();
    symlink(reference.join("vendor/intel").canonicalize().unwrap(), folder.join("intel")).unwrap();
    let wanted = ["tma_itlb_misses", "tma_l1_bound", "fetch_latency"];
    let live = rehearse(server, &reference, folder, &["--perfmon", "intel"], &wanted);

    let stalls =
        Definitions::read(&reference, server).config(&server.cores[0], "ICACHE_TAG.STALLS");
    let trace = fs::read_to_string(folder.join(TRACE)).unwrap();
    assert!(opened(&trace, 0).contains_key(&[stalls, 0]));
    for summary in [live.lines().last().unwrap(), &report(folder, "--perfmon intel --format json")]
    {
        let summary: Value = serde_json::from_str(summary).unwrap();
        let share = summary["jobs"][0]["metrics"]["tma_itlb_misses"].as_f64().unwrap();
        check::within("those stalls over cycles, one clock over another", share, 1.0, 0.05);
    }

    let table = report(folder, "--perfmon intel --format table");
    let tree = table.split_once("\nDeeper").expect(&table).1;
    let branch = tree.split_once("% fetch_latency\n").expect(&table).1;
    let mut children = branch.lines().take_while(|line| line.contains("tma_"));
    assert!(children.any(|line| line.ends_with("% tma_itlb_misses")), "{table}");
    assert!(!report(folder, "--format table").contains("Deeper"));
}
