//! Decides what perf's clock event measured. A task's clock stops while the task sleeps, but a
//! CPU's clock runs while the CPU is idle. Only the title says which, and `-x` and `-j` print none.

use super::survey::{Owner, Survey};
use crate::import::perf::line::Scope;

/// No core runs this slowly, so a clock with fewer cycles in a nanosecond includes idle time.
pub const MIN_GIGAHERTZ: f64 = 0.2;
/// A clock with this many cycles in a nanosecond ran on busy CPUs.
const BUSY_GIGAHERTZ: f64 = 2.0;
/// How far the clocks of whole CPUs may be from a multiple of the run's length.
const TOLERANCE: f64 = 0.01;
/// perf starts and stops the counters up to this many nanoseconds apart from its own stopwatch.
const MAX_LAG: f64 = 30e6;
/// The counters and the stopwatch also run at slightly different rates.
const MAX_DRIFT: f64 = 2e-4;
/// Without `-e`, perf lists these events first for tasks, and starts with cpu-clock for CPUs.
const DEFAULT_EVENTS: [&str; 4] =
    ["task-clock", "context-switches", "cpu-migrations", "page-faults"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    Tasks,
    Cpus,
    /// The clock adds up to a whole number of CPUs, as it also does if a job never waits.
    Either,
}

impl Clock {
    /// `None` if the run has no clock.
    pub fn of(survey: &Survey) -> Option<Self> {
        let clock = &survey.columns[survey.clock()?];
        let is_cgroup =
            |owner: &Owner| matches!(owner, Owner::Job(path) if !matches!(&**path, "" | "/"));
        if survey.location_scope == Scope::Tasks || survey.owners.iter().any(is_cgroup) {
            return Some(Self::Tasks);
        }
        let length = match (survey.length(), survey.utilized) {
            (0, Some(cpus)) => clock.total / cpus,
            _ => (survey.length() - survey.start()) as f64,
        };
        let cpus = clock.total / length;
        // How much longer than the run each CPU would have counted.
        let excess = clock.total / cpus.round() - length;
        let slack = |share: f64| MAX_LAG.min(length * share) + length * MAX_DRIFT;
        let fills_exactly = length > 0.0 && (-slack(TOLERANCE)..=slack(0.1)).contains(&excess);
        let fills_cpus = fills_exactly || excess.abs() < length * TOLERANCE;
        let is_slow = fills_cpus && survey.gigahertz().is_some_and(|rate| rate < MIN_GIGAHERTZ);
        let is_cpu_clock = clock.series.event == "cpu-clock";
        Some(match survey.title.scope {
            Scope::Cpus => Self::Cpus,
            // In old versions of perf, the title of `-a` named the command.
            _ if is_slow => Self::Cpus,
            Scope::Unknown if survey.location_scope == Scope::Cpus => Self::Cpus,
            Scope::Unknown if is_cpu_clock && (fills_cpus || survey.length() == 0) => Self::Cpus,
            // Any busy thread fills one CPU, and a whole machine seldom has only one.
            Scope::Unknown if cpus < 1.5 => Self::Tasks,
            Scope::Unknown if fills_exactly && !shows_work(survey, clock.total) => Self::Either,
            _ => Self::Tasks,
        })
    }
}

/// Whether the run's other rows show that the nanoseconds of its `clock` were spent on work.
fn shows_work(survey: &Survey, clock: f64) -> bool {
    let counts = || survey.columns.values().filter(|column| column.printed.is_none());
    let times =
        counts().filter(|column| matches!(&*column.series.event, "user_time" | "system_time"));
    let used =
        times.map(|column| column.total).sum::<f64>().max(survey.cpu_time.unwrap_or(0) as f64);
    // perf adds `:u` for a user who may count only tasks.
    counts().any(|column| column.series.event == "task-clock" && column.series.modifiers == "u")
        || counts().map(|column| &column.series.event).take(DEFAULT_EVENTS.len()).eq(DEFAULT_EVENTS)
        || used > 0.9 * clock
        || survey.gigahertz().is_some_and(|rate| rate >= BUSY_GIGAHERTZ)
}
