//! What the outputs show: of one interval, one run, or many runs on many hosts.

use std::collections::{BTreeMap, HashMap};

use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;

use super::{
    Figures, Merge, Per, Phase, Summary, TaskRow, Timeline, Verdict,
    accumulator::add_note,
    combine::{self, Piece},
    merge::Part,
    spans::Spans,
    verdict::Case,
};
use crate::{
    catalog::{Metric, Scope, Table},
    model::{Cost, Header, Host, Job, JobId, Note, Place, Value},
    plan::MissingPmu,
};

pub struct Report<'a> {
    pub per: Per,
    pub end: Timestamp,
    /// The time covered: hosts that ran at the same time count once.
    pub seconds: f64,
    pub hosts: Vec<&'a Host>,
    pub jobs: Vec<JobReport<'a>>,
    pub node: Figures<'a>,
    /// Each with the name of its host.
    pub places: Vec<(&'a str, Place, Figures<'a>)>,
    /// The metrics that the user declared.
    pub own_metrics: Vec<&'a Metric>,
    /// The metrics from Intel's files, each of which has a parent.
    pub deeper_metrics: Vec<&'a Metric>,
    pub notes: Vec<Note>,
    pub timeline: Timeline,
    pub cost: Option<Cost>,
    /// How many exited tasks are listed only as part of a bucket.
    pub folded: u64,
}

pub struct JobReport<'a> {
    pub job: &'a Job,
    pub end: Timestamp,
    /// The time covered by the runs that it was in.
    pub seconds: f64,
    pub figures: Figures<'a>,
    pub verdict: Verdict,
    /// In the order of time, host by host. A steady job has one, and an interval none.
    pub phases: Vec<Phase<'a>>,
    /// Empty if the report is of one host.
    pub hosts: Vec<HostReport<'a>>,
    task_sources: Vec<(Summary<'a>, JobId)>,
}

/// A job on one of its hosts.
pub struct HostReport<'a> {
    pub name: &'a str,
    pub seconds: f64,
    pub figures: Figures<'a>,
}

impl<'a> JobReport<'a> {
    /// The busiest first, each with the summary that has its host and derives its figures.
    pub fn tasks(&self) -> Vec<(Summary<'a>, &'a TaskRow)> {
        let rows = |&(summary, job): &(Summary<'a>, JobId)| {
            summary.tasks(job).into_iter().map(move |row| (summary, row))
        };
        let mut tasks: Vec<_> = self.task_sources.iter().flat_map(rows).collect();
        tasks.sort_by(|a, b| b.1.cpu_seconds.total_cmp(&a.1.cpu_seconds));
        tasks
    }
}

impl Report<'_> {
    pub fn has_many_hosts(&self) -> bool {
        self.hosts.len() > 1
    }
}

impl<'a> Summary<'a> {
    fn cpu_table(self) -> &'a Table {
        self.run.catalog.table(self.host().model.as_deref())
    }

    fn deeper_metrics(self) -> impl Iterator<Item = &'a Metric> {
        self.cpu_table().metrics.iter().filter(|metric| metric.parent.is_some())
    }

    /// The node's figures. One that lacks for want of a PMU says so, rather than name an event.
    pub fn explained_node(self) -> Figures<'a> {
        let (mut node, table) = (self.node(), self.cpu_table());
        let Some(missing) = self.notes().iter().find(|note| note.code == MissingPmu::NOTE) else {
            return node;
        };
        for metric in table.metrics.iter().filter(|metric| metric.scope == Scope::Node) {
            let events = metric.formula.preferred_events().into_iter();
            let mut pmus = events.filter_map(|id| table.events.get(id.0)?.pmu.as_deref());
            if let Some(family) = pmus.find(|own| missing.text.contains(&MissingPmu(own).fact()))
                && let Some(Value::Absent(reason)) = node.metrics.get_mut(&metric.name)
            {
                *reason = MissingPmu(family).reason().into();
            }
        }
        node
    }
}

impl<'a> From<Summary<'a>> for Report<'a> {
    fn from(summary: Summary<'a>) -> Self {
        let (host, seconds) = (summary.host(), summary.seconds());
        let node = summary.explained_node();
        let job = |(job, figures): (&'a Job, _)| {
            let phases = summary.phases(job.id);
            JobReport {
                job,
                end: summary.end(),
                seconds,
                verdict: summary.case(job.id, &figures, &node).verdict(&phases),
                phases,
                figures,
                hosts: Vec::new(),
                task_sources: vec![(summary, job.id)],
            }
        };
        Self {
            per: summary.per(),
            end: summary.end(),
            seconds,
            hosts: vec![host],
            jobs: summary.jobs().map(job).collect(),
            node,
            places: summary.places().map(|(at, figures)| (&*host.name, at, figures)).collect(),
            own_metrics: summary.own_metrics().collect(),
            deeper_metrics: summary.deeper_metrics().collect(),
            notes: summary.notes().to_vec(),
            timeline: summary.timeline().clone(),
            cost: summary.cost(),
            folded: summary.folded,
        }
    }
}

