//! Which metrics the outputs show, and where.
//!
//! `cpus/sections.toml` lists the table's lines and the page's charts, but names no metric. Each
//! metric's declaration names its line and its chart. Only `system.toml` and `generic.toml` are
//! read for this, so the presentation is the same for every CPU, and one report can cover hosts
//! with different CPUs.

use std::sync::Arc;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::declaration::Declaration;
use super::file::{Definition, File};
use super::show::{Show, Unit};
use super::table::Scope;

const SECTIONS: &str = include_str!("../../../../cpus/sections.toml");
/// The table has 10 columns for a line's label and the space after it.
const MAX_LINE_NAME: usize = 9;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Presentation {
    pub lines: Vec<Line>,
    pub figures: Vec<Figure>,
    /// The scheduler's times, which are presented like metrics but have no formula.
    times: IndexMap<String, Definition>,
    /// The times and the metrics that have `show` keys, sorted by their `place`.
    #[serde(skip)]
    pub metrics: Vec<Arc<Show>>,
}

/// A line of the table.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Line {
    pub name: String,
    pub block: Block,
    /// Whether each interval shows a line of the `usage` block, and not only the summary.
    pub intervals: bool,
    /// Words that follow the last item.
    pub suffix: Option<String>,
    #[serde(skip)]
    pub metrics: Vec<Arc<Show>>,
}

/// The parts of the table that show metrics, in the order in which they are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Block {
    /// The items after the job's CPU time.
    Cpu,
    /// The items after the job's waits for a CPU and for disks.
    Waiting,
    #[default]
    Usage,
    /// The shares of the Top-Down bar.
    TopDown,
    #[serde(rename = "level_2")]
    Level2,
    Core,
    /// The node's bandwidths, which are also shown for each socket and PCIe stack.
    Traffic,
    Node,
}

/// A group of charts on the HTML page.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Figure {
    pub id: String,
    pub title: String,
    #[serde(default)]
    pub question: String,
    pub charts: Vec<Chart>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Chart {
    pub title: String,
    stacked: bool,
    /// The chart is left out if it is zero throughout.
    sparse: bool,
    /// The times are shown as numbers of threads: seconds in each second.
    threads: bool,
    /// The chart shows the job's metrics that are named by this word and numbers, such as
    /// `port_2_3`, since those differ between CPUs.
    numbered: Option<String>,
}

impl Block {
    fn scope(self) -> Scope {
        if matches!(self, Self::Traffic | Self::Node) { Scope::Node } else { Scope::Job }
    }
}

impl Presentation {
    pub(super) fn new(generic: &File) -> Result<Self> {
        let source = Declaration::new("sections.toml", SECTIONS);
        let mut all: Self =
            toml::from_str(&source.text).map_err(|error| source.config_error(&error))?;
        let shown = all.times.iter().chain(&generic.metrics).filter_map(|(name, definition)| {
            let mut show = Show::clone(definition.show.as_ref()?);
            name.strip_prefix("node.").unwrap_or(name).clone_into(&mut show.name);
            show.scope = definition.scope.unwrap_or_default();
            show.share = definition.share.unwrap_or(false);
            show.about = definition.about.as_ref().map(|about| about.get_ref().clone());
            Some(Arc::new(show))
        });
        let mut shown: Vec<_> = shown.collect();
        shown.sort_by_key(|show| show.place.unwrap_or(u32::MAX));
        for show in &shown {
            all.add_to_line(show)?;
            all.add_chart(show);
        }
        Ok(Self { metrics: shown, ..all })
    }

    /// A line that `sections.toml` does not list comes last among the job's usage, or the node's.
    fn add_to_line(&mut self, show: &Arc<Show>) -> Result<()> {
        let Some(name) = show.line.as_ref().map(|item| &item.name) else { return Ok(()) };
        ensure!(name.len() <= MAX_LINE_NAME, "{}: the line's name is too long", show.name);
        let is_named = |line: &&mut Line| line.name == *name && line.block.scope() == show.scope;
        if let Some(line) = self.lines.iter_mut().find(is_named) {
            line.metrics.push(show.clone());
        } else {
            let block = if show.scope == Scope::Node { Block::Node } else { Block::Usage };
            let (name, metrics) = (name.clone(), vec![show.clone()]);
            self.lines.push(Line { name, block, metrics, ..Line::default() });
        }
        Ok(())
    }

    /// A chart that `sections.toml` does not list gets a figure of its own, after the others.
    fn add_chart(&mut self, show: &Show) {
        let mut charts = self.figures.iter().flat_map(|figure| &figure.charts);
        if let Some(title) = show.page.chart.clone()
            && !charts.any(|chart| chart.title == title)
        {
            let charts = vec![Chart { title: title.clone(), ..Chart::default() }];
            let id = format!("chart-{}", self.figures.len());
            self.figures.push(Figure { id, title, question: String::new(), charts });
        }
    }

    pub fn lines_in(&self, block: Block) -> impl Iterator<Item = &Line> {
        self.lines.iter().filter(move |line| line.block == block)
    }

    pub fn metrics_in(&self, block: Block) -> impl Iterator<Item = &Show> {
        self.lines_in(block).flat_map(|line| &line.metrics).map(|show| &**show)
    }

    pub fn metric(&self, name: &str) -> Option<&Show> {
        self.metrics.iter().find(|show| show.name == name).map(|show| &**show)
    }

    /// The unit of any figure, whether it is a declared metric or not.
    pub fn unit(&self, name: &str) -> Unit {
        self.metric(name).map_or_else(|| Unit::of_name(name), Show::unit)
    }

    /// The scheduler's times that have an `about`, each with that sentence.
    pub fn explained_times(&self) -> impl Iterator<Item = (&str, &str)> {
        let times = self.times.iter();
        times.filter_map(|(name, time)| Some((&**name, &**time.about.as_ref()?.get_ref())))
    }

    /// The metrics that have a Prometheus name, in the order of the table's lines.
    pub fn exported(&self, scope: Scope) -> Vec<Arc<Show>> {
        let on_lines = self.lines.iter().flat_map(|line| &line.metrics);
        let all = on_lines.chain(self.metrics.iter().filter(|show| show.line.is_none()));
        all.filter(|show| show.scope == scope && show.prometheus.is_some()).cloned().collect()
    }
}
