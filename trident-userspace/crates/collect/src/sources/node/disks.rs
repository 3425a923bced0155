//! Whole disks. Partitions, device-mapper, md and loop devices pass their requests on to these.

use std::path::{Path, PathBuf};

use super::devices::{Found, Kind};
use crate::host::sysfs::{attribute, entries};
use crate::sources::SourceCheck;

/// The unit of a disk's `stat` file, whatever the size of its real sectors.
const SECTOR_BYTES: u64 = 512;

pub struct Disks;

impl Kind for Disks {
    const NAME: &str = "disk";
    const SERIES: &[(&str, &str)] = &[
        ("read-operations", ""),
        ("read-bytes", "bytes"),
        ("write-operations", ""),
        ("write-bytes", "bytes"),
        ("busy-time", "ns"),
        ("request-time", "ns"),
    ];
    const CHECKS: &[SourceCheck] = &[SourceCheck {
        name: "disks",
        metrics: &["disk_utilization"],
        remedy: "In a container, mount the host's /sys and /proc.",
    }];

    fn find(sysfs: &Path) -> Found {
        // With multipath, `nvme0c1n2` is a path to `nvme0n2`, which only some kernels count as well.
        let head = |name: &str| {
            let (subsystem, path) = name.strip_prefix("nvme")?.split_once('c')?;
            Some(format!("nvme{subsystem}n{}", path.split_once('n')?.1))
        };
        let disks = whole(sysfs);
        let heads: Vec<_> = disks.iter().filter_map(|(name, _)| head(name)).collect();
        let disks = disks.into_iter().filter(|(name, _)| !heads.contains(name));
        disks.map(|(name, folder)| (name, vec![folder.join("stat")])).collect()
    }

    /// The fields are those of `part_stat_show`, which prints milliseconds in 32 bits.
    fn increase(before: &[u64], now: &[u64]) -> Option<Vec<u64>> {
        let count = |at: usize| now.get(at)?.checked_sub(*before.get(at)?);
        let time = |at: usize| {
            Some((now.get(at)?.wrapping_sub(*before.get(at)?) & u64::from(u32::MAX)) * 1_000_000)
        };
        let bytes = |at| count(at)?.checked_mul(SECTOR_BYTES);
        Some(vec![count(0)?, bytes(2)?, count(4)?, bytes(6)?, time(9)?, time(3)? + time(7)?])
    }
}

/// The `MAJOR:MINOR` of each disk, as cgroups name them.
pub fn device_numbers(sysfs: &Path) -> Vec<String> {
    whole(sysfs).iter().map(|(_, folder)| attribute(folder, "dev")).collect()
}

fn whole(sysfs: &Path) -> Vec<(String, PathBuf)> {
    let mut disks = entries(&sysfs.join("block"));
    disks.retain(|(_, at)| at.join("device").exists() && entries(&at.join("slaves")).is_empty());
    disks
}
