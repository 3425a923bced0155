//! The parallel efficiencies of the POP centre of excellence, from each rank's times.

use std::collections::BTreeMap;

use super::RankReport;
use super::rank::{positions, ratio};

#[derive(Clone, Copy, Debug)]
pub struct Efficiency {
    /// The mean time outside MPI, over the longest.
    pub load_balance: f64,
    /// The longest time outside MPI, over the length of the run.
    pub communication: f64,
}

#[derive(Default)]
struct World {
    ranks: f64,
    busiest: f64,
    length: f64,
}

impl Efficiency {
    /// Worlds of different sizes are different runs of `mpirun`, each weighted by its ranks' time.
    pub(super) fn of(ranks: &[RankReport]) -> Option<Self> {
        let mut worlds: BTreeMap<_, World> = BTreeMap::new();
        for ((size, _), processes) in positions(ranks) {
            let world = worlds.entry(size).or_default();
            world.ranks += 1.0;
            world.busiest =
                world.busiest.max(processes.iter().map(|rank| rank.application_seconds()).sum());
            world.length = world.length.max(processes.iter().map(|rank| rank.seconds()).sum());
        }
        let useful = ranks.iter().map(RankReport::application_seconds).sum();
        let if_even = worlds.values().map(|world| world.ranks * world.busiest).sum();
        let whole = worlds.values().map(|world| world.ranks * world.length).sum();
        Some(Self {
            load_balance: ratio(useful, if_even)?.min(1.0),
            communication: ratio(if_even, whole)?,
        })
    }

    /// The application's share of the ranks' time. The two losses below are the rest.
    pub fn parallel(self) -> f64 {
        self.load_balance * self.communication
    }

    pub fn lost_to_imbalance(self) -> f64 {
        self.communication - self.parallel()
    }

    pub fn lost_to_communication(self) -> f64 {
        1.0 - self.communication
    }
}
