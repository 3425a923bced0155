//! Counts the kernels as real jobs, and sets what was measured beside what is known.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use trident_collect::host::Machine;
use trident_core::{
    analysis::Figures,
    catalog::Catalog,
    model::{Host, Value},
};
use trident_render::Page;

use super::{Collector, Findings, Kernel, counts::Counts, saved::Saved};

#[derive(Serialize)]
pub struct Validation {
    /// No check failed.
    pub passed: bool,
    checks: Vec<Check>,
    #[serde(skip)]
    pub saved: Saved,
}

#[derive(Serialize)]
pub(super) struct Check {
    kernel: Kernel,
    pub name: &'static str,
    pub status: Status,
    pub expected_min: f64,
    pub expected_max: f64,
    pub measured: Option<f64>,
    /// Why it is not measurable.
    reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    Pass,
    Fail,
    NotMeasurable,
}

/// A number, or why there is none.
type Reading = Result<f64, String>;

pub fn validate(
    collector: &Collector,
    catalog: &Arc<Catalog>,
    kernels: &[Kernel],
) -> Result<Validation> {
    let (first, host) =
        collector.count(Kernel::Faults, None, catalog).context("cannot collect here")?;
    let mut saved = Saved::new(&host, Machine::detect(&collector.sysfs)?.watchdog);
    let mut checks = Vec::new();
    for &kernel in kernels {
        let is_long = matches!(kernel, Kernel::Copy | Kernel::Chase | Kernel::Branches);
        let counts = if is_long && first.absent.contains_key("cycles") {
            // It would take seconds and gigabytes to learn that nothing is measurable.
            Counts { absent: first.absent.clone(), ..Counts::default() }
        } else {
            // Interrupts add an unknown number of instructions in kernel mode.
            let events = (kernel == Kernel::Instructions).then_some("instructions:u");
            collector.count(kernel, events, catalog)?.0
        };
        let own = judge(kernel, &counts, &host, catalog);
        saved.add(kernel, counts, &own);
        checks.extend(own);
    }
    let passed = checks.iter().all(|check| check.status != Status::Fail);
    Ok(Validation { passed, checks, saved })
}

/// A count is held closely. The ranges of the shares are wide: they hold on any core that runs out
/// of order, and still show a wrong event or a wrong width.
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
    let read = |figures: &Figures, name: &str| -> Reading {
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
    let count = |name: &str| -> Reading {
        let counter = thread.counters.iter().find(|it| it.name == name).ok_or(UNCOUNTED)?;
        Ok(counter.estimate.unwrap_or(counter.counted?).number())
    };
    let per_step = |name| Ok(metric(name)? / 1000.0 * count("instructions")? / done);
    let per_byte = |name| Ok(read(&node, name)? * counts.seconds / done);
    let around = |known: f64, share: f64| [known * (1.0 - share), known * (1.0 + share)];
    let rows: Vec<(_, _, Reading)> = match kernel {
        Kernel::Faults => vec![("page_faults", around(done, 0.01), count("page-faults"))],
        Kernel::CpuTime => {
            vec![(
                "cpu_seconds",
                around(done / 1e9, 0.1),
                thread.cpu_seconds.ok_or(UNCOUNTED.into()),
            )]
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
            // A store may read its line first.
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
    let check = |(name, [expected_min, expected_max], reading): (_, [f64; 2], Reading)| Check {
        kernel,
        name,
        status: match &reading {
            Ok(value) if (expected_min..=expected_max).contains(value) => Status::Pass,
            Ok(_) => Status::Fail,
            Err(_) => Status::NotMeasurable,
        },
        expected_min,
        expected_max,
        measured: reading.as_ref().ok().copied(),
        reason: reading.err(),
    };
    rows.into_iter().map(check).collect()
}

impl Findings for Validation {
    fn write(&self, page: &mut Page) {
        let row = |[kernel, name, expected, measured, result]: [&str; 5]| {
            format!("{kernel:13}{name:24}{expected:>22}{measured:>11}  {result}")
        };
        let number = |value: f64| format!("{value:.*}", if value < 100.0 { 2 } else { 0 });
        page.heading(&row(["Kernel", "Check", "Expected", "Measured", "Result"]));
        let mut reasons = Vec::new();
        for check in &self.checks {
            let kernel = clap::ValueEnum::to_possible_value(&check.kernel).unwrap_or_default();
            let expected =
                format!("{} to {}", number(check.expected_min), number(check.expected_max));
            let result = match &check.reason {
                Some(reason) => {
                    if !reasons.contains(&reason) {
                        reasons.push(reason);
                    }
                    format!("({})", 1 + reasons.iter().take_while(|said| **said != reason).count())
                }
                None if check.status == Status::Pass => "pass".to_owned(),
                None => "FAIL".to_owned(),
            };
            let measured = check.measured.map_or("-".to_owned(), number);
            page.line(&row([kernel.get_name(), check.name, &expected, &measured, &result]).into());
        }
        page.blank();
        for (number, reason) in (1..).zip(reasons) {
            page.sentence(&format!("({number})"), &format!("Not measurable: {reason}."));
        }
        let [passed, failed, other] = [Status::Pass, Status::Fail, Status::NotMeasurable]
            .map(|status| self.checks.iter().filter(|check| check.status == status).count());
        page.heading(&format!("{passed} passed, {failed} failed, {other} not measurable."));
        if !self.passed {
            page.note(
                "Other jobs disturb these figures. If a check fails on an idle node too, distrust \
                 that metric here, and report it with the file that `--output FILE` writes.",
            );
        }
    }
}
