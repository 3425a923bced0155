//! The platform's power meters. A reading may wait seconds for the BMC, so a thread takes them.

use std::{
    path::Path,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use trident_core::model::{Group, Reading, SeriesKind};

use crate::{
    host::sysfs::{attribute, entries},
    sources::{
        kernel_file::KernelFile,
        readings::{group, reading},
        scaled,
    },
};

const PAUSE: Duration = Duration::from_secs(1);
/// An older reading says nothing of the present.
const STALE: Duration = Duration::from_secs(30);

pub struct Meters {
    pub group: Arc<Group>,
    /// Microwatts, and when they were read. The thread ends once this is dropped.
    latest: Arc<Mutex<Option<(u64, Instant)>>>,
}

impl Meters {
    pub fn start(sysfs: &Path) -> Option<Self> {
        // ACPI's driver has kept its files now here, now in the device's folder.
        let folders = entries(&sysfs.join("class/hwmon")).into_iter();
        let files: Vec<_> = (folders.flat_map(|(_, at)| [at.join("device"), at]))
            .filter(|at| attribute(at, "name") == "power_meter")
            .flat_map(|at| [at.join("power1_average"), at.join("power1_input")])
            .filter_map(KernelFile::open)
            .collect();
        files.first()?;
        let latest = Arc::new(Mutex::new(None));
        let shared = Arc::downgrade(&latest);
        let work = move || {
            loop {
                // Where there are several, the others measure parts of the highest.
                let power =
                    files.iter().filter_map(KernelFile::number).max().filter(|power| *power > 0);
                let Some(latest) = shared.upgrade() else { return };
                if let Some((power, mut latest)) = power.zip(latest.lock().ok()) {
                    *latest = Some((power, Instant::now()));
                }
                thread::sleep(PAUSE);
            }
        };
        thread::Builder::new().name("power-meters".to_owned()).spawn(work).ok()?;
        let group = group("hwmon", 0, SeriesKind::Counter, &[("meter-energy", "joules")]);
        Some(Self { group, latest })
    }

    /// As energy, which adds up over intervals of any length.
    pub fn read(&self, passed: Duration) -> Reading {
        let latest = self.latest.lock().ok().and_then(|latest| *latest);
        match latest.filter(|(_, time)| time.elapsed() < STALE) {
            Some((power, _)) => {
                reading(&self.group, passed, &[scaled(power, passed.as_secs_f64())])
            }
            None => Reading { counted_ns: 0, ..reading(&self.group, passed, &[0]) },
        }
    }
}
