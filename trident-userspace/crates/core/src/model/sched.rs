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

/// The `pmu` of the group that divides threads' blocked time by cause, in nanoseconds. If a thread
/// does almost none of its job's work, its waits for sockets and futexes count as sleep.
pub const WAIT_PMU: &str = "wait";
pub const DISK_WAIT_TIME: &str = "disk-wait-time";
/// Time blocked on a network or FUSE file system.
pub const REMOTE_FILE_WAIT_TIME: &str = "remote-file-wait-time";
pub const SOCKET_WAIT_TIME: &str = "socket-wait-time";
pub const LOCK_WAIT_TIME: &str = "lock-wait-time";
pub const SLEEP_TIME: &str = "sleep-time";
/// How often a thread blocked on a disk.
pub const DISK_WAITS: &str = "disk-waits";

/// The `pmu` of the group of what threads read and wrote. A kernel may lack any of its series.
pub const IO_PMU: &str = "io";
/// The first six are as in `/proc/PID/io`: bytes through `read`, `write` and similar calls on any
/// file or pipe, the number of such calls, and bytes from and to storage. The last two are the
/// faults that needed I/O and those that did not. Unlike the event `page-faults`, they include the
/// faults that the kernel took on the thread's behalf.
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
/// Block requests that the threads made themselves. Writeback is charged to a kernel thread.
pub const DISK_REQUESTS: [&str; 2] = ["disk-reads", "disk-writes"];
/// The `pmu` of the group of the [`UNREAPED`] series.
pub const UNREAPED_PMU: &str = "unreaped";
/// Without root, the kernel reports nothing of a process that ends without being reaped. Each
/// series here is the length of the intervals in which that happened, in nanoseconds. If it is not
/// zero, the events listed with it may lack what such processes did after they were last read.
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
