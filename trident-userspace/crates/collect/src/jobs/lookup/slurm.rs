//! Describes a Slurm job from its cgroup and from the environments of its processes.
//!
//! Only some variables describe the job in every process. `SLURM_JOB_CPUS_PER_NODE` does, as a list
//! in the order of `SLURM_JOB_NODELIST`. `SLURM_CPUS_ON_NODE` and `SLURM_NODEID` describe the step
//! (`exec_task`), and `srun` takes `SLURM_MEM_PER_*` as a step's request, so those are used only in
//! the batch script. A prolog has few variables, and an adopted ssh session only the id.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use procfs::process::Process;
use trident_core::model::Batch;

use super::{Description, Origin, amount, environment, hostlist, name, processes, user_name};
use crate::host::cgroup::Hierarchy;
use crate::host::environment::Environment;
use crate::host::topology::parse_cpu_list;

/// The steps that get the job's whole allocation on their node: `sbatch`'s and `salloc`'s.
const SCRIPTS: [&str; 2] = ["step_batch", "step_interactive"];
/// Slurm's limit for a heterogeneous job.
const MAX_COMPONENTS: usize = 128;

pub fn look_up(folder: &Path) -> Option<Description> {
    let id = folder.file_name()?.to_str()?.strip_prefix("job_").and_then(amount);
    // Look at the script's processes first, however many the other steps have.
    let scripts = SCRIPTS.iter().flat_map(|step| processes(&folder.join(step)));
    let mut members: Vec<_> =
        scripts.filter_map(|process| Member::of(&process, id)).take(1).collect();
    if members.first().is_none_or(|member| member.origin != Origin::Job) {
        members.extend(processes(folder).iter().filter_map(|process| Member::of(process, id)));
    }
    members.sort_by_key(|member| Reverse(member.origin));

    let text = |key| members.iter().find_map(|member| name(member.of_job(key)?));
    let best = members.first();
    let limits = Limits::of(folder);
    // A cpuset holds whole cores, which are more than was asked for under `--threads-per-core`.
    let cpus = members.iter().find_map(Member::cpus).or_else(|| limits.cpus());
    let owner = members.iter().map(|member| member.uid).find(|uid| *uid != 0);
    let batch = Batch {
        id: best.and_then(|member| amount(member.of_job("JOB_ID")?)).map(|id| id.to_string()),
        title: text("JOB_NAME"),
        user: owner.and_then(user_name).or_else(|| text("JOB_USER")),
        account: text("JOB_ACCOUNT"),
        cpus: cpus.map(f64::from),
        memory_bytes: limits.memory().or_else(|| best?.memory(cpus)),
        ..Batch::default()
    };
    let origin = best.map_or(Origin::Cgroup, |member| member.origin);
    (batch != Batch::default()).then_some(Description { origin, batch })
}

/// A process that has the job's variables.
struct Member {
    environment: Environment,
    origin: Origin,
    uid: u32,
    /// The suffix of this job's variables, if it is a component of a heterogeneous job.
    suffix: String,
}

impl Member {
    /// `id` is the job's id, if the cgroup's name gives it.
    fn of(process: &Process, id: Option<u32>) -> Option<Self> {
        let (environment, uid) = (environment(process), process.status().ok()?.ruid);
        let mut member = Self { environment, origin: Origin::Session, uid, suffix: String::new() };
        let stated = amount(member.get("SLURM_JOB_ID")?)?;
        // A script that was submitted from within a step has inherited that step's variables.
        member.origin = match step_of(process).as_deref() {
            _ if member.get("SLURM_SCRIPT_CONTEXT").is_some() => Origin::Prolog,
            Some(step) if SCRIPTS.contains(&step) => Origin::Job,
            Some("step_extern") => Origin::Session,
            None if member.get("SLURM_STEP_ID").is_none() => Origin::Job,
            _ => Origin::Step,
        };
        let is_this_job = id.is_none_or(|id| id == stated);
        let components = member.components();
        let is_component = components.iter().any(|(id, _)| *id == stated);
        if is_component && !(is_this_job && member.origin == Origin::Job) {
            member.suffix = member.choose(components, id)?;
        } else if !is_this_job {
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

    /// The id and suffix of each component. `srun` sets only the older spelling, `PACK`.
    fn components(&self) -> Vec<(u32, String)> {
        let component = |number| {
            ["HET", "PACK"].iter().find_map(|word| {
                let suffix = format!("_{word}_GROUP_{number}");
                Some((amount(self.get(&format!("SLURM_JOB_ID{suffix}"))?)?, suffix))
            })
        };
        (0..MAX_COMPONENTS).map_while(component).collect()
    }

    /// Finds this job's suffix. Each component is a job with its own cgroup, but the variables
    /// without a suffix describe the first. Without an `id`, take the only component on this node.
    fn choose(&self, mut components: Vec<(u32, String)>, id: Option<u32>) -> Option<String> {
        let has_node = |suffix: &str| {
            let nodes = hostlist::expand(self.get(&format!("SLURM_JOB_NODELIST{suffix}"))?)?;
            Some(nodes.contains(&self.get("SLURMD_NODENAME")?.to_owned()))
        };
        components.retain(|(component, suffix)| {
            id.map_or_else(|| has_node(suffix) == Some(true), |id| id == *component)
        });
        components.pop().filter(|_| components.is_empty()).map(|(_, suffix)| suffix)
    }

    fn cpus(&self) -> Option<u32> {
        let (node, nodes) = (self.get("SLURMD_NODENAME"), self.of_job("JOB_NODELIST"));
        let listed = self.of_job("JOB_CPUS_PER_NODE");
        (listed.and_then(|cpus| hostlist::cpus_of(node, nodes, cpus)))
            .or_else(|| self.of_script("CPUS_ON_NODE").map(u32::try_from)?.ok())
    }

    /// `--mem=0` and `--mem-per-gpu` set neither variable. If both are set, one was inherited from
    /// the job that submitted this job.
    fn memory(&self, cpus: Option<u32>) -> Option<u64> {
        let mebibytes = match (self.of_script("MEM_PER_NODE"), self.of_script("MEM_PER_CPU")) {
            (Some(all), None) => all,
            (None, Some(each)) => each * u64::from(cpus?),
            _ => return None,
        };
        mebibytes.checked_mul(1 << 20)
    }

    fn of_script(&self, key: &str) -> Option<u64> {
        amount(self.of_job(key).filter(|_| self.origin == Origin::Job)?).map(u64::from)
    }
}

/// The name of the step's cgroup.
fn step_of(process: &Process) -> Option<String> {
    process.cgroups().ok()?.0.iter().find_map(|cgroup| {
        cgroup.pathname.split('/').find(|name| name.starts_with("step_")).map(str::to_owned)
    })
}

/// The job's cgroup in each hierarchy, where Slurm's `task/cgroup` plugin sets its limits.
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

    /// The soft limit is the request, and the hard limit may add `AllowedRAMSpace` to it
    /// (`_memcg_initialize`). Cgroup v1 shows the lack of a limit as a huge number.
    fn memory(&self) -> Option<u64> {
        ["memory.high", "memory.max", "memory.soft_limit_in_bytes", "memory.limit_in_bytes"]
            .into_iter()
            .filter_map(|file| self.read(file)?.trim().parse().ok())
            .filter(|bytes| (1..1 << 62).contains(bytes))
            .min()
    }
}
