//! Devices of one kind, which keep their totals in sysfs, and which come and go.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use trident_core::model::{Group, Place, Reading, SeriesKind};

use crate::sources::{
    kernel_file::KernelFile,
    readings::{group, reading},
};

/// How long a new device may go unnoticed.
const RESCAN: Duration = Duration::from_secs(15);

/// Devices by name, each with the files that hold its totals.
type Found = Vec<(String, Vec<PathBuf>)>;

pub struct Kind {
    pub name: &'static str,
    /// Names and units.
    pub series: &'static [(&'static str, &'static str)],
    /// Under this sysfs.
    pub find: fn(&Path) -> Found,
    /// The series' values, from all numbers in those files before and now.
    pub increase: fn(&[u64], &[u64]) -> Option<Vec<u64>>,
}

struct Device {
    files: Vec<KernelFile>,
    numbers: Vec<u64>,
}

pub struct Devices {
    kind: &'static Kind,
    sysfs: PathBuf,
    group: Arc<Group>,
    known: BTreeMap<String, Device>,
    since_scan: Duration,
}

impl Devices {
    pub fn open(sysfs: &Path, kind: &'static Kind) -> Self {
        let mut devices = Self {
            kind,
            sysfs: sysfs.to_owned(),
            group: group(kind.name, 0, SeriesKind::Counter, kind.series),
            known: BTreeMap::new(),
            since_scan: Duration::ZERO,
        };
        devices.scan();
        devices
    }

    pub fn group(&self) -> Option<Arc<Group>> {
        (!self.known.is_empty()).then(|| self.group.clone())
    }

    /// Of the devices that did something. If none did, one stands for the measured zero.
    pub fn read(&mut self, passed: Duration) -> Vec<(Place, Reading)> {
        let mut increases = Vec::new();
        self.known.retain(|name, device| {
            let Some(now) = numbers(&device.files) else { return false };
            let before = std::mem::replace(&mut device.numbers, now);
            let increase = (self.kind.increase)(&before, &device.numbers);
            increases.extend(increase.map(|values| (name.clone(), values)));
            true
        });
        let is_active = |(_, values): &(String, Vec<u64>)| values.iter().any(|value| *value != 0);
        if increases.iter().any(is_active) {
            increases.retain(is_active);
        } else {
            increases.truncate(1);
        }
        self.since_scan += passed;
        if self.since_scan >= RESCAN {
            self.scan();
        }
        let place = |name| Place::Device { kind: self.kind.name.to_owned(), name };
        (increases.into_iter())
            .map(|(name, values)| (place(name), reading(&self.group, passed, &values)))
            .collect()
    }

    fn scan(&mut self) {
        self.since_scan = Duration::ZERO;
        let open = |paths: Vec<PathBuf>| {
            let files: Vec<_> = paths.into_iter().map(KernelFile::open).collect::<Option<_>>()?;
            Some(Device { numbers: numbers(&files)?, files })
        };
        let mut old = std::mem::take(&mut self.known);
        for (name, paths) in (self.kind.find)(&self.sysfs) {
            let device = old.remove(&name).or_else(|| open(paths));
            self.known.extend(device.map(|device| (name, device)));
        }
    }
}

fn numbers(files: &[KernelFile]) -> Option<Vec<u64>> {
    let mut numbers = Vec::new();
    for file in files {
        for word in file.text()?.split_ascii_whitespace() {
            numbers.push(word.parse().ok()?);
        }
    }
    Some(numbers)
}
