//! A job's MPI calls as JSON.

use std::cell::RefCell;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::{Value as Json, json};
use trident_core::analysis::metrics::Metrics;
use trident_core::analysis::mpi::{MpiReport, RankReport, Volume, byte_range, moved};
use trident_core::model::mpi::{Fate, Kind, Operation};

use super::json_line::Array;

/// A job's `mpi` object. The ranks' objects are built one by one, as they are written.
pub struct MpiObject<'a>(pub &'a MpiReport<'a>);

impl Serialize for MpiObject<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mpi = self.0;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("library", &mpi.library())?;
        for (name, amount) in mpi.figures() {
            map.serialize_entry(name, &amount)?;
        }
        map.serialize_entry("estimated", &mpi.is_estimated())?;
        map.serialize_entry("collectives", &mpi.volume(Kind::Collective).map(volume))?;
        map.serialize_entry("one_sided", &mpi.volume(Kind::OneSided).map(volume))?;
        map.serialize_entry("metrics", &numbers(&mpi.metrics(&mpi.ranks)))?;
        let operations =
            mpi.operations.iter().map(|(name, calls)| operation(name, calls, mpi.estimates(name)));
        map.serialize_entry("operations", &operations.collect::<Json>())?;
        map.serialize_entry("network", &mpi.network())?;
        map.serialize_entry("notes", &mpi.notes)?;
        let ranks = mpi.ranks.iter().map(|report| rank(mpi, report));
        map.serialize_entry("ranks", &Array(RefCell::new(ranks)))?;
        map.end()
    }
}

fn rank(mpi: &MpiReport, rank: &RankReport) -> Json {
    let RankReport { process, totals, sent, received, .. } = rank;
    let operations = totals.operations.iter().map(|(name, calls)| {
        let mut object = operation(name, calls, totals.estimates(calls));
        object["peers"] = peers(mpi, [calls]);
        object
    });
    json!({
        "rank": process.rank,
        "host": &*process.host,
        "pid": process.pid,
        "fate": match totals.fate {
            Fate::Running => "running",
            Fate::Crashed => "crashed",
            Fate::Finalized => "finalized",
        },
        "since": totals.since,
        "messages_sent": sent.messages,
        "bytes_sent": sent.known_bytes(),
        "messages_received": received.map(|traffic| traffic.messages),
        "bytes_received": mpi.bytes_received(rank),
        "application_instructions": totals.application_instructions,
        "application_seconds": rank.application_seconds(),
        "mpi_seconds": rank.mpi_seconds(),
        "mpi_instructions": rank.mpi_instructions(),
        "instructions_per_byte": rank.instructions_per_byte(),
        "instructions_per_message": rank.instructions_per_message(),
        "estimated": totals.is_estimated(),
        "probed": totals.is_probed,
        "perturbation": rank.perturbation(),
        "untraced_calls": totals.untraced_calls,
        "metrics": numbers(&mpi.metrics(std::slice::from_ref(rank))),
        "peers": peers(mpi, rank.sends()),
        "operations": operations.collect::<Json>(),
    })
}

fn volume(volume: Volume) -> Json {
    json!({"calls": volume.calls, "bytes": volume.known_bytes()})
}

fn operation(name: &str, operation: &Operation, is_estimated: bool) -> Json {
    let sizes = operation.sizes.iter().filter_map(|(size, traffic)| {
        let (min, max) = byte_range(*size)?.into_inner();
        Some(json!({"min_bytes": min, "max_bytes": max, "messages": traffic.messages, "bytes": traffic.bytes}))
    });
    let moved = moved(operation);
    json!({
        "name": name,
        "kind": operation.kind.name(),
        "calls": operation.calls,
        "messages": moved.messages,
        "bytes": moved.bytes,
        "unknown_sizes": operation.unknown_sizes(),
        "seconds": operation.ns as f64 / 1e9,
        "estimated": is_estimated,
        "instructions": operation.instructions,
        "sizes": sizes.collect::<Json>(),
    })
}

fn peers<'a>(mpi: &MpiReport, operations: impl IntoIterator<Item = &'a Operation>) -> Json {
    let peers = mpi.peers(operations).into_iter();
    peers
        .map(|(rank, traffic)| json!({"rank": rank, "messages": traffic.messages, "bytes": traffic.bytes}))
        .collect()
}

fn numbers(metrics: &Metrics) -> Json {
    metrics.iter().map(|(name, value)| (&**name, value.number())).collect()
}
