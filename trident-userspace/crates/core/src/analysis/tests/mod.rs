mod batch;
mod counters;
mod lifetimes;
mod merge;
mod mpi;
mod shares;
mod tasks;

use std::sync::{Arc, LazyLock};

use super::{Accumulator, Amount, Figures, Merge, Per};
use crate::catalog::Catalog;
use crate::model::Record;

static CATALOG: LazyLock<Arc<Catalog>> = LazyLock::new(|| Arc::new(Catalog::builtin()));

fn accumulator(per: Per) -> Accumulator {
    Accumulator::new(per, CATALOG.clone())
}

pub fn after(per: Per, records: &[Record]) -> Accumulator {
    let mut run = accumulator(per);
    for record in records {
        run.push(record);
    }
    run
}

pub fn merged(runs: impl IntoIterator<Item = Vec<Record>>) -> Merge {
    launched(runs.into_iter().map(|run| (run, &[][..])))
}

/// Merges runs, each of which comes with the pids of its command.
fn launched<'a>(runs: impl IntoIterator<Item = (Vec<Record>, &'a [u32])>) -> Merge {
    let mut merge = Merge::new(Per::Process, CATALOG.clone());
    for (run, pids) in runs {
        let Record::Header(header) = &run[0] else { panic!("no header") };
        let end =
            |record: &Record| if let Record::Sample(last) = record { Some(last.end) } else { None };
        let end = run.iter().rev().find_map(end).unwrap();
        let mut loader = merge.begin(header, end, pids.iter().copied().collect());
        for record in run {
            loader.push(record);
        }
        loader.finish(true);
    }
    merge
}

/// An event's count and its estimate.
fn count(figures: &Figures, name: &str) -> (Option<Amount>, Option<Amount>) {
    let counter = figures.counters.iter().find(|counter| counter.name == name).unwrap();
    (counter.counted.ok(), counter.estimate)
}
