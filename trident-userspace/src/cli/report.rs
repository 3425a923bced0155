//! `trident-bpf report`.

use std::io::{self, BufWriter, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use trident_core::analysis::Per;
use trident_core::analysis::paths::{By, Pruning, View};
use trident_core::model::NoteCode;
use trident_files::outfile::{self, Readers};
use trident_render::Format;
use trident_render::html::Page;

use super::gather::gather;
use super::summaries::{self, JobFiles};
use super::{files, format, metrics, numbers, running_job, selection, timelines};

const CALL_PATHS: &str = "Call paths";
/// Without a limit, a bottom-up view would have a row for each frame of each call path.
const MAX_ROWS: usize = 500_000;
const BOTTOM_UP_LEVELS: usize = 5;

#[derive(clap::Args)]
#[command(mut_arg("format", |format| format.help("The form of the summary")))]
pub struct Arguments {
    /// Recordings, or folders of them; without any, --job is looked for among the jobs' summaries
    #[arg(required_unless_present = "jobs", value_name = "FILE")]
    files: Vec<PathBuf>,

    #[command(flatten)]
    selection: selection::Arguments,

    /// How finely to break a job down
    #[arg(long, value_enum, default_value = "process")]
    per: Per,

    #[command(flatten)]
    form: format::Arguments,

    /// Also write a page with charts, which needs no network
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Tell the network that an MPI job needs if each rank runs so many instructions a second, as
    /// 5G or 5e9
    #[arg(long, value_parser = numbers::speed, value_name = "SPEED", conflicts_with = "view")]
    processor_speed: Option<f64>,

    /// Show the call paths of a run with --stacks, instead of the summary
    #[arg(long, value_enum, help_heading = CALL_PATHS)]
    view: Option<View>,

    /// What the view goes by
    #[arg(long, value_enum, default_value = "cpu", requires = "view", help_heading = CALL_PATHS)]
    by: By,

    /// Leave out rows with less of the whole, as 0.5% or 0.005; 0 shows all
    #[arg(long, default_value = "1%", value_parser = numbers::share, value_name = "SHARE")]
    #[arg(requires = "view", help_heading = CALL_PATHS)]
    min_share: f64,

    /// Show so many levels [default: all, but 5 in a bottom-up table]
    #[arg(long, value_name = "LEVELS", requires = "view", help_heading = CALL_PATHS)]
    depth: Option<NonZeroUsize>,

    #[command(flatten)]
    metrics: metrics::Arguments,

    #[command(flatten)]
    summaries: summaries::Arguments,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let Arguments { files, selection, form, html, summaries, .. } = arguments;
    if !files.is_empty() {
        return summarise(files, selection, arguments).map(|()| 0);
    }
    let JobFiles { recordings, running } = summaries.find(&selection.jobs)?;
    ensure!(
        !recordings.is_empty() || arguments.processor_speed.is_none(),
        "the job has no recording until it ends, which --processor-speed needs; give --wait"
    );
    ensure!(
        !recordings.is_empty()
            || html.is_none() && arguments.view.is_none() && form.format != Format::Csv,
        "the job has no recording until it ends, which a page, a view and CSV need; give --wait, or \
         --format table or json for its summary so far"
    );
    if !recordings.is_empty() {
        // Each recording holds only the wanted job, so only the time window applies.
        let window = selection::Arguments { jobs: Vec::new(), ..selection.clone() };
        summarise(&recordings, &window, arguments)?;
    }
    let mut running = running.iter().filter(|_| arguments.view.is_none());
    running.try_for_each(|json| running_job::show(json, form.format)).map(|()| 0)
}

fn summarise(
    files: &[PathBuf],
    selection: &selection::Arguments,
    arguments: &Arguments,
) -> Result<()> {
    let Arguments { per, form, html, metrics, .. } = arguments;
    if let Some(path) = html {
        outfile::refuse_recording(path).with_context(|| outfile::cannot_write(path))?;
    }
    let catalog = metrics.catalog()?;
    let merge = gather(files, selection, true, *per, catalog.clone())?;
    let is_only_a_view = arguments.view.is_some() && html.is_none();
    let mut report = if is_only_a_view { merge.report_for_views() } else { merge.report() };
    if let Some(speed) = arguments.processor_speed {
        report.set_processor_speed(speed);
    }
    if let Some(path) = html {
        let page = Page::new(&report, &catalog);
        let files = files::recordings(files)?;
        let (views, left_out) = timelines::read(&files, selection, &page.job_keys(), &catalog)?;
        outfile::create(path, Readers::of_sources(&files))?
            .write_all(page.render(&views, left_out).as_bytes())
            .with_context(|| outfile::cannot_write(path))?;
    }
    let mut out = BufWriter::new(io::stdout().lock());
    let colour = trident_render::wants_colour(&io::stdout());
    if let Some(view) = arguments.view {
        let cut = report.notes.iter().find(|note| note.code == NoteCode::CallPathsLeftOut);
        ensure!(
            report.jobs.iter().any(|job| job.profile.is_some()),
            "there are no call paths to show. {}",
            cut.map_or("Record the job with --stacks.", |note| &note.text)
        );
        let is_brief = view == View::BottomUp && form.format == Format::Table;
        let levels = if is_brief { BOTTOM_UP_LEVELS } else { usize::MAX };
        let levels = arguments.depth.map_or(levels, NonZeroUsize::get);
        let by = std::slice::from_ref(&arguments.by);
        let pruning = Pruning { by, least: arguments.min_share, rows: MAX_ROWS, levels };
        trident_render::view(&report, (view, pruning), form.format, colour, &mut out)?;
    } else {
        trident_render::report(&report, form.format, colour, &mut out)?;
    }
    Ok(out.flush()?)
}
