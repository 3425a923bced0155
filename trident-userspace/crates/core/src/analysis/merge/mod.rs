//! Adds up many runs. Memory grows with the number of hosts, jobs and launched processes, and not
//! with the runs' length.

mod details;
mod identity;
mod loader;
mod process_sets;
mod spans;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use self::details::Details;
use self::loader::RunLoader;
use super::run::{Accumulator, EARLIER, EARLIER_NAME};
use super::totals::{MAX_EXITED_TASKS, Per};
use crate::catalog::Catalog;
use crate::model::{Header, Host, JobId, Note, Record};

pub use self::identity::{Identity, IdentityAssigner};
pub use self::process_sets::ProcessSets;
pub use self::spans::Spans;

/// The hosts share the limit on exited tasks, but each lists at least this many.
const MIN_EXITED: usize = 100;
/// A report lists this many ended jobs, each of which takes some 20 kB in it.
const LISTED_JOBS: usize = 10_000;

/// When a job, or a part of one, was counted in a [`Segment`].
pub struct Presence {
    pub identity: Identity,
    /// The total length of the runs that included the job.
    pub length: Duration,
    pub spans: Spans,
    pub began_earlier: bool,
}

impl Presence {
    fn new(identity: Identity) -> Self {
        Self { identity, length: Duration::ZERO, spans: Spans::default(), began_earlier: false }
    }
}

/// Successive runs that counted the same events on the same machine, so that their counts add up.
pub struct Segment {
    pub header: Header,
    pub process_set: usize,
    pub sums: Accumulator,
    pub spans: Spans,
    pub presences: BTreeMap<JobId, Presence>,
    /// The ids that the segment gives to jobs. A part's key is its job's id and its own name.
    ids: HashMap<(Option<JobId>, Identity), JobId>,
    runs: u64,
}

impl Segment {
    pub fn is_imported(&self) -> bool {
        self.header.source != Header::OWN_SOURCE
    }

    fn is_like(&self, next: &Header) -> bool {
        let last = &self.header;
        // A reboot or a new kernel changes no formula.
        let machine =
            |host: &Host| Host { boot_id: String::new(), kernel: String::new(), ..host.clone() };
        (&last.source, &last.job_groups, &last.node_groups)
            == (&next.source, &next.job_groups, &next.node_groups)
            && machine(&last.host) == machine(&next.host)
    }
}

pub struct Merge {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) per: Per,
    /// Keyed by the host's name.
    pub(crate) segments: BTreeMap<String, Vec<Segment>>,
    process_sets: ProcessSets,
    pub(crate) notes: Vec<Note>,
    pub(crate) details: Details,
}

impl Merge {
    pub fn new(per: Per, catalog: Arc<Catalog>) -> Self {
        let (segments, process_sets, notes, details) = Default::default();
        Self { catalog, per, segments, process_sets, notes, details }
    }

    pub fn note(&mut self, note: &Note) {
        note.add_to(&mut self.notes);
    }

    /// Whether the report will list tasks, so that a run's tasks are worth reading.
    pub fn lists_tasks(&self) -> bool {
        self.per != Per::Job
    }

    /// Drops all tasks from the report: without one run's, they would not add up to their jobs.
    pub fn leave_out_tasks(&mut self) {
        self.per = Per::Job;
    }

    /// Starts a run whose last interval ends at `end`. If the run launched a command, `pids` are
    /// the command's processes.
    pub fn begin(&mut self, header: &Header, end: Timestamp, pids: BTreeSet<u32>) -> RunLoader<'_> {
        let extent = Spans::between(header.start, end);
        let process_set = self.process_sets.assign(header, end, pids);
        let continues = |segment: &Segment| {
            segment.process_set == process_set
                && segment.is_like(header)
                && !segment.spans.coincides(&extent)
        };
        let of_host = self.segments.get(&header.host.name);
        let known = of_host.and_then(|segments| segments.iter().position(continues));
        if known.is_none() {
            self.add_segment(header, process_set);
        }
        let segments = self.segments.get_mut(&header.host.name).expect("the host has a segment");
        let position = known.unwrap_or(segments.len() - 1);
        self.details.begin(&header.host.name, process_set, extent);
        RunLoader::new(&mut segments[position], &mut self.details, header.start)
    }

    /// Sums all but the latest ended jobs into one. Call this after the last run.
    pub fn fold_earlier_jobs(&mut self) {
        let mut ends: HashMap<&Identity, Timestamp> = HashMap::new();
        for segment in self.segments.values().flatten() {
            for (id, job) in &segment.sums.table.jobs {
                let end = ends.entry(&segment.presences[id].identity).or_insert(Timestamp::MIN);
                *end = job.end.unwrap_or(Timestamp::MAX).max(*end);
            }
        }
        let mut ended: Vec<_> = ends.into_iter().filter(|(_, end)| *end < Timestamp::MAX).collect();
        ended.sort_unstable_by_key(|&(identity, end)| (end, identity));
        ended.truncate(ended.len().saturating_sub(LISTED_JOBS));
        let earlier: HashSet<_> = ended.into_iter().map(|(identity, _)| identity.clone()).collect();
        for identity in &earlier {
            self.details.forget(identity);
        }
        for Segment { sums, presences, spans, .. } in self.segments.values_mut().flatten() {
            let is_earlier = |id: &JobId| earlier.contains(&presences[id].identity);
            let jobs: Vec<_> = sums.table.jobs.keys().copied().filter(is_earlier).collect();
            if !jobs.is_empty() {
                let identity = Identity::Named(EARLIER_NAME.to_owned(), 0);
                presences
                    .insert(EARLIER, Presence { spans: spans.clone(), ..Presence::new(identity) });
            }
            for job in jobs {
                sums.fold(job, LISTED_JOBS);
            }
        }
    }

    fn add_segment(&mut self, header: &Header, process_set: usize) {
        let mut sums = Accumulator::new(self.per, self.catalog.clone());
        sums.push(&Record::Header(header.clone().into()));
        self.segments.entry(header.host.name.clone()).or_default().push(Segment {
            header: header.clone(),
            process_set,
            sums,
            spans: Spans::default(),
            presences: BTreeMap::new(),
            ids: HashMap::new(),
            runs: 0,
        });
        let limit = (MAX_EXITED_TASKS / self.segments.len().next_power_of_two()).max(MIN_EXITED);
        for segment in self.segments.values_mut().flatten() {
            segment.sums.limit_exited(limit);
        }
    }
}
