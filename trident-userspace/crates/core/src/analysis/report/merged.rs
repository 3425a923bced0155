//! The report of many runs, on any number of hosts.

use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};

use super::combine::{combine, combine_copies};
use super::job::{JobBuilder, JobRun};
use super::pieces::{Piece, covered_seconds};
use super::{JobReport, Report};
use crate::analysis::merge::{Identity, Merge, Presence, Segment};
use crate::analysis::metrics::Figures;
use crate::analysis::mpi::MpiReport;
use crate::analysis::run::Summary;
use crate::analysis::totals::Timeline;
use crate::catalog::Metric;
use crate::model::{Note, NoteCode, Place};

const SEEN_TWICE: &str =
    "Several runs saw one job on one host at the same time. What they share counts once.";

/// What each segment saw of one job.
type Runs<'a> = Vec<(JobRun<'a>, &'a Presence)>;

impl Merge {
    pub fn report(&self) -> Report<'_> {
        self.report_with(true)
    }

    /// Leaves out the overviews of call stacks, for a caller that builds each job's tree itself.
    pub fn report_for_views(&self) -> Report<'_> {
        self.report_with(false)
    }

    fn report_with(&self, has_overviews: bool) -> Report<'_> {
        let mut segments: Vec<&Segment> = self.segments.values().flatten().collect();
        // Where two tools saw the same thing, our own collector is trusted.
        segments.sort_by_key(|&segment| {
            (&segment.header.host.name, segment.process_set, segment.is_imported())
        });
        let summaries = || segments.iter().map(|segment| segment.sums.summary());
        let metrics = |wanted: fn(&Metric) -> bool| {
            let all = summaries().flat_map(|summary| &summary.cpu_table().metrics);
            let by_name = all.filter(|metric| wanted(metric)).map(|metric| (&metric.name, metric));
            by_name.collect::<IndexMap<_, _>>().into_values().collect()
        };
        let node = |&segment: &_| whole_piece(segment, segment.sums.summary().explained_node());
        let nodes: Vec<_> = segments.iter().map(node).collect();
        let (jobs, mut partial) = (jobs_by_identity(&segments), IndexSet::new());
        let mut report = Report {
            per: self.per,
            end: summaries().map(Summary::end).max().unwrap_or_default(),
            seconds: covered_seconds(nodes.iter()),
            hosts: self.segments.values().map(|of_host| &of_host[0].header.host).collect(),
            jobs: jobs.values().map(|runs| self.job(runs, has_overviews, &mut partial)).collect(),
            node: combine(nodes, &mut partial),
            places: places(&segments),
            own_metrics: metrics(|metric| metric.origin.is_some()),
            deeper_metrics: metrics(|metric| metric.parent.is_some()),
            presentation: self.catalog.presentation(),
            notes: Vec::new(),
            timeline: Timeline::default(),
            cost: None,
            folded: 0,
        };
        for summary in summaries() {
            summary.run.notes().iter().for_each(|note| note.add_to(&mut report.notes));
            report.timeline.add(summary.timeline());
            report.folded += summary.folded;
            if let Some(cost) = summary.totals.cost {
                report.cost.get_or_insert_default().add(cost);
            }
        }
        let seen_twice = |runs: &Runs| runs.windows(2).any(|pair| pair[0].0.coincides(pair[1].0));
        report.notes.extend(self.notes.iter().chain(&self.details.notes).cloned());
        if !partial.is_empty() {
            let names = Vec::from_iter(partial).join(", ");
            let text = format!("Only some runs counted these, and the totals are theirs: {names}.");
            report.notes.push(Note::new(NoteCode::PartlyCounted, text));
        }
        if jobs.values().any(seen_twice) {
            report.notes.push(Note::new(NoteCode::SimultaneousRuns, SEEN_TWICE));
        }
        report
    }

    fn job<'a>(
        &'a self,
        seen: &Runs<'a>,
        has_overview: bool,
        partial: &mut IndexSet<&'a str>,
    ) -> JobReport<'a> {
        let runs: Vec<_> = seen.iter().map(|(run, _)| *run).collect();
        let nodes: Vec<_> = runs.iter().filter_map(|run| node_piece(*run)).collect();
        let (first, presence) =
            seen.iter().min_by_key(|(run, _)| run.spans().start()).unwrap_or(&seen[0]);
        let last = runs.iter().max_by_key(|run| run.spans().end()).unwrap_or(first);
        let builder = JobBuilder {
            runs: &runs,
            nodes: &nodes.iter().map(|node| &node.figures).collect::<Vec<_>>(),
            node: &combine_copies(&nodes),
            identity: Some(&presence.identity),
            life: [first.job.start, last.job.end],
            began_earlier: presence.began_earlier,
            end: last.spans().end().unwrap_or(runs[0].summary.end()),
            profile: self.details.profile(&presence.identity),
            has_many_hosts: self.segments.len() > 1,
            lists_tasks: self.lists_tasks(),
        };
        let report = builder.build(partial);
        // An import knows less of a host than our own collector does.
        let host = |name: &str| {
            let of_host = self.segments.get(name).into_iter().flatten();
            let best = of_host.min_by_key(|segment| segment.is_imported());
            best.map_or(runs[0].summary.host(), |segment| &segment.header.host)
        };
        let calls = self.details.calls(&presence.identity);
        let mpi = calls.map(|calls| MpiReport::new(calls, &self.catalog, host));
        if has_overview { report.with_overview() } else { report }.with_mpi(mpi)
    }
}

/// A piece that covers all of the segment's time.
fn whole_piece<'a>(segment: &'a Segment, figures: Figures<'a>) -> Piece<'a> {
    let summary = segment.sums.summary();
    Piece::new(summary, summary.seconds(), &segment.spans, figures)
}

/// The node's figures while the job was there, or failing that over the whole segment.
fn node_piece(run: JobRun<'_>) -> Option<Piece<'_>> {
    let segment = run.segment?;
    let summary = segment.sums.summary();
    Some(match summary.node_during(run.job.id) {
        Some(node) => Piece::new(summary, summary.job_seconds(run.job.id), run.spans(), node),
        None => whole_piece(segment, summary.node()),
    })
}

fn places<'a>(segments: &[&'a Segment]) -> Vec<(&'a str, Place, Figures<'a>)> {
    let mut places: BTreeMap<_, Vec<Piece>> = BTreeMap::new();
    for &segment in segments {
        for (place, figures) in segment.sums.summary().places() {
            let pieces = places.entry((&*segment.header.host.name, place)).or_default();
            pieces.push(whole_piece(segment, figures));
        }
    }
    let combined = |((host, at), pieces)| (host, at, combine(pieces, &mut IndexSet::new()));
    places.into_iter().map(combined).collect()
}

fn jobs_by_identity<'a>(segments: &[&'a Segment]) -> IndexMap<&'a Identity, Runs<'a>> {
    let mut jobs: IndexMap<_, Runs> = IndexMap::new();
    for &segment in segments {
        for job in segment.sums.table.jobs.values() {
            let Some(presence) = segment.presences.get(&job.id) else { continue };
            let summary = Summary { length: presence.length, ..segment.sums.summary() };
            let run = JobRun { summary, job, segment: Some(segment) };
            jobs.entry(&presence.identity).or_default().push((run, presence));
        }
    }
    jobs
}
