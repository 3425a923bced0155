//! A Slurm job, by the environment that it was started in.

use std::path::Path;

use super::{amount, environment, name, processes, user_name};
use crate::{host::environment::Environment, model::Batch};

pub fn ask(folder: &Path) -> Option<Batch> {
    processes(folder).iter().find_map(|process| {
        let mut said = describe(&environment(process))?;
        let uid = process.status().ok()?.ruid;
        said.user = (uid != 0).then(|| user_name(uid)).flatten().or(said.user);
        Some(said)
    })
}

fn describe(environment: &Environment) -> Option<Batch> {
    let text =
        |key: &str| name(&String::from_utf8_lossy(environment.get(&format!("SLURM_{key}"))?));
    let number = |key: &str| amount(&text(key)?);
    // The first is a list for a job of several nodes; the second is a step's own within a step.
    let cpus = number("JOB_CPUS_PER_NODE").or(number("CPUS_ON_NODE"));
    let by_cpus = || Some(u64::from(number("MEM_PER_CPU")?) * u64::from(cpus?));
    let mebibytes = number("MEM_PER_NODE").map(u64::from).or_else(by_cpus);
    Some(Batch {
        id: Some(number("JOB_ID")?.to_string()),
        title: text("JOB_NAME"),
        user: text("JOB_USER"),
        account: text("JOB_ACCOUNT"),
        cpus: cpus.map(f64::from),
        memory_bytes: mebibytes.and_then(|mebibytes| mebibytes.checked_mul(1 << 20)),
        ..Batch::default()
    })
}
