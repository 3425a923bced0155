//! Estimates a job's share of the node's memory traffic, which no counter attributes to jobs.

use super::Metrics;
use crate::model::Value;

/// The size of a cache line, on every CPU that has a table.
pub const LINE_BYTES: f64 = 64.0;

/// Fills in the job's estimates. Each last-level miss is a read from memory, and the job is assumed
/// to have the same share of the writes as of the reads.
pub fn estimate(job: &mut Metrics, node: impl FnOnce() -> Metrics) {
    let Some(misses) = job.get("last_level_misses_per_second").and_then(Value::number) else {
        return;
    };
    let (fetched, node) = (misses * LINE_BYTES, node());
    let rate = |name: &str| node.get(name).and_then(Value::number);
    let estimated = |value| Value::Estimated(value, "from the job's last-level misses".into());
    // If reads and writes are counted together, all count as reads, and the share is too low.
    let read = rate("memory_read_bytes_per_second").or(rate("memory_total_bytes_per_second"));
    let (bytes, share) = match read.filter(|read| *read > 0.0) {
        Some(read) => {
            let share = (fetched / read).min(1.0);
            let written = rate("memory_write_bytes_per_second").unwrap_or(0.0);
            (share * (read + written), estimated(share))
        }
        None => (fetched, Value::Absent("the node's memory traffic was not counted".into())),
    };
    for (name, value) in
        [("memory_bytes_per_second", estimated(bytes)), ("memory_traffic_share", share)]
    {
        // A user's own formula of that name stays.
        if let Some(slot @ Value::Absent(_)) = job.get_mut(name) {
            *slot = value;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn estimates(misses: f64, node: &[(&str, f64)]) -> [Option<f64>; 2] {
        let names = ["memory_bytes_per_second", "memory_traffic_share"];
        let mut job: Metrics =
            names.map(|name| (name.into(), Value::Absent("".into()))).into_iter().collect();
        job.insert("last_level_misses_per_second".into(), Value::Measured(misses));
        estimate(&mut job, || node.iter().map(|&(n, v)| (n.into(), Value::Measured(v))).collect());
        assert!(matches!(job[names[0]], Value::Estimated(..)));
        names.map(|name| job[name].number())
    }

    #[test]
    fn a_job_has_the_part_of_the_traffic_that_its_misses_have_of_the_reads() {
        let node =
            [("memory_read_bytes_per_second", 256e6), ("memory_write_bytes_per_second", 144e6)];
        assert_eq!(estimates(1e6, &node), [Some(100e6), Some(0.25)]);
        assert_eq!(estimates(5e6, &node), [Some(400e6), Some(1.0)]);
        assert_eq!(estimates(1e6, &[]), [Some(64e6), None]);
    }
}
