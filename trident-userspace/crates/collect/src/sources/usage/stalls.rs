//! A cgroup's pressure stalls and disk requests.

use super::folders::Folders;
use crate::sources::kernel_file::{Baseline, KernelFile};

const RESOURCES: [&str; 3] = ["cpu", "memory", "io"];

pub struct Pressure([KernelFile; 3], Baseline<3>);

impl Pressure {
    pub fn of_cgroup(folders: &Folders) -> Option<Self> {
        Self::open(|resource| folders.open(&format!("{resource}.pressure")))
    }

    pub fn of_node() -> Option<Self> {
        Self::open(|resource| KernelFile::open(format!("/proc/pressure/{resource}").into()))
    }

    fn open(file: impl Fn(&str) -> Option<KernelFile>) -> Option<Self> {
        let [cpu, memory, io] = RESOURCES.map(file);
        Some(Self([cpu?, memory?, io?], Baseline::default()))
    }

    /// For each resource, the nanoseconds in which some thread was stalled.
    pub fn read(&mut self) -> Option<[u64; 3]> {
        let [cpu, memory, io] = self.0.each_ref().map(|file| {
            let text = file.text()?;
            let some = text.lines().find(|line| line.starts_with("some"))?;
            Some(some.rsplit_once("total=")?.1.parse::<u64>().ok()? * 1000)
        });
        self.1.advance_or_stay((|| Some([cpu?, memory?, io?]))())
    }
}

/// A cgroup's disk requests: the file, the last totals, and the file's keys for reads and writes.
pub struct Requests(KernelFile, Baseline<2>, [[&'static str; 2]; 2]);

impl Requests {
    pub const V1_BYTES: &str = "blkio.throttle.io_service_bytes_recursive";

    pub fn open(folders: &Folders) -> Option<Self> {
        let v1 = || folders.open("blkio.throttle.io_serviced_recursive");
        let keys = [["rios", "Read"], ["wios", "Write"]];
        Some(Self(folders.open("io.stat").or_else(v1)?, Baseline::default(), keys))
    }

    /// Counts the requests' bytes instead of their number.
    pub fn of_bytes(folders: &Folders) -> Option<Self> {
        let file = folders.open("io.stat").or_else(|| folders.open(Self::V1_BYTES))?;
        Some(Self(file, Baseline::default(), [["rbytes", "Read"], ["wbytes", "Write"]]))
    }

    /// The reads and writes on `disks`. Stacked devices are left out, as they repeat them.
    pub fn read(&mut self, disks: &[String]) -> Option<[u64; 2]> {
        let totals = self.0.text().map(|text| {
            // V2 has `8:0 rios=1 wios=2`, and v1 has `8:0 Read 1` and `8:0 Write 2`.
            self.2.map(|keys| {
                let count = |line: &str| {
                    let mut words = line.split([' ', '=']);
                    words.next().filter(|device| disks.iter().any(|disk| disk == device))?;
                    words.skip_while(|word| !keys.contains(word)).nth(1)?.parse::<u64>().ok()
                };
                text.lines().filter_map(count).sum()
            })
        });
        self.1.advance_or_stay(totals)
    }
}
