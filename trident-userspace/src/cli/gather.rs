//! Reads any number of recordings into one merge, a file at a time.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use trident_core::analysis::{Merge, Per};
use trident_core::catalog::Catalog;
use trident_core::model::{Job, Note, NoteCode, Record};
use trident_store::recording::{Detail, Recording, Run, Selection};

use super::inventory::{Inventory, local_time};
use super::{files, progress, selection};

/// This many rows, each one interval of one job, are read in well under a second. If there are more,
/// phases are found from the ten-minute totals instead.
const MAX_ROWS: f64 = 100_000.0;
/// One interval of the node takes as long to read as this many rows.
const NODE_ROWS: f64 = 2.0;
const CALL_PATHS_LEFT_OUT: &str = "Call paths are left out: they are stored as totals of a whole \
                                       run, and --since or --until cuts a run.";

/// If the selection leaves nothing, the error says what the recordings hold. With `every_job`, each
/// `--job` must match, and otherwise at least one.
pub fn gather(
    paths: &[PathBuf],
    wanted: &selection::Arguments,
    every_job: bool,
    per: Per,
    catalog: Arc<Catalog>,
) -> Result<Merge> {
    let files = files::recordings(paths)?;
    let show = progress::of_share("Reading");
    let mut merge = Merge::new(per, catalog);
    let mut inventory = Inventory::default();
    for (done, path) in files.iter().enumerate() {
        let recording = Recording::open(path)?;
        let runs = recording.runs();
        for (index, run) in runs.iter().enumerate() {
            let advance = |share: f64| {
                let share = (index as f64 + share.clamp(0.0, 1.0)) / runs.len() as f64;
                show((done as f64 + share) / files.len() as f64);
            };
            if inventory.add(&recording, run, wanted)? {
                let detail = detail(run, wanted, MAX_ROWS / (files.len() * runs.len()) as f64);
                let window = wanted.window(detail);
                inventory.sampled |=
                    read(&mut merge, (&recording, path), run, wanted, window, &advance)?;
            }
        }
    }
    let what = match paths {
        [one] => one.display().to_string(),
        _ => "the recordings".to_owned(),
    };
    inventory.check_jobs(&what, &wanted.jobs, every_job)?;
    inventory.check_times(&what)?;
    merge.fold_earlier_jobs();
    Ok(merge)
}

/// Chooses single intervals if they come to at most `rows`, and otherwise totals.
fn detail(run: &Run, wanted: &selection::Arguments, rows: f64) -> Detail {
    let Some((first, last)) = run.times else { return Detail::Totals };
    let first = wanted.since.map_or(first, |since| since.max(first));
    let last = wanted.until.map_or(last, |until| until.min(last));
    let intervals = |start: Option<Timestamp>, end: Option<Timestamp>| {
        let length =
            end.unwrap_or(last).min(last).duration_since(start.unwrap_or(first).max(first));
        (length.as_secs_f64() / run.header.interval.as_secs_f64()).max(0.0)
    };
    let wants = |job: &Job| wanted.wants(job);
    let jobs = Selection { jobs: Some(&wants), ..Selection::default() }.jobs_and_parts(run);
    let of_jobs: f64 = jobs.iter().map(|job| intervals(job.start, job.end)).sum();
    let needed = of_jobs + intervals(None, None) * NODE_ROWS;
    if needed > rows { Detail::Totals } else { Detail::Intervals }
}

/// Adds the run to `merge`. Returns whether it has any interval of a wanted job in the window.
fn read(
    merge: &mut Merge,
    (recording, path): (&Recording, &Path),
    run: &Run,
    wanted: &selection::Arguments,
    window: Selection,
    advance: &dyn Fn(f64),
) -> Result<bool> {
    let wants = |job: &Job| wanted.wants(job);
    let selection = Selection { jobs: Some(&wants), ..window };
    let name = path.display();
    let Some((first, last)) = run.times else {
        merge.note(&Note::new(NoteCode::EmptyRun, format!("A run in {name} holds no intervals.")));
        return Ok(false);
    };
    if wanted.since.is_some_and(|since| last <= since)
        || wanted.until.is_some_and(|until| until < first)
        || !wanted.jobs.is_empty() && !run.jobs.iter().any(wants)
    {
        return Ok(false);
    }
    if !run.finished {
        let text = format!(
            "{name} is still being written, or its collector was killed. It reaches to {}.",
            local_time(last)
        );
        merge.note(&Note::new(NoteCode::Unfinished, text));
    }
    let whole = selection.covers(run);
    if !whole && merge.lists_tasks() {
        merge.leave_out_tasks();
        let text = "Tasks are left out: they are stored as totals of a whole run, and --since or \
                    --until cuts a run.";
        merge.note(&Note::new(NoteCode::TasksLeftOut, text));
    }
    for job in selection.jobs(run).filter(|_| !whole) {
        if recording.has_call_paths(job.id)? {
            merge.note(&Note::new(NoteCode::CallPathsLeftOut, CALL_PATHS_LEFT_OUT));
        }
        if recording.has_mpi_ranks(job.id)? {
            let text = "MPI calls are left out: they are stored as totals of a whole run, and \
                        --since or --until cuts a run.";
            merge.note(&Note::new(NoteCode::MpiLeftOut, text));
        }
    }
    let with_tasks = merge.lists_tasks();
    let mut loader = merge.begin(&run.header, last, recording.command_pids(run)?);
    let mut sampled = false;
    let mut take = |record: Record| {
        if let Record::Sample(sample) = &record {
            sampled |= wanted.jobs.is_empty() || whole || !sample.jobs.is_empty();
            let since_first = |time: Timestamp| time.duration_since(first).as_secs_f64() + 1.0;
            advance(since_first(sample.end) / since_first(last));
        }
        loader.push(record);
        Ok(())
    };
    recording.read(run, selection, &mut take)?;
    if with_tasks {
        recording.read_tasks(run, selection, &mut take)?;
    }
    for job in selection.jobs(run).filter(|_| whole) {
        if let Some(paths) = recording.call_paths(run, job.id)? {
            loader.push(Record::Profile(paths.profile.into()));
        }
        if let Some(totals) = recording.mpi_totals(run, job.id)? {
            loader.push(Record::MpiCalls(totals.into()));
        }
    }
    loader.finish(whole);
    Ok(sampled)
}
