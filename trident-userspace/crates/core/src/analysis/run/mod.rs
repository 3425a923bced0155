//! Follows the records of one run as they come, and adds them up.

mod accumulator;
mod curves;
mod job_records;
mod job_table;
mod recent;
mod summary;
mod tally;

pub use self::{
    accumulator::{Accumulator, EARLIER, EARLIER_NAME},
    curves::{Columns, Curves},
    job_table::began_earlier,
    summary::Summary,
    tally::{Amounts, Tallies, Tally},
};
