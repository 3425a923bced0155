//! What this process may do, and on whose behalf it runs.

use std::{env, ffi::CString, fs::File, io, os::unix::fs::fchown, path::Path};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{self, Gid, Uid, User};
use rustix::{
    process::{Resource, Rlimit, getrlimit, setrlimit},
    thread::{CapabilitySet, capabilities},
};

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
        "counting in the kernel needs root; run this with sudo, or grant it CAP_BPF and CAP_PERFMON"
    )
}

/// The resource limits that we were started with, which a COMMAND gets back.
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
        // Where this is not allowed it is rarely needed, and loading says so if it is.
        let _ = setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None });
        Ok(Self(before))
    }

    pub fn restore(&self) -> io::Result<()> {
        Ok(self.0.iter().try_for_each(|(resource, limit)| setrlimit(*resource, *limit))?)
    }
}

/// Fails, with the number needed, unless `counters` can be opened beside everything else.
pub fn require_descriptors(counters: usize) -> Result<()> {
    /// Maps, programs, links, the runtime and the outputs.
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

/// The user who called sudo.
#[derive(Clone, Debug)]
pub struct Caller {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
    /// Missing if the user database does not know them.
    pub account: Option<User>,
}

impl Caller {
    /// `None` unless we are root through sudo.
    pub fn find() -> Result<Option<Self>> {
        let id = |name: &str| -> Result<Option<u32>> {
            let Some(text) = env::var_os(name) else { return Ok(None) };
            Ok(Some(
                text.to_string_lossy()
                    .parse()
                    .with_context(|| format!("{name} is not a number"))?,
            ))
        };
        let Some(uid) = id("SUDO_UID")?
            .map(Uid::from_raw)
            .filter(|uid| !uid.is_root() && Uid::effective().is_root())
        else {
            return Ok(None);
        };
        let gid = Gid::from_raw(id("SUDO_GID")?.context("SUDO_UID is set, but SUDO_GID is not")?);
        let account = User::from_uid(uid).context("cannot look up the user who called sudo")?;
        let groups = match &account {
            Some(account) => unistd::getgrouplist(&CString::new(account.name.as_str())?, gid)
                .context("cannot look up the groups of the user who called sudo")?,
            None => vec![gid],
        };
        Ok(Some(Self { uid, gid, groups, account }))
    }
}

/// Opens an output file. A new one belongs to the caller; one that exists keeps its owner.
pub fn create_for(caller: Option<&Caller>, path: &Path) -> Result<File> {
    let opened = match File::create_new(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => File::create(path),
        created => created.inspect(|file| {
            // Some file systems have no owners to give.
            if let Some(caller) = caller
                && let Err(error) =
                    fchown(file, Some(caller.uid.as_raw()), Some(caller.gid.as_raw()))
            {
                log::warn!("{} stays root's: {error}", path.display());
            }
        }),
    };
    opened.with_context(|| format!("cannot write {}", path.display()))
}
