//! Follows the records of one run as they come, and adds them up.

mod accumulator;
mod curves;
mod job_records;
mod job_table;
mod recent;
mod summary;
mod tally;

pub use self::accumulator::{Accumulator, EARLIER, EARLIER_NAME};
pub use self::curves::{Columns, Curves};
pub use self::job_table::began_earlier;
pub use self::summary::Summary;
pub use self::tally::{Amounts, Tallies, Tally};
