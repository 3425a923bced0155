//! The platform's power meters. A reading may wait seconds for the BMC, so a thread reads them.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use trident_core::model::{Group, Interval, Place, Reading, SeriesKind};

use crate::host::sysfs::{attribute, entries};
use crate::sources::kernel_file::KernelFile;
use crate::sources::readings::{group, reading};
use crate::sources::{JobIndex, Setup, Source, lock, scaled};

const PAUSE: Duration = Duration::from_secs(1);
/// An older reading says nothing of the present.
const STALE: Duration = Duration::from_secs(30);

pub struct Meters {
    group: Arc<Group>,
    /// Microwatts, and when they were read. The thread ends once this is dropped.
    latest: Arc<Mutex<Option<(u64, Instant)>>>,
}

impl Source for Meters {
    fn open(Setup { sysfs, .. }: &mut Setup) -> Result<Option<Self>> {
        // Depending on the kernel, ACPI's driver has its files in hwmon's folder or in the device's.
        let folders = entries(&sysfs.join("class/hwmon")).into_iter();
        let files: Vec<_> = (folders.flat_map(|(_, at)| [at.join("device"), at]))
            .filter(|at| attribute(at, "name") == "power_meter")
            .flat_map(|at| [at.join("power1_average"), at.join("power1_input")])
            .filter_map(KernelFile::open)
            .collect();
        if files.is_empty() {
            return Ok(None);
        }
        let latest = Arc::new(Mutex::new(None));
        let shared = Arc::downgrade(&latest);
        let work = move || {
            loop {
                // Of several meters, the highest measures the whole node and the others its parts.
                let power =
                    files.iter().filter_map(KernelFile::number).max().filter(|power| *power > 0);
                let Some(latest) = shared.upgrade() else { return };
                if let Some(power) = power {
                    *lock(&latest) = Some((power, Instant::now()));
                }
                thread::sleep(PAUSE);
            }
        };
        let started = thread::Builder::new().name("power-meters".to_owned()).spawn(work);
        let group = group("hwmon", 0, SeriesKind::Counter, &[("meter-energy", "joules")]);
        Ok(started.is_ok().then_some(Self { group, latest }))
    }

    fn node_groups(&self) -> Vec<Arc<Group>> {
        vec![self.group.clone()]
    }

    /// Power is stored as energy, which adds up over intervals of any length.
    fn read(&mut self, interval: &mut Interval, _: &JobIndex) -> Result<()> {
        let passed = interval.sample.length;
        let energy = match lock(&self.latest).filter(|(_, time)| time.elapsed() < STALE) {
            Some((power, _)) => {
                reading(&self.group, passed, &[scaled(power, passed.as_secs_f64())])
            }
            None => Reading { counted_ns: 0, ..reading(&self.group, passed, &[0]) },
        };
        interval.add_node_reading(Place::Node, energy);
        Ok(())
    }
}
