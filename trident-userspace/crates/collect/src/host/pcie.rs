//! Which devices are behind each PCIe stack.

use std::collections::BTreeMap;
use std::path::Path;

use trident_core::model::Place;

use super::Machine;
use super::sysfs::{attribute, entries};

/// The folders in which a PCI device lists the names that users know it by, such as `nvme0`.
const NAMED: [&str; 4] = ["nvme", "net", "infiniband", "drm"];

/// Lists the devices by their PCIe stack's [`Place`]. `uncore_iio_N/dieM` holds the root bus of
/// stack N on die M (`skx_iio_mapping_show`), and the PMU's `cpumask` has one CPU for each die.
pub fn devices(sysfs: &Path, machine: &Machine) -> BTreeMap<String, Vec<String>> {
    let mut pcie_stacks: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for pmu in machine.pmus.iter().filter(|pmu| pmu.family() == "uncore_iio") {
        let folder = sysfs.join("bus/event_source/devices").join(&pmu.name);
        for (die, cpu) in pmu.cpus().ok().flatten().unwrap_or_default().iter().enumerate() {
            let Some(&socket) = machine.topology.sockets.get(cpu) else { continue };
            let bus = attribute(&folder, &format!("die{die}"));
            let names = behind(&sysfs.join(format!("devices/pci{bus}")), 0);
            let place = Place::PcieStack { socket, stack: pmu.instance() };
            pcie_stacks.entry(place.to_string()).or_default().extend(names);
        }
    }
    pcie_stacks.retain(|_, names| !names.is_empty());
    pcie_stacks
}

/// The storage, network, display and accelerator devices below a bus or a bridge.
fn behind(folder: &Path, depth: usize) -> Vec<String> {
    let mut names = Vec::new();
    for (address, path) in entries(folder) {
        // Intel's VMD puts its drives on a root bus of its own.
        let is_bus = address.starts_with("pci") && address.contains(':');
        if depth > 16 || path.is_symlink() || !(is_bus || path.join("class").is_file()) {
            continue;
        }
        let listed =
            NAMED.iter().flat_map(|class| entries(&path.join(class))).map(|(name, _)| name);
        let mut found: Vec<_> = listed
            .filter(|name| !name.starts_with("render") && !name.starts_with("control"))
            .collect();
        found.extend(behind(&path, depth + 1));
        let kind = match attribute(&path, "class").get(..4) {
            Some("0x01") => Some("storage"),
            Some("0x02") => Some("network"),
            Some("0x03") => Some("GPU"),
            Some("0x12") => Some("accelerator"),
            _ => None,
        };
        if found.is_empty() {
            found.extend(kind.map(|kind| format!("{kind} {address}")));
        }
        names.append(&mut found);
    }
    names
}
