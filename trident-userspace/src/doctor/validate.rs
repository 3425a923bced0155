//! Counts the kernels as real jobs, and sets what was measured beside what is known.

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;

use super::{Collector, Findings, Kernel, kernels::THREAD, trial::Trial};
use crate::output::Page;

#[derive(Serialize)]
pub struct Validation {
    /// No check failed.
    pub passed: bool,
    checks: Vec<Check>,
}

#[derive(Serialize)]
pub(super) struct Check {
    kernel: Kernel,
    name: &'static str,
    pub status: Status,
    expected_min: f64,
    expected_max: f64,
    measured: Option<f64>,
    /// Why it is not measurable.
    reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    Pass,
    Fail,
    NotMeasurable,
}

/// A number, or why there is none.
type Reading = Result<f64, String>;

pub fn validate(collector: &Collector, kernels: &[Kernel]) -> Result<Validation> {
    let mut checks = Vec::new();
    let first = collector.count(Kernel::Faults, None).context("cannot collect here")?;
    let no_pmu = first.header["absent"]["cycles"].is_string().then_some(first);
    for &kernel in kernels {
        let is_long = matches!(kernel, Kernel::Copy | Kernel::Chase | Kernel::Branches);
        checks.extend(match &no_pmu {
            // It would take seconds and gigabytes to learn the same.
            Some(trial) if is_long => judge(kernel, trial)?,
            _ => {
                // Interrupts add an unknown number of instructions in kernel mode.
                let events = (kernel == Kernel::Instructions).then_some("instructions:u");
                judge(kernel, &collector.count(kernel, events)?)?
            }
        });
    }
    Ok(Validation { passed: checks.iter().all(|check| check.status != Status::Fail), checks })
}

/// A count is held closely. The ranges of the shares are wide: they hold on any core that runs out
/// of order, and still show a wrong event or a wrong width.
pub(super) fn judge(kernel: Kernel, trial: &Trial) -> Result<Vec<Check>> {
    let done: f64 = trial.said.trim().parse().context("the kernel did not say what it had done")?;
    let mut tasks = trial.summary["jobs"][0]["tasks"].as_array().into_iter().flatten();
    let task = tasks.find(|task| task["comm"] == THREAD);
    let task = task.context("the collector did not see the kernel's thread")?;
    let read = |values: &Value, name: &str| -> Reading {
        values[name].as_f64().ok_or_else(|| trial.absence(name))
    };
    let metric = |name| read(&task["metrics"], name);
    let count = |name| read(&task["estimates"], name).or_else(|_| read(&task["counters"], name));
    let per_step = |name| Ok(metric(name)? / 1000.0 * count("instructions")? / done);
    let per_byte = |name| {
        let rate = read(&trial.summary["node"]["metrics"], name)?;
        Ok(rate * read(&trial.summary, "seconds")? / done)
    };
    let around = |known: f64, share: f64| [known * (1.0 - share), known * (1.0 + share)];
    let rows: Vec<(_, _, Reading)> = match kernel {
        Kernel::Faults => vec![("page_faults", around(done, 0.01), count("page-faults"))],
        Kernel::CpuTime => {
            vec![("cpu_seconds", around(done / 1e9, 0.1), read(task, "cpu_seconds"))]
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
    Ok(rows.into_iter().map(check).collect())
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
                 that metric here, and report it with the output of `doctor --format json`.",
            );
        }
    }
}
