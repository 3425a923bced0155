//! Which cgroups are jobs, and what their paths tell of them.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use regex_lite::Regex;
use trident_core::model::{Batch, Scheduler};

/// A job's name is its scheduler's prefix and its id.
const PREFIXES: [(Scheduler, &str); 5] = [
    (Scheduler::Slurm, "job_"),
    (Scheduler::Htcondor, "condor_"),
    (Scheduler::Kubernetes, "pod_"),
    (Scheduler::Docker, "docker_"),
    (Scheduler::Podman, "podman_"),
];
/// A container's name has this many digits of its id.
const SHORT_ID: usize = 12;

const GROUPS: [&str; 4] = ["id", "user", "uid", "account"];

static BUILT_IN: LazyLock<Vec<(Scheduler, JobPattern)>> = LazyLock::new(|| {
    let patterns = [
        (Scheduler::Slurm, r"slurm(_[^/]+)?/uid_(?<uid>\d+)/job_(?<id>\d+)"),
        (Scheduler::Slurm, r"([^/]+_)?slurmstepd\.scope/job_(?<id>\d+)"),
        // From Slurm 26.05 on, the name has no job number.
        (Scheduler::Slurm, r"([^/]+_)?slurmstepd\.scope/s[0-9A-Za-z]{13}"),
        // The execute folder and the slot, under BASE_CGROUP.
        (Scheduler::Htcondor, r"[^/]*condor[^/]*/[^/]*slot\d[^/]*"),
        (Scheduler::Htcondor, r"condor_[^/]*slot\d[^/]*"),
        (Scheduler::Kubernetes, r"kubepods(/burstable|/besteffort)?/pod(?<id>[0-9a-f-]{32,36})"),
        (
            Scheduler::Kubernetes,
            r"[^/]*kubepods(-[a-z]+)?-pod(?<id>[0-9a-f_]{32,36})\.slice(:[^/]+)?",
        ),
        (Scheduler::Docker, r"docker[/-](?<id>[0-9a-f]{64})(\.scope)?"),
        (Scheduler::Podman, r"libpod-(?<id>[0-9a-f]{64})(\.scope)?"),
    ];
    patterns.map(|(scheduler, text)| (scheduler, text.parse().expect("it is tested"))).into()
});

/// A regular expression for the last components of a job's cgroup.
#[derive(Clone, Debug)]
pub struct JobPattern(Regex);

impl FromStr for JobPattern {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let regex = Regex::new(text)?;
        for name in regex.capture_names().flatten() {
            ensure!(GROUPS.contains(&name), "a group may be named {GROUPS:?}, and not {name:?}");
        }
        Ok(Self(Regex::new(&format!("(?:^|/)(?:{text})$"))?))
    }
}

/// A regular expression for the whole name of a process that starts a part.
#[derive(Clone, Debug)]
pub struct PartPattern(Regex);

impl FromStr for PartPattern {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Regex::new(text)?;
        Ok(Self(Regex::new(&format!("^(?:{text})$"))?))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// The site's patterns, which are tried before the built-in ones.
    pub jobs: Vec<JobPattern>,
    pub parts: Vec<PartPattern>,
    /// The cgroups of `--wait`. If there are any, only a path that ends in one of them is a job.
    pub awaited: Vec<PathBuf>,
}

impl Rules {
    /// Describes the job at the cgroup `path`, if it is one. A user who may make cgroups can name
    /// them freely, so a cgroup whose `creator` is not root is that user's, and no batch system's.
    pub(super) fn identify(&self, path: &Path, creator: u32) -> Option<Batch> {
        let path = path.to_string_lossy();
        let site = self.jobs.iter().map(|pattern| (Scheduler::Site, pattern));
        let built_in = BUILT_IN.iter().map(|(scheduler, pattern)| (*scheduler, pattern));
        let (scheduler, found) = site
            .chain(built_in)
            .filter(|(scheduler, _)| {
                creator == 0
                    || [Scheduler::Site, Scheduler::Docker, Scheduler::Podman].contains(scheduler)
            })
            .find_map(|(scheduler, pattern)| Some((scheduler, pattern.0.captures(&path)?)))?;
        let [id, user, uid, account] = GROUPS.map(|name| Some(found.name(name)?.as_str()));
        let id = match scheduler {
            Scheduler::Kubernetes => id.map(|id| id.replace('_', "-")),
            Scheduler::Site => id.or(path.rsplit('/').next()).map(str::to_owned),
            _ => id.map(str::to_owned),
        };
        Some(Batch {
            scheduler,
            id,
            user: user.filter(|_| creator == 0).map(str::to_owned),
            account: account.map(str::to_owned),
            uid: if creator == 0 { uid.and_then(|uid| uid.parse().ok()) } else { Some(creator) },
            ..Batch::default()
        })
    }

