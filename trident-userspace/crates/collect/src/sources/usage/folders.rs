//! A job's cgroup in each hierarchy that has it.

use std::path::{Path, PathBuf};

use procfs::process::Process;

use crate::host::cgroup::{self, Hierarchy, Version};
use crate::sources::kernel_file::KernelFile;

/// Each folder with the mount that it lies under.
#[derive(Default)]
pub struct Folders(Vec<(PathBuf, PathBuf)>);

impl Folders {
    /// A batch system makes the same path in each hierarchy that it uses.
    pub fn of_cgroup(mounted: &[Hierarchy], cgroup: &Path) -> Self {
        Self::of(mounted, |_| Some(cgroup))
    }

    pub fn of_process(mounted: &[Hierarchy], pid: u32) -> Self {
        let cgroups = Process::new(pid.cast_signed()).and_then(|process| process.cgroups());
        let cgroups = cgroups.map(|cgroups| cgroups.0).unwrap_or_default();
        Self::of(mounted, |version| {
            let found = cgroups.iter().find(|cgroup| match version {
                Version::V2 => cgroup.hierarchy == 0,
                Version::V1(controller) => cgroup.controllers.iter().any(|c| c == controller),
                Version::Bare => false,
            });
            Some(Path::new(&found?.pathname))
        })
    }

    fn of<'a>(mounted: &[Hierarchy], cgroup: impl Fn(Version) -> Option<&'a Path>) -> Self {
        let locate = |at: &Hierarchy| Some((at.folder(cgroup(at.version)?)?, at.mount.clone()));
        Self(mounted.iter().filter_map(locate).collect())
    }

    /// The job's own folder that has this file.
    pub fn with(&self, file: &str) -> Option<&Path> {
        self.0.iter().map(|(folder, _)| &**folder).find(|folder| folder.join(file).exists())
    }

    pub fn open(&self, file: &str) -> Option<KernelFile> {
        KernelFile::open(self.with(file)?.join(file))
    }

    /// The processes in the job's cgroups and below. A process may appear once for each hierarchy.
    pub fn processes(&self) -> impl Iterator<Item = u32> {
        self.0.iter().flat_map(|(folder, _)| cgroup::processes(folder))
    }

    /// The job's and its ancestors' folders that have this file, the nearest first.
    pub fn lineage(&self, file: &'static str) -> impl Iterator<Item = &Path> {
        let all = self.0.iter().flat_map(|(folder, mount)| {
            folder.ancestors().take_while(move |at| at.starts_with(mount))
        });
        all.filter(move |folder| folder.join(file).exists())
    }
}
