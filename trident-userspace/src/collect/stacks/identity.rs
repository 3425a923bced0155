//! What `/proc` says of a sampled process. Every call here can block.

use std::{
    fs::{self, File},
    io::Read,
    os::unix::fs::MetadataExt,
};

use crate::symbols::Root;

const LONGEST_ENVIRONMENT: u64 = 1 << 20;
/// In the order of trust: a launcher within a step of Slurm's leaves Slurm's in place.
const RANKS: [&str; 3] = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"];

/// Processes with the same view find the same files: the mount namespace, the device and inode of
/// the root, and the user.
pub type View = ([u64; 3], [u32; 2]);

pub struct Found {
    pub view: View,
    pub root: Root,
    pub rank: Option<u32>,
}

/// Of the first of `pids` that is still there, or else of ourselves.
pub fn find(pids: [u32; 3], user: [u32; 2]) -> Option<Found> {
    let of = |pid: u32| {
        let mounts = fs::metadata(format!("/proc/{pid}/ns/mnt")).ok()?;
        let root = Root::of(pid, user).ok()?;
        let [device, inode] = root.identity().ok()?;
        Some(Found { view: ([mounts.ino(), device, inode], user), root, rank: None })
    };
    let own = |pid| Some(Found { rank: rank(&environment(pid)), ..of(pid)? });
    pids.into_iter().find_map(own).or_else(|| of(std::process::id()))
}

fn environment(pid: u32) -> Vec<u8> {
    let mut text = Vec::with_capacity(8192);
    let _ = File::open(format!("/proc/{pid}/environ"))
        .and_then(|file| file.take(LONGEST_ENVIRONMENT).read_to_end(&mut text));
    text
}

fn rank(environment: &[u8]) -> Option<u32> {
    let number = |name: &str| {
        let mut entries = environment.split(|byte| *byte == 0);
        let value =
            entries.find_map(|own| own.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        str::from_utf8(value).ok()?.parse().ok()
    };
    // A batch script has a `SLURM_PROCID` too, but no step.
    RANKS
        .into_iter()
        .find_map(number)
        .or_else(|| number("SLURM_STEP_ID").and(number("SLURM_PROCID")))
}

/// The id that a process has in its own namespace.
pub fn inner_pid(pid: u32) -> Option<u32> {
    let status = procfs::process::Process::new(pid.cast_signed()).ok()?.status().ok()?;
    Some(status.nstgid?.last()?.cast_unsigned())
}

#[cfg(test)]
mod tests {
    use super::rank;

    #[test]
    fn the_innermost_launcher_gives_the_rank() {
        assert_eq!(rank(b"SLURM_STEP_ID=0\0SLURM_PROCID=1\0PMI_RANK=5\0"), Some(5));
        assert_eq!(rank(b"SLURM_STEP_ID=0\0SLURM_PROCID=1\0"), Some(1));
        assert_eq!(rank(b"SLURM_PROCID=0\0PMI_RANKS=4\0"), None);
    }
}