impl Merge {
    pub fn report(&self) -> Report<'_> {
        let mut parts: Vec<&Part> = self.parts.values().flatten().collect();
        // Where two tools saw the same thing, ours is believed.
        parts.sort_by_key(|&p| (&p.header.host.name, p.header.source != Header::OWN_SOURCE));
        let mut partial = IndexSet::new();
        let node =
            |&part| self.piece(part, Part::whole(part), part.sums.summary().explained_node());
        let nodes: Vec<_> = parts.iter().map(node).collect();
        let jobs = jobs_by_name(&parts);
        let own = parts.iter().flat_map(|part| part.sums.summary().own_metrics());
        let own: IndexMap<_, _> = own.map(|metric| (&metric.name, metric)).collect();
        let deeper = parts.iter().flat_map(|part| part.sums.summary().deeper_metrics());
        let deeper: IndexMap<_, _> = deeper.map(|metric| (&metric.name, metric)).collect();
        let mut report = Report {
            per: self.per,
            end: parts.iter().map(|part| part.sums.summary().end()).max().unwrap_or_default(),
            seconds: combine::seconds(nodes.iter()),
            hosts: self.parts.values().map(|parts| &parts[0].header.host).collect(),
            jobs: jobs.values().map(|stays| self.job(stays, &mut partial)).collect(),
            node: combine::combine(&nodes, &mut partial),
            places: self.places(&parts),
            own_metrics: own.into_values().collect(),
            deeper_metrics: deeper.into_values().collect(),
            notes: Vec::new(),
            timeline: Timeline::default(),
            cost: None,
            folded: 0,
        };
        for summary in parts.iter().map(|part| part.sums.summary()) {
            summary.notes().iter().for_each(|note| add_note(&mut report.notes, note));
            report.timeline.add(summary.timeline());
            report.folded += summary.folded;
            if let Some(cost) = summary.cost() {
                report.cost.get_or_insert_default().add(cost);
            }
        }
        report.notes.extend(self.notes.iter().cloned());
        report.notes.extend(merge_notes(&partial, jobs.values().any(|stays| seen_twice(stays))));
        report
    }

    fn piece<'a>(
        &'a self,
        part: &'a Part,
        time: (f64, &'a Spans),
        figures: Figures<'a>,
    ) -> Piece<'a> {
        let host = &part.header.host;
        let table = self.catalog.table(host.model.as_deref());
        Piece { host, table, spans: time.1, seconds: time.0, figures }
    }

    fn job<'a>(&'a self, stays: &[Stay<'a>], partial: &mut IndexSet<&'a str>) -> JobReport<'a> {
        let piece = |stay: &Stay<'a>| {
            let summary = stay.summary();
            self.piece(stay.part, (summary.seconds(), stay.spans()), summary.job(stay.job.id))
        };
        let pieces: Vec<_> = stays.iter().map(piece).collect();
        let host = |pieces: &[Piece<'a>]| HostReport {
            name: &pieces[0].host.name,
            seconds: job_seconds(pieces),
            figures: Figures {
                totals: Vec::new(),
                ..combine::combine(pieces, &mut IndexSet::new())
            },
        };
        let hosts = pieces.chunk_by(|a, b| a.host.name == b.host.name);
        let mut task_sources: Vec<&Stay> = Vec::new();
        let has_tasks = |stay: &&Stay| !stay.summary().tasks(stay.job.id).is_empty();
        for stay in stays.iter().filter(|_| self.lists_tasks()).filter(has_tasks) {
            if !task_sources.iter().any(|other| other.coincides(stay)) {
                task_sources.push(stay);
            }
        }
        let figures = combine::combine(&pieces, partial);
        let phases = self.phases(stays, &pieces);
        JobReport {
            job: stays[0].job,
            end: (stays.iter().filter_map(|stay| stay.spans().end()).max())
                .unwrap_or_else(|| stays[0].summary().end()),
            seconds: job_seconds(&pieces),
            verdict: self.verdict(stays, &pieces, &figures, &phases),
            phases,
            figures,
            hosts: hosts.filter(|_| self.parts.len() > 1).map(host).collect(),
            task_sources: task_sources.iter().map(|stay| (stay.summary(), stay.job.id)).collect(),
        }
    }

    fn verdict(
        &self,
        stays: &[Stay],
        pieces: &[Piece],
        figures: &Figures,
        phases: &[Phase],
    ) -> Verdict {
        let nodes = stays
            .iter()
            .map(|Stay { part, .. }| self.piece(part, part.whole(), part.sums.summary().node()));
        let hosts = pieces.chunk_by(|a, b| a.host.name == b.host.name);
        let others = |stay: &Stay| stay.summary().others_cpu_seconds(stay.job.id);
        let case = Case {
            job: figures,
            node: &combine::combine(&nodes.collect::<Vec<_>>(), &mut IndexSet::new()),
            seconds: hosts.clone().map(job_seconds).sum(),
            hosts: hosts.count(),
            node_cpus: pieces.iter().map(|piece| piece.host.cpus).min().unwrap_or(0),
            others_cpu_seconds: stays.iter().map(others).sum(),
        };
        case.verdict(phases)
    }

    /// Where two tools saw a job at once, its phases are those of the one that is believed.
    fn phases<'a>(&'a self, stays: &[Stay<'a>], pieces: &[Piece<'a>]) -> Vec<Phase<'a>> {
        let mut phases = Vec::new();
        for (piece, ()) in combine::distinct(pieces, |_| Some(())) {
            let stay = &stays[pieces.element_offset(piece).expect("it is one of them")];
            let host = (self.parts.len() > 1).then_some(&*piece.host.name);
            let own = stay.summary().phases(stay.job.id);
            phases.extend(own.into_iter().map(|phase| Phase { host, ..phase }));
        }
        phases.sort_by_key(|phase| (phase.host, phase.start));
        phases
    }

    fn places<'a>(&'a self, parts: &[&'a Part]) -> Vec<(&'a str, Place, Figures<'a>)> {
        let mut places: BTreeMap<_, Vec<Piece>> = BTreeMap::new();
        for &part in parts {
            for (place, figures) in part.sums.summary().places() {
                let pieces = places.entry((&*part.header.host.name, place)).or_default();
                pieces.push(self.piece(part, part.whole(), figures));
            }
        }
        let combined = |pieces: &[Piece<'a>]| combine::combine(pieces, &mut IndexSet::new());
        places.into_iter().map(|((host, at), pieces)| (host, at, combined(&pieces))).collect()
    }
}

