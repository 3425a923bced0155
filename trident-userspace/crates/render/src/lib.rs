//! Every output: the table, JSON Lines, CSV, HTML, Parquet, pprof, folded stacks and Prometheus.
//!
//! Which metrics an output shows, and in which words, comes from the catalog's `Presentation`.

mod comparison;
mod csv;
mod csv_cell;
mod folded;
pub mod html;
mod json;
mod json_line;
mod mpi;
mod parquet;
mod paths;
mod pprof;
pub mod prometheus;
mod rows;
mod run;
mod table;
#[cfg(test)]
mod tests;
mod text;

use std::env;
use std::io::IsTerminal;

pub use comparison::Compared;
pub use folded::{Folded, Measure};
pub use parquet::{Dataset, export_run};
pub use paths::view;
pub use pprof::Pprof;
pub use rows::write_rows;
pub use run::{Live, report};
pub use table::describe_check;
pub use table::page::Page;
pub use text::printable;

/// The one metric that has a column of its own in the tables of tasks, hosts and ranks.
const IPC: &str = "ipc";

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

/// Whether a table written to `out` should have colours.
pub fn wants_colour(out: &impl IsTerminal) -> bool {
    out.is_terminal()
        && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|name| name != "dumb")
}
