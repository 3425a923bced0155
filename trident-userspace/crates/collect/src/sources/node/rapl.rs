//! The processors' energy counters, Intel's and AMD's: from perf, or else from powercap.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use trident_core::model::{Group, Interval, Place, Reading, SeriesKind};

use crate::host::Machine;
use crate::host::perf::Encoding;
use crate::host::sysfs::{attribute, entries};
use crate::plan::UncorePlan;
use crate::sources::kernel_file::KernelFile;
use crate::sources::readings::{group, reading};
use crate::sources::uncore::Uncore;
use crate::sources::{JobIndex, Setup, Source, SourceCheck};

/// Each domain's name in perf and in powercap. The cores' domain is left out: the package has it.
const DOMAINS: [(&str, &str); 3] =
    [("energy-pkg", "package"), ("energy-ram", "dram"), ("energy-psys", "psys")];
/// The groups of events that the user chose are numbered from 0.
const FIRST_GROUP: u32 = 100;

pub struct Rapl {
    perf: Uncore,
    zones: Vec<Zone>,
}

struct Zone {
    group: Arc<Group>,
    place: Place,
    file: KernelFile,
    /// In microjoules: the value at which the counter wraps, and its latest value.
    range: u64,
    energy: u64,
}

impl Source for Rapl {
    /// Leaves out the domains that the user has chosen as events, since those are counted already.
    fn open(
        Setup { sysfs, machine, node_groups: counted, .. }: &mut Setup,
    ) -> Result<Option<Self>> {
        let holds = |groups: &[Arc<Group>], wanted: &Group| {
            let mut series = groups.iter().flat_map(|group| &group.series);
            series.any(|series| series.event.eq_ignore_ascii_case(&wanted.series[0].event))
        };
        let mut domains: Vec<_> = (FIRST_GROUP..)
            .zip(DOMAINS)
            .map(|(number, names)| {
                let event = format!("power/{}/", names.0);
                (names, group("power", number, SeriesKind::Counter, &[(&event, "joules")]))
            })
            .collect();
        domains.retain(|(_, group)| !holds(counted, group));
        let plans = domains.iter().filter_map(|((name, _), group)| plans(machine, name, group));
        let plans: Vec<_> = plans.flatten().collect();
        let perf = Uncore::start(&plans, &mut BTreeMap::new(), &mut Vec::new());
        domains.retain(|(_, group)| !holds(&perf.node_groups(), group));
        let zones = domains.iter().flat_map(|((_, name), group)| zones(sysfs, name, group));
        Ok(Some(Self { zones: zones.collect(), perf }))
    }

    fn checks() -> &'static [SourceCheck] {
        &[SourceCheck {
            name: "power",
            metrics: &["package_watts", "dram_watts", "platform_watts"],
            remedy: "On bare metal, load the module rapl, intel_rapl_msr or acpi_power_meter.",
        }]
    }

    fn node_groups(&self) -> Vec<Arc<Group>> {
        let mut groups = self.perf.node_groups();
        groups.extend(self.zones.iter().map(|zone| zone.group.clone()));
        groups.dedup();
        groups
    }

    fn begin(&mut self) {
        self.readings(Duration::ZERO);
    }

    fn read(&mut self, interval: &mut Interval, _: &JobIndex) -> Result<()> {
        for (place, reading) in self.readings(interval.sample.length) {
            interval.add_node_reading(place, reading);
        }
        Ok(())
    }

    fn pause(&mut self) {
        self.perf.pause();
    }

    fn resume(&mut self) -> Result<()> {
        self.perf.resume()
    }
}

impl Rapl {
    fn readings(&mut self, passed: Duration) -> Vec<(Place, Reading)> {
        let mut readings = self.perf.readings(passed);
        for zone in &mut self.zones {
            let Some(now) = zone.file.number() else { continue };
            let before = std::mem::replace(&mut zone.energy, now);
            let used = now.checked_sub(before).unwrap_or(zone.range.saturating_sub(before) + now);
            // A socket of several dies has a zone for each.
            match readings.iter_mut().find(|(at, r)| *at == zone.place && r.group == zone.group) {
                Some((_, reading)) => reading.values[0] += used.cast_signed(),
                None => readings.push((zone.place.clone(), reading(&zone.group, passed, &[used]))),
            }
        }
        readings
    }
}

fn plans(machine: &Machine, name: &str, group: &Group) -> Option<Vec<UncorePlan>> {
    let pmu = machine.pmus.iter().find(|pmu| pmu.name == "power")?;
    let alias = pmu.alias(name).ok()??;
    let (pmu_type, config) = (pmu.perf_type().ok()?, pmu.encode(&alias.terms).ok()?);
    let mut group = group.clone();
    group.series[0].scale = alias.scale;
    let group = Arc::new(group);
    let is_platform = name == DOMAINS[2].0;
    let cpus = pmu.cpus().ok()??.into_iter().take(if is_platform { 1 } else { usize::MAX });
    cpus.map(|cpu| {
        let socket = Place::Socket(*machine.topology.sockets.get(&cpu)?);
        Some(UncorePlan {
            turn: None,
            group: group.clone(),
            place: if is_platform { Place::Node } else { socket },
            cpu,
            encodings: vec![Encoding { pmu_type, config, ..Encoding::default() }],
        })
    })
    .collect()
}

/// `intel-rapl:N` is named `package-S`, `package-S-die-D` or `psys`, and `intel-rapl:N:M` is a part
/// of it. AMD's zones have the same names. `intel-rapl-mmio` repeats them, and is left out.
fn zones(sysfs: &Path, domain: &str, group: &Arc<Group>) -> Vec<Zone> {
    let root = sysfs.join("class/powercap");
    let mut seen = HashSet::new();
    let zone = |(id, folder): (String, std::path::PathBuf)| {
        let top = id.strip_prefix("intel-rapl:")?.split(':').next()?;
        let owner = attribute(&root.join(format!("intel-rapl:{top}")), "name");
        if !attribute(&folder, "name").starts_with(domain) || !seen.insert(owner.clone()) {
            return None;
        }
        let socket = owner.strip_prefix("package-").and_then(|s| s.split('-').next()?.parse().ok());
        let file = KernelFile::open(folder.join("energy_uj"))?;
        Some(Zone {
            group: group.clone(),
            place: socket.map_or(Place::Node, Place::Socket),
            range: attribute(&folder, "max_energy_range_uj").parse().ok()?,
            energy: file.number()?,
            file,
        })
    };
    entries(&root).into_iter().filter_map(zone).collect()
}
