//! What this process may do.

use std::io;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::Uid;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities};

/// Fails, with the remedy, unless we may load tracing programs and count on every CPU.
pub fn require_tracing() -> Result<()> {
    let held = capabilities(None).context("cannot read this process's capabilities")?.effective;
    if held.contains(CapabilitySet::SYS_ADMIN)
        || held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON)
    {
        return Ok(());
    }
    if Uid::effective().is_root() {
        bail!(
            "this root user lacks CAP_BPF and CAP_PERFMON, which counting in the kernel needs; \
             grant them (or CAP_SYS_ADMIN) to the container or service"
        );
    }
    bail!(
        "counting in the kernel needs root; run this with sudo, or grant it CAP_BPF and CAP_PERFMON. \
         Only `trident-bpf -- COMMAND` works without"
    )
}

/// Anyone who can start a set-user-id copy could run any COMMAND, or write any file, as its owner.
pub fn refuse_set_id() -> Result<()> {
    ensure!(
        Uid::current() == Uid::effective(),
        "it must not be installed set-user-id; remove that bit (`chmod u-s`), and use sudo"
    );
    Ok(())
}

/// The resource limits that this process was started with, which a COMMAND gets back.
#[derive(Clone, Copy)]
pub struct Limits([(Resource, Rlimit); 2]);

impl Limits {
    /// Raises the soft limits on descriptors, and on locked memory, which holds BPF maps before
    /// Linux 5.11.
    pub fn raise() -> io::Result<Self> {
        let before =
            [Resource::Nofile, Resource::Memlock].map(|resource| (resource, getrlimit(resource)));
        for (resource, limit) in before {
            setrlimit(resource, Rlimit { current: limit.maximum, ..limit })?;
        }
        // Where this is not allowed it is rarely needed, and otherwise loading BPF reports it.
        let _ = setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None });
        // Grow the descriptor table now. It never shrinks, and once there are threads each doubling
        // waits for a grace period (`expand_fdtable`), which would hold up an MPI rank.
        let highest = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 14) - 1;
        let _ = rustix::io::fcntl_dupfd_cloexec(io::stderr(), highest.try_into().unwrap_or(0));
        Ok(Self(before))
    }

    pub fn restore(&self) -> io::Result<()> {
        Ok(self.0.iter().try_for_each(|(resource, limit)| setrlimit(*resource, *limit))?)
    }
}

/// Fails, with the number needed, unless `counters` can be opened beside everything else.
pub fn require_descriptors(counters: usize) -> Result<()> {
    /// For maps, programs, links, the async runtime and the outputs.
    const OTHERS: usize = 64;
    let needed = (counters + OTHERS) as u64;
    let allowed = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    ensure!(
        needed <= allowed,
        "counting these events on every CPU takes {needed} file descriptors, and the hard limit is {allowed}; \
         raise it (`ulimit -n {needed}`, or LimitNOFILE= in a unit), or count fewer events"
    );
    Ok(())
}
