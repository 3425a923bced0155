//! The totals of a command, including the processes that nobody reaped.
//!
//! If a parent ignores `SIGCHLD`, the kernel drops its children's totals (`do_notify_parent`).
//! Inherited perf events keep their CPU time, their faults and, where a user may count in the
//! kernel, their switches. The rest is estimated from the command's cgroup and the sampler's last
//! scans, and a series marks the estimate.

use super::amounts::{
    Amounts, CPU, DISK_WAIT, DISK_WAITS, FAULTS, READ_BYTES, REMOTE_FILE_WAIT, RUN_QUEUE, SWITCHES,
    WRITTEN_BYTES, add, tick_ns,
};
use super::cgroup::OwnCgroup;
use super::descendants::Snapshot;
use super::sampler::Sampled;

#[derive(Default)]
pub struct Totals {
    /// The most by which the events have been ahead of the processes' own totals.
    missing_faults: u64,
    missing_cpu_ns: u64,
    has_lost: bool,
    cgroup: Option<OwnCgroup>,
    /// Bytes read and written: the cgroup's totals, and the most by which they have been ahead.
    cgroup_bytes: [u64; 2],
    missing_bytes: [u64; 2],
}

impl Totals {
    pub fn new(cgroup: Option<OwnCgroup>) -> Self {
        Self { cgroup, ..Self::default() }
    }

    /// Call this before the processes are read.
    pub fn read_cgroup(&mut self) {
        match self.cgroup.as_mut().and_then(OwnCgroup::read) {
            Some(bytes) => self.cgroup_bytes = bytes,
            None => self.cgroup = None,
        }
    }

    /// Whether a process may have ended unreaped since the last call.
    pub fn find_loss(&mut self, snapshot: &Snapshot, sampled: &Sampled) -> bool {
        let mut is_lost = sampled.has_lost;
        match sampled.counted {
            None => is_lost |= sampled.ignoring_parent_ran,
            Some(counted) if snapshot.is_complete => {
                let faults = counted.faults.saturating_sub(snapshot.totals[FAULTS]);
                is_lost |= faults > self.missing_faults;
                self.missing_faults = self.missing_faults.max(faults);
                // The event leaves out faults in the kernel, which can hide a loss, so compare CPU
                // time too. Procfs rounds down each of a process's four times.
                let rounding = 4 * tick_ns() * snapshot.members.len() as u64;
                let cpu_ns = counted.cpu_ns.saturating_sub(snapshot.totals[CPU] + rounding);
                is_lost |= sampled.ignoring_parent_ran && cpu_ns > self.missing_cpu_ns;
                self.missing_cpu_ns = self.missing_cpu_ns.max(cpu_ns);
            }
            // The next complete snapshot will tell.
            Some(_) => {}
        }
        self.has_lost |= is_lost;
        is_lost
    }

    /// The best estimate of the job's totals so far.
    pub fn combine(&mut self, snapshot: &Snapshot, sampled: &Sampled) -> Amounts {
        let (known, mut all) = (snapshot.totals, snapshot.totals);
        add(&mut all, &sampled.lost);
        // If a parent exited with its child, nothing tells whether it reaped the child.
        for at in [CPU, SWITCHES] {
            all[at] = all[at].max(sampled.all[at]);
        }
        for at in [RUN_QUEUE, DISK_WAIT, REMOTE_FILE_WAIT, DISK_WAITS] {
            all[at] = sampled.all[at];
        }
        for (index, at) in [READ_BYTES, WRITTEN_BYTES].into_iter().enumerate() {
            let missing = &mut self.missing_bytes[index];
            if self.has_lost && snapshot.is_complete {
                *missing = self.cgroup_bytes[index].saturating_sub(all[at]).max(*missing);
            }
            all[at] += *missing;
        }
        // The clock also counts stolen time, so it is used only if something was lost.
        if let Some(counted) = sampled.counted
            && (self.has_lost || counted.faults > known[FAULTS])
        {
            // The events stop at a set-user-id program.
            let is_complete = counted.cpu_ns >= known[CPU];
            all[CPU] = if is_complete { counted.cpu_ns } else { all[CPU] };
            all[FAULTS] = all[FAULTS].max(counted.faults);
            all[SWITCHES] = all[SWITCHES].max(counted.switches.unwrap_or(0));
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::super::sampler::Counted;
    use super::*;

    fn snapshot(faults: u64) -> Snapshot {
        let mut totals = Amounts::default();
        totals[FAULTS] = faults;
        Snapshot { members: Vec::new(), totals, is_complete: true }
    }

    #[test]
    fn a_loss_is_reported_only_in_the_interval_in_which_it_grows() {
        let mut totals = Totals::default();
        let losses = [(100, 100), (150, 200), (250, 300), (250, 310)].map(|(known, faults)| {
            let counted = Some(Counted { cpu_ns: 0, faults, switches: None });
            totals.find_loss(&snapshot(known), &Sampled { counted, ..Sampled::default() })
        });
        assert_eq!(losses, [false, true, false, true]);
    }

    #[test]
    fn without_perf_events_the_last_scans_of_unreaped_processes_are_added() {
        let sampled = Sampled { lost: snapshot(30).totals, ..Sampled::default() };
        assert_eq!(Totals::default().combine(&snapshot(100), &sampled)[FAULTS], 130);
    }
}
