//! A Slurm job, by its cgroup and by the environments of its processes.
//!
//! Only some variables are the job's in every process. `SLURM_JOB_CPUS_PER_NODE` is, as a list in
//! the order of `SLURM_JOB_NODELIST`. `SLURM_CPUS_ON_NODE` and `SLURM_NODEID` are the step's
//! (`exec_task`), and `srun` takes `SLURM_MEM_PER_*` as a step's own request, so those count only
//! in the batch script. A prolog has few variables, and an adopted ssh session only the id.

use std::{
    cmp::Reverse,
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use procfs::process::Process;
use trident_core::model::Batch;

use super::{Finding, Witness, amount, environment, hostlist, name, processes, user_name};
use crate::host::{cgroup::Hierarchy, environment::Environment, topology::parse_cpu_list};

/// The steps that are given the whole of the job on their node: `sbatch`'s and `salloc`'s.
const SCRIPTS: [&str; 2] = ["step_batch", "step_interactive"];
/// Slurm's limit for a heterogeneous job.
const MAX_COMPONENTS: usize = 128;

pub fn ask(folder: &Path) -> Option<Finding> {
    let id = folder.file_name()?.to_str()?.strip_prefix("job_").and_then(amount);
    // However many processes the steps have, the script's are looked at.
    let scripts = SCRIPTS.iter().flat_map(|step| processes(&folder.join(step)));
    let mut members: Vec<_> = scripts.filter_map(|one| Member::of(&one, id)).take(1).collect();
    if members.first().is_none_or(|member| member.witness != Witness::Job) {
        members.extend(processes(folder).iter().filter_map(|one| Member::of(one, id)));
    }
    members.sort_by_key(|member| Reverse(member.witness));

    let text = |key| members.iter().find_map(|member| name(member.of_job(key)?));
    let best = members.first();
    let limits = Limits::of(folder);
    // A cpuset holds whole cores, which are more than was asked for under `--threads-per-core`.
    let cpus = members.iter().find_map(Member::cpus).or_else(|| limits.cpus());
    let owner = members.iter().map(|member| member.uid).find(|uid| *uid != 0);
    let said = Batch {
        id: best.and_then(|member| amount(member.of_job("JOB_ID")?)).map(|id| id.to_string()),
        title: text("JOB_NAME"),
        user: owner.and_then(user_name).or_else(|| text("JOB_USER")),
        account: text("JOB_ACCOUNT"),
        cpus: cpus.map(f64::from),
        memory_bytes: limits.memory().or_else(|| best?.memory(cpus)),
        ..Batch::default()
    };
    let witness = best.map_or(Witness::Cgroup, |member| member.witness);
    (said != Batch::default()).then_some(Finding { witness, said })
}

/// A process that has the job's variables.
struct Member {
    environment: Environment,
    witness: Witness,
    uid: u32,
    /// What ends the names of this job's variables, if it is a component of a heterogeneous job.
    suffix: String,
}

impl Member {
    /// `id` is the job's, if its cgroup tells.
    fn of(process: &Process, id: Option<u32>) -> Option<Self> {
        let (environment, uid) = (environment(process), process.status().ok()?.ruid);
        let mut member =
            Self { environment, witness: Witness::Session, uid, suffix: String::new() };
        let stated = amount(member.get("SLURM_JOB_ID")?)?;
        // A script that was submitted from within a step has inherited that one's variables.
        member.witness = match step_of(process).as_deref() {
            _ if member.get("SLURM_SCRIPT_CONTEXT").is_some() => Witness::Prolog,
            Some(step) if SCRIPTS.contains(&step) => Witness::Job,
            Some("step_extern") => Witness::Session,
            None if member.get("SLURM_STEP_ID").is_none() => Witness::Job,
            _ => Witness::Step,
        };
        let is_own = id.is_none_or(|id| id == stated);
        let components = member.components();
        let is_component = components.iter().any(|(id, _)| *id == stated);
        if is_component && !(is_own && member.witness == Witness::Job) {
            member.suffix = member.choose(components, id)?;
        } else if !is_own {
            return None;
        }
        Some(member)
    }

    fn get(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.environment.get(name)?).ok()
    }

    fn of_job(&self, key: &str) -> Option<&str> {
        self.get(&format!("SLURM_{key}{}", self.suffix))
    }

    /// The id and the suffix of each. `srun` sets only the older of the two spellings.
    fn components(&self) -> Vec<(u32, String)> {
        let component = |number| {
            ["HET", "PACK"].iter().find_map(|word| {
                let suffix = format!("_{word}_GROUP_{number}");
                Some((amount(self.get(&format!("SLURM_JOB_ID{suffix}"))?)?, suffix))
            })
        };
        (0..MAX_COMPONENTS).map_while(component).collect()
    }

    /// Each component is a job with a cgroup of its own, but its steps have the first one's plain
    /// variables. Without an `id`, it is the only one that has this node.
    fn choose(&self, mut components: Vec<(u32, String)>, id: Option<u32>) -> Option<String> {
        let has_node = |suffix: &str| {
            let nodes = hostlist::expand(self.get(&format!("SLURM_JOB_NODELIST{suffix}"))?)?;
            Some(nodes.contains(&self.get("SLURMD_NODENAME")?.to_owned()))
        };
        components.retain(|(own, suffix)| {
            id.map_or_else(|| has_node(suffix) == Some(true), |id| id == *own)
        });
        components.pop().filter(|_| components.is_empty()).map(|(_, suffix)| suffix)
    }

    fn cpus(&self) -> Option<u32> {
        let (node, nodes) = (self.get("SLURMD_NODENAME"), self.of_job("JOB_NODELIST"));
        let listed = self.of_job("JOB_CPUS_PER_NODE");
        (listed.and_then(|cpus| hostlist::cpus_of(node, nodes, cpus)))
            .or_else(|| self.of_script("CPUS_ON_NODE").map(u32::try_from)?.ok())
    }

    /// `--mem=0` and `--mem-per-gpu` set neither variable. If both are set, one is inherited from
    /// the job that submitted this one.
    fn memory(&self, cpus: Option<u32>) -> Option<u64> {
        let mebibytes = match (self.of_script("MEM_PER_NODE"), self.of_script("MEM_PER_CPU")) {
            (Some(all), None) => all,
            (None, Some(each)) => each * u64::from(cpus?),
            _ => return None,
        };
        mebibytes.checked_mul(1 << 20)
    }

    fn of_script(&self, key: &str) -> Option<u64> {
        amount(self.of_job(key).filter(|_| self.witness == Witness::Job)?).map(u64::from)
    }
}

