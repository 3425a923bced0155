mod counters;
mod encodings;
mod libpfm;
mod tables;
mod usage;

use std::fs;

use tempfile::TempDir;
use trident_core::catalog::Catalog;
use trident_core::testing::reference;

use super::*;
use crate::host::Machine;
use crate::host::cpu_id::CpuId;

const SKYLAKE: &str = "GenuineIntel-6-55-4";
const SAPPHIRE_RAPIDS: &str = "GenuineIntel-6-8F-8";
const MILAN: &str = "AuthenticAMD-25-1-1";
const ZEN4: &str = "AuthenticAMD-25-11-1";
const NEOVERSE_N1: &str = "0x414fd0c1";
const NEOVERSE_N2: &str = "0x410fd490";
const UNKNOWN: &str = "GenuineIntel-6-3E-4";

/// A core PMU whose format serves every table.
const CORE: &str = "cpu/type:4 cpu/format/event:config:0-7,32-35 cpu/format/umask:config:8-15 \
                    cpu/format/edge:config:18 cpu/format/cmask:config:24-31 \
                    cpu/format/any:config:21 cpu/format/inv:config:23 \
                    cpu/format/offcore_rsp:config1:0-63 cpu/format/frontend:config1:0-23";

/// A machine described by a made-up sysfs tree.
struct Fixture {
    machine: Machine,
    catalog: Catalog,
    _tree: TempDir,
}

impl Fixture {
    /// Two CPUs, with the PMU files that `pmus` lists as `path:content`.
    fn new(cpu_id: &str, pmus: &str) -> Self {
        let files = pmus.split_whitespace().chain(["software/type:1", "system/cpu/online:0-1"]);
        Self::of_files(cpu_id, files)
    }

    /// A real two-socket server, taken for a CPU without a table.
    fn broadwell() -> Option<Self> {
        let listing = reference("sysfs/bdx-2s-e5-2630v4.txt")?;
        let files = listing.lines().filter_map(|line| line.strip_prefix("/sys/devices/"));
        Some(Self::of_files(UNKNOWN, files))
    }

    fn of_files<'a>(cpu_id: &str, files: impl Iterator<Item = &'a str>) -> Self {
        let tree = TempDir::new().unwrap();
        for (path, content) in files.map(|file| file.split_once(':').unwrap()) {
            let root = if path.starts_with("system/") { "" } else { "bus/event_source" };
            let path = tree.path().join(root).join("devices").join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{content}\n")).unwrap();
        }
        let detected = Machine::detect(tree.path()).unwrap();
        let machine = Machine { cpu: CpuId::new(cpu_id), watchdog: false, ..detected };
        Self { machine, catalog: Catalog::with_hybrid(), _tree: tree }
    }

    fn budget(&self) -> Budget {
        Budget::measure(&self.machine, &self.catalog)
    }

    fn try_plan(&self, events: &str, budget: &Budget) -> anyhow::Result<Plan> {
        let events = events.split_whitespace().map(str::to_owned).collect();
        plan(&Request { events, ..Request::default() }, &self.machine, &self.catalog, budget)
    }

    /// Each word is the argument of one `-e`.
    fn plan(&self, events: &str) -> Plan {
        self.try_plan(events, &self.budget()).unwrap()
    }

    fn usage_error(&self, events: &str) -> String {
        let error = self.try_plan(events, &self.budget()).unwrap_err();
        error.downcast::<EventError>().unwrap().to_string()
    }
}

fn names(counters: &[Counter]) -> Vec<String> {
    counters.iter().map(|counter| counter.series.to_string()).collect()
}

/// The files of an uncore PMU.
fn uncore(name: &str, format: &str) -> String {
    let fields = format.split(' ').map(|field| format!("{name}/format/{field}"));
    format!("{name}/type:20 {name}/cpumask:0 {} ", fields.collect::<Vec<_>>().join(" "))
}

fn notes(plan: &Plan) -> Vec<&str> {
    plan.notes.iter().map(|note| note.code.as_ref()).collect()
}
