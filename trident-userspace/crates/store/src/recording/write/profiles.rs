//! Adds profiles to their jobs' totals. The totals so far are read back from the file, so a long
//! run needs no memory, and a failed transaction leaves nothing to undo.

use std::collections::HashMap;

use anyhow::Result;
use rusqlite::{CachedStatement, Connection, OptionalExtension, Params, params};
use trident_core::model::Profile;
use trident_core::model::profile::Weight;
use twox_hash::XxHash64;

use super::execute;
use super::keys::Keys;
use crate::recording::cells::FRAME_KINDS;

/// `job` is the job's row id.
pub fn add(database: &Connection, keys: &mut Keys, job: i64, profile: &Profile) -> Result<()> {
    let paths = paths(database, job, profile)?;
    let threads = threads(database, job, profile)?;
    let mut find = database.prepare_cached(
        "SELECT samples, events, blocked_ns, run_queue_ns, counts FROM stored_weights
         WHERE thread_id = ? AND path_id = ?",
    )?;
    let mut store =
        database.prepare_cached("REPLACE INTO stored_weights VALUES (?, ?, ?, ?, ?, ?, ?)")?;
    // Inserting in the order of the table's key fills its pages.
    let mut weights: Vec<_> = (profile.weights.iter())
        .map(|((path, thread), weight)| ([threads[thread.0], paths[path.0]], weight))
        .collect();
    weights.sort_unstable_by_key(|(key, _)| *key);
    let mut all_events = 0;
    for (key, Weight { samples, events, blocked_ns, run_queue_ns, readings }) in weights {
        let before: Option<(i64, i64, i64, i64, String)> =
            find.query_row(key, |row| row.try_into()).optional()?;
        let before = before.unwrap_or_else(|| (0, 0, 0, 0, "[]".to_owned()));
        store.execute(params![
            key[0],
            key[1],
            before.0.saturating_add_unsigned(*samples),
            before.1.saturating_add_unsigned(*events),
            before.2.saturating_add_unsigned(*blocked_ns),
            before.3.saturating_add_unsigned(*run_queue_ns),
            keys.add_counts(database, &before.4, readings)?,
        ])?;
        all_events = i64::saturating_add_unsigned(all_events, *events);
    }
    let timed = Profile::measures_time(&profile.event).then_some(all_events);
    let sql =
        "UPDATE stored_jobs SET sample_event = ?, timed_events = coalesce(timed_events, 0) + ?
             WHERE job_id = ?";
    execute(database, sql, params![profile.event, timed, job])
}

/// A table that stores each distinct row once.
struct InternTable<'a> {
    find: CachedStatement<'a>,
    insert: CachedStatement<'a>,
}

impl<'a> InternTable<'a> {
    /// Both statements take the same parameters.
    fn new(database: &'a Connection, find: &str, insert: &str) -> Result<Self> {
        Ok(Self { find: database.prepare_cached(find)?, insert: database.prepare_cached(insert)? })
    }

    fn find(&mut self, values: impl Params) -> Result<Option<i64>> {
        Ok(self.find.query_row(values, |row| row.get(0)).optional()?)
    }

    fn id(&mut self, values: impl Params + Copy) -> Result<i64> {
        self.find(values)?.map_or_else(|| Ok(self.insert.insert(values)?), Ok)
    }
}

fn threads(database: &Connection, job: i64, profile: &Profile) -> Result<Vec<i64>> {
    let mut table = InternTable::new(
        database,
        "SELECT thread_id FROM stored_threads
         WHERE job_id = ? AND pid = ? AND tid = ? AND comm = ? AND rank IS ?",
        "INSERT INTO stored_threads VALUES (NULL, ?, ?, ?, ?, ?)",
    )?;
    (profile.threads.iter())
        .map(|thread| table.id((job, thread.pid, thread.tid, &*thread.comm, thread.rank)))
        .collect()
}

fn frames<'p>(database: &Connection, profile: &'p Profile) -> Result<Vec<i64>> {
    let mut texts = InternTable::new(
        database,
        "SELECT text_id FROM stored_texts WHERE hash = ? AND text = ?",
        "INSERT INTO stored_texts VALUES (NULL, ?, ?)",
    )?;
    let mut known = HashMap::new();
    let mut text = |text: &'p str| -> Result<i64> {
        if let Some(id) = known.get(text) {
            return Ok(*id);
        }
        // The hash is cut to four bytes.
        let hash = XxHash64::oneshot(0, text.as_bytes()).cast_signed() >> 32;
        let id = texts.id((hash, text))?;
        known.insert(text, id);
        Ok(id)
    };
    let mut table = InternTable::new(
        database,
        "SELECT frame_id FROM stored_frames
         WHERE name_id = ? AND line = ? AND kind = ? AND file_id = ? AND module_id = ?",
        "INSERT INTO stored_frames VALUES (NULL, ?, ?, ?, ?, ?)",
    )?;
    let mut ids = Vec::with_capacity(profile.frames.len());
    for frame in &profile.frames {
        let kind = FRAME_KINDS.iter().position(|kind| *kind == frame.kind);
        let (name, file, module) = (text(&frame.name)?, text(&frame.file)?, text(&frame.module)?);
        ids.push(table.id((name, frame.line, kind, file, module))?);
    }
    Ok(ids)
}

fn paths(database: &Connection, job: i64, profile: &Profile) -> Result<Vec<i64>> {
    let frames = frames(database, profile)?;
    let mut table = InternTable::new(
        database,
        "SELECT path_id FROM stored_paths WHERE path_id = ?1 + 1 AND parent_id = ?1 AND frame_id = ?2
         UNION ALL
         SELECT path_id FROM stored_paths WHERE parent_id = ?1 AND frame_id = ?2 AND parent_id != path_id - 1",
        "INSERT INTO stored_paths VALUES (NULL, ?, ?)",
    )?;
    let mut ids: Vec<i64> = Vec::with_capacity(profile.paths.len());
    let mut first_new = i64::MAX;
    for path in &profile.paths {
        let values = [path.parent.map_or(-job, |parent| ids[parent.0]), frames[path.frame.0]];
        // A parent that was just inserted has no stored children to look up.
        let known = if values[0] < first_new { table.find(values)? } else { None };
        let id = known.map_or_else(|| table.insert.insert(values), Ok)?;
        if known.is_none() {
            first_new = first_new.min(id);
        }
        ids.push(id);
    }
    Ok(ids)
}
