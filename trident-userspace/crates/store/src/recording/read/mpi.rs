//! Reads a job's MPI calls: the totals one rank at a time, and the trace one chunk at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use rusqlite::{Connection, OptionalExtension, Row};
use trident_core::model::mpi::{Call, Communicator, Membership, Operation, Process, Rank, Traffic};
use trident_core::model::{JobId, MpiCalls};

use super::{Recording, Run, Selection, json, optional, readings, select, time};
use crate::recording::mpi::{Class, FATES, KINDS, communicator, membership};
use crate::recording::trace;

const BROKEN: &str = "it is damaged: the totals of an MPI rank make no sense";

pub fn totals(recording: &Recording, run: &Run, job: JobId) -> Result<Option<MpiCalls>> {
    let database = &recording.database;
    let sql = "SELECT mpi_obstacles FROM stored_jobs WHERE job_id = ? AND mpi_obstacles NOT NULL";
    let mut found: Vec<_> = select(database, sql, [job.0], |row| json(row, 0))?;
    let Some(obstacles) = found.pop() else { return Ok(None) };
    let host: Arc<str> = run.header.host.name.as_str().into();
    let sql = "SELECT rank_id, rank, pid FROM stored_ranks WHERE job_id = ?";
    let processes: Vec<(i64, Process)> = select(database, sql, [job.0], |row| {
        let (id, rank, pid) = row.try_into().context(BROKEN)?;
        Ok((id, Process { rank, host: host.clone(), pid }))
    })?;
    let ranks = (processes.into_iter())
        .map(|(id, process)| Ok((process, rank(recording, id)?)))
        .collect::<Result<_>>()?;
    Ok(Some(MpiCalls { job, ranks, trace: Vec::new(), obstacles }))
}

fn rank(recording: &Recording, id: i64) -> Result<Rank> {
    let database = &recording.database.unchecked_transaction()?;
    let sql = "SELECT world, library, fate, polls_sampled, application_ns, mpi_ns, probe_ns, lost_entries,
                      untraced_calls, application_instructions, since_ms, counts, probed
               FROM stored_ranks WHERE rank_id = ?";
    let mut found: Vec<_> = select(database, sql, [id], |row| {
        let count = |column| row.get::<_, u64>(column).context(BROKEN);
        let (world, library, fate, polls_sampled): (_, _, usize, _) =
            row.try_into().context(BROKEN)?;
        Ok(Rank {
            world,
            library,
            fate: *FATES.get(fate).context(BROKEN)?,
            polls_sampled,
            is_probed: row.get(12).context(BROKEN)?,
            application_ns: count(4)?,
            mpi_ns: count(5)?,
            probe_ns: count(6)?,
            lost_entries: count(7)?,
            untraced_calls: count(8)?,
            application_instructions: row.get(9).context(BROKEN)?,
            since: optional(row, 10, time)?,
            readings: readings(row, 11, &recording.groups)?,
            operations: operations(database, id)?,
            memberships: memberships(database, id)?,
        })
    })?;
    found.pop().context(BROKEN)
}

fn operations(database: &Connection, rank: i64) -> Result<BTreeMap<Arc<str>, Operation>> {
    let sql = "SELECT name, operation_id, kind, calls, ns, instructions FROM stored_operations WHERE rank_id = ?";
    select(database, sql, [rank], |row| {
        let (name, id, kind, calls, ns, instructions): (_, i64, usize, _, _, _) =
            row.try_into().context(BROKEN)?;
        let kind = *KINDS.get(kind).context(BROKEN)?;
        let mut operation = Operation { kind, calls, ns, instructions, ..Operation::default() };
        let sql = "SELECT class, communicator, number, messages, bytes FROM stored_traffic
                   WHERE rank_id = ? AND operation_id = ?";
        select::<_, ()>(database, sql, [rank, id], |row| {
            let (class, communicator, number, messages, bytes) = row.try_into().context(BROKEN)?;
            let traffic = Traffic { messages, bytes };
            match Class::from_cells((class, communicator, number)).context(BROKEN)? {
                Class::Size(size) => operation.sizes.insert(size, traffic),
                Class::Peer(peer) => operation.peers.insert(peer, traffic),
            };
            Ok(())
        })?;
        Ok((name, operation))
    })
}

fn memberships(database: &Connection, rank: i64) -> Result<BTreeMap<Communicator, Membership>> {
    let sql = "SELECT communicator, sorted, number, parent FROM stored_seats WHERE rank_id = ?";
    select(database, sql, [rank], |row| {
        let (id, sorted, number, parent) = row.try_into().context(BROKEN)?;
        Ok((communicator(id), membership((sorted, number, parent)).context(BROKEN)?))
    })
}

impl Recording {
    /// Passes on a job's traced calls that began within the selection's times. The calls of one
    /// thread keep their order.
    pub fn mpi_trace(
        &self,
        run: &Run,
        job: JobId,
        selection: Selection,
        emit: &mut dyn FnMut(&Call) -> Result<()>,
    ) -> Result<()> {
        let host: Arc<str> = run.header.host.name.as_str().into();
        let (from, to) = selection.milliseconds();
        let chunk = |after: i64| -> Result<Option<(i64, Vec<Call>)>> {
            let sql = "SELECT trace_id, calls FROM stored_traces
                   WHERE job_id = ? AND trace_id > ? AND trace_id <= ? AND last_ms >= ? AND first_ms <= ?
                   ORDER BY trace_id LIMIT 1";
            let values = (job.0, after, self.last_trace, from - 1, to);
            let packed = |row: &Row| <(i64, Vec<u8>)>::try_from(row);
            let found = self.database.prepare_cached(sql)?.query_row(values, packed).optional()?;
            found.map(|(id, packed)| Ok((id, trace::unpack(&packed, &host)?))).transpose()
        };
        let is_inside = |call: &&Call| {
            selection.since.is_none_or(|since| since < call.start)
                && selection.until.is_none_or(|until| call.start <= until)
        };
        let mut after = 0;
        while let Some((id, calls)) = self.checked(chunk(after))? {
            calls.iter().filter(is_inside).try_for_each(&mut *emit)?;
            after = id;
        }
        Ok(())
    }
}
