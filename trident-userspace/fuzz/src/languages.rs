//! Formulas, users' metrics, lists of events, and the kernel's descriptions of PMUs.

use std::sync::OnceLock;

use anyhow::{Context, Error, Result};
use trident_collect::host::Machine;
use trident_collect::host::cpu_id::CpuId;
use trident_collect::host::pmu::Pmu;
use trident_collect::host::topology::parse_cpu_list;
use trident_collect::plan::{Budget, Request, plan};
use trident_core::catalog::{Catalog, Declaration, parse_terms};
use trident_core::formula::{self, EventId, Formula, Inputs, Name};

use crate::Input;
use crate::imports::CATALOG;

/// The PMUs of a Skylake server, as `FILE:CONTENTS`.
const SYSFS: &str = "cpu/type:4 cpu/format/event:config:0-7,32-35 cpu/format/umask:config:8-15 \
    cpu/format/cmask:config:24-31 cpu/format/edge:config:18 cpu/format/inv:config:23 \
    cpu/format/any:config:21 cpu/events/mem-loads:event=0xcd,umask=1 software/type:1 \
    uncore_imc_0/type:20 uncore_imc_0/cpumask:0 uncore_imc_0/format/event:config:0-7 \
    uncore_imc_0/format/umask:config:8-15 uncore_imc_0/events/cas_count_read:event=4,umask=3";

pub fn formula(input: &Input) -> Result<()> {
    let mut bind = |name: Name| match name {
        Name::Bare("smt") => Ok(Formula::Constant("smt".into())),
        Name::Bare(name) | Name::Quoted(name) => Ok(Formula::Event(EventId(name.len()))),
    };
    let formula = formula::parse(&input.text(), &mut bind).map_err(Error::msg)?;
    let all = Inputs { constant: &|_| Some(1.0), event: &|id| Some(id.0 as f64 - 1.0) };
    let preferred = formula.preferred_events();
    let used = formula.evaluate(all).expect("every leaf has a value").events;
    assert!(used.iter().all(|event| preferred.contains(event)), "an event would not be planned");
    Ok(())
}

pub fn metrics(input: &Input) -> Result<()> {
    let catalog = Catalog::small().with_own(&[Declaration::read(&input.file())?])?;
    plan_on_a_server(input, &catalog, Vec::new())
}

/// Each line is the argument of one `-e`.
pub fn events(input: &Input) -> Result<()> {
    plan_on_a_server(input, &CATALOG, input.text().lines().map(str::to_owned).collect())
}

fn plan_on_a_server(input: &Input, catalog: &Catalog, events: Vec<String>) -> Result<()> {
    static MACHINE: OnceLock<Machine> = OnceLock::new();
    let machine = MACHINE.get_or_init(|| {
        input.write("sys/devices/system/cpu/online", "0-1");
        for (name, text) in SYSFS.split(' ').map(|file| file.split_once(':').unwrap()) {
            input.write(&format!("sys/bus/event_source/devices/{name}"), text);
        }
        let detected = Machine::detect(&input.folder.join("sys")).unwrap();
        Machine { cpu: CpuId::new("GenuineIntel-6-55-4"), watchdog: false, ..detected }
    });
    let budget = Budget::measure(machine, catalog);
    plan(&Request { events, ..Request::default() }, machine, catalog, &budget).map(drop)
}

/// The input has five lines: the formats of two terms, an event, its scale, and a list of CPUs.
pub fn pmu(input: &Input) -> Result<()> {
    let text = input.text();
    let mut lines = text.lines();
    for name in ["format/event", "format/umask", "events/own", "events/own.scale"] {
        let line = lines.next().unwrap_or_default();
        input.write(&format!("sys/bus/event_source/devices/cpu/{name}"), line);
    }
    parse_cpu_list(lines.next().unwrap_or_default())?;
    let pmu = Pmu::discover(&input.folder.join("sys"))?.remove(0);
    if let Ok(config) = pmu.encode(&parse_terms("event=5").unwrap()) {
        assert_eq!(config.map(u64::count_ones).iter().sum::<u32>(), 2, "bits were lost or made");
    }
    pmu.encode(&pmu.alias("own")?.context("it has no event")?.terms).map(drop)
}
