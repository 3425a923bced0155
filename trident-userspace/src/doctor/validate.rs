//! `doctor --validate`: runs the validation kernels as real jobs, and shows the results.

use std::sync::Arc;

use anyhow::{Context, Result};
use indexmap::IndexSet;
use serde::Serialize;
use trident_collect::host::Machine;
use trident_core::catalog::Catalog;
use trident_render::Page;

use super::counts::Counts;
use super::judge::{Check, Status, judge};
use super::saved::{Saved, SavedKernel};
use super::{Collector, Findings, Kernel};

#[derive(Serialize)]
pub struct Validation {
    /// No check failed.
    pub passed: bool,
    checks: Vec<Check>,
    #[serde(skip)]
    pub saved: Saved,
}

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
        let results = judge(kernel, &counts, &host, catalog);
        let outcomes = results.iter().map(|check| check.outcome.clone()).collect();
        saved.kernels.push(SavedKernel { kernel, checks: outcomes, counts });
        checks.extend(results);
    }
    let passed = checks.iter().all(|check| check.outcome.status != Status::Fail);
    Ok(Validation { passed, checks, saved })
}

impl Findings for Validation {
    fn write(&self, page: &mut Page) {
        let row = |[kernel, name, expected, measured, result]: [&str; 5]| {
            format!("{kernel:13}{name:24}{expected:>22}{measured:>11}  {result}")
        };
        let number = |value: f64| format!("{value:.*}", if value < 100.0 { 2 } else { 0 });
        page.heading(&row(["Kernel", "Check", "Expected", "Measured", "Result"]));
        let mut reasons = IndexSet::new();
        for Check { kernel, outcome: check, reason } in &self.checks {
            let kernel = clap::ValueEnum::to_possible_value(kernel).unwrap_or_default();
            let expected =
                format!("{} to {}", number(check.expected_min), number(check.expected_max));
            let result = match reason {
                Some(reason) => format!("({})", 1 + reasons.insert_full(reason).0),
                None if check.status == Status::Pass => "pass".to_owned(),
                None => "FAIL".to_owned(),
            };
            let measured = check.measured.map_or("-".to_owned(), number);
            page.line(&row([kernel.get_name(), &check.name, &expected, &measured, &result]).into());
        }
        page.blank();
        for (number, reason) in (1..).zip(reasons) {
            page.sentence(&format!("({number})"), &format!("Not measurable: {reason}."));
        }
        let [passed, failed, other] =
            [Status::Pass, Status::Fail, Status::NotMeasurable].map(|status| {
                self.checks.iter().filter(|check| check.outcome.status == status).count()
            });
        page.heading(&format!("{passed} passed, {failed} failed, {other} not measurable."));
        if !self.passed {
            page.note(
                "Other jobs disturb these figures. If a check fails on an idle node too, distrust \
                 that metric here, and report it with the file that `--output FILE` writes.",
            );
        }
    }
}
