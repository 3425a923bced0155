//! The target of `--jobs` and `--wait`: jobs that are found as their cgroups appear.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::Rules;
use crate::host::cgroup::{Hierarchy, Version};

/// Slurm makes a job's cgroup only under the controllers that its plugins use, and a container
/// engine may use either cgroup version. A task's job is in the first hierarchy that gives it one.
const SEARCHED: [Version; trident_ebpf::MAX_HIERARCHIES] = [
    Version::V1("freezer"),
    Version::V1("cpuacct"),
    Version::V1("memory"),
    Version::V1("cpuset"),
    Version::V2,
];

pub struct Discovery {
    pub hierarchies: Vec<Hierarchy>,
    pub rules: Rules,
}

impl Discovery {
    /// Finds every job that matches a built-in pattern or one of the `rules`.
    pub fn of_jobs(rules: Rules) -> Result<Self> {
        Self::among(&Hierarchy::mounted()?, rules)
    }

    /// Waits for the first cgroup to have each of these names, paths or folders.
    pub fn of_cgroups(names: &[PathBuf]) -> Result<Self> {
        let mounted = Hierarchy::mounted()?;
        let hierarchy_of = |name: &Path| {
            let containing = mounted.iter().filter(|hierarchy| name.starts_with(&hierarchy.mount));
            containing.max_by_key(|hierarchy| hierarchy.mount.as_os_str().len())
        };
        let path = |name: &PathBuf| hierarchy_of(name).and_then(|at| at.cgroup(name));
        let awaited = names.iter().map(|name| path(name).unwrap_or_else(|| name.clone()));
        let rules = Rules { awaited: awaited.collect(), ..Rules::default() };
        match names.first().and_then(|first| hierarchy_of(first)) {
            Some(only) if only.version != Version::Bare => {
                ensure!(
                    names.iter().all(|name| hierarchy_of(name).is_none_or(|other| other == only)),
                    "these cgroups lie in different hierarchies; run one collector for each"
                );
                Ok(Self { hierarchies: vec![only.clone()], rules })
            }
            _ => Self::among(&mounted, rules),
        }
    }

    fn among(mounted: &[Hierarchy], rules: Rules) -> Result<Self> {
        let widest = |version| {
            let mounts = mounted.iter().filter(|hierarchy| hierarchy.version == version);
            mounts.min_by_key(|hierarchy| hierarchy.root.as_os_str().len()).cloned()
        };
        let hierarchies: Vec<_> = SEARCHED.into_iter().filter_map(widest).collect();
        ensure!(
            !hierarchies.is_empty(),
            "no cgroup file system is mounted, so no job can be found; mount one, or use --all"
        );
        Ok(Self { hierarchies, rules })
    }
}
