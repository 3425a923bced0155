//! Jobs that are held up: for a CPU, a disk, remote data or a lock.

use super::thresholds::{
    CLEAR_WAIT_SHARE, FULL_EFFICIENCY, IDLE_CPUS, LARGE_REQUEST_BYTES, LOW_EFFICIENCY,
    MENTIONED_SHARE, MIN_ACTIVE, MIN_BLOCKED, THROTTLED_SHARE, WAIT_SHARE, WAITS_PER_REQUEST,
};
use super::{Bottleneck, Confidence, Facts, Finding};
use crate::analysis::units::{bandwidth, percent, quantity, seconds};

/// How many of a job's threads were in each state on average. Sleep is left out.
pub struct Times {
    pub running: f64,
    queued: f64,
    disk: f64,
    remote_file: f64,
    socket: f64,
    lock: f64,
}

impl Times {
    pub fn of(facts: &Facts) -> Option<Self> {
        let threads = |seconds: Option<f64>| seconds.unwrap_or(0.0) / facts.seconds;
        Some(Self {
            running: facts.job.cpu_seconds? / facts.seconds,
            queued: facts.job.run_queue_seconds? / facts.seconds,
            disk: threads(facts.metric("disk_wait_seconds").or(facts.job.io_wait_seconds)),
            remote_file: threads(facts.metric("remote_file_wait_seconds")),
            socket: threads(facts.metric("socket_wait_seconds")),
            lock: threads(facts.metric("lock_wait_seconds")),
        })
    }

    pub fn active(&self) -> f64 {
        self.running + self.queued + self.blocked()
    }

    fn remote(&self) -> f64 {
        self.remote_file + self.socket
    }

    fn blocked(&self) -> f64 {
        self.disk + self.remote() + self.lock
    }

    fn spent(&self, threads: f64, how: &str) -> String {
        let share = percent(threads / self.active());
        format!("Its working threads spent {share} of their time {how}.")
    }

    /// Describes the longest wait of a job that has another limit, if the wait is worth a mention.
    pub fn lesser_wait(&self) -> Option<String> {
        let waits = [
            (self.queued, "waiting for a CPU"),
            (self.disk, "waiting for a disk"),
            (self.remote(), "waiting for remote data"),
            (self.lock, "waiting for locks"),
        ];
        let (threads, how) = waits.into_iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
        (threads >= MENTIONED_SHARE * self.active().max(1.0)).then(|| self.spent(threads, how))
    }

    fn confidence(&self, threads: f64) -> Confidence {
        let clear = threads >= CLEAR_WAIT_SHARE * self.active().max(1.0);
        if clear { Confidence::High } else { Confidence::Medium }
    }
}

pub fn judge(facts: &Facts, times: &Times) -> Option<Finding> {
    // On a busy node every wake-up queues a little, which must not hide what the job waited for.
    if times.queued > times.blocked()
        && let Some(finding) = for_cpu(facts, times)
    {
        return Some(finding);
    }
    let share = times.blocked() / times.active();
    if times.blocked() < MIN_BLOCKED || share < WAIT_SHARE {
        return None;
    }
    let full = facts.cpus_allocated().is_some_and(|cpus| times.running >= FULL_EFFICIENCY * cpus);
    let io = times.disk.max(times.remote());
    // A client library's callers wait on a futex for the one thread that does the I/O.
    let behind_io = io >= MIN_ACTIVE && io > times.running;
    if times.lock > io && !behind_io {
        return (!full || share >= CLEAR_WAIT_SHARE).then(|| for_lock(facts, times, full));
    }
    if full {
        return for_cpu(facts, times);
    }
    let explain = if times.disk >= times.remote() { for_disk } else { for_remote };
    let mut finding = explain(facts, times);
    if times.lock >= MENTIONED_SHARE * times.active() {
        let share = percent(times.lock / times.active());
        let text = format!("Another {share} went on locks, most likely in waiting for that data.");
        finding.evidence.insert(1, text);
    }
    Some(finding)
}

