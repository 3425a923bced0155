//! Each job's use against its request, as further readings of the job.

mod cpu;
mod folders;
mod memory;
mod processes;
mod stalls;
#[cfg(test)]
mod tests;

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::Result;

use self::{
    cpu::Cpu,
    folders::Folders,
    memory::Memory,
    processes::Processes,
    stalls::{Pressure, Requests},
};
use super::{
    node::disks,
    readings::{group, reading},
};
use crate::{
    host::cgroup::Hierarchy,
    jobs::Target,
    model::{
        Group, Reading, Record, Sample,
        SeriesKind::{self, Counter, Gauge, Peak},
        usage,
    },
};

/// What a job may have or lack as a whole, in the order of [`JobUsage::read`]: names and units.
const GROUPS: [(SeriesKind, &[(&str, &str)]); 8] = [
    (Gauge, &[(usage::ALLOWED_CPUS, "CPUs"), (usage::CPUS_REQUESTED, "")]),
    (
        Counter,
        &[("quota-periods", ""), ("throttled-periods", ""), ("throttled-time", "nanoseconds")],
    ),
    (Peak, &[("memory-held", "bytes")]),
    (Peak, &[("memory-limit", "bytes")]),
    (Counter, &[("oom-kills", "")]),
    (Peak, &[("process-memory", "bytes")]),
    (
        Counter,
        &[
            ("cpu-stall-time", "nanoseconds"),
            ("memory-stall-time", "nanoseconds"),
            ("io-stall-time", "nanoseconds"),
        ],
    ),
    (Counter, &[("cgroup-disk-reads", ""), ("cgroup-disk-writes", "")]),
];

pub struct Usage {
    /// In the order of the target's jobs.
    jobs: Vec<JobUsage>,
    groups: Vec<Arc<Group>>,
    /// Those that some job had at the start.
    pub found: Vec<Arc<Group>>,
    node_cpus: u64,
    disks: Vec<String>,
}

struct JobUsage {
    cpu: Cpu,
    memory: Option<Memory>,
    pressure: Option<Pressure>,
    requests: Option<Requests>,
    processes: Option<Processes>,
}

impl Usage {
    pub fn start(target: &Target, sysfs: &Path, node_cpus: u32) -> Result<Self> {
        let mounted = Hierarchy::mounted()?;
        let like = |pid| JobUsage {
            processes: Some(Processes::like(pid)),
            ..JobUsage::within(&Folders::of_process(&mounted, pid))
        };
        let jobs = match target {
            Target::Cgroups(cgroups) => {
                let folders = cgroups.paths().map(|path| Folders::of_cgroup(&mounted, path));
                folders.map(|folders| JobUsage::of_cgroup(&folders)).collect()
            }
            Target::Tree(tree) => {
                let mut job = like(tree.root());
                if let Some(processes) = &mut job.processes {
                    tree.mark_members(|pid| processes.measure(pid))?;
                }
                vec![job]
            }
            // It will inherit our cgroups and affinity.
            Target::Command(_) => vec![like(std::process::id())],
            Target::Node => {
                let free = JobUsage::within(&Folders::default());
                vec![JobUsage { pressure: Pressure::of_node(), ..free }]
            }
        };
        Ok(Self::of(jobs, node_cpus, disks::device_numbers(sysfs)))
    }

    fn of(jobs: Vec<JobUsage>, node_cpus: u32, disks: Vec<String>) -> Self {
        let groups = (0..).zip(GROUPS).map(|(n, (kind, all))| group(usage::PMU, n, kind, all));
        let (groups, node_cpus) = (groups.collect(), node_cpus.into());
        let mut usage = Self { jobs, groups, found: Vec::new(), node_cpus, disks };
        // The baselines.
        for reading in usage.readings(Duration::ZERO).into_iter().flatten() {
            if !usage.found.contains(&reading.group) {
                usage.found.push(reading.group);
            }
        }
        usage
    }

    /// `records` announce the sample's new tasks.
    pub fn add_to(&mut self, sample: &mut Sample, records: &[Record]) {
        for job in &mut self.jobs {
            let most = job.cpu.allowed.map_or(self.node_cpus, |cpus| cpus.div_ceil(1000));
            job.processes.iter_mut().for_each(|all| all.update(records, sample, most));
        }
        let readings = self.readings(sample.length);
        sample.jobs.iter_mut().zip(readings).for_each(|((_, own), more)| own.extend(more));
    }

    fn readings(&mut self, passed: Duration) -> Vec<Vec<Reading>> {
        let read = |job: &mut JobUsage| {
            let values = self.groups.iter().zip(job.read(self.node_cpus, &self.disks));
            values.filter_map(|(group, values)| Some(reading(group, passed, &values?))).collect()
        };
        self.jobs.iter_mut().map(read).collect()
    }
}

impl JobUsage {
    /// A job that shares these cgroups with others: their limits on CPUs hold for it, but their
    /// memory, stalls and requests are not its alone.
    fn within(folders: &Folders) -> Self {
        let cpu = Cpu::open(folders);
        Self { cpu, memory: None, pressure: None, requests: None, processes: None }
    }

    fn of_cgroup(folders: &Folders) -> Self {
        Self {
            memory: Memory::open(folders),
            pressure: Pressure::of_cgroup(folders),
            requests: Requests::open(folders),
            ..Self::within(folders)
        }
    }

    fn read(&mut self, node_cpus: u64, disks: &[String]) -> [Option<Vec<u64>>; GROUPS.len()] {
        let throttling = self.cpu.read();
        let kills = self.memory.as_mut().and_then(Memory::read);
        let (memory, processes) = (self.memory.as_ref(), self.processes.as_ref());
        let affinity = processes.and_then(|all| all.cpus).map(|cpus| 1000 * u64::from(cpus));
        let whole = 1000 * node_cpus;
        let allowed = self.cpu.allowed.into_iter().chain(affinity).fold(whole, u64::min);
        let one = |value: Option<u64>| value.map(|value| vec![value]);
        [
            Some(vec![allowed, u64::from(allowed < whole)]),
            throttling.map(Vec::from),
            one(memory.and_then(|memory| memory.held)),
            one(memory.and_then(|memory| memory.limit)),
            one(kills),
            one(processes.and_then(Processes::bytes)),
            self.pressure.as_mut().and_then(Pressure::read).map(Vec::from),
            self.requests.as_mut().and_then(|requests| requests.read(disks)).map(Vec::from),
        ]
    }
}
