//! `trident-bpf report`.

use std::{
    io::{self, BufWriter, Write},
    path::PathBuf,
};

use anyhow::Result;

use super::{gather::gather, metrics, selection};
use crate::{
    analysis::Per,
    output::{self, Format},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Recordings, or folders of them
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    #[command(flatten)]
    selection: selection::Arguments,

    /// How finely to break a job down
    #[arg(long, value_enum, default_value = "process")]
    per: Per,

    /// The form of the summary
    #[arg(
        long,
        value_enum,
        default_value = "table",
        hide_possible_values = true,
        value_name = "table|json|csv"
    )]
    format: Format,

    #[command(flatten)]
    metrics: metrics::Arguments,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let Arguments { files, selection, per, format, metrics } = arguments;
    let merge = gather(files, selection, true, *per, metrics.catalog()?)?;
    let mut out = BufWriter::new(io::stdout().lock());
    output::report(&merge.report(), *format, output::wants_colour(&io::stdout()), &mut out)?;
    out.flush()?;
    Ok(0)
}
