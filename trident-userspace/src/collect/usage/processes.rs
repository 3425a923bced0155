//! The memory and the affinity of a job that is a tree of processes, and no cgroup.

use std::collections::HashMap;

use rustix::{
    process::Pid,
    thread::{CpuSet, sched_getaffinity},
};

use crate::{
    collect::kept::Kept,
    model::{Record, Sample, TaskId, TaskKind},
};

#[derive(Default)]
pub struct Processes {
    /// The process and thread id of each live task.
    threads: HashMap<TaskId, (u32, u32)>,
    /// By process: its `statm`, and its bytes when it last ran.
    memory: HashMap<u32, (Kept, u64)>,
    /// How many CPUs its threads may use between them.
    pub cpus: Option<u32>,
}

impl Processes {
    /// With the affinity of `pid`, until threads are seen.
    pub fn like(pid: u32) -> Self {
        Self { cpus: affinity(pid).map(|set| set.count()), ..Self::default() }
    }

    /// Reads a process's memory, and says whether it is new.
    pub fn measure(&mut self, pid: u32) -> bool {
        let known = self.memory.remove(&pid).map(|(file, _)| file);
        let is_new = known.is_none();
        let file = known.or_else(|| Kept::open(format!("/proc/{pid}/statm").into()));
        let Some((bytes, file)) = file.and_then(|file| Some((anonymous(&file)?, file))) else {
            return false;
        };
        self.memory.insert(pid, (file, bytes));
        is_new
    }

    /// Only a process that ran can have grown. `most` is the number of CPUs that cgroups allow.
    pub fn update(&mut self, records: &[Record], sample: &Sample, most: u64) {
        for record in records {
            if let Record::Task(task) = record
                && task.kind == TaskKind::Thread
            {
                self.threads.insert(task.id, (task.pid, task.tid));
            }
        }
        let mut ran = Vec::new();
        for task in &sample.tasks {
            ran.extend(self.threads.get(&task.task).map(|(pid, _)| *pid));
            if task.exited {
                self.threads.remove(&task.task);
            }
        }
        ran.sort_unstable();
        ran.dedup();
        for pid in ran {
            self.measure(pid);
        }

        // A runtime may pin each thread to a CPU of its own.
        let (mut union, mut last) = (CpuSet::new(), None);
        for set in self.threads.values().filter_map(|(_, tid)| affinity(*tid)) {
            if last.replace(set) != Some(set) {
                (0..CpuSet::MAX_CPU).filter(|cpu| set.is_set(*cpu)).for_each(|cpu| union.set(cpu));
            }
            self.cpus = Some(union.count());
            if u64::from(union.count()) >= most {
                break;
            }
        }
    }

    pub fn bytes(&self) -> Option<u64> {
        self.memory.values().map(|(_, bytes)| *bytes).reduce(|a, b| a + b)
    }
}

fn affinity(tid: u32) -> Option<CpuSet> {
    sched_getaffinity(Some(Pid::from_raw(tid.cast_signed())?)).ok()
}

/// What is resident and belongs to no file. `None` for a process that has ended.
fn anonymous(statm: &Kept) -> Option<u64> {
    let pages: Vec<u64> = statm.text()?.split(' ').flat_map(str::parse).collect();
    let [1..=u64::MAX, resident, of_files, ..] = pages[..] else { return None };
    Some(resident.saturating_sub(of_files) * procfs::page_size())
}
