//! One page that needs no network: the data, our script and uPlot are all in the file.

mod data;
mod layout;
mod mpi;
mod paths;

use std::cmp::Reverse;

use trident_core::analysis::{Curves, Identity, JobReport, Report};
use trident_core::catalog::Catalog;

const MAX_JOBS: usize = 50;

/// The script's modules are joined into one, so their top-level names must differ, and each must
/// come after the modules whose constants it reads while loading.
const SCRIPTS: [&str; 25] = [
    include_str!("script/report.js"),
    include_str!("script/dom.js"),
    include_str!("script/units.js"),
    include_str!("script/paint.js"),
    include_str!("script/figures.js"),
    include_str!("script/axis.js"),
    include_str!("script/plot.js"),
    include_str!("script/chart.js"),
    include_str!("script/verdict.js"),
    include_str!("script/ribbon.js"),
    include_str!("script/timelines.js"),
    include_str!("script/topdown.js"),
    include_str!("script/tables.js"),
    include_str!("script/paths/tree.js"),
    include_str!("script/paths/causes.js"),
    include_str!("script/paths/flame.js"),
    include_str!("script/paths/outline.js"),
    include_str!("script/paths/balance.js"),
    include_str!("script/paths/section.js"),
    include_str!("script/mpi/bins.js"),
    include_str!("script/mpi/matrix.js"),
    include_str!("script/mpi/ranks.js"),
    include_str!("script/mpi/operations.js"),
    include_str!("script/mpi/section.js"),
    include_str!("script/main.js"),
];

const STYLES: [&str; 6] = [
    include_str!("style/page.css"),
    include_str!("style/timelines.css"),
    include_str!("style/sections.css"),
    include_str!("style/paths.css"),
    include_str!("style/mpi.css"),
    include_str!("style/print.css"),
];

/// The job and host that a set of timelines describes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subject {
    /// The job's index in [`Page::job_keys`]; `None` for a node that ran no job.
    pub job: Option<usize>,
    pub host: String,
    /// The program that took the counts.
    pub source: String,
}

pub struct View {
    pub subject: Subject,
    pub curves: Curves,
}

pub struct Page<'a> {
    report: &'a Report<'a>,
    catalog: &'a Catalog,
    /// The busiest first.
    jobs: Vec<&'a JobReport<'a>>,
}

impl<'a> Page<'a> {
    pub fn new(report: &'a Report<'a>, catalog: &'a Catalog) -> Self {
        let mut jobs: Vec<_> = report.jobs.iter().collect();
        // Non-negative floats sort in the same order as their bits.
        jobs.sort_by_key(|job| Reverse(job.figures.cpu_seconds.map(f64::to_bits)));
        jobs.truncate(MAX_JOBS);
        Self { report, catalog, jobs }
    }

    /// The identities of the jobs that the page shows.
    pub fn job_keys(&self) -> Vec<Option<&'a Identity>> {
        self.jobs.iter().map(|job| job.identity).collect()
    }

    pub fn render(&self, views: &[View], views_left_out: usize) -> String {
        // Without a `<`, no text can end the element or open a comment in it.
        let data = data::page(self, views, views_left_out).to_string().replace('<', "\\u003c");
        format!(
            include_str!("page.html"),
            licence = include_str!("vendor/uplot-1.6.32/LICENSE"),
            uplot_style = include_str!("vendor/uplot-1.6.32/uPlot.min.css"),
            uplot = include_str!("vendor/uplot-1.6.32/uPlot.iife.min.js"),
            style = STYLES.concat(),
            script = SCRIPTS.map(without_imports).concat(),
            data = data,
        )
    }
}

fn without_imports(module: &str) -> &str {
    module.rsplit_once(".js\";\n").map_or(module, |(_, body)| body)
}

/// Rounds to five digits, which is more than the page shows and takes a third of the bytes.
fn rounded(number: f64) -> f64 {
    format!("{number:.4e}").parse().unwrap_or(number)
}
