//! Reads the timelines of the HTML page: each job on each host, as finely as its length allows.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use indexmap::IndexMap;
use jiff::{SignedDuration, Timestamp};
use trident_core::analysis::{Curves, Identity, IdentityAssigner, ProcessSets};
use trident_core::catalog::Catalog;
use trident_core::model::{Job, JobId, Record};
use trident_render::html::{Subject, View};
use trident_store::recording::{Detail, Recording, Run, Selection};

use super::{progress, selection};

const MAX_VIEWS: usize = 100;
const MAX_POINTS_IN_A_VIEW: usize = 1000;
const MAX_POINTS: usize = 20_000;
/// The time that one sample of [`Detail::Totals`] covers.
const TOTALS: SignedDuration = SignedDuration::from_mins(10);

type Extent = (Timestamp, Timestamp);

/// A run, and the jobs or the node for which it has data.
struct Source<'a> {
    path: &'a Path,
    run: Run,
    lane: usize,
    subjects: Vec<(Subject, Option<JobId>, Extent)>,
}

/// Returns the views of `jobs` and of nodes that ran no job, and the number that were left out.
pub fn read(
    files: &[PathBuf],
    wanted: &selection::Arguments,
    jobs: &[Option<&Identity>],
    catalog: &Arc<Catalog>,
) -> Result<(Vec<View>, usize)> {
    let (mut sources, mut process_sets) = (Vec::new(), ProcessSets::default());
    for path in files {
        let recording = Recording::open(path)?;
        for run in recording.runs() {
            let subjects = subjects(&recording, run, wanted, jobs)?;
            let end = run.times.map_or(run.header.start, |(_, last)| last);
            let lane = process_sets.assign(&run.header, end, recording.command_pids(run)?);
            sources.push(Source { path, run: run.clone(), lane, subjects });
        }
    }
    sources.retain(|source| !source.subjects.is_empty());
    sources.sort_by_key(|source| source.run.header.start);
    // Commands that ran side by side each have a view of their own.
    if sources.iter().any(|source| source.lane > 0) {
        for Source { lane, subjects, .. } in &mut sources {
            for (subject, ..) in subjects {
                subject.source = format!("{}, run {}", subject.source, *lane + 1);
            }
        }
    }

    let mut extents: IndexMap<&Subject, Extent> = IndexMap::new();
    for (subject, _, extent) in sources.iter().flat_map(|source| &source.subjects) {
        widen(extents.entry(subject).or_insert(*extent), *extent);
    }
    let left_out = keep_fairly(&mut extents);
    let points = MAX_POINTS_IN_A_VIEW.min(MAX_POINTS / extents.len().max(1));
    let mut curves = BTreeMap::new();
    for (&subject, (start, end)) in &extents {
        let width = end.duration_since(*start).div_f64(points as f64);
        let detail = if width > TOTALS / 2 { Detail::Totals } else { Detail::Intervals };
        curves.insert(subject, (detail, Curves::new(width, catalog.clone())));
    }

    let bar = progress::bar("Drawing", sources.len() as u64);
    for source in bar.wrap_iter(sources.iter()) {
        let recording = Recording::open(source.path)?;
        for (subject, id, (start, end)) in &source.subjects {
            let Some((detail, curves)) = curves.get_mut(subject) else { continue };
            let selection = Selection {
                since: wanted.since.max(Some(*start)),
                until: Some(*end),
                jobs: Some(&|job: &Job| Some(job.id) == *id),
                detail: *detail,
            };
            recording.read(&source.run, selection, &mut |record| {
                curves.push(record);
                Ok(())
            })?;
        }
    }
    let view = |(subject, (_, mut curves)): (&Subject, (_, Curves))| {
        curves.close_bin();
        View { subject: subject.clone(), curves }
    };
    Ok((curves.into_iter().map(view).collect(), left_out))
}

/// Those of `jobs` that are in the run, or else its node. Each extent is right to within ten minutes.
fn subjects(
    recording: &Recording,
    run: &Run,
    wanted: &selection::Arguments,
    jobs: &[Option<&Identity>],
) -> Result<Vec<(Subject, Option<JobId>, Extent)>> {
    let mut extents: HashMap<Option<JobId>, Extent> = HashMap::new();
    let wants = |job: &Job| wanted.wants(job);
    let selection = Selection { jobs: Some(&wants), ..wanted.window(Detail::Totals) };
    // A total's length leaves out its gaps, so the total may begin earlier than its length implies.
    let slack = TOTALS.unsigned_abs();
    let earliest = wanted.since.unwrap_or(run.header.start).max(run.header.start);
    recording.read(run, selection, &mut |record| {
        if let Record::Sample(sample) = record {
            let start = sample.end.checked_sub(sample.length.max(slack))?;
            let extent = (start.max(earliest).min(sample.end), sample.end);
            for id in sample.jobs.iter().map(|(id, _)| Some(*id)).chain([None]) {
                widen(extents.entry(id).or_insert(extent), extent);
            }
        }
        Ok(())
    })?;

    let (host, source) = (&run.header.host.name, &run.header.source);
    let subject = |job| Subject { job, host: host.clone(), source: source.clone() };
    let mut found = Vec::new();
    let mut identities = IdentityAssigner::default();
    for job in &run.jobs {
        let Some(&extent) = extents.get(&Some(job.id)) else { continue };
        let identity = identities.identify(job);
        if let Some(at) = jobs.iter().position(|key| *key == Some(&identity)) {
            found.push((subject(Some(at)), Some(job.id), extent));
        }
    }
    if extents.len() == 1 && wanted.jobs.is_empty() && (run.jobs.is_empty() || jobs.is_empty()) {
        found.push((subject(None), None, extents[&None]));
    }
    Ok(found)
}

fn widen(extent: &mut Extent, other: Extent) {
    *extent = (extent.0.min(other.0), extent.1.max(other.1));
}

/// Keeps at most [`MAX_VIEWS`], with every job's first host before any job's second. Returns the
/// number that were dropped.
fn keep_fairly(extents: &mut IndexMap<&Subject, Extent>) -> usize {
    let mut hosts: HashMap<Option<usize>, usize> = HashMap::new();
    extents.sort_keys();
    let ranks: HashMap<_, _> = (extents.keys())
        .map(|&subject| (subject, *hosts.entry(subject.job).and_modify(|n| *n += 1).or_default()))
        .collect();
    extents.sort_by_cached_key(|subject, _| ranks[subject]);
    let dropped = extents.len().saturating_sub(MAX_VIEWS);
    extents.truncate(MAX_VIEWS);
    dropped
}
