//! What the node's disks, links and power meters count.

mod devices;
pub mod disks;
mod meters;
mod network;
mod rapl;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use trident_core::model::{Group, Place, Reading};

use self::{devices::Devices, meters::Meters, rapl::Rapl};
use super::uncore::Uncore;
use crate::host::Machine;

pub struct Node {
    pub uncore: Uncore,
    rapl: Rapl,
    meters: Option<Meters>,
    devices: [Devices; 3],
}

impl Node {
    pub fn open(sysfs: &Path, machine: &Machine, uncore: Uncore) -> Self {
        Self {
            rapl: Rapl::open(sysfs, machine, &uncore.groups()),
            uncore,
            meters: Meters::start(sysfs),
            devices: [&disks::DISKS, &network::ETHERNET, &network::INFINIBAND]
                .map(|kind| Devices::open(sysfs, kind)),
        }
    }

    /// Closes every perf event.
    pub fn pause(&mut self) {
        self.uncore.pause();
        self.rapl.perf.pause();
    }

    pub fn resume(&mut self) -> anyhow::Result<()> {
        self.uncore.resume()?;
        self.rapl.perf.resume()
    }

    pub fn groups(&self) -> Vec<Arc<Group>> {
        let mut groups = self.uncore.groups();
        groups.extend(self.rapl.groups());
        groups.extend(self.meters.as_ref().map(|meters| meters.group.clone()));
        groups.extend(self.devices.iter().filter_map(Devices::group));
        groups
    }

    /// The counts since the last call, which was `passed` ago.
    pub fn read(&mut self, passed: Duration) -> Vec<(Place, Vec<Reading>)> {
        let mut places: BTreeMap<_, _> = self.uncore.read(passed).into_iter().collect();
        let meters = self.meters.as_ref().map(|meters| (Place::Node, meters.read(passed)));
        let devices = self.devices.iter_mut().flat_map(|devices| devices.read(passed));
        for (place, reading) in self.rapl.read(passed).into_iter().chain(meters).chain(devices) {
            places.entry(place).or_default().push(reading);
        }
        places.into_iter().collect()
    }
}
