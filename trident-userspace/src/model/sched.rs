//! The series that come from the scheduler's own accounting, which every live job and task has.

/// The `pmu` of their group.
pub const PMU: &str = "sched";

/// Nanoseconds on a CPU. Outputs show it as `cpu_seconds`.
pub const CPU_TIME: &str = "cpu-time";
/// Nanoseconds ready to run but not running. Outputs show it as `run_queue_seconds`.
pub const RUN_QUEUE_TIME: &str = "run-queue-time";
/// Nanoseconds blocked on block I/O. Outputs show it as `io_wait_seconds`.
pub const IO_WAIT_TIME: &str = "io-wait-time";

pub const SWITCHES: &str = "context-switches";
pub const MIGRATIONS: &str = "cpu-migrations";
