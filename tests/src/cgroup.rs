//! Cgroups beneath the test's own, removed on drop.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{fs, process, thread};

use rustix::process::{Pid, Signal, kill_process};

use crate::wait_until;

/// A mounted cgroup hierarchy, and the test's own cgroup in it.
#[derive(Clone, Debug)]
pub struct Hierarchy {
    dir: PathBuf,
    path: PathBuf,
}

impl Hierarchy {
    pub fn v2() -> Option<Self> {
        Self::find("cgroup2", "")
    }

    pub fn v1(controller: &str) -> Option<Self> {
        Self::find("cgroup", controller)
    }

    /// A hierarchy that accounts for CPU time, whichever cgroup layout the host has.
    pub fn usual() -> Self {
        Self::v2().or_else(|| Self::v1("cpuacct")).expect("cgroups are mounted")
    }

    fn find(file_system: &str, controller: &str) -> Option<Self> {
        let lists = |list: &str| list.split(',').any(|item| item == controller);
        let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
        let path = memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            lists(controllers).then(|| PathBuf::from(path))
        })?;
        let mounts = fs::read_to_string("/proc/self/mountinfo").ok()?;
        let dir = mounts.lines().find_map(|line| {
            let fields: Vec<_> = line.split(' ').collect();
            let [_, _, _, root, point, .., kind, _, options] = fields[..] else { return None };
            let below = path.strip_prefix(root).ok()?;
            (kind == file_system && (controller.is_empty() || lists(options)))
                .then(|| Path::new(point).join(below))
        })?;
        Some(Self { dir, path })
    }

    /// The folder of the test's own cgroup.
    pub fn home(&self) -> &Path {
        &self.dir
    }

    /// A cgroup with a name that nothing else on the host has.
    pub fn cgroup(&self) -> Cgroup {
        static MADE: AtomicU32 = AtomicU32::new(0);
        self.named(&format!("trident-{}-{}", process::id(), MADE.fetch_add(1, Ordering::Relaxed)))
    }

    pub fn named(&self, name: &str) -> Cgroup {
        Cgroup::make(&self.dir, &self.path, name)
    }
}

#[derive(Debug)]
pub struct Cgroup {
    dir: PathBuf,
    path: PathBuf,
    name: String,
}

impl Cgroup {
    /// A new cgroup in the usual hierarchy.
    pub fn unique() -> Self {
        Hierarchy::usual().cgroup()
    }

    /// The child must be dropped before its parent.
    pub fn child(&self, name: &str) -> Self {
        Self::make(&self.dir, &self.path, name)
    }

    fn make(parent_dir: &Path, parent_path: &Path, name: &str) -> Self {
        let dir = parent_dir.join(name);
        fs::create_dir(&dir).unwrap_or_else(|error| panic!("{}: {error}", dir.display()));
        Self { dir, path: parent_path.join(name), name: name.to_owned() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The cgroup's path as `/proc/PID/cgroup` gives it.
    pub fn path(&self) -> &str {
        self.path.to_str().expect("the path is text")
    }

    /// The cgroup's folder in the file system.
    pub fn dir(&self) -> &str {
        self.dir.to_str().expect("the path is text")
    }

    pub fn add(&self, pid: u32) {
        fs::write(self.dir.join("cgroup.procs"), pid.to_string()).expect("the process moves");
    }

    /// CPU time as the kernel counts it: in `cpu.stat`, or `cpuacct.usage` on v1.
    pub fn cpu_seconds(&self) -> f64 {
        Self::cpu_seconds_of(&self.dir).expect("the cgroup has a CPU time")
    }

    /// The same for any cgroup's folder, or `None` once the cgroup has been removed.
    pub fn cpu_seconds_of(dir: &Path) -> Option<f64> {
        if let Ok(nanoseconds) = fs::read_to_string(dir.join("cpuacct.usage")) {
            return Some(nanoseconds.trim().parse::<f64>().ok()? / 1e9);
        }
        let stat = fs::read_to_string(dir.join("cpu.stat")).ok()?;
        let usage = stat.lines().find_map(|line| line.strip_prefix("usage_usec "))?;
        Some(usage.parse::<f64>().ok()? / 1e6)
    }

    /// Removes the cgroup as a batch system does, as soon as its last task has gone.
    pub fn remove(self) {
        wait_until("the cgroup to empty", || fs::remove_dir(&self.dir).is_ok());
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        for _ in 0..500 {
            let Ok(members) = fs::read_to_string(self.dir.join("cgroup.procs")) else { return };
            // Only the test's own descendants are ever put here.
            for pid in members.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)) {
                kill_process(pid, Signal::KILL).ok();
            }
            if fs::remove_dir(&self.dir).is_ok() {
                return;
            }
            thread::sleep(Duration::from_millis(10));
        }
        crate::figure!("could not remove {}", self.dir.display());
    }
}
