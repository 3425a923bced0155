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
use procfs::process::{Process, all_processes};
use rustix::process::{Pid, WaitOptions, getpid, getuid, set_child_subreaper, waitpid};

/// CPU time, run-queue time, switches, faults, major faults, and bytes from and to storage.
pub type Amounts = [u64; 7];
/// How many of those are known for each process.
pub const OF_EACH: usize = 4;

pub struct Member {
    pub pid: u32,
    pub start_ns: u64,
    pub comm: String,
    pub own: Amounts,
}

pub struct Family {
    /// What we had reaped before the command: a shell that ran us by exec leaves some.
    baseline: Amounts,
    /// Our children from before the command, which are no part of it.
    earlier: Vec<i32>,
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

    /// The live descendants, and the totals of all that there have been. A process that is reaped
    /// meanwhile can be missing from those until the next call.
    pub fn read(&self) -> Result<(Vec<Member>, Amounts)> {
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
        for orphan in pending.iter().filter(|pid| Some(pid.cast_unsigned()) != self.command) {
            // It fails only for one that has gone.
            let _ = waitpid(Pid::from_raw(*orphan), WaitOptions::NOHANG);
        }
        let (mut members, mut totals) = (Vec::new(), reaped()?);
        totals.iter_mut().zip(self.baseline).for_each(|(total, before)| *total -= before);
        // Parents first, so that none is counted both for itself and as reaped.
        while let Some(pid) = pending.pop() {
            pending.extend(children.remove(&pid).unwrap_or_default());
            let Some((member, with_reaped)) = describe(pid) else { continue };
            totals.iter_mut().zip(with_reaped).for_each(|(total, more)| *total += more);
            members.push(member);
        }
        Ok((members, totals))
    }
}

fn reaped() -> Result<Amounts> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let amounts = [
        (usage.user_time() + usage.system_time()).num_nanoseconds(),
        0,
        usage.voluntary_context_switches() + usage.involuntary_context_switches(),
        usage.minor_page_faults() + usage.major_page_faults(),
        usage.major_page_faults(),
        usage.block_reads() * 512,
        usage.block_writes() * 512,
    ];
    Ok(amounts.map(i64::cast_unsigned))
}

/// A process, and its amounts with those of the children that it has reaped.
fn describe(pid: i32) -> Option<(Member, Amounts)> {
    let process = Process::new(pid).ok()?;
    let stat = process.stat().ok()?;
    let tick_ns = 1_000_000_000 / procfs::ticks_per_second();
    let threads = process.tasks().ok()?.flatten().filter_map(|thread| thread.schedstat().ok());
    let (queued, switches) =
        threads.fold((0, 0), |sum, own| (sum.0 + own.run_delay, sum.1 + own.pcount));
    let (read, written) = process.io().map_or((0, 0), |io| (io.read_bytes, io.write_bytes));
    let (cpu_ns, faults) = ((stat.utime + stat.stime) * tick_ns, stat.minflt + stat.majflt);
    let with_reaped = [
        cpu_ns + (stat.cutime + stat.cstime).cast_unsigned() * tick_ns,
        queued,
        switches,
        faults + stat.cminflt + stat.cmajflt,
        stat.majflt + stat.cmajflt,
        read,
        written,
    ];
    let member = Member {
        pid: pid.cast_unsigned(),
        start_ns: stat.starttime * tick_ns,
        comm: stat.comm,
        own: [cpu_ns, queued, switches, faults, 0, 0, 0],
    };
    Some((member, with_reaped))
}
