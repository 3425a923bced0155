mod batch;
mod counters;
mod lifetimes;
mod merge;
mod mpi;
mod shares;
mod tasks;

use std::sync::{Arc, LazyLock};

use super::{Accumulator, Amount, Figures, Per};
use crate::{catalog::Catalog, model::Record};

fn accumulator(per: Per) -> Accumulator {
    static CATALOG: LazyLock<Arc<Catalog>> = LazyLock::new(|| Arc::new(Catalog::builtin()));
    Accumulator::new(per, CATALOG.clone())
}

fn after(per: Per, records: &[Record]) -> Accumulator {
    let mut run = accumulator(per);
    for record in records {
        run.push(record);
    }
    run
}

/// An event's count and its estimate.
fn count(figures: &Figures, name: &str) -> (Option<Amount>, Option<Amount>) {
    let counter = figures.counters.iter().find(|counter| counter.name == name).unwrap();
    (counter.counted.ok(), counter.estimate)
}
