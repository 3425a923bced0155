//! What procfs and `getrusage` say about this process's descendants.
//!
//! A process's totals pass to its parent when the parent reaps it, and this process adopts the
//! orphans. So the job's totals are the sum of our reaped children's, and of each live descendant's
//! own and reaped ones.

use anyhow::{Context, Result};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use procfs::process::{Process, Stat, all_processes};
use rustix::process::{Pid, WaitOptions, getpid, getuid, set_child_subreaper, waitpid};

use super::amounts::{
    ALL_WRITTEN_BYTES, Amounts, CPU, FAULTS, MAJOR_FAULTS, READ_BYTES, SWITCHES, WRITTEN_BYTES,
    add, tick_ns,
};
use crate::jobs::Children;

pub struct Descendant {
    pub pid: u32,
    pub start_ns: u64,
    pub comm: String,
    /// The process's CPU time and faults, without its children's.
    pub amounts: Amounts,
}

pub struct Snapshot {
    /// The live descendants.
    pub members: Vec<Descendant>,
    /// The totals of the live descendants and of all that have been reaped.
    pub totals: Amounts,
    /// False if a process exited meanwhile. It may be missing from the totals until the next read.
    pub is_complete: bool,
}

pub struct Descendants {
    /// The totals of children reaped before the command. A shell that ran us by exec leaves some.
    baseline: Amounts,
    /// Our children from before the command, which are no part of the job.
    pub earlier: Vec<i32>,
    /// The command is not reaped here, since its exit status is needed elsewhere.
    pub command: Option<u32>,
}

impl Descendants {
    pub fn adopt_orphans() -> Result<Self> {
        set_child_subreaper(Some(getpid())).context("cannot adopt the command's orphans")?;
        let all = all_processes().context("cannot list /proc")?.flatten();
        let all = all.filter_map(|process| process.stat().ok());
        let earlier = all.filter(|stat| stat.ppid == getpid().as_raw_pid()).map(|stat| stat.pid);
        Ok(Self { baseline: reaped()?, earlier: earlier.collect(), command: None })
    }

    pub fn read(&self) -> Result<Snapshot> {
        let all = all_processes().context("cannot list /proc")?.flatten();
        // Root owns the entry of a set-user-id program, and of a zombie.
        let may_be_ours = |uid| uid == 0 || uid == getuid().as_raw();
        let all = all.filter(|process| process.uid().is_ok_and(may_be_ours));
        let stats = all.filter_map(|process| process.stat().ok());
        let mut children =
            Children::new(stats.map(|stat| (stat.pid.cast_unsigned(), stat.ppid.cast_unsigned())));
        let mut ours = children.take(std::process::id());
        ours.retain(|pid| !self.earlier.contains(&pid.cast_signed()));
        let reap = |pid: &u32| {
            matches!(waitpid(Pid::from_raw(pid.cast_signed()), WaitOptions::NOHANG), Ok(Some(_)))
        };
        let orphans = ours.iter().copied().filter(|pid| Some(*pid) != self.command);
        let ended: Vec<_> = orphans.filter(reap).collect();
        let mut is_complete = true;
        let (mut members, mut totals) = (Vec::new(), reaped()?);
        totals.iter_mut().zip(self.baseline).for_each(|(total, before)| *total -= before);
        // Parents come first, so that no process is counted both for itself and as reaped.
        for pid in children.walk(ours) {
            let Some((member, with_reaped)) = describe(pid.cast_signed()) else {
                is_complete &= ended.contains(&pid);
                continue;
            };
            add(&mut totals, &with_reaped);
            members.push(member);
        }
        Ok(Snapshot { members, totals, is_complete })
    }
}

/// The highest resident size of any process that we or our reaped descendants have reaped.
pub fn highest_mark() -> Result<u64> {
    Ok(getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss().cast_unsigned() * 1024)
}

fn reaped() -> Result<Amounts> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let mut amounts = Amounts::default().map(u64::cast_signed);
    amounts[CPU] = (usage.user_time() + usage.system_time()).num_nanoseconds();
    amounts[SWITCHES] = usage.voluntary_context_switches() + usage.involuntary_context_switches();
    amounts[FAULTS] = usage.minor_page_faults() + usage.major_page_faults();
    amounts[MAJOR_FAULTS] = usage.major_page_faults();
    amounts[READ_BYTES] = usage.block_reads() * 512;
    amounts[WRITTEN_BYTES] = usage.block_writes() * 512;
    amounts[ALL_WRITTEN_BYTES] = Process::myself()?.io().map_or(0, |io| io.wchar.cast_signed());
    Ok(amounts.map(i64::cast_unsigned))
}

/// A process, and the sum of its amounts and those of the children that it has reaped.
fn describe(pid: i32) -> Option<(Descendant, Amounts)> {
    let process = Process::new(pid).ok()?;
    let stat = process.stat().ok()?;
    let mut amounts = Amounts::default();
    (amounts[CPU], amounts[FAULTS]) =
        ((stat.utime + stat.stime) * tick_ns(), stat.minflt + stat.majflt);
    let mut all = with_reaped(&stat);
    let threads = process.tasks().ok()?.flatten().filter_map(|thread| thread.schedstat().ok());
    all[SWITCHES] = threads.map(|thread| thread.pcount).sum();
    if let Ok(io) = process.io() {
        (all[READ_BYTES], all[WRITTEN_BYTES]) = (io.read_bytes, io.write_bytes);
        all[ALL_WRITTEN_BYTES] = io.wchar;
    }
    let (pid, start_ns) = (pid.cast_unsigned(), stat.starttime * tick_ns());
    Some((Descendant { pid, start_ns, comm: stat.comm, amounts }, all))
}

/// The CPU time and the faults of a process and of the children that it has reaped.
pub fn with_reaped(stat: &Stat) -> Amounts {
    let mut all = Amounts::default();
    all[CPU] = (stat.utime + stat.stime + (stat.cutime + stat.cstime).cast_unsigned()) * tick_ns();
    all[MAJOR_FAULTS] = stat.majflt + stat.cmajflt;
    all[FAULTS] = stat.minflt + stat.cminflt + all[MAJOR_FAULTS];
    all
}