fn for_cpu(facts: &Facts, times: &Times) -> Option<Finding> {
    let throttled = facts.metric("throttled_seconds").unwrap_or(0.0);
    let by_quota = throttled / facts.seconds >= THROTTLED_SHARE * times.running.max(times.queued)
        && throttled > 0.0;
    let least = if by_quota { THROTTLED_SHARE } else { WAIT_SHARE };
    if times.active() < MIN_ACTIVE || times.queued < least * times.active() {
        return None;
    }
    let wanted = times.running + times.queued;
    // More threads than CPUs explain a queue only if the job did get its CPUs.
    let crowded = facts.cpus_allocated().is_some_and(|cpus| {
        wanted * FULL_EFFICIENCY > cpus && times.running >= LOW_EFFICIENCY * cpus
    });
    let mut evidence = vec![times.spent(times.queued, "ready to run but without a CPU")];
    let advice = if by_quota {
        evidence.push(format!("Its cgroup's CPU quota stopped it for {}.", seconds(throttled)));
        "Raise its CPU limit, or run no more threads than the limit allows."
    } else if crowded {
        evidence.push(format!("On average {wanted:.1} threads wanted to run."));
        "Run fewer threads or processes, or ask for more CPUs."
    } else {
        let own = format!("Its own {wanted:.1} runnable threads");
        evidence.push(format!("{own} do not explain that: something was in the way."));
        "Look for other work on its CPUs, for threads pinned to the same CPU, or for a quota."
    };
    evidence.extend(facts.cpu_use());
    let confidence = if by_quota { Confidence::High } else { times.confidence(times.queued) };
    Some(Finding { bottleneck: Bottleneck::CpuWait, evidence, advice, confidence })
}

fn for_lock(facts: &Facts, times: &Times, full: bool) -> Finding {
    let mut evidence = vec![times.spent(times.lock, "waiting for a lock or for each other")];
    let doubt = if full {
        Some("Its CPUs are full, so this matters only once it has more.")
    } else {
        (times.running < IDLE_CPUS).then_some("As so little ran, they may just have had no work.")
    };
    evidence.extend(doubt.map(str::to_owned));
    evidence.extend(facts.cpu_use());
    let advice = if times.running < IDLE_CPUS {
        "See whether it has work at all, and if so what the holder of the lock waits for: it may \
         be a process outside the job."
    } else {
        "Hold locks for less time, give each thread its own data, or run several processes with \
         fewer threads each."
    };
    let confidence = doubt.map_or(times.confidence(times.lock), |_| Confidence::Low);
    Finding { bottleneck: Bottleneck::LockWait, evidence, advice, confidence }
}

fn for_remote(facts: &Facts, times: &Times) -> Finding {
    let (how, advice) = if times.socket > times.remote_file {
        (
            "waiting on network sockets",
            "Read ahead or in larger pieces, use a nearer server or cache, or copy the input to a \
             local disk first. If the sockets lead to other ranks, balance their work.",
        )
    } else {
        (
            "waiting for a network or FUSE file system, such as CVMFS, Lustre or NFS",
            "Open fewer files and read larger pieces, enlarge the local cache, or copy the input \
             to a local disk first.",
        )
    };
    let mut evidence = vec![times.spent(times.remote(), how)];
    evidence.extend(facts.cpu_use());
    let confidence = times.confidence(times.remote() + times.lock);
    Finding { bottleneck: Bottleneck::RemoteIo, evidence, advice, confidence }
}

fn for_disk(facts: &Facts, times: &Times) -> Finding {
    let both = |read, write| Some(facts.metric(read)? + facts.metric(write)?);
    let rate = both("disk_read_bytes_per_second", "disk_write_bytes_per_second");
    let requests = both("disk_reads_per_second", "disk_writes_per_second");
    let per_wait = facts.metric("disk_bytes_per_wait");
    // Asynchronous I/O collects many requests in one wait, so the size of a request is preferred.
    let per_request = (rate.zip(requests).map(|(bytes, requests)| bytes / requests))
        .filter(|size| size.is_finite() && per_wait.is_none_or(|w| *size <= WAITS_PER_REQUEST * w));
    let size = (per_request.map(|size| (size, "request")))
        .or(per_wait.map(|size| (size, "wait")))
        .or(facts.metric("bytes_per_call").map(|size| (size, "call")));

    let mut evidence = vec![times.spent(times.disk, "waiting for a disk")];
    evidence.extend(size.map(|(size, each)| {
        let rate = rate.map(|rate| format!("{}, ", bandwidth(rate))).unwrap_or_default();
        format!("It moved {rate}{} for each {each}.", quantity(size, "bytes"))
    }));
    evidence.extend(facts.cpu_use());
    let confidence = size.map_or(Confidence::Low, |_| times.confidence(times.disk));
    let (bottleneck, advice) = if size.is_some_and(|(size, _)| size >= LARGE_REQUEST_BYTES) {
        (
            Bottleneck::IoBandwidth,
            "The requests are large already: move fewer bytes (compress, or skip what is not \
             needed), or use faster or more disks. Check for an I/O limit on its cgroup.",
        )
    } else {
        (
            Bottleneck::IoLatency,
            "Read and write larger pieces in order, keep more requests in flight, or put the \
             files on an SSD or in memory.",
        )
    };
    Finding { bottleneck, evidence, advice, confidence }
}
