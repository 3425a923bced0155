//! The counters of a job's raw times and counts, which are not metrics of the catalog. Their names
//! are given without the prefix and `_total`.

use trident_core::analysis::Amounts;

pub struct JobCounter {
    pub name: &'static str,
    pub help: &'static str,
    pub value: fn(&Amounts) -> Option<f64>,
}

const fn counter(
    name: &'static str,
    value: fn(&Amounts) -> Option<f64>,
    help: &'static str,
) -> JobCounter {
    JobCounter { name, help, value }
}

pub const JOB_COUNTERS: [JobCounter; 9] = [
    counter("cpu_seconds", |all| all.cpu_seconds, "Time on a CPU."),
    counter(
        "allocated_cpu_seconds",
        |all| all.allocated_cpu_seconds,
        "The CPUs that were allowed, times the time that passed.",
    ),
    counter(
        "run_queue_seconds",
        |all| all.run_queue_seconds,
        "Time that threads were ready to run, and waited for a CPU.",
    ),
    counter("io_wait_seconds", |all| all.io_wait_seconds, "Time that threads were blocked on I/O."),
    counter(
        "counted_seconds",
        |all| all.counted_seconds,
        "The CPU time during which events were counted.",
    ),
    counter("page_faults", |all| all.page_faults, "Page faults, as counted."),
    counter("instructions", |all| all.instructions, "Instructions completed, as counted."),
    counter("cycles", |all| all.cycles, "Clock cycles, as counted."),
    counter(
        "topdown_estimated_seconds",
        |all| all.top_down_estimated_seconds,
        "The CPU time whose Top-Down shares are estimates.",
    ),
];
