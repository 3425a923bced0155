//! A job's MPI calls, for the page. Neighbouring ranks share a bin, to bound the data's size.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};
use trident_core::analysis::Amount;
use trident_core::analysis::mpi::{MpiReport, Network, RankReport, byte_range, moved};
use trident_core::catalog::LEVEL_1;
use trident_core::model::mpi::{Fate, Operation, Traffic};

use super::rounded;
use crate::{IPC, printable};

/// The most rows of the matrix, and columns of the ranks' chart.
const MAX_BINS: u32 = 64;
const MAX_OPERATIONS: usize = 30;

pub fn of(mpi: &MpiReport) -> Json {
    let highest = mpi.ranks.iter().map(|rank| rank.process.rank).max().unwrap_or(0);
    let last = highest.max(mpi.world_size().unwrap_or(0).saturating_sub(1));
    let width = last / MAX_BINS + 1;
    let bins = mpi.ranks.chunk_by(|a, b| a.process.rank / width == b.process.rank / width);
    let figures = mpi.figures().into_iter();
    let figures = figures.map(|(name, amount)| (name, amount.map(Amount::number).map(rounded)));
    let metrics = mpi.metrics(&mpi.ranks);
    let outside = ([IPC].iter().chain(&LEVEL_1))
        .filter_map(|name| Some((*name, rounded(metrics.get(*name)?.number()?))));
    let operations = mpi.longest_operations();
    json!({
        "library": mpi.library().as_deref().map(printable),
        "ranks": mpi.by_rank().count(),
        "seconds": rounded(mpi.seconds()),
        "estimated": mpi.is_estimated(),
        "unknownSizes": mpi.has_sends_of_unknown_size(),
        "figures": figures.collect::<Json>(),
        "outside": outside.collect::<Json>(),
        "network": mpi.network().map(Network::sentence),
        "notes": mpi.notes.iter().map(|note| printable(&note.text)).collect::<Json>(),
        "lastRank": last,
        "binWidth": width,
        "bins": bins.map(|ranks| bin(ranks, width)).collect::<Json>(),
        "matrix": matrix(mpi, width, last),
        "operations": operations.iter().take(MAX_OPERATIONS).map(|(name, calls)| operation(mpi, name, calls)).collect::<Json>(),
        "operationCount": operations.len(),
    })
}

fn bin(ranks: &[RankReport], width: u32) -> Json {
    // A rank's successive runs are added up, as they are for the efficiencies.
    let times = ranks.chunk_by(|a, b| a.process.rank == b.process.rank).map(|runs| {
        let computing: f64 = runs.iter().map(RankReport::application_seconds).sum();
        (computing, runs.iter().map(RankReport::seconds).sum(), runs[0].process)
    });
    let busiest = times.clone().max_by(|a, b| a.0.total_cmp(&b.0)).expect("no chunk is empty");
    json!({
        "index": ranks[0].process.rank / width,
        "least": rounded(times.clone().map(|rank| rank.0).fold(busiest.0, f64::min)),
        "most": rounded(busiest.0),
        "length": rounded(times.map(|rank| rank.1).fold(0.0, f64::max)),
        "busiest": busiest.2.rank,
        "host": printable(&busiest.2.host),
        "estimated": ranks.iter().any(|rank| rank.totals.is_estimated()),
        "crashed": ranks.iter().any(|rank| rank.totals.fate == Fate::Crashed),
    })
}

/// The cells that have traffic: the bins of sender and receiver, then messages and bytes.
fn matrix(mpi: &MpiReport, width: u32, last: u32) -> Json {
    let mut cells: BTreeMap<_, Traffic> = BTreeMap::new();
    for rank in &mpi.ranks {
        for (peer, traffic) in mpi.peers(rank.sends()) {
            if let Some(peer) = peer.filter(|peer| *peer <= last) {
                *cells.entry((rank.process.rank / width, peer / width)).or_default() += traffic;
            }
        }
    }
    cells
        .into_iter()
        .map(|((from, to), traffic)| json!([from, to, traffic.messages, traffic.bytes]))
        .collect()
}

fn operation(mpi: &MpiReport, name: &str, operation: &Operation) -> Json {
    let sizes = (operation.sizes.iter())
        .filter_map(|(size, traffic)| Some(json!([byte_range(*size)?.start(), traffic.messages])));
    json!({
        "name": printable(name),
        "calls": operation.calls,
        "bytes": moved(operation).bytes,
        "seconds": rounded(operation.ns as f64 / 1e9),
        "estimated": mpi.estimates(name),
        "sizes": sizes.collect::<Json>(),
    })
}
