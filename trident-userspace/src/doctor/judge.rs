//! Compares the counts of a validation kernel with what the kernel is known to have done.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use trident_core::analysis::Figures;
use trident_core::catalog::Catalog;
use trident_core::model::{Host, Value};

use super::Kernel;
use super::counts::Counts;

#[derive(Serialize)]
pub(super) struct Check {
    pub kernel: Kernel,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// Why the figure is not measurable.
    pub reason: Option<String>,
}

/// The part of a check that is saved.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Outcome {
    pub name: String,
    pub status: Status,
    pub expected_min: f64,
    pub expected_max: f64,
    pub measured: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    Pass,
    Fail,
    NotMeasurable,
}

/// A number, or why there is none.
type Measurement = Result<f64, String>;

/// A count must be close to the known number. The ranges for Top-Down's shares are wide enough for
/// any out-of-order core, and still reveal a wrong event or a wrong pipeline width.
pub(super) fn judge(
    kernel: Kernel,
    counts: &Counts,
    host: &Host,
    catalog: &Arc<Catalog>,
) -> Vec<Check> {
    const UNCOUNTED: &str = "it was not counted";
    let (run, done) = (counts.as_run(host, catalog), counts.done as f64);
    let (_, thread) = run.summary().jobs().next().expect("the run has one job");
    let node = run.summary().node();
    let read = |figures: &Figures, name: &str| -> Measurement {
        match figures.metrics.get(name) {
            Some(Value::Measured(number) | Value::Estimated(number, _)) => Ok(*number),
            Some(Value::Absent(reason)) => {
                // The collector knows why an event was not counted.
                let event = reason.strip_suffix(" was not counted");
                let cause = event.and_then(|event| counts.absent.get(event));
                Err(cause.cloned().unwrap_or_else(|| reason.to_string()))
            }
            None => Err(UNCOUNTED.to_owned()),
        }
    };
    let metric = |name| read(&thread, name);
    let count = |name: &str| -> Measurement {
        let counter =
            thread.counters.iter().find(|counter| counter.name == name).ok_or(UNCOUNTED)?;
        Ok(counter.estimate.unwrap_or(counter.counted?).number())
    };
    let per_step = |name| Ok(metric(name)? / 1000.0 * count("instructions")? / done);
    let per_byte = |name| Ok(read(&node, name)? * counts.seconds / done);
    let around = |known: f64, share: f64| [known * (1.0 - share), known * (1.0 + share)];
    let rows: Vec<(_, _, Measurement)> = match kernel {
        Kernel::Faults => vec![("page_faults", around(done, 0.01), count("page-faults"))],
        Kernel::CpuTime => {
            let seconds = thread.cpu_seconds.ok_or(UNCOUNTED.into());
            vec![("cpu_seconds", around(done / 1e9, 0.1), seconds)]
        }
        Kernel::Instructions => {
            vec![("instructions", around(done, 0.001), count("instructions:u"))]
        }
        // Zen 2 and 3 cannot tell reads from writes.
        Kernel::Copy if per_byte("memory_total_bytes_per_second").is_ok() => vec![
            ("memory_moved_per_byte", [1.45, 3.8], per_byte("memory_total_bytes_per_second")),
            ("backend_bound", [0.5, 1.0], metric("backend_bound")),
        ],
        Kernel::Copy => vec![
            // A store may read its cache line first.
            ("memory_read_per_byte", [0.7, 2.4], per_byte("memory_read_bytes_per_second")),
            ("memory_written_per_byte", [0.75, 1.4], per_byte("memory_write_bytes_per_second")),
            ("backend_bound", [0.5, 1.0], metric("backend_bound")),
        ],
        Kernel::Chase => vec![
            // Walks of the page table miss too.
            ("misses_per_load", [0.6, 2.5], per_step("last_level_misses_per_kilo_instruction")),
            ("backend_bound", [0.6, 1.0], metric("backend_bound")),
            ("memory_bound", [0.5, 1.0], metric("memory_bound")),
        ],
        Kernel::Branches => vec![
            ("misses_per_branch", [0.45, 0.55], per_step("branch_misses_per_kilo_instruction")),
            // Some cores charge much of the recovery to the front end.
            ("bad_speculation", [0.15, 1.0], metric("bad_speculation")),
        ],
    };
    let check =
        |(name, [expected_min, expected_max], measurement): (&str, [f64; 2], Measurement)| {
            let measured = measurement.as_ref().ok().copied();
            let status = match measured {
                Some(value) if (expected_min..=expected_max).contains(&value) => Status::Pass,
                Some(_) => Status::Fail,
                None => Status::NotMeasurable,
            };
            let outcome =
                Outcome { name: name.into(), status, expected_min, expected_max, measured };
            Check { kernel, outcome, reason: measurement.err() }
        };
    rows.into_iter().map(check).collect()
}
