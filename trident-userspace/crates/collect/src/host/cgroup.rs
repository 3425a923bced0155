//! The cgroup hierarchies that are mounted here.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use procfs::process::Process;
use walkdir::WalkDir;

/// The controllers of cgroup v1. Those under which batch systems usually keep a job come first.
const CONTROLLERS: [&str; 15] = [
    "cpuacct",
    "cpu",
    "memory",
    "freezer",
    "cpuset",
    "pids",
    "blkio",
    "devices",
    "perf_event",
    "net_cls",
    "net_prio",
    "hugetlb",
    "rdma",
    "misc",
    "debug",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V2,
    /// Cgroup v1, with one of the hierarchy's controllers, by which a task's cgroup is found.
    V1(&'static str),
    /// A v1 hierarchy that has only a name, such as systemd's.
    Bare,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hierarchy {
    pub version: Version,
    pub mount: PathBuf,
    /// The cgroup that is mounted there: `/`, except in a container.
    pub root: PathBuf,
}

impl Hierarchy {
    /// Every mounted hierarchy, in order of preference.
    pub fn mounted() -> Result<Vec<Self>> {
        let mounts = Process::myself()
            .and_then(|me| me.mountinfo())
            .context("cannot read /proc/self/mountinfo")?;
        let mut found: Vec<Self> = mounts
            .into_iter()
            .filter_map(|mount| {
                let controller =
                    CONTROLLERS.into_iter().find(|name| mount.super_options.contains_key(*name));
                let version = match mount.fs_type.as_str() {
                    "cgroup2" => Version::V2,
                    "cgroup" => controller.map_or(Version::Bare, Version::V1),
                    _ => return None,
                };
                Some(Self { version, mount: mount.mount_point, root: mount.root.into() })
            })
            .collect();
        found.sort_by_key(|hierarchy| match hierarchy.version {
            Version::V2 => 0,
            Version::V1(controller) => {
                1 + CONTROLLERS.iter().take_while(|name| **name != controller).count()
            }
            Version::Bare => usize::MAX,
        });
        Ok(found)
    }

    /// The kernel's number for the hierarchy, which is 0 for cgroup v2.
    pub fn id(&self) -> Result<u32> {
        let Version::V1(controller) = self.version else { return Ok(0) };
        let cgroups = Process::myself()?.cgroups().context("cannot read /proc/self/cgroup")?.0;
        let found =
            cgroups.iter().find(|cgroup| cgroup.controllers.iter().any(|c| c == controller));
        Ok(found.with_context(|| format!("the kernel lists no {controller} cgroups"))?.hierarchy)
    }

    /// The folder of a cgroup named as in `/proc/PID/cgroup`, if this mount shows it.
    pub fn folder(&self, cgroup: &Path) -> Option<PathBuf> {
        let folder = self.mount.join(cgroup.strip_prefix(&self.root).ok()?);
        folder.is_dir().then_some(folder)
    }

    /// The reverse of [`Self::folder`].
    pub fn cgroup(&self, folder: &Path) -> Option<PathBuf> {
        Some(self.root.join(folder.strip_prefix(&self.mount).ok()?).components().collect())
    }
}

/// `top` and the cgroups below it, parents first. Cgroups that vanish meanwhile are skipped.
pub fn folders(top: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    WalkDir::new(top)
        .into_iter()
        .filter_entry(|entry| entry.file_type().is_dir())
        .flatten()
        .map(walkdir::DirEntry::into_path)
}

/// The processes in the cgroup at `top` and in those below it.
pub fn processes(top: &Path) -> impl Iterator<Item = u32> + use<> {
    let lists = folders(top).filter_map(|at| fs::read_to_string(at.join("cgroup.procs")).ok());
    lists.flat_map(|list| list.lines().flat_map(str::parse).collect::<Vec<_>>())
}
