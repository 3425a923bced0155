//! Reads a process's root, rights and MPI rank from `/proc`. Every function here can block.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, LazyLock};

use trident_ebpf::stacks::Groups;
use trident_files::rights::Rights;
use trident_symbols::Root;

use crate::host::environment::Environment;

/// In order of precedence. A launcher inside a Slurm step leaves Slurm's variables in place.
const RANK_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"];
const WORLD_SIZE_VARIABLES: [&str; 3] =
    ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

/// Processes with the same view can open the same files. A view is a hash, with a secret key, of
/// the mount namespace, the root, the user and the groups.
pub type View = u64;

#[derive(Clone)]
pub struct Identity {
    pub view: View,
    pub root: Arc<Root>,
    pub rank: Option<u32>,
    /// The process's id in its own pid namespace.
    pub inner_pid: u32,
}

pub struct Found {
    pub view: View,
    pub root: Root,
    pub rank: Option<u32>,
    /// How many ranks the process's launcher started.
    pub world: Option<u32>,
    pub inner_pid: u32,
    /// Whether this was read from the process itself, and its environment was not empty.
    pub is_sure: bool,
}

/// Reads the first of a process, its thread and its parent that still exists, or else ourselves.
/// The groups that the kernel program `reported` outlast the thread.
pub fn find(
    [pid, tid, parent]: [u32; 3],
    user: [u32; 2],
    reported: Option<&Groups>,
) -> Option<Found> {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    let of = |id: u32| {
        let mounts = fs::metadata(format!("/proc/{id}/ns/mnt")).ok()?.ino();
        let status = fs::read(format!("/proc/{id}/status")).ok()?;
        let numbers = |key| crate::host::pid_namespace::status_numbers(&status, key);
        let is_user = numbers("Uid:").first() == Some(&user[0]);
        let listed = if is_user { numbers("Groups:") } else { Vec::new() };
        let groups = match reported {
            Some(reported) if !reported.may_be(&listed) => reported.first().to_vec(),
            _ => listed,
        };
        let root = Root::of(id, Rights { uid: user[0], gid: user[1], groups }).ok()?;
        let view = KEY.hash_one((mounts, root.identity, &root.user));
        let is_own = id == pid || id == tid;
        let inner_pid = numbers("NStgid:").pop().filter(|_| is_own).unwrap_or(pid);
        let environment =
            if is_own || id == parent { Environment::of(id) } else { Environment::default() };
        Some(Found {
            view,
            root,
            rank: rank(&environment),
            world: WORLD_SIZE_VARIABLES.into_iter().find_map(|name| number(&environment, name)),
            inner_pid,
            is_sure: is_own && !environment.is_empty(),
        })
    };
    [pid, tid, parent, std::process::id()].into_iter().find_map(of)
}

fn number(environment: &Environment, name: &str) -> Option<u32> {
    str::from_utf8(environment.get(name)?).ok()?.parse().ok()
}

fn rank(environment: &Environment) -> Option<u32> {
    let number = |name| number(environment, name);
    // A batch script has a `SLURM_PROCID` too, but no step.
    RANK_VARIABLES
        .into_iter()
        .find_map(number)
        .or_else(|| number("SLURM_STEP_ID").and(number("SLURM_PROCID")))
}

#[cfg(test)]
mod tests {
    fn rank(text: &[u8]) -> Option<u32> {
        super::rank(&super::Environment::read(text))
    }

    #[test]
    fn the_innermost_launcher_gives_the_rank() {
        assert_eq!(rank(b"SLURM_STEP_ID=0\0SLURM_PROCID=1\0PMI_RANK=5\0"), Some(5));
        assert_eq!(rank(b"SLURM_STEP_ID=0\0SLURM_PROCID=1\0"), Some(1));
        assert_eq!(rank(b"SLURM_PROCID=0\0PMI_RANKS=4\0"), None);
    }
}
