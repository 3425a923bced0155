//! The totals that can be had without privilege, as one array. Times are in nanoseconds.

pub type Amounts = [u64; 12];

pub const CPU: usize = 0;
pub const RUN_QUEUE: usize = 1;
pub const SWITCHES: usize = 2;
pub const FAULTS: usize = 3;
pub const DISK_WAIT: usize = 4;
pub const REMOTE_FILE_WAIT: usize = 5;
pub const DISK_WAITS: usize = 6;
/// The amounts before this index are known for each process, and the rest only for the job.
pub const OF_EACH: usize = 7;
pub const MAJOR_FAULTS: usize = 7;
pub const READ_BYTES: usize = 8;
pub const WRITTEN_BYTES: usize = 9;
/// To any file or pipe. This includes the collector's writes, and serves only as an upper bound.
pub const ALL_WRITTEN_BYTES: usize = 10;
/// The length of the intervals in which a process ended unreaped.
pub const UNREAPED: usize = 11;

pub fn add(sums: &mut Amounts, more: &Amounts) {
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
}

/// The unit of the times in `/proc/PID/stat`.
pub fn tick_ns() -> u64 {
    1_000_000_000 / procfs::ticks_per_second()
}
