//! The files of a job's cgroups, and what has been read from them.

use std::{fs::File, sync::Arc};

use super::{
    cpu::Cpu,
    folders::Folders,
    memory::Memory,
    stalls::{Pressure, Requests},
};

pub struct Files {
    pub cpu: Cpu,
    pub memory: Option<Memory>,
    pub pressure: Option<Pressure>,
    requests: Option<(Requests, Arc<[String]>)>,
    /// Becomes readable when the job may have ended.
    pub end_signal: Option<File>,
    /// What has been read and not yet reported.
    pub counts: Counts,
}

/// Each is `None` if it could not be read.
#[derive(Default)]
pub struct Counts {
    pub throttling: Option<[u64; 3]>,
    pub kills: Option<[u64; 1]>,
    pub stalls: Option<[u64; 3]>,
    pub requests: Option<[u64; 2]>,
}

impl Files {
    /// For a job that shares these cgroups with other processes. Their CPU limits apply to the job,
    /// but their memory, stalls and requests are not the job's alone.
    pub fn within(folders: &Folders) -> Self {
        let (cpu, counts) = (Cpu::open(folders), Counts::default());
        Self { cpu, memory: None, pressure: None, requests: None, end_signal: None, counts }
    }

    pub fn of_cgroup(folders: &Folders, disks: &Arc<[String]>) -> Self {
        Self {
            memory: Memory::open(folders),
            pressure: Pressure::of_cgroup(folders),
            requests: Requests::open(folders).map(|requests| (requests, disks.clone())),
            ..Self::within(folders)
        }
    }

    /// Updates the levels, and adds to the counts.
    pub fn read(&mut self) {
        let Counts { throttling, kills, stalls, requests } = &mut self.counts;
        add(throttling, self.cpu.read());
        add(kills, self.memory.as_mut().and_then(Memory::read).map(|kills| [kills]));
        add(stalls, self.pressure.as_mut().and_then(Pressure::read));
        add(requests, self.requests.as_mut().and_then(|(file, disks)| file.read(disks)));
    }
}

fn add<const N: usize>(sums: &mut Option<[u64; N]>, more: Option<[u64; N]>) {
    if let Some(more) = more {
        sums.get_or_insert([0; N]).iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn counts_add_up_over_the_reads_of_one_interval() {
        let mut sums = None;
        for more in [None, Some([1, 2]), None, Some([10, 20])] {
            super::add(&mut sums, more);
        }
        assert_eq!(sums, Some([11, 22]));
    }
}
