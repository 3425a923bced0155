//! `trident-bpf report`.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::{files, gather::gather, metrics, selection, views};
use crate::{
    analysis::Per,
    output::{self, Format, html::Page},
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

    /// Also write a page with charts, which needs no network
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    #[command(flatten)]
    metrics: metrics::Arguments,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let Arguments { files, selection, per, format, html, metrics } = arguments;
    if let Some(path) = html {
        ensure!(
            !is_database(path),
            "{} is a recording or another database, which the page would overwrite; give --html \
             another name, such as report.html",
            path.display()
        );
    }
    let catalog = metrics.catalog()?;
    let merge = gather(files, selection, true, *per, catalog.clone())?;
    let report = merge.report();
    if let Some(path) = html {
        let page = Page::new(&report, &catalog);
        let (views, left_out) =
            views::read(&files::recordings(files)?, selection, &page.job_keys(), &catalog)?;
        fs::write(path, page.render(&views, left_out))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let mut out = BufWriter::new(io::stdout().lock());
    output::report(&report, *format, output::wants_colour(&io::stdout()), &mut out)?;
    out.flush()?;
    Ok(0)
}

/// It need not be an input: `report --html *.trident` gives the first recording to the flag.
fn is_database(path: &Path) -> bool {
    let mut magic = [0; 16];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *b"SQLite format 3\0"
}
