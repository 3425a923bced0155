//! The CPUs that a job's cgroups and affinity allow it, and how quotas held it back.

use std::path::Path;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity};

use super::folders::Folders;
use crate::host::topology::parse_cpu_list;
use crate::sources::kernel_file::{Baseline, KernelFile, field};

pub struct Cpu {
    cpuset: Option<KernelFile>,
    /// One for every cgroup level that can have a quota, since a quota may be set at any time.
    quotas: Vec<Quota>,
    /// In thousandths of a CPU. The last value stays after the cgroup has been removed.
    pub allowed: Option<u64>,
}

struct Quota {
    /// The files that together hold the quota and its period.
    files: Vec<KernelFile>,
    stat: KernelFile,
    throttling: Baseline<3>,
}

impl Cpu {
    pub fn open(folders: &Folders) -> Self {
        let nearest = |file| KernelFile::open(folders.lineage(file).next()?.join(file));
        let v2 = folders.lineage("cpu.max").filter_map(|at| Quota::open(at, &["cpu.max"]));
        let v1 = (folders.lineage("cpu.cfs_quota_us"))
            .filter_map(|at| Quota::open(at, &["cpu.cfs_quota_us", "cpu.cfs_period_us"]));
        Self {
            cpuset: nearest("cpuset.cpus.effective").or_else(|| nearest("cpuset.effective_cpus")),
            quotas: v2.chain(v1).collect(),
            allowed: None,
        }
    }

    /// Updates [`Self::allowed`]. For the level that throttled most, returns the number of periods,
    /// the number of throttled periods, and the nanoseconds throttled.
    pub fn read(&mut self) -> Option<[u64; 3]> {
        let cpuset = self.cpuset.as_ref().map(KernelFile::text);
        let mut is_gone = cpuset == Some(None);
        let cpus = cpuset.flatten().and_then(|list| parse_cpu_list(&list).ok());
        let mut least = cpus.map(|cpus| 1000 * cpus.len() as u64).filter(|cpus| *cpus > 0);
        let mut worst = [0; 3];
        for quota in &mut self.quotas {
            let text: Option<Vec<_>> = quota.files.iter().map(KernelFile::text).collect();
            is_gone |= text.is_none();
            let Some(cpus) = text.and_then(|text| thousandths(&text.join(" "))) else { continue };
            least = Some(cpus.min(least.unwrap_or(cpus)));
            let increase = quota.advance().unwrap_or_default();
            worst = std::cmp::max_by_key(worst, increase, |&[all, hit, time]| (time, hit, all));
        }
        if !is_gone {
            self.allowed = least;
        }
        (!self.quotas.is_empty()).then_some(worst)
    }
}

impl Quota {
    fn open(folder: &Path, names: &[&str]) -> Option<Self> {
        let files = names.iter().map(|name| KernelFile::open(folder.join(name)));
        let mut quota = Self {
            files: files.collect::<Option<_>>()?,
            stat: KernelFile::open(folder.join("cpu.stat"))?,
            throttling: Baseline::default(),
        };
        quota.advance();
        Some(quota)
    }

    fn advance(&mut self) -> Option<[u64; 3]> {
        let text = self.stat.text()?;
        let time = field(&text, "throttled_usec").map(|microseconds| microseconds * 1000);
        let time = time.or_else(|| field(&text, "throttled_time"))?;
        let now = [field(&text, "nr_periods")?, field(&text, "nr_throttled")?, time];
        self.throttling.advance(Some(now))
    }
}

/// Parses `QUOTA PERIOD` into thousandths of a CPU. `max` or `-1` means no quota.
fn thousandths(text: &str) -> Option<u64> {
    let mut numbers = text.split_ascii_whitespace().map(|word| word.parse::<u64>().ok());
    numbers.next()??.saturating_mul(1000).checked_div(numbers.next()??)
}

/// How many CPUs these threads may use between them, as a runtime may pin each to its own. The
/// search stops at `most`, the number that cgroups allow.
pub fn by_affinity(threads: impl IntoIterator<Item = u32>, most: u64) -> Option<u32> {
    let affinity = |tid: u32| sched_getaffinity(Some(Pid::from_raw(tid.cast_signed())?)).ok();
    let (mut union, mut last) = (CpuSet::new(), None);
    for set in threads.into_iter().filter_map(affinity) {
        if last.replace(set) != Some(set) {
            (0..CpuSet::MAX_CPU).filter(|cpu| set.is_set(*cpu)).for_each(|cpu| union.set(cpu));
        }
        if u64::from(union.count()) >= most {
            break;
        }
    }
    last.map(|_| union.count())
}
