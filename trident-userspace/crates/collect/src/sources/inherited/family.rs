//! What procfs and `getrusage` say of our descendants.
//!
//! A process's totals pass to its parent when that reaps it, and we adopt the orphans. So the
//! job's totals are ours for reaped children, and each live descendant's own and reaped ones.

use std::collections::HashMap;

use anyhow::{Context, Result};
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};
use procfs::process::{Process, Stat, all_processes};
use rustix::process::{Pid, WaitOptions, getpid, getuid, set_child_subreaper, waitpid};

use super::amounts::{
    ALL_WRITTEN_BYTES, Amounts, CPU, FAULTS, MAJOR_FAULTS, READ_BYTES, SWITCHES, WRITTEN_BYTES,
    add, tick_ns,
};

pub struct Member {
    pub pid: u32,
    pub start_ns: u64,
    pub comm: String,
    /// Its CPU time and its faults.
    pub own: Amounts,
}

pub struct Census {
    /// The live descendants.
    pub members: Vec<Member>,
    /// Of those, and of all that have been reaped.
    pub totals: Amounts,
    /// Otherwise a process went meanwhile, and can be missing from the totals until the next census.
    pub is_whole: bool,
}

pub struct Family {
    /// What we had reaped before the command: a shell that ran us by exec leaves some.
    baseline: Amounts,
    /// Our children from before the command, which are no part of it.
    pub earlier: Vec<i32>,
    /// Left for whoever waits for its status.
    pub command: Option<u32>,
}

impl Family {
    pub fn adopt_orphans() -> Result<Self> {
        set_child_subreaper(Some(getpid())).context("cannot adopt the command's orphans")?;
        let all = all_processes().context("cannot list /proc")?.flatten();
        let all = all.filter_map(|process| process.stat().ok());
        let earlier = all.filter(|stat| stat.ppid == getpid().as_raw_pid()).map(|stat| stat.pid);
        Ok(Self { baseline: reaped()?, earlier: earlier.collect(), command: None })
    }

    pub fn read(&self) -> Result<Census> {
        let mut children: HashMap<i32, Vec<i32>> = HashMap::new();
        let all = all_processes().context("cannot list /proc")?.flatten();
        // Root owns the entry of a set-user-id program, and of a zombie.
        let may_be_ours = |uid| uid == 0 || uid == getuid().as_raw();
        let all = all.filter(|process| process.uid().is_ok_and(may_be_ours));
        for stat in all.filter_map(|process| process.stat().ok()) {
            children.entry(stat.ppid).or_default().push(stat.pid);
        }
        let mut pending = children.remove(&getpid().as_raw_pid()).unwrap_or_default();
        pending.retain(|pid| !self.earlier.contains(pid));
        let reap =
            |orphan| matches!(waitpid(Pid::from_raw(orphan), WaitOptions::NOHANG), Ok(Some(_)));
        let orphans = pending.iter().filter(|pid| Some(pid.cast_unsigned()) != self.command);
        let ended: Vec<_> = orphans.copied().filter(|pid| reap(*pid)).collect();
        let mut is_whole = true;
        let (mut members, mut totals) = (Vec::new(), reaped()?);
        totals.iter_mut().zip(self.baseline).for_each(|(total, before)| *total -= before);
        // Parents first, so that none is counted both for itself and as reaped.
        while let Some(pid) = pending.pop() {
            pending.extend(children.remove(&pid).unwrap_or_default());
            let Some((member, with_reaped)) = describe(pid) else {
                is_whole &= ended.contains(&pid);
                continue;
            };
            add(&mut totals, &with_reaped);
            members.push(member);
        }
        Ok(Census { members, totals, is_whole })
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

/// A process, and its amounts with those of the children that it has reaped.
fn describe(pid: i32) -> Option<(Member, Amounts)> {
    let process = Process::new(pid).ok()?;
    let stat = process.stat().ok()?;
    let mut own = Amounts::default();
    (own[CPU], own[FAULTS]) = ((stat.utime + stat.stime) * tick_ns(), stat.minflt + stat.majflt);
    let mut all = with_reaped(&stat);
    let threads = process.tasks().ok()?.flatten().filter_map(|thread| thread.schedstat().ok());
    all[SWITCHES] = threads.map(|thread| thread.pcount).sum();
    if let Ok(io) = process.io() {
        (all[READ_BYTES], all[WRITTEN_BYTES]) = (io.read_bytes, io.write_bytes);
        all[ALL_WRITTEN_BYTES] = io.wchar;
    }
    let (pid, start_ns) = (pid.cast_unsigned(), stat.starttime * tick_ns());
    Some((Member { pid, start_ns, comm: stat.comm, own }, all))
}

/// The CPU time and the faults of a process and of the children that it has reaped.
pub fn with_reaped(stat: &Stat) -> Amounts {
    let mut all = Amounts::default();
    all[CPU] = (stat.utime + stat.stime + (stat.cutime + stat.cstime).cast_unsigned()) * tick_ns();
    all[MAJOR_FAULTS] = stat.majflt + stat.cmajflt;
    all[FAULTS] = stat.minflt + stat.cminflt + all[MAJOR_FAULTS];
    all
}

/// Read and written, by the children that it has reaped too.
pub fn storage_bytes(process: &Process) -> Option<(u64, u64)> {
    process.io().ok().map(|io| (io.read_bytes, io.write_bytes))
}
