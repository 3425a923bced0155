//! The series that compare a job's use with its request. Tasks do not have them. If a job has no
//! reading of one of their groups, the value is unknown, not zero.

use std::time::Duration;

use super::Reading;

/// The `pmu` of their groups.
pub const PMU: &str = "usage";

/// A gauge: the CPUs that the job may use.
pub const ALLOWED_CPUS: &str = "allowed-cpus";
/// A gauge: 1 if something confines the job to those CPUs, and 0 if they are just the whole node.
pub const CPUS_REQUESTED: &str = "cpus-requested";
/// In runs where jobs come and go: the nanoseconds that a job or part has lived since the last
/// sample that included it. The job's rates refer to this time, and not to the sample's length.
pub const ELAPSED: &str = "elapsed-time";

/// The [`ELAPSED`] time among these readings, if they have one.
pub fn elapsed(readings: &[Reading]) -> Option<Duration> {
    readings.iter().filter(|reading| reading.group.pmu == PMU).find_map(|reading| {
        let at = reading.group.series.iter().position(|series| series.event == ELAPSED)?;
        Some(Duration::from_nanos((*reading.values.get(at)?).try_into().ok()?))
    })
}
