//! `trident-bpf report`.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    num::NonZeroUsize,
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
    analysis::{
        Per, Report,
        paths::{By, Pruning, View},
    },
    output::{self, Format, html::Page},
};

const CALL_PATHS: &str = "Call paths";
/// A whole bottom-up view has a row for each step of each path.
const MOST_ROWS: usize = 500_000;
const BOTTOM_UP_LEVELS: usize = 5;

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

    /// Tell the network that an MPI job needs if each rank runs so many instructions a second, as
    /// 5G or 5e9
    #[arg(long, value_parser = speed, value_name = "SPEED", conflicts_with = "view")]
    processor_speed: Option<f64>,

    /// Show the call paths of a run with --stacks, instead of the summary
    #[arg(long, value_enum, help_heading = CALL_PATHS)]
    view: Option<View>,

    /// What the view goes by
    #[arg(long, value_enum, default_value = "cpu", requires = "view", help_heading = CALL_PATHS)]
    by: By,

    /// Leave out rows with less of the whole, as 0.5% or 0.005; 0 shows all
    #[arg(
        long,
        default_value = "1%",
        value_parser = share,
        value_name = "SHARE",
        requires = "view",
        help_heading = CALL_PATHS
    )]
    min_share: f64,

    /// Show so many levels [default: all, but 5 in a bottom-up table]
    #[arg(long, value_name = "LEVELS", requires = "view", help_heading = CALL_PATHS)]
    depth: Option<NonZeroUsize>,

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
        !recordings.is_empty() || arguments.processor_speed.is_none(),
        "the job has no recording until it ends, which --processor-speed needs; give --wait"
    );
    ensure!(
        !recordings.is_empty()
            || html.is_none() && arguments.view.is_none() && *format != Format::Csv,
        "the job has no recording until it ends, which a page, a view and CSV need; give --wait, or \
         --format table or json for its summary so far"
    );
    if !recordings.is_empty() {
        // Each holds that job alone.
        let window = selection::Arguments { jobs: Vec::new(), ..selection.clone() };
        summarise(&recordings, &window, arguments)?;
    }
    let mut running = running.iter().filter(|_| arguments.view.is_none());
    running.try_for_each(|json| show_running(json, *format)).map(|()| 0)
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
    let mut report = merge.report();
    if let Some(speed) = arguments.processor_speed {
        report.set_processor_speed(speed);
    }
    if let Some(path) = html {
        let page = Page::new(&report, &catalog);
        let (views, left_out) =
            views::read(&files::recordings(files)?, selection, &page.job_keys(), &catalog)?;
        fs::write(path, page.render(&views, left_out))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let mut out = BufWriter::new(io::stdout().lock());
    let colour = output::wants_colour(&io::stdout());
    if let Some(view) = arguments.view {
        require_paths(&report)?;
        output::view(&report, (view, arguments.pruning(view)), *format, colour, &mut out)?;
    } else {
        output::report(&report, *format, colour, &mut out)?;
    }
    Ok(out.flush()?)
}

impl Arguments {
    fn pruning(&self, view: View) -> Pruning<'_> {
        let is_brief = view == View::BottomUp && self.format == Format::Table;
        let levels = if is_brief { BOTTOM_UP_LEVELS } else { usize::MAX };
        Pruning {
            by: std::slice::from_ref(&self.by),
            least: self.min_share,
            rows: MOST_ROWS,
            levels: self.depth.map_or(levels, NonZeroUsize::get),
        }
    }
}

fn require_paths(report: &Report) -> Result<()> {
    let cut = report.notes.iter().find(|note| note.code == "call_paths_left_out");
    ensure!(
        report.jobs.iter().any(|job| job.profile.is_some()),
        "there are no call paths to show. {}",
        cut.map_or("Record the job with --stacks.", |note| &note.text)
    );
    Ok(())
}

fn share(text: &str) -> Result<f64, &'static str> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let share = number.parse().ok().map(|number: f64| number / whole);
    share.filter(|it| (0.0..=1.0).contains(it)).ok_or("give a share from 0 to 100%, such as 0.5%")
}

fn speed(text: &str) -> Result<f64, &'static str> {
    let prefixes = [('k', 1e3), ('M', 1e6), ('G', 1e9), ('T', 1e12)];
    let strip = |(prefix, factor): (char, f64)| {
        let cases = [prefix.to_ascii_lowercase(), prefix.to_ascii_uppercase()];
        Some((text.strip_suffix(cases)?, factor))
    };
    let (number, factor) = prefixes.into_iter().find_map(strip).unwrap_or((text, 1.0));
    let speed = number.trim_end().parse().ok().map(|number: f64| number * factor);
    // A bare 3.5 is likely a clock in GHz.
    (speed.filter(|speed| (1e3..=1e18).contains(speed)))
        .ok_or("give one rank's instructions a second (its clock times its IPC), such as 5G or 5e9")
}

#[cfg(test)]
mod tests {
    use super::speed;

    #[test]
    fn a_speed_is_instructions_a_second_with_or_without_a_prefix() {
        for text in ["5G", "5g", "5 G", "5e9", "5000M", "0.005T", "5000000k", "5000000000"] {
            assert_eq!(speed(text), Ok(5e9), "{text}");
        }
        for text in ["", "G", "0", "-5G", "3.5", "3GHz", "inf", "NaN", "1e400"] {
            assert!(speed(text).is_err(), "{text}");
        }
    }
}
