//! The report of many runs, on any number of hosts.

use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};

use super::{
    Figures, HostReport, Identity, JobReport, Merge, PartReport, Phase, Report, Summary, Timeline,
    accumulator::add_note,
    combine::{self, Piece},
    lanes,
    merge::{Part, Presence},
    spans::Spans,
    verdict::Case,
};
use crate::model::{Header, Job, Note, NoteCode, Place};

type Locate<'a> = fn(JobReport<'a>) -> JobReport<'a>;

impl Merge {
    pub fn report(&self) -> Report<'_> {
        self.report_with(JobReport::located)
    }

    /// Without the overviews of call paths, for a caller that builds each job's tree itself.
    pub fn report_for_views(&self) -> Report<'_> {
        self.report_with(|job| job)
    }

    fn report_with<'a>(&'a self, locate: Locate<'a>) -> Report<'a> {
        let mut parts: Vec<&Part> = self.parts.values().flatten().collect();
        // Where two tools saw the same thing, ours is believed.
        parts
            .sort_by_key(|&p| (&p.header.host.name, p.lane, p.header.source != Header::OWN_SOURCE));
        let mut partial = IndexSet::new();
        let node =
            |&part| self.piece(part, Part::whole(part), part.sums.summary().explained_node());
        let nodes: Vec<_> = parts.iter().map(node).collect();
        let jobs = jobs_by_identity(&parts);
        let own = parts.iter().flat_map(|part| part.sums.summary().own_metrics());
        let own: IndexMap<_, _> = own.map(|metric| (&metric.name, metric)).collect();
        let deeper = parts.iter().flat_map(|part| part.sums.summary().deeper_metrics());
        let deeper: IndexMap<_, _> = deeper.map(|metric| (&metric.name, metric)).collect();
        let mut report = Report {
            per: self.per,
            end: parts.iter().map(|part| part.sums.summary().end()).max().unwrap_or_default(),
            seconds: combine::seconds(nodes.iter()),
            hosts: self.parts.values().map(|parts| &parts[0].header.host).collect(),
            jobs: jobs.values().map(|stays| self.job(stays, locate, &mut partial)).collect(),
            node: combine::combine(&nodes, &mut partial),
            places: self.places(&parts),
            own_metrics: own.into_values().collect(),
            deeper_metrics: deeper.into_values().collect(),
            presentation: self.catalog.presentation(),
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
        report.notes.extend(self.notes.iter().chain(&self.profiles.notes).cloned());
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
        Piece { host, table, lane: 0, spans: time.1, seconds: time.0, figures }
    }

    fn job<'a>(
        &'a self,
        stays: &[Stay<'a>],
        locate: Locate<'a>,
        partial: &mut IndexSet<&'a str>,
    ) -> JobReport<'a> {
        let nodes: Vec<_> = stays.iter().map(|stay| self.node_beside(stay)).collect();
        let piece = |(stay, node): (&Stay<'a>, &Piece)| {
            let (summary, id) = (stay.summary(), stay.job.id);
            let figures =
                summary.figures_beside(&summary.ledger.jobs[&id], || node.figures.metrics.clone());
            let time = (summary.job_seconds(id), stay.spans());
            Piece { lane: stay.part.lane, ..self.piece(stay.part, time, figures) }
        };
        let pieces: Vec<_> = stays.iter().zip(&nodes).map(piece).collect();
        let node = combine::combine(&nodes, &mut IndexSet::new());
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
        let first =
            stays.iter().min_by_key(|stay| stay.presence.spans.start()).unwrap_or(&stays[0]);
        let last = stays.iter().max_by_key(|stay| stay.presence.spans.end()).unwrap_or(first);
        let case = Case {
            job: &figures,
            node: &node,
            seconds: hosts.clone().map(job_seconds).sum(),
            hosts: hosts.clone().count(),
            node_cpus: pieces.iter().map(|piece| piece.host.cpus).min().unwrap_or(0),
            others_cpu_seconds: (stays.iter())
                .map(|stay| stay.summary().others_cpu_seconds(stay.job.id))
                .sum(),
        };
        let cpu = pieces[0].host;
        let alike = pieces.iter().all(|it| (&it.host.model, it.host.smt) == (&cpu.model, cpu.smt));
        locate(JobReport {
            job: stays[0].job,
            identity: Some(&first.presence.identity),
            life: [first.job.start, last.job.end],
            began_earlier: first.presence.began_earlier,
            parts: self.job_parts(stays, &nodes, &node),
            end: (stays.iter().filter_map(|stay| stay.spans().end()).max())
                .unwrap_or_else(|| stays[0].summary().end()),
            seconds: whole_seconds(&pieces),
            verdict: case.verdict(&phases),
            phases,
            figures,
            hosts: hosts.filter(|_| self.parts.len() > 1).map(host).collect(),
            profile: self.profiles.of(&first.presence.identity),
            overview: None,
            mpi: None,
            formulas: alike.then_some((&self.catalog, cpu)),
            task_sources: task_sources.iter().map(|stay| (stay.summary(), stay.job.id)).collect(),
        })
        .with_mpi(self.mpi.of(&first.presence.identity), &self.catalog, |name| {
            self.parts.get(name).map_or(cpu, |parts| &Part::own(parts).header.host)
        })
    }

    fn node_beside<'a>(&'a self, stay: &Stay<'a>) -> Piece<'a> {
        let summary = stay.part.sums.summary();
        match summary.node_during(stay.job.id) {
            Some(node) => {
                self.piece(stay.part, (summary.job_seconds(stay.job.id), stay.spans()), node)
            }
            None => self.piece(stay.part, stay.part.whole(), summary.node()),
        }
    }

    /// Parts of one name are one part, on whichever hosts they ran.
    fn job_parts<'a>(
        &'a self,
        stays: &[Stay<'a>],
        nodes: &[Piece],
        node: &Figures,
    ) -> Vec<PartReport<'a>> {
        let mut parts: IndexMap<&str, (&Job, Vec<Piece>)> = IndexMap::new();
        let is_split =
            stays.iter().any(|stay| stay.part.sums.run.parts_of(stay.job.id).next().is_some());
        for (stay, node) in stays.iter().zip(nodes).filter(|_| is_split) {
            for (part, seconds, figures) in stay.summary().split(stay.job.id, &node.figures) {
                let spans = stay.part.stays.get(&part.id).filter(|_| part.part_of.is_some());
                let spans = spans.map_or(stay.spans(), |own| &own.spans);
                let (_, pieces) = parts.entry(&part.name).or_insert((part, Vec::new()));
                pieces.push(self.piece(stay.part, (seconds, spans), figures));
            }
        }
        parts.sort_by_key(|_, (part, _)| part.part_of.is_none());
        let report = |(part, pieces): (&'a Job, Vec<Piece<'a>>)| {
            let hosts = pieces.chunk_by(|a, b| a.host.name == b.host.name);
            let time = (hosts.clone().count(), hosts.map(job_seconds).sum());
            let figures = combine::combine(&pieces, &mut IndexSet::new());
            PartReport::new((part, job_seconds(&pieces), figures), node, time)
        };
        parts.into_values().map(report).collect()
    }

    /// Where two tools saw a job at once, its phases are those of the one that is believed. Commands
    /// that ran side by side have none: those of each would pass for the whole job's.
    fn phases<'a>(&'a self, stays: &[Stay<'a>], pieces: &[Piece<'a>]) -> Vec<Phase<'a>> {
        if lanes::are_several(pieces) {
            return Vec::new();
        }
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
    /// Of a host's parts, one that the collector recorded, if there is any.
    fn own(parts: &[Self]) -> &Self {
        parts.iter().find(|part| part.header.source == Header::OWN_SOURCE).unwrap_or(&parts[0])
    }

    fn whole(&self) -> (f64, &Spans) {
        (self.sums.summary().seconds(), &self.spans)
    }
}

