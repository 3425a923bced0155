//! How many counters there are to plan with.

use std::collections::BTreeMap;

use trident_core::catalog::Catalog;

use crate::host::Machine;
use crate::host::pmu::Pmu;

/// The counters that are free on each core PMU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Budget {
    /// By the PMU's name.
    pub(super) offers: BTreeMap<String, Offer>,
    /// How many general counters of each PMU are left to other tools.
    pub(super) spare: u32,
    /// An event that is never zero on a running core stayed at zero.
    pub(super) is_filtered: bool,
}

/// The number of free general counters, or why the PMU is unusable.
pub(super) type Offer = Result<u32, &'static str>;

impl Budget {
    /// The table's counters, less one for the NMI watchdog. If the watchdog has the fixed counter
    /// for cycles, our cycles take a general counter, which comes to the same.
    pub(super) fn nominal(machine: &Machine, catalog: &Catalog) -> Self {
        let model = catalog.identify(&machine.cpu.id);
        let offer = |pmu: &Pmu| {
            let counters = catalog.core_table(model, &pmu.name).counters(machine.topology.smt);
            (pmu.name.clone(), Ok(counters.saturating_sub(machine.watchdog.into())))
        };
        Self { offers: machine.core_pmus().map(offer).collect(), spare: 0, is_filtered: false }
    }

    /// Leaves `spare` general counters of each PMU to other tools.
    pub fn sparing(mut self, spare: u32) -> Self {
        for counters in self.offers.values_mut().flatten() {
            *counters = counters.saturating_sub(spare);
        }
        Self { spare, ..self }
    }

    /// One counter fewer, for when a group opens but does not run. `None` if only one is left.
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
