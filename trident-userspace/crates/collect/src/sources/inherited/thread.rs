//! One thread's times, from repeated scans of it.
//!
//! The scheduler gives a thread's time on a CPU and in a run queue, and for the rest of its life it
//! was blocked. When a scan finds it blocked, the blocked time since the last such scan is charged
//! to what it now waits for. So the sum is exact, and only its split is sampled.
//!
//! A scan seldom sees a brief wait, as that ends while the scan itself holds the CPU. So a thread
//! that is found runnable is assumed to have waited for the same thing as before.

use std::fs;
use std::time::Duration;

use procfs::FromRead;
use procfs::process::Stat;

use super::amounts::{Amounts, CPU, DISK_WAIT, DISK_WAITS, REMOTE_FILE_WAIT, RUN_QUEUE, SWITCHES};
use super::waits::{Classifier, Wait};
use crate::sources::kernel_file::KernelFile;
use crate::sources::scaled;

pub struct Thread {
    pub folder: String,
    schedstat: KernelFile,
    /// The time of the last scan that did not find the thread, in nanoseconds.
    born: u64,
    /// Its CPU time, its time in run queues, and how often it got a CPU.
    times: [u64; 3],
    /// `None` if the thread was runnable.
    wait: Option<Wait>,
    /// What it was last found blocked on.
    last_wait: Option<Wait>,
    /// The blocked time that has been classified, and how often it had got a CPU by then.
    settled: (u64, u64),
}

impl Thread {
    pub fn open(pid: u32, tid: u32, born: Duration) -> Option<Self> {
        let folder = format!("/proc/{pid}/task/{tid}");
        let schedstat = KernelFile::open(format!("{folder}/schedstat").into())?;
        let (born, times) = (nanoseconds(born), [0; 3]);
        Some(Self { folder, schedstat, born, times, wait: None, last_wait: None, settled: (0, 0) })
    }

    /// Adds the thread's times since the last scan to `sums`, and says whether it may have run.
    /// Returns `None` if it has exited.
    pub fn scan(&mut self, now: Duration, waits: &Classifier, sums: &mut Amounts) -> Option<bool> {
        let text = self.schedstat.text()?;
        let mut numbers = text.split_ascii_whitespace().map(|word| word.parse::<u64>().ok());
        let times = [numbers.next()??, numbers.next()??, numbers.next()??];
        let has_run = self.wait.is_none() || times != self.times;
        // A thread that was woken and still waits for a CPU has unchanged times.
        if has_run || self.wait != Some(Wait::Other) {
            let state = Stat::from_file(format!("{}/stat", self.folder)).ok()?.state;
            self.wait = (state != 'R').then(|| waits.classify(&self.folder, state));
        }
        let before = std::mem::replace(&mut self.times, times);
        for (index, at) in [CPU, RUN_QUEUE, SWITCHES].into_iter().enumerate() {
            sums[at] += times[index].saturating_sub(before[index]);
        }
        self.last_wait = self.wait.or(self.last_wait);
        if let Some(wait) = self.last_wait {
            let [cpu, queued, turns] = times;
            let blocked = nanoseconds(now).saturating_sub(self.born + cpu + queued);
            let (blocked_before, turns_before) = self.settled;
            let mut more = blocked.saturating_sub(blocked_before);
            if self.wait.is_none() {
                // A wait for a CPU that is still going on, and stolen time, look like blocked time.
                let usual = blocked_before / turns_before.max(1);
                more = more.min(2 * usual * turns.saturating_sub(turns_before));
            }
            self.settled = (blocked_before + more, turns);
            match wait {
                Wait::Disk => {
                    sums[DISK_WAIT] += more;
                    sums[DISK_WAITS] +=
                        if more == 0 { 0 } else { turns.saturating_sub(turns_before) };
                }
                Wait::RemoteFile => sums[REMOTE_FILE_WAIT] += more,
                Wait::Other => {}
            }
        }
        Some(has_run)
    }

    /// Estimates how long an exited thread ran and queued after its last scan, `gap` ago. A
    /// runnable thread went on for half of that on average, or stands for brief threads that no
    /// scan saw.
    pub fn unseen_times(&self, gap: Duration) -> (u64, u64) {
        if self.wait.is_some() {
            return (0, 0);
        }
        let ([cpu, queued, _], gap) = (self.times, nanoseconds(gap));
        let rest = (gap / 2).max(gap.saturating_sub(cpu + queued));
        let share = if cpu + queued == 0 { 0.5 } else { cpu as f64 / (cpu + queued) as f64 };
        let running = scaled(rest, share).min(rest);
        (running, rest - running)
    }
}

/// The children of the thread that has this folder in procfs.
pub fn children(folder: &str) -> Vec<u32> {
    let list = fs::read_to_string(format!("{folder}/children")).unwrap_or_default();
    list.split_ascii_whitespace().flat_map(str::parse).collect()
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}
