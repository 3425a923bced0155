//! Adds MPI calls to their jobs' totals, and appends their traces. As with profiles, the totals so
//! far are read back from the file and not kept in memory.

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};
use trident_core::model::mpi::{Call, Operation, Process, Rank};
use trident_core::model::{MpiCalls, Note};

use super::execute;
use super::keys::Keys;
use crate::recording::mpi::{Class, FATES, KINDS, membership_cells};
use crate::recording::trace;

/// `job` is the job's row id.
pub fn add(database: &Connection, keys: &mut Keys, job: i64, calls: &MpiCalls) -> Result<()> {
    add_obstacles(database, job, &calls.obstacles)?;
    for (process, rank) in &calls.ranks {
        let id = add_rank(database, keys, job, process, rank)?;
        for (name, operation) in &rank.operations {
            add_operation(database, id, name, operation)?;
        }
        for (communicator, membership) in &rank.memberships {
            let (sorted, number, parent) = membership_cells(*membership);
            let sql = "REPLACE INTO stored_seats VALUES (?, ?, ?, ?, ?)";
            execute(database, sql, (id, communicator.0.cast_signed(), sorted, number, parent))?;
        }
    }
    append_trace(database, job, &calls.trace)
}

fn add_obstacles(database: &Connection, job: i64, more: &BTreeSet<Note>) -> Result<()> {
    let before: Option<String> = database
        .prepare_cached("SELECT mpi_obstacles FROM stored_jobs WHERE job_id = ?")?
        .query_row([job], |row| row.get(0))?;
    if before.is_none() || !more.is_empty() {
        let mut all: BTreeSet<Note> = serde_json::from_str(before.as_deref().unwrap_or("[]"))?;
        all.extend(more.iter().cloned());
        let sql = "UPDATE stored_jobs SET mpi_obstacles = ? WHERE job_id = ?";
        execute(database, sql, (serde_json::to_string(&all)?, job))?;
    }
    Ok(())
}

/// Returns the rank's row id.
fn add_rank(
    database: &Connection,
    keys: &mut Keys,
    job: i64,
    process: &Process,
    rank: &Rank,
) -> Result<i64> {
    let key = (job, process.rank, process.pid);
    let before: Option<(i64, String, [i64; 5], Option<i64>)> = database
        .prepare_cached(
            "SELECT rank_id, counts, application_ns, mpi_ns, probe_ns, lost_entries, untraced_calls, application_instructions
             FROM stored_ranks WHERE job_id = ? AND rank = ? AND pid = ?",
        )?
        .query_row(key, |row| {
            let (id, counts, application, mpi, probe, lost, untraced, instructions) =
                row.try_into()?;
            Ok((id, counts, [application, mpi, probe, lost, untraced], instructions))
        })
        .optional()?;
    let (id, counts, sums, instructions) = match before {
        // The record lists this rank only because its trace names it.
        Some((id, ..)) if *rank == Rank::default() => return Ok(id),
        Some((id, counts, sums, instructions)) => (Some(id), counts, sums, instructions),
        None => (None, "[]".to_owned(), [0; 5], None),
    };
    let values = params![
        id,
        job,
        process.rank,
        process.pid,
        rank.world,
        rank.library,
        rank.since.map(Timestamp::as_millisecond),
        FATES.iter().position(|fate| *fate == rank.fate),
        rank.polls_sampled,
        sums[0].saturating_add_unsigned(rank.application_ns),
        sums[1].saturating_add_unsigned(rank.mpi_ns),
        sums[2].saturating_add_unsigned(rank.probe_ns),
        sums[3].saturating_add_unsigned(rank.lost_entries),
        sums[4].saturating_add_unsigned(rank.untraced_calls),
        add_known(instructions, rank.application_instructions),
        keys.add_counts(database, &counts, &rank.readings)?,
        rank.is_probed,
    ];
    let mut store = database.prepare_cached(
        "INSERT INTO stored_ranks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17)
         ON CONFLICT DO UPDATE SET world = coalesce(world, ?5), library = coalesce(nullif(library, ''), ?6),
             since_ms = coalesce(min(since_ms, ?7), since_ms, ?7), fate = max(fate, ?8),
             polls_sampled = polls_sampled OR ?9, application_ns = ?10, mpi_ns = ?11, probe_ns = ?12,
             lost_entries = ?13, untraced_calls = ?14, application_instructions = ?15, counts = ?16,
             probed = probed OR ?17
         RETURNING rank_id",
    )?;
    Ok(store.query_row(values, |row| row.get(0))?)
}

fn add_operation(database: &Connection, rank: i64, name: &str, more: &Operation) -> Result<()> {
    let before = database
        .prepare_cached(
            "SELECT operation_id, kind, calls, ns, instructions FROM stored_operations WHERE rank_id = ? AND name = ?",
        )?
        .query_row((rank, name), |row| row.try_into())
        .optional()?;
    let new = || -> Result<_> {
        let id = database
            .prepare_cached("SELECT count(*) FROM stored_operations WHERE rank_id = ?")?
            .query_row([rank], |row| row.get(0))?;
        Ok((id, None, 0, 0, None))
    };
    let (id, kind, calls, ns, instructions): (i64, Option<usize>, i64, i64, _) =
        before.map_or_else(new, Ok)?;
    let values = params![
        rank,
        name,
        id,
        kind.into_iter().chain(KINDS.iter().position(|kind| *kind == more.kind)).min(),
        calls.saturating_add_unsigned(more.calls),
        ns.saturating_add_unsigned(more.ns),
        add_known(instructions, more.instructions),
    ];
    execute(database, "REPLACE INTO stored_operations VALUES (?, ?, ?, ?, ?, ?, ?)", values)?;

    // Without the casts, a sum that overflows would become a real number.
    let mut add = database.prepare_cached(
        "INSERT INTO stored_traffic VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO UPDATE
         SET messages = CAST(messages + ?6 AS INTEGER), bytes = CAST(bytes + ?7 AS INTEGER)",
    )?;
    let sizes = more.sizes.iter().map(|(size, traffic)| (Class::Size(*size), traffic));
    let peers = more.peers.iter().map(|(peer, traffic)| (Class::Peer(*peer), traffic));
    for (class, traffic) in sizes.chain(peers) {
        let (class, communicator, number) = class.cells();
        let [messages, bytes] =
            [traffic.messages, traffic.bytes].map(|more| 0_i64.saturating_add_unsigned(more));
        add.execute((rank, id, class, communicator, number, messages, bytes))?;
    }
    Ok(())
}

fn add_known(sum: Option<i64>, more: Option<u64>) -> Option<i64> {
    more.map(|more| sum.unwrap_or(0).saturating_add_unsigned(more)).or(sum)
}

fn append_trace(database: &Connection, job: i64, calls: &[Call]) -> Result<()> {
    let mut calls: Vec<_> = calls.iter().collect();
    calls.sort_by_cached_key(|call| trace::thread(call));
    for chunk in calls.chunks(trace::CHUNK_CALLS) {
        let starts = || chunk.iter().map(|call| call.start);
        let [first, last] =
            [starts().min(), starts().max()].map(|time| time.map(Timestamp::as_millisecond));
        let sql = "INSERT INTO stored_traces VALUES (NULL, ?, ?, ?, ?)";
        execute(database, sql, (job, first, last, trace::pack(chunk)?))?;
    }
    Ok(())
}