/// A job in one part.
struct Stay<'a> {
    part: &'a Part,
    job: &'a Job,
    presence: &'a Presence,
}

impl<'a> Stay<'a> {
    fn summary(&self) -> Summary<'a> {
        Summary { length: self.presence.length, ..self.part.sums.summary() }
    }

    fn spans(&self) -> &'a Spans {
        &self.presence.spans
    }

    fn coincides(&self, other: &Self) -> bool {
        self.part.header.host.name == other.part.header.host.name
            && self.part.lane == other.part.lane
            && self.spans().coincides(other.spans())
    }
}

fn jobs_by_identity<'a>(parts: &[&'a Part]) -> IndexMap<&'a Identity, Vec<Stay<'a>>> {
    let mut jobs: IndexMap<_, Vec<_>> = IndexMap::new();
    for &part in parts {
        for job in part.sums.jobs.values() {
            let Some(presence) = part.stays.get(&job.id) else { continue };
            jobs.entry(&presence.identity).or_default().push(Stay { part, job, presence });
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

/// That time, and the time of the runs that measured no CPU time and ran beside none that did.
fn whole_seconds(pieces: &[Piece]) -> f64 {
    let (timed, mut others): (Vec<_>, Vec<_>) =
        pieces.iter().partition(|piece| piece.figures.cpu_seconds.is_some());
    let beside = Spans::union(timed.iter().map(|piece| piece.spans));
    others.retain(|piece| !piece.spans.coincides(&beside));
    if others.is_empty() {
        job_seconds(pieces)
    } else {
        combine::seconds(timed.into_iter().chain(others))
    }
}

fn seen_twice(stays: &[Stay]) -> bool {
    stays.windows(2).any(|pair| pair[0].coincides(&pair[1]))
}

fn merge_notes(partial: &IndexSet<&str>, seen_twice: bool) -> impl Iterator<Item = Note> {
    let names = partial.iter().copied().collect::<Vec<_>>().join(", ");
    let partial = (!partial.is_empty()).then(|| {
        let text = format!("Only some runs counted these, and the totals are theirs: {names}.");
        Note::new(NoteCode::PartlyCounted, text)
    });
    let text =
        "Several runs saw one job on one host at the same time. What they share counts once.";
    partial.into_iter().chain(seen_twice.then(|| Note::new(NoteCode::SimultaneousRuns, text)))
}
