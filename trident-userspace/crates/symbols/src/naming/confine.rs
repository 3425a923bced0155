//! Confines the child, so that it can only compute and talk to its parent.

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Gid, Uid, setgroups, setresgid, setresuid};
use rustix::process::{self, DumpableBehavior, Resource, Rlimit};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use trident_files::rights::NOBODY;

/// Mapped files do not count against this limit, because the kernel can drop their pages.
const MAX_HEAP_BYTES: u64 = 2 << 30;

const ALLOWED_CALLS: &[libc::c_long] = &[
    libc::SYS_recvmsg,
    libc::SYS_recvfrom,
    libc::SYS_sendmsg,
    libc::SYS_sendto,
    libc::SYS_read,
    libc::SYS_write,
    libc::SYS_fstat,
    libc::SYS_close,
    // The standard library's debug builds check a descriptor before they close it.
    #[cfg(debug_assertions)]
    libc::SYS_fcntl,
    libc::SYS_mmap,
    libc::SYS_mremap,
    libc::SYS_mprotect,
    libc::SYS_munmap,
    libc::SYS_madvise,
    libc::SYS_brk,
    libc::SYS_getrandom,
    libc::SYS_futex,
    libc::SYS_clock_gettime,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigreturn,
    libc::SYS_restart_syscall,
    libc::SYS_exit_group,
];

pub fn confine() -> Result<()> {
    // A service manager signals every process of a service, but the parent needs us until it exits.
    SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]).thread_block()?;
    process::setpriority_process(None, process::getpriority_process(None)?.max(0))?;
    for (resource, limit) in [(Resource::Data, MAX_HEAP_BYTES), (Resource::Core, 0)] {
        let limit = Some(limit.min(process::getrlimit(resource).maximum.unwrap_or(u64::MAX)));
        process::setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
    }
    if thread::capabilities(None)?.effective.contains(CapabilitySet::SETUID | CapabilitySet::SETGID)
    {
        // Keeping the saved uid lets a parent without `CAP_KILL`, such as the service, kill us
        // (`kill_ok_by_cred`). The seccomp filter allows no call that could switch back to that
        // uid.
        let (user, group) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
        setgroups(&[])
            .and_then(|()| setresgid(group, group, group))
            .and_then(|()| setresuid(user, user, Uid::current()))
            .context("cannot become nobody")?;
    }
    let none = CapabilitySet::empty();
    let none = CapabilitySets { effective: none, permitted: none, inheritable: none };
    thread::set_capabilities(None, none).context("cannot drop capabilities")?;
    // Changing the user resets the next two settings, so they come after it.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    process::set_parent_process_death_signal(Some(process::Signal::KILL))?;
    thread::set_no_new_privs(true)?;
    sys::allow_only(ALLOWED_CALLS).context("cannot filter system calls")
}
