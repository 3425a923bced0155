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

/// The `pmu` of the group that splits the time for which threads were blocked, in nanoseconds.
/// A wait for a socket or a futex by a thread that does next to none of its job's work is sleep.
pub const WAIT_PMU: &str = "wait";
pub const DISK_WAIT_TIME: &str = "disk-wait-time";
/// On a network or FUSE file system.
pub const REMOTE_FILE_WAIT_TIME: &str = "remote-file-wait-time";
pub const SOCKET_WAIT_TIME: &str = "socket-wait-time";
pub const LOCK_WAIT_TIME: &str = "lock-wait-time";
pub const SLEEP_TIME: &str = "sleep-time";
/// How often a thread blocked on a disk.
pub const DISK_WAITS: &str = "disk-waits";

/// The `pmu` of the group of what threads read and wrote. A kernel may lack any of its series.
pub const IO_PMU: &str = "io";
/// As `/proc/PID/io` has them: through `read`, `write` and their kin from any file or pipe, the
/// number of such calls, and from and to storage. Then the faults that needed I/O and those that
/// did not, which unlike the event `page-faults` include those that the kernel took for the thread.
pub const TASK_TOTALS: [&str; 8] = [
    "file-read-bytes",
    "file-write-bytes",
    "read-calls",
    "write-calls",
    "disk-read-bytes",
    "disk-write-bytes",
    "major-page-faults",
    "minor-page-faults",
];
/// Requests to block devices that the threads made themselves; writeback is a kernel thread's.
pub const DISK_REQUESTS: [&str; 2] = ["disk-reads", "disk-writes"];
/// The `pmu` of the group of the following.
pub const UNREAPED_PMU: &str = "unreaped";
/// Without root, the kernel tells nothing of a process that has ended unreaped. Each of these series
/// is the length of the intervals in which one did, in nanoseconds. Where it is not zero, the events
/// beside it may lack what such processes did after the last look at them.
pub const UNREAPED: [(&str, &[&str]); 3] = [
    (
        "unreaped-io-time",
        &[
            "disk-read-bytes",
            "disk-write-bytes",
            "major-page-faults",
            "sampled-disk-wait-time",
            "sampled-remote-file-wait-time",
            "sampled-disk-waits",
        ],
    ),
    ("unreaped-switches-time", &[SWITCHES, "cs"]),
    (
        "unreaped-usage-time",
        &[CPU_TIME, "task-clock", "cpu-clock", "page-faults", "faults", "memory-peak-max"],
    ),
];
/// Processes that the kernel killed for lack of memory.
pub const OOM_VICTIMS: &str = "oom-victims";
