//! Devices of one kind, which keep their totals in sysfs, and which come and go.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use trident_core::model::{Group, Interval, Place, SeriesKind};

use crate::sources::kernel_file::KernelFile;
use crate::sources::readings::{group, reading};
use crate::sources::{JobIndex, Setup, Source, SourceCheck};

/// How long a new device may go unnoticed.
const RESCAN: Duration = Duration::from_secs(15);

/// Devices by name, each with the files that hold its totals.
pub type Found = Vec<(String, Vec<PathBuf>)>;

pub trait Kind {
    const NAME: &str;
    /// The names and units of its series.
    const SERIES: &[(&str, &str)];
    const CHECKS: &[SourceCheck] = &[];

    fn find(sysfs: &Path) -> Found;

    /// The values of the series, from all the numbers in a device's files before and now. `None` if
    /// the totals were reset.
    fn increase(before: &[u64], now: &[u64]) -> Option<Vec<u64>>;
}

struct Device {
    files: Vec<KernelFile>,
    numbers: Vec<u64>,
}

pub struct Devices<K> {
    kind: PhantomData<K>,
    sysfs: PathBuf,
    group: Arc<Group>,
    known: BTreeMap<String, Device>,
    since_scan: Duration,
}

impl<K: Kind> Source for Devices<K> {
    fn open(setup: &mut Setup) -> Result<Option<Self>> {
        let mut devices = Self {
            kind: PhantomData,
            sysfs: setup.sysfs.to_owned(),
            group: group(K::NAME, 0, SeriesKind::Counter, K::SERIES),
            known: BTreeMap::new(),
            since_scan: Duration::ZERO,
        };
        devices.scan();
        Ok(Some(devices))
    }

    fn checks() -> &'static [SourceCheck] {
        K::CHECKS
    }

    fn node_groups(&self) -> Vec<Arc<Group>> {
        if self.known.is_empty() { Vec::new() } else { vec![self.group.clone()] }
    }

    fn begin(&mut self) {
        self.increases();
    }

    /// Adds only the devices that did something. If none did, one stands for the measured zero.
    fn read(&mut self, interval: &mut Interval, _: &JobIndex) -> Result<()> {
        let (passed, mut increases) = (interval.sample.length, self.increases());
        let is_active = |(_, values): &(String, Vec<u64>)| values.iter().any(|value| *value != 0);
        if increases.iter().any(is_active) {
            increases.retain(is_active);
        } else {
            increases.truncate(1);
        }
        for (name, values) in increases {
            let place = Place::Device { kind: K::NAME.to_owned(), name };
            interval.add_node_reading(place, reading(&self.group, passed, &values));
        }
        self.since_scan += passed;
        if self.since_scan >= RESCAN {
            self.scan();
        }
        Ok(())
    }
}

impl<K: Kind> Devices<K> {
    /// What each device has counted since the last call. It forgets the devices that are gone.
    fn increases(&mut self) -> Vec<(String, Vec<u64>)> {
        let mut increases = Vec::new();
        self.known.retain(|name, device| {
            let Some(now) = numbers(&device.files) else { return false };
            let before = std::mem::replace(&mut device.numbers, now);
            let increase = K::increase(&before, &device.numbers);
            increases.extend(increase.map(|values| (name.clone(), values)));
            true
        });
        increases
    }

    fn scan(&mut self) {
        self.since_scan = Duration::ZERO;
        let open = |paths: Vec<PathBuf>| {
            let files: Vec<_> = paths.into_iter().map(KernelFile::open).collect::<Option<_>>()?;
            Some(Device { numbers: numbers(&files)?, files })
        };
        let mut old = std::mem::take(&mut self.known);
        for (name, paths) in K::find(&self.sysfs) {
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
