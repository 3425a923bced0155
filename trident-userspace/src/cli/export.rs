//! `trident-bpf export`.

use std::path::PathBuf;

use anyhow::Result;

use super::query::Input;
use crate::{output::export_run, query::Table};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// What to write
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    to: Target,
    /// The dataset's folder; one that exists is added to
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Target {
    /// The tables of `query`, partitioned by date and host
    Parquet,
}

pub fn run(Arguments { input, to, output }: &Arguments) -> Result<u8> {
    match to {
        Target::Parquet => input.read("Exporting", Table::ALL.to_vec(), &|_| true, |source, run| {
            export_run(output, source, run)
        })?,
    }
    Ok(0)
}
