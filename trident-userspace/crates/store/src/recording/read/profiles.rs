//! Reads a job's call paths, a page of weights at a time.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, OptionalExtension};
use trident_core::model::profile::{CpuTime, Frame, FrameId, Path, PathId, Thread, Weight};
use trident_core::model::{JobId, Profile};

use super::{Recording, Run, readings, select};
use crate::recording::cells::FRAME_KINDS;

const PAGE: usize = 1024;
const BROKEN_PATH: &str = "it is damaged: a call path is broken";

/// All that was sampled of one job in one run.
pub struct CallPaths {
    pub profile: Profile,
    /// The file's id for each of the profile's paths.
    pub path_ids: Vec<u64>,
    /// The job's CPU time, if the sampled event measures time.
    cpu_time: Option<CpuTime>,
}

impl CallPaths {
    /// The part of the job's CPU time that `weight` stands for.
    pub fn cpu_seconds(&self, weight: &Weight) -> Option<f64> {
        Some(self.cpu_time?.of(weight))
    }
}

pub fn read(recording: &Recording, run: &Run, job: JobId) -> Result<Option<CallPaths>> {
    let database = &recording.database;
    let sql =
        "SELECT sample_event, cpu_ns FROM stored_jobs WHERE job_id = ? AND sample_event NOT NULL";
    let found: Option<(String, Option<i64>)> =
        database.prepare_cached(sql)?.query_row([job.0], |row| row.try_into()).optional()?;
    let Some((event, cpu_ns)) = found else { return Ok(None) };
    let cpu_ns = cpu_ns.filter(|_| Profile::measures_time(&event));
    let host: Arc<str> = run.header.host.name.as_str().into();
    let sql = "SELECT thread_id, pid, tid, comm, rank FROM stored_threads WHERE job_id = ? ORDER BY thread_id";
    let threads: Vec<(i64, Thread)> = select(database, sql, [job.0], |row| {
        let (id, pid, tid, comm, rank) = row.try_into()?;
        Ok((id, Thread { host: host.clone(), pid, tid, comm, rank }))
    })?;

    let mut tree =
        Tree { profile: Profile { job, event, ..Profile::default() }, ..Tree::default() };
    let sql =
        "SELECT path_id, samples, events, blocked_ns, run_queue_ns, counts FROM stored_weights
               WHERE thread_id = ? AND path_id > ? ORDER BY path_id LIMIT ?";
    for (id, thread) in threads {
        let mut after = 0;
        loop {
            let page: Vec<()> = select(database, sql, (id, after, PAGE), |row| {
                let (path, samples, events, blocked_ns, run_queue_ns) =
                    row.try_into().context("it is damaged: a call path's weights are no counts")?;
                let readings = readings(row, 5, &recording.groups)?;
                let weight = Weight { samples, events, blocked_ns, run_queue_ns, readings };
                after = path;
                let path = tree.path(database, path)?;
                tree.profile.charge(path, &thread, &weight);
                Ok(())
            })?;
            if page.len() < PAGE {
                break;
            }
        }
    }
    let Tree { profile, path_ids, .. } = tree;
    let cpu_time = cpu_ns.map(|ns| profile.share_out(ns as f64 / 1e9));
    Ok(Some(CallPaths { profile, path_ids, cpu_time }))
}

/// The paths read so far, and maps from the file's ids to their values.
#[derive(Default)]
struct Tree {
    profile: Profile,
    path_ids: Vec<u64>,
    paths: HashMap<i64, PathId>,
    frames: HashMap<i64, FrameId>,
    texts: HashMap<i64, Arc<str>>,
}

impl Tree {
    fn path(&mut self, database: &Connection, end: i64) -> Result<PathId> {
        let mut find = database
            .prepare_cached("SELECT parent_id, frame_id FROM stored_paths WHERE path_id = ?")?;
        let (mut id, mut unknown) = (end, Vec::new());
        while id > 0 && !self.paths.contains_key(&id) {
            let (parent, frame): (i64, i64) =
                find.query_row([id], |row| row.try_into()).optional()?.context(BROKEN_PATH)?;
            // This rules out cycles.
            ensure!(parent < id, BROKEN_PATH);
            unknown.push((id, frame));
            id = parent;
        }
        let mut parent = self.paths.get(&id).copied();
        for (id, frame) in unknown.into_iter().rev() {
            let frame = self.frame(database, frame)?;
            let (index, is_new) = self.profile.paths.insert_full(Path { parent, frame });
            self.path_ids.extend(is_new.then_some(id.cast_unsigned()));
            self.paths.insert(id, PathId(index));
            parent = Some(PathId(index));
        }
        parent.context(BROKEN_PATH)
    }

    fn frame(&mut self, database: &Connection, id: i64) -> Result<FrameId> {
        if let Some(known) = self.frames.get(&id) {
            return Ok(*known);
        }
        let sql =
            "SELECT kind, name_id, file_id, line, module_id FROM stored_frames WHERE frame_id = ?";
        let found = database.prepare_cached(sql)?.query_row([id], |row| row.try_into());
        let (kind, name, file, line, module): (usize, _, _, _, _) =
            found.optional()?.context(BROKEN_PATH)?;
        let frame = Frame {
            kind: *FRAME_KINDS.get(kind).context(BROKEN_PATH)?,
            name: self.text(database, name)?,
            file: self.text(database, file)?,
            line,
            module: self.text(database, module)?,
        };
        let index = FrameId(self.profile.frames.insert_full(frame).0);
        self.frames.insert(id, index);
        Ok(index)
    }

    fn text(&mut self, database: &Connection, id: i64) -> Result<Arc<str>> {
        if let Some(known) = self.texts.get(&id) {
            return Ok(known.clone());
        }
        let mut find =
            database.prepare_cached("SELECT text FROM stored_texts WHERE text_id = ?")?;
        let text = find.query_row([id], |row| row.get(0)).optional()?.context(BROKEN_PATH)?;
        Ok(self.texts.entry(id).or_insert(text).clone())
    }
}
