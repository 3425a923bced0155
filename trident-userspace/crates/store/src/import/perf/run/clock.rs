//! Whose time perf's clock tells. That of a task stops while it sleeps, but that of a whole CPU runs
//! while it is idle. Only the title says which it is, and `-x` and `-j` print none.

use super::survey::{Owner, Survey};
use crate::import::perf::line::Scope;

/// No core runs at so few cycles a nanosecond, so a clock that gives fewer includes idle time.
pub const MIN_GIGAHERTZ: f64 = 0.2;
/// A clock that gives so many ran on busy CPUs.
const BUSY_GIGAHERTZ: f64 = 2.0;
/// How far the clocks of whole CPUs may be from a multiple of the run's length.
const TOLERANCE: f64 = 0.01;
/// perf starts and stops the counters up to so many nanoseconds apart from its own stopwatch.
const MAX_LAG: f64 = 30e6;
/// The two also run at slightly different rates.
const MAX_DRIFT: f64 = 2e-4;
/// Without `-e`, perf starts with these for tasks, and with cpu-clock for CPUs.
const DEFAULT_EVENTS: [&str; 4] =
    ["task-clock", "context-switches", "cpu-migrations", "page-faults"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    Tasks,
    Cpus,
    /// It fills whole CPUs, as does that of a job which never waits.
    Either,
}

impl Clock {
    /// `None` if the run has no clock.
    pub fn of(survey: &Survey) -> Option<Self> {
        let clock = &survey.columns[survey.clock()?];
        let is_cgroup =
            |owner: &Owner| matches!(owner, Owner::Job(own) if !matches!(&**own, "" | "/"));
        if survey.parts == Scope::Tasks || survey.owners.iter().any(is_cgroup) {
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
            // In old versions, the title of `-a` named the command.
            _ if is_slow => Self::Cpus,
            Scope::Unknown if survey.parts == Scope::Cpus => Self::Cpus,
            Scope::Unknown if is_cpu_clock && (fills_cpus || survey.length() == 0) => Self::Cpus,
            // Just one is filled by any busy thread, and seldom is the whole machine.
            Scope::Unknown if cpus < 1.5 => Self::Tasks,
            Scope::Unknown if fills_exactly && !shows_work(survey, clock.total) => Self::Either,
            _ => Self::Tasks,
        })
    }
}

/// Whether the run's other rows show that the nanoseconds of its `clock` were spent on work.
fn shows_work(survey: &Survey, clock: f64) -> bool {
    let counts = || survey.columns.values().filter(|own| own.printed.is_none());
    let times = counts().filter(|own| matches!(&*own.series.event, "user_time" | "system_time"));
    let used = times.map(|own| own.total).sum::<f64>().max(survey.cpu_time.unwrap_or(0) as f64);
    // perf adds `:u` for a user who may count only tasks.
    counts().any(|own| own.series.event == "task-clock" && own.series.modifiers == "u")
        || counts().map(|own| &own.series.event).take(DEFAULT_EVENTS.len()).eq(DEFAULT_EVENTS)
        || used > 0.9 * clock
        || survey.gigahertz().is_some_and(|rate| rate >= BUSY_GIGAHERTZ)
}
