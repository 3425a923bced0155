//! `trident-bpf import`, read back through the recording's SQL views. It needs no privilege.

mod checks;
mod errors;
mod forms;
mod likwid;
mod limits;
mod printed;
mod recordings;
mod runs;

use serde_json::Value;
use trident_tests::Imported;

#[track_caller]
fn report(imported: &Imported) -> Value {
    assert!(imported.ended.status.success(), "{}", imported.ended.stderr);
    imported.folder.json("report out.trident")
}

/// A metric of the first job.
fn metric(report: &Value, name: &str) -> Option<f64> {
    report["jobs"][0]["metrics"][name].as_f64()
}

/// Checks a value to four digits.
#[track_caller]
fn assert_near(value: Option<f64>, expected: f64, what: &str) {
    let is_near = value.is_some_and(|value| (value - expected).abs() <= 1e-4 * expected);
    assert!(is_near, "{value:?}, not {expected}: {what}");
}
