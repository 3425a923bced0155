//! Measures the budget, by running events on each core PMU.

use trident_core::catalog::Catalog;

use super::budget::{Budget, Offer};
use super::resolve::{Resolved, Resolver};
use super::syntax::Spec;
use crate::host::Machine;
use crate::host::pmu::Pmu;
use crate::host::probe::{PmuState, probe};

impl Budget {
    /// Tries each core PMU. Where a trial tells nothing, the number in the CPU's table is used.
    pub fn measure(machine: &Machine, catalog: &Catalog) -> Self {
        let mut budget = Self::nominal(machine, catalog);
        let resolver = Resolver::new(machine, catalog, &budget);
        let real = machine.core_pmus().filter(|_| machine.live);
        let tried: Vec<_> = real.filter_map(|pmu| Some((pmu, try_out(&resolver, pmu)?))).collect();
        for (pmu, (offer, is_filtered)) in tried {
            budget.offers.insert(pmu.name.clone(), offer);
            budget.is_filtered |= is_filtered;
        }
        budget
    }
}

/// What the PMU offers, and whether it filters events.
fn try_out(resolver: &Resolver, pmu: &Pmu) -> Option<(Offer, bool)> {
    let [cycles, instructions] = resolver.steady_pair(pmu)?;
    let cpus = resolver.online_cpus(pmu).ok()?;
    let table = resolver.table(Some(pmu));
    let never_zero = table.never_zero.iter().filter_map(|event| {
        let Ok(Resolved::Hardware(members)) = resolver.resolve(&Spec::named(table.name(*event)))
        else {
            return None;
        };
        Some(members.into_iter().find(|(other, _)| *other == pmu)?.1.counter.encoding)
    });
    let never_zero = never_zero.collect();
    let refuse = |reason| Some((Err(reason), false));
    match probe(cycles.counter.encoding, instructions.counter.encoding, never_zero, &cpus) {
        PmuState::Runs { events, is_filtered } => {
            let fixed =
                [cycles, instructions].map(|event| u32::from(event.constraint.fixed.is_some()));
            Some((Ok((events - fixed[0] - fixed[1]).max(1)), is_filtered))
        }
        PmuState::Refused => refuse("this machine's hardware counters cannot be opened"),
        PmuState::Dead => refuse("this machine's hardware counters count almost nothing"),
        PmuState::Unknown => None,
    }
}