impl Part {
    fn whole(&self) -> (f64, &Spans) {
        (self.sums.summary().seconds(), &self.spans)
    }
}

/// A job in one part.
struct Stay<'a> {
    part: &'a Part,
    job: &'a Job,
}

impl<'a> Stay<'a> {
    fn summary(&self) -> Summary<'a> {
        Summary { length: self.part.stays[&self.job.id].0, ..self.part.sums.summary() }
    }

    fn spans(&self) -> &'a Spans {
        &self.part.stays[&self.job.id].1
    }

    fn coincides(&self, other: &Self) -> bool {
        self.part.header.host.name == other.part.header.host.name
            && self.spans().coincides(other.spans())
    }
}

/// Jobs that one run kept apart stay apart, though they have one name.
fn jobs_by_name<'a>(parts: &[&'a Part]) -> IndexMap<(&'a str, usize), Vec<Stay<'a>>> {
    let mut jobs: IndexMap<_, Vec<_>> = IndexMap::new();
    for &part in parts {
        let mut namesakes: HashMap<&str, usize> = HashMap::new();
        for job in part.sums.jobs.values() {
            let earlier = namesakes.entry(&job.name).or_default();
            jobs.entry((&*job.name, *earlier)).or_default().push(Stay { part, job });
            *earlier += 1;
        }
    }
    jobs
}

/// The time that goes with the job's CPU time, which a longer trace beside it must not dilute.
fn job_seconds(pieces: &[Piece]) -> f64 {
    match combine::distinct(pieces, |piece| piece.figures.cpu_seconds) {
        timed if timed.is_empty() => combine::seconds(pieces.iter()),
        timed => combine::seconds(timed.iter().map(|(piece, _)| *piece)),
    }
}

fn seen_twice(stays: &[Stay]) -> bool {
    stays.windows(2).any(|pair| pair[0].coincides(&pair[1]))
}

fn merge_notes(partial: &IndexSet<&str>, seen_twice: bool) -> impl Iterator<Item = Note> {
    let names = partial.iter().copied().collect::<Vec<_>>().join(", ");
    let partial = (!partial.is_empty()).then(|| {
        let text = format!("Only some runs counted these, and the totals are theirs: {names}.");
        Note::new("partly_counted", text)
    });
    let text =
        "Several runs saw one job on one host at the same time. What they share counts once.";
    partial.into_iter().chain(seen_twice.then(|| Note::new("simultaneous_runs", text)))
}