    pub(super) fn starts_a_part(&self, comm: &str) -> bool {
        self.parts.iter().any(|pattern| pattern.0.is_match(comm))
    }
}

/// The name of the job at `path`.
pub fn name(batch: &Batch, path: &Path) -> String {
    match (PREFIXES.into_iter().find(|(scheduler, _)| *scheduler == batch.scheduler), &batch.id) {
        (Some((Scheduler::Docker | Scheduler::Podman, prefix)), Some(id)) => {
            format!("{prefix}{id:.SHORT_ID$}")
        }
        (Some((_, prefix)), Some(id)) => format!("{prefix}{id}"),
        _ => last_component(path),
    }
}

/// Whether `wanted` is this job `id`, or the job's [`name`].
pub fn is_named(id: &str, wanted: &str) -> bool {
    let bare =
        PREFIXES.iter().find_map(|(_, prefix)| wanted.strip_prefix(prefix)).unwrap_or(wanted);
    let is_short_id = bare.len() >= SHORT_ID && id.len() == 64 && id.starts_with(bare);
    id == wanted || id == bare || is_short_id
}

pub fn last_component(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into()
}

/// Whether the job's processes run as the user who submitted it. A container's need not.
pub fn runs_as_its_owner(batch: &Batch) -> bool {
    [Scheduler::Slurm, Scheduler::Htcondor, Scheduler::Site].contains(&batch.scheduler)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(rules: &Rules, path: &str, creator: u32) -> Option<String> {
        let batch = rules.identify(Path::new(path), creator)?;
        let uid = batch.uid.map(|uid| format!(" of {uid}")).unwrap_or_default();
        Some(format!("{} {}{uid}", batch.scheduler, name(&batch, Path::new(path))))
    }

    #[test]
    fn a_schedulers_other_cgroups_are_not_jobs() {
        let conmon = format!("/machine.slice/libpod-conmon-{}.scope", "a".repeat(64));
        for path in [
            "/slurm/uid_1000",
            "/system.slice/slurmstepd.scope/system",
            "/system.slice/condor.service",
            "/system.slice/docker.service",
            "/kubepods.slice/kubepods-burstable.slice",
            "/myslurm/uid_1/job_2",
            &conmon,
        ] {
            assert_eq!(found(&Rules::default(), path, 0), None, "{path}");
        }
    }

    #[test]
    fn a_user_cannot_make_a_job_of_another_user() {
        let jobs = vec![r"pbs/(?<uid>\d+)/(?<id>\d+)".parse().unwrap()];
        let rules = Rules { jobs, ..Rules::default() };
        assert_eq!(found(&rules, "/slurm/uid_7/job_2", 0).unwrap(), "slurm job_2 of 7");
        assert_eq!(found(&rules, "/user.slice/slurm/uid_7/job_2", 1000), None);
        assert_eq!(found(&rules, "/pbs/7/2", 0).unwrap(), "site 2 of 7");
        assert_eq!(found(&rules, "/user.slice/pbs/7/2", 1000).unwrap(), "site 2 of 1000");
    }

    #[test]
    fn a_pattern_with_a_misspelt_group_or_a_stray_bracket_is_refused() {
        assert!("(?<jobid>.*)".parse::<JobPattern>().unwrap_err().to_string().contains("jobid"));
        assert!("a)|(b".parse::<JobPattern>().is_err() && "a)|(b".parse::<PartPattern>().is_err());
    }
}
