//! How many counters there are to plan with.

use std::collections::BTreeMap;

use trident_core::catalog::Catalog;

use super::{
    resolve::{Resolved, Resolver},
    syntax::Spec,
};
use crate::host::{
    Machine,
    pmu::Pmu,
    probe::{Finding, probe},
};

/// What each core PMU has to offer, by its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Budget {
    offers: BTreeMap<String, Offer>,
    /// The general counters of each that are left to others.
    pub(super) spare: u32,
    /// An event that cannot be zero on a running core was.
    pub(super) is_filtered: bool,
}

/// The general counters that are free, or why the PMU is of no use.
type Offer = Result<u32, &'static str>;

impl Budget {
    /// Tries each core PMU. Where that tells nothing, the CPU's table stands.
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

    /// The table's counters, less the watchdog's. Where that takes the fixed counter for cycles,
    /// our own cycles take a general one, which comes to the same.
    pub(super) fn nominal(machine: &Machine, catalog: &Catalog) -> Self {
        let model = catalog.identify(&machine.cpu.id);
        let offer = |pmu: &Pmu| {
            let counters = catalog.core_table(model, &pmu.name).counters(machine.topology.smt);
            (pmu.name.clone(), Ok(counters.saturating_sub(machine.watchdog.into())))
        };
        Self { offers: machine.core_pmus().map(offer).collect(), spare: 0, is_filtered: false }
    }

    /// Without `spare` of each PMU's general counters.
    pub fn sparing(mut self, spare: u32) -> Self {
        for counters in self.offers.values_mut().flatten() {
            *counters = counters.saturating_sub(spare);
        }
        Self { spare, ..self }
    }

    /// One counter fewer, for when a group opens but does not run; `None` if one is all there is.
    pub fn smaller(&self) -> Option<Self> {
        let mut smaller = self.clone();
        for counters in smaller.offers.values_mut().flatten().filter(|counters| **counters > 1) {
            *counters -= 1;
        }
        (smaller != *self).then_some(smaller)
    }

    pub(super) fn counters(&self, pmu: &Pmu) -> Option<u32> {
        self.offers.get(&pmu.name)?.ok()
    }

    /// Why no core event can be counted, if none can.
    pub(super) fn no_pmu(&self) -> Option<&'static str> {
        let fault = self.offers.values().find_map(|offer| offer.err());
        let reason = fault.unwrap_or("this machine has no hardware counters");
        self.offers.values().all(Result::is_err).then_some(reason)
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
        Some(members.into_iter().find(|(own, _)| *own == pmu)?.1.counter.encoding)
    });
    let never_zero = never_zero.collect();
    let refuse = |reason| Some((Err(reason), false));
    match probe(cycles.counter.encoding, instructions.counter.encoding, never_zero, &cpus) {
        Finding::Runs { events, is_filtered } => {
            let fixed = [cycles, instructions].map(|event| u32::from(event.seats.fixed.is_some()));
            Some((Ok((events - fixed[0] - fixed[1]).max(1)), is_filtered))
        }
        Finding::Refused => refuse("this machine's hardware counters cannot be opened"),
        Finding::Dead => refuse("this machine's hardware counters count almost nothing"),
        Finding::Unknown => None,
    }
}
