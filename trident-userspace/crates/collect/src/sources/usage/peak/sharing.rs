//! Counts the pages that a job's processes share only once.
//!
//! Only `smaps_rollup` tells which pages are shared. Reading it walks the page tables under the
//! process's mmap lock, which takes about a second for 100 GB and can block for longer. So a
//! separate thread reads it, only when the sizes alone leave the sum in doubt, and for a small
//! share of the time.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::bounds::Level;
use super::resident::{ProcessMemory, Resident, bytes};
use crate::sources::lock;

/// Walks take at most one part in this many of the time.
const COST_DIVISOR: u32 = 200;
/// This much walking is allowed up front, so that a small job can be followed as it starts.
const ADVANCE: Duration = Duration::from_millis(200);

/// What a walk found of one process. A page that N processes map counts as an Nth for each.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    /// Its anonymous bytes that count for other processes. Memory that it gains later is private.
    anonymous_of_others: u64,
    /// Its share of shared memory. What it maps later may already count for another process.
    shmem: u64,
    /// The most that it adds to the job.
    pub most: u64,
}

impl Share {
    const fn at_most(most: u64) -> Self {
        Self { anonymous_of_others: u64::MAX, shmem: 0, most }
    }
}

pub type Shares = HashMap<u32, Share>;
type Request = (Vec<(u32, ProcessMemory)>, Sender<Shares>);

/// What these processes hold together.
pub fn level(processes: impl Iterator<Item = (ProcessMemory, Option<Share>)>) -> Level {
    let (mut unrelated, mut anonymous, mut shmem, mut most) = (0, 0, 0, 0);
    let (mut largest_anonymous, mut largest_shmem) = (0, 0);
    for (ProcessMemory { resident, is_forked, .. }, share) in processes {
        // An exec leaves no anonymous page in common with any older process.
        let fresh = if is_forked { 0 } else { resident.anonymous };
        unrelated += fresh;
        anonymous += share
            .map_or(fresh, |share| resident.anonymous.saturating_sub(share.anonymous_of_others));
        shmem += share.map_or(0, |share| share.shmem.min(resident.shmem));
        largest_anonymous = resident.anonymous.max(largest_anonymous);
        largest_shmem = resident.shmem.max(largest_shmem);
        most += resident.held();
    }
    let least = anonymous.max(unrelated).max(largest_anonymous) + shmem.max(largest_shmem);
    Level { least, most }
}

#[derive(Default)]
pub struct Walker {
    /// Set when the thread starts, with the first request.
    requests: Option<Sender<Request>>,
    /// When the time budget will have paid for the walks so far.
    paid: Arc<Mutex<Option<Instant>>>,
}

impl Walker {
    /// `None` if it is too soon for another walk.
    pub fn ask(&mut self, processes: Vec<(u32, ProcessMemory)>) -> Option<Receiver<Shares>> {
        if !is_affordable(&self.paid) {
            return None;
        }
        if self.requests.is_none() {
            let ((requests, received), paid) = (mpsc::channel(), self.paid.clone());
            let builder = thread::Builder::new().name("sharing".to_owned());
            builder.spawn(move || serve(&received, &paid)).ok()?;
            self.requests = Some(requests);
        }
        let (answer, answered) = mpsc::channel();
        self.requests.as_ref()?.send((processes, answer)).ok()?;
        Some(answered)
    }
}

fn is_affordable(paid: &Mutex<Option<Instant>>) -> bool {
    *lock(paid) < Some(Instant::now() + ADVANCE * COST_DIVISOR)
}

fn serve(requests: &Receiver<Request>, paid: &Mutex<Option<Instant>>) {
    // Several jobs may have asked before the cost of the first walk was known.
    for (processes, answer) in requests.iter().filter(|_| is_affordable(paid)) {
        let (started, before) = (Instant::now(), sys::thread_time());
        let shares = walk(&processes);
        let mut paid = lock(paid);
        let cost = sys::thread_time().saturating_sub(before);
        *paid = Some(paid.map_or(started, |paid| paid.max(started)) + cost * COST_DIVISOR);
        // The job may have ended.
        let _ = answer.send(shares);
    }
}

fn walk(processes: &[(u32, ProcessMemory)]) -> Shares {
    let tids: HashMap<_, _> = processes.iter().map(|(pid, memory)| (*pid, memory.tid)).collect();
    let resident = |pid| Some(Resident::of_process(pid)?.0);
    let rollup = |(pid, memory): &(u32, ProcessMemory)| {
        // After vfork two processes have one address space, and each would count all its pages.
        if let Some(parent) = tids.get(&memory.parent).filter(|_| memory.is_forked)
            && sys::have_same_memory(memory.tid, *parent)
                .unwrap_or_else(|_| resident(*pid) == resident(memory.parent))
        {
            return Some(Share::at_most(0));
        }
        parse(&fs::read_to_string(format!("/proc/{pid}/task/{}/smaps_rollup", memory.tid)).ok()?)
    };
    let shares: Vec<_> = processes.iter().map(rollup).collect();
    // The shares were read one after another, so they add up only if no process lost pages.
    let checked = |((pid, memory), share): (&(u32, ProcessMemory), Option<Share>)| {
        let then = memory.resident;
        let is_steady = resident(*pid).is_some_and(|now| {
            then.anonymous.saturating_sub(now.anonymous) + then.shmem.abs_diff(now.shmem)
                <= then.held() / 64
        });
        (*pid, share.filter(|_| is_steady).unwrap_or(Share::at_most(then.held())))
    };
    processes.iter().zip(shares).map(checked).collect()
}

fn parse(rollup: &str) -> Option<Share> {
    let (all, anonymous) = (bytes(rollup, "Pss:")?, bytes(rollup, "Anonymous:")?);
    let by_kind = bytes(rollup, "Pss_Anon:").zip(bytes(rollup, "Pss_Shmem:"));
    // Before Linux 5.3 there is only the sum, files included.
    let rest = bytes(rollup, "Rss:")?.saturating_sub(anonymous);
    let (private, shmem) = by_kind.unwrap_or((all.saturating_sub(rest), 0));
    let most = if by_kind.is_some() { private + shmem } else { all };
    Some(Share { anonymous_of_others: anonymous.saturating_sub(private), shmem, most })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_walk_of_a_second_the_next_has_to_wait() {
        let mut walker = Walker::default();
        assert!(walker.ask(Vec::new()).unwrap().recv().unwrap().is_empty());
        *walker.paid.lock().unwrap() = Some(Instant::now() + Duration::from_secs(1) * COST_DIVISOR);
        assert!(walker.ask(Vec::new()).is_none());
    }

    #[test]
    fn programs_without_shared_memory_leave_no_doubt() {
        let resident = Resident { anonymous: 50 << 30, files: 1 << 30, ..Resident::default() };
        let ranks = [(ProcessMemory { resident, ..ProcessMemory::default() }, None); 2];
        assert_eq!(level(ranks.into_iter()), Level { least: 100 << 30, most: 100 << 30 });
    }
}
