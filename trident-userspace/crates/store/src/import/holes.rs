//! Holes in a trace's time.

use anyhow::Result;
use jiff::Timestamp;
use trident_core::model::{Gap, Record};

/// The gap between two rows that lie more than two and a half intervals apart, in milliseconds
/// since 1970. The later row stands for the last interval.
pub fn hole(earlier: i64, later: i64, interval: i64) -> Result<Option<Record>> {
    if (later - earlier) * 2 <= interval * 5 {
        return Ok(None);
    }
    Ok(Some(Record::Gap(Gap {
        start: Timestamp::from_millisecond(earlier)?,
        end: Timestamp::from_millisecond(later - interval)?,
        reason: "the trace has no rows".to_owned(),
    })))
}
