//! `trident-bpf report`.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use super::{
    delivered::{self, Found},
    files,
    gather::gather,
    metrics, selection, views,
};
use crate::{
    analysis::Per,
    output::{self, Format, html::Page},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Recordings, or folders of them; without any, --job is looked for among the jobs' summaries
    #[arg(required_unless_present = "jobs", value_name = "FILE")]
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

    #[command(flatten)]
    delivered: delivered::Arguments,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let Arguments { files, selection, format, html, delivered, .. } = arguments;
    if !files.is_empty() {
        return summarise(files, selection, arguments).map(|()| 0);
    }
    let Found { recordings, running } = delivered.find(&selection.jobs)?;
    ensure!(
        !recordings.is_empty() || html.is_none() && *format != Format::Csv,
        "the job has no recording until it ends, which a page and CSV need; give --wait, or \
         --format table or json for its summary so far"
    );
    if !recordings.is_empty() {
        // Each holds that job alone.
        let window = selection::Arguments { jobs: Vec::new(), ..selection.clone() };
        summarise(&recordings, &window, arguments)?;
    }
    running.iter().try_for_each(|json| show_running(json, *format)).map(|()| 0)
}

fn show_running(json: &Path, format: Format) -> Result<()> {
    let path = if format == Format::Json { json.to_owned() } else { json.with_extension("txt") };
    let read = || -> io::Result<_> {
        // Its owner may have put a link or a pipe there for root to read.
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file = File::options().read(true).custom_flags(flags).open(&path)?;
        Ok((file.metadata()?.modified()?, io::read_to_string(file)?))
    };
    let (written, summary) = read().with_context(|| format!("cannot read {}", path.display()))?;
    let age = Duration::from_secs(written.elapsed().unwrap_or_default().as_secs());
    writeln!(
        io::stderr(),
        "trident-bpf: {} is {} old: the job is still running there, or its collector was killed",
        output::printable(&path.to_string_lossy()),
        humantime::format_duration(age)
    )?;
    let mut out = io::stdout().lock();
    match format {
        Format::Table => {
            summary.lines().try_for_each(|l| writeln!(out, "{}", output::printable(l)))?;
        }
        // Its owner can edit it, and must not reach root's terminal that way.
        Format::Json => writeln!(out, "{}", summary.replace(char::is_control, ""))?,
        Format::Csv => {}
    }
    Ok(())
}

fn summarise(
    files: &[PathBuf],
    selection: &selection::Arguments,
    arguments: &Arguments,
) -> Result<()> {
    let Arguments { per, format, html, metrics, .. } = arguments;
    if let Some(path) = html {
        ensure!(
            !files::is_database(path),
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
    Ok(out.flush()?)
}
