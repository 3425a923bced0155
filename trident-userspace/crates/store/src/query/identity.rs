//! Ids that stay apart when recordings are brought together.

use std::hash::Hasher;

use anyhow::Result;
use trident_core::model::Record;
use twox_hash::XxHash64;

use crate::recording::{Recording, Run, Selection};

/// How the ids of a file become those of the tables.
#[derive(Clone, Copy, Debug)]
pub enum Ids {
    /// Moved past this one, the highest of the earlier files. A single file keeps its own.
    After(i64),
    /// Mixed with the run's [`fingerprint`], and so the same whatever else is read.
    Hashed(u64),
}

impl Ids {
    pub(super) fn of(self, own: u64) -> i64 {
        match self {
            Self::After(highest) => highest.wrapping_add_unsigned(own),
            Self::Hashed(run) => (XxHash64::oneshot(run, &own.to_le_bytes()) >> 1).cast_signed(),
        }
    }
}

/// Tells a run from all others, and stays the same as its file grows, moves or is copied.
/// Datasets name their files by it, so a change would double what is exported again.
pub fn fingerprint(recording: &Recording, run: &Run) -> Result<u64> {
    let header = &run.header;
    let origin =
        (&header.host.name, &header.host.boot_id, &header.source, header.start.as_millisecond());
    let mut hasher = XxHash64::with_seed(0);
    hasher.write(&serde_json::to_vec(&origin)?);
    // Imports may be given the same host and start, so their first counts have a say.
    let first = Selection { until: run.times.map(|(first, _)| first), ..Selection::default() };
    recording.read(run, first, &mut |record| {
        if let Record::Sample(sample) = record {
            let jobs = sample.jobs.iter().flat_map(|(_, readings)| readings);
            for reading in jobs.chain(sample.node.iter().flat_map(|(_, readings)| readings)) {
                for (series, value) in reading.group.series.iter().zip(&reading.values) {
                    hasher.write(series.event.as_bytes());
                    hasher.write(&value.to_le_bytes());
                }
            }
        }
        Ok(())
    })?;
    Ok(hasher.finish())
}