/// The name of the step's cgroup.
fn step_of(process: &Process) -> Option<String> {
    process.cgroups().ok()?.0.iter().find_map(|cgroup| {
        cgroup.pathname.split('/').find(|name| name.starts_with("step_")).map(str::to_owned)
    })
}

/// The job's own cgroup in each hierarchy, where `task/cgroup` sets what the job was given.
struct Limits(Vec<PathBuf>);

impl Limits {
    fn of(folder: &Path) -> Self {
        static MOUNTED: LazyLock<Vec<Hierarchy>> =
            LazyLock::new(|| Hierarchy::mounted().unwrap_or_default());
        let cgroup = MOUNTED.iter().find_map(|hierarchy| hierarchy.cgroup(folder));
        Self(MOUNTED.iter().filter_map(|hierarchy| hierarchy.folder(cgroup.as_ref()?)).collect())
    }

    fn read(&self, file: &str) -> Option<String> {
        self.0.iter().find_map(|folder| fs::read_to_string(folder.join(file)).ok())
    }

    fn cpus(&self) -> Option<u32> {
        let cpus = parse_cpu_list(&self.read("cpuset.cpus")?).ok()?;
        u32::try_from(cpus.len()).ok().filter(|cpus| *cpus > 0)
    }

    /// The soft limit is the request, and the hard one may have `AllowedRAMSpace` on top of it
    /// (`_memcg_initialize`). Version 1 spells no limit as a huge one.
    fn memory(&self) -> Option<u64> {
        ["memory.high", "memory.max", "memory.soft_limit_in_bytes", "memory.limit_in_bytes"]
            .into_iter()
            .filter_map(|file| self.read(file)?.trim().parse().ok())
            .filter(|bytes| (1..1 << 62).contains(bytes))
            .min()
    }
}
