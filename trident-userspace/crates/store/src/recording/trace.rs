//! Encodes a chunk of an MPI trace: its columns in postcard's encoding, compressed by zlib.
//!
//! A program repeats its operations, peers and sizes, so little but the noise in its times remains.

use std::io::{Read, Write};
use std::sync::Arc;

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use indexmap::IndexSet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use trident_core::model::mpi::{Call, Process};

use super::mpi::{Class, ClassCells};

/// A chunk is read all at once, so the number of its calls is limited.
pub const CHUNK_CALLS: usize = 1 << 14;
/// The limit on an unpacked chunk, because the file may come from anybody.
const MAX_BYTES: u64 = 256 * CHUNK_CALLS as u64;
/// Stands for an unknown length of a call. A series of them compresses to almost nothing.
const UNKNOWN_NS: u64 = u64::MAX;

/// The order and the types of the fields are part of the format.
#[derive(Default, Serialize, Deserialize)]
struct Columns {
    /// A rank, pid and tid, and the number of consecutive calls that belong to that thread.
    threads: Vec<(u32, u32, u32, usize)>,
    /// Each operation and peer that occurs.
    targets: Vec<(Arc<str>, Option<ClassCells>)>,
    /// This field and the following ones have one item for each call.
    target: Vec<usize>,
    bytes: Vec<Option<u64>>,
    instructions: Vec<Option<u64>>,
    /// The time since the previous call's end, or its start if the end is unknown. The first call's
    /// is since 1970.
    pause_ns: Vec<i64>,
    ns: Vec<u64>,
}

/// The rank, pid and tid. Calls compress best when they are sorted by this key.
pub fn thread(call: &Call) -> (u32, u32, u32) {
    (call.process.rank, call.process.pid, call.tid)
}

pub fn pack(calls: &[&Call]) -> Result<Vec<u8>> {
    let mut columns = Columns::default();
    for of_thread in calls.chunk_by(|a, b| thread(a) == thread(b)) {
        let (rank, pid, tid) = thread(of_thread[0]);
        columns.threads.push((rank, pid, tid, of_thread.len()));
    }
    let mut targets = IndexSet::<_, foldhash::fast::RandomState>::default();
    let mut end = 0;
    for call in calls {
        let start = i64::try_from(call.start.as_nanosecond()).unwrap_or(i64::MAX);
        columns.target.push(targets.insert_full((&call.operation, call.peer)).0);
        columns.bytes.push(call.bytes);
        columns.instructions.push(call.application_instructions);
        columns.pause_ns.push(start.wrapping_sub(end));
        let ns = call.ns.map(|ns| ns.min(UNKNOWN_NS - 1));
        columns.ns.push(ns.unwrap_or(UNKNOWN_NS));
        end = start.wrapping_add_unsigned(ns.unwrap_or(0));
    }
    columns.targets = (targets.into_iter())
        .map(|(name, peer)| (name.clone(), peer.map(|peer| Class::Peer(peer).cells())))
        .collect();
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::new(2));
    encoder.write_all(&postcard::to_allocvec(&columns)?)?;
    Ok(encoder.finish()?)
}

pub fn unpack(packed: &[u8], host: &Arc<str>) -> Result<Vec<Call>> {
    let mut bytes = Vec::new();
    let unpacked = ZlibDecoder::new(packed).take(MAX_BYTES).read_to_end(&mut bytes);
    (unpacked.ok())
        .and_then(|_| postcard::from_bytes::<Columns>(&bytes).ok()?.calls(host))
        .context("it is damaged: a piece of an MPI trace cannot be unpacked")
}

impl Columns {
    fn calls(&self, host: &Arc<str>) -> Option<Vec<Call>> {
        let (mut calls, mut end) = (Vec::new(), 0);
        for &(rank, pid, tid, count) in &self.threads {
            for _ in 0..count {
                let at = calls.len();
                let (operation, peer) = self.targets.get(*self.target.get(at)?)?;
                let peer = match peer.map(Class::from_cells) {
                    None => None,
                    Some(Some(Class::Peer(peer))) => Some(peer),
                    Some(_) => return None,
                };
                let start = self.pause_ns.get(at)?.wrapping_add(end);
                let ns = Some(*self.ns.get(at)?).filter(|ns| *ns != UNKNOWN_NS);
                end = start.wrapping_add_unsigned(ns.unwrap_or(0));
                calls.push(Call {
                    process: Process { rank, host: host.clone(), pid },
                    tid,
                    operation: operation.clone(),
                    start: Timestamp::from_nanosecond(start.into()).ok()?,
                    ns,
                    peer,
                    bytes: *self.bytes.get(at)?,
                    application_instructions: *self.instructions.get(at)?,
                });
            }
        }
        Some(calls)
    }
}
