//! What the user sees: a table, JSON Lines or CSV.

mod csv;
mod json;
mod live;
mod parquet;
mod rows;
mod table;
#[cfg(test)]
mod tests;
mod text;

pub use live::Live;
pub use parquet::export_run;
pub use rows::write_rows;
pub use text::printable;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// For people, in 80 columns
    #[default]
    Table,
    /// JSON Lines: a header, one line for each interval, and a summary
    Json,
    /// One value in each row: time,host,job,pid,tid,name,value
    Csv,
}
