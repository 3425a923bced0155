//! Finds gaps in a trace's time.

use anyhow::Result;
use jiff::Timestamp;
use trident_core::model::{Gap, Record};

/// A gap, if two rows lie more than two and a half intervals apart. Times are in milliseconds since
/// 1970. The later row covers the last interval before it.
pub fn gap_between(earlier: i64, later: i64, interval: i64) -> Result<Option<Record>> {
    if (later - earlier) * 2 <= interval * 5 {
        return Ok(None);
    }
    Ok(Some(Record::Gap(Gap {
        start: Timestamp::from_millisecond(earlier)?,
        end: Timestamp::from_millisecond(later - interval)?,
        reason: "the trace has no rows".to_owned(),
    })))
}
