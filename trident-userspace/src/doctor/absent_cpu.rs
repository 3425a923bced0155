//! Plans the counters of a CPU that this machine lacks, on a fake sysfs that is made from its table.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result};
use tempfile::TempDir;
use trident_collect::host::Machine;
use trident_collect::host::cpu_id::CpuId;
use trident_collect::plan::{self, Budget, Plan, Request};
use trident_core::catalog::Catalog;

/// The default plan. Only its groups are valid: the fake format fields overlap, so encodings are not.
pub fn plan(catalog: &Catalog, cpu_id: &str, smt: bool, watchdog: bool) -> Result<Plan> {
    let tree = TempDir::new().context("cannot make a temporary folder; set TMPDIR")?;
    let write = |path: &str, text: &str| {
        let path = tree.path().join(path);
        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, text))
    };
    write("devices/system/cpu/online", "0")?;
    write("devices/system/cpu/smt/active", if smt { "1" } else { "0" })?;
    let model = catalog.identify(cpu_id);
    let main = catalog.table(model);
    let cores = catalog.core_pmus(model);
    let cores = cores.iter().map(|pmu| (*pmu, None, catalog.core_table(model, pmu)));
    let uncore = main.uncore.keys().map(|pmu| (pmu.as_str(), Some(pmu), main));
    for (pmu, family, table) in cores.chain(uncore) {
        let write =
            |file: &str, text| write(&format!("bus/event_source/devices/{pmu}/{file}"), text);
        write("type", "4")?;
        write(if family.is_some() { "cpumask" } else { "cpus" }, "0")?;
        let events = table.events.iter().filter(|event| event.pmu.as_ref() == family);
        let fields: BTreeSet<_> =
            events.flat_map(|event| &event.terms).map(|term| &term.name).collect();
        for field in fields {
            let bits = if field == "event" { "config:0-7,32-63" } else { "config1:0-63" };
            write(&format!("format/{field}"), bits)?;
        }
    }
    let machine = Machine { cpu: CpuId::new(cpu_id), watchdog, ..Machine::detect(tree.path())? };
    plan::plan(&Request::default(), &machine, catalog, &Budget::measure(&machine, catalog))
}
