//! Handles the wake-ups that the kernel programs send between the ends of intervals.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use trident_ebpf::{Cpu, Wakeup, wakeup};

use super::Tasks;
use super::owners::Owners;

/// After this many wake-ups at once the ring may have dropped some, so every CPU's slice is cut.
const MANY_MOVES: usize = 1024;
/// How many exited threads may wait for the end of an interval.
const MAX_EXITED: usize = 1 << 15;

/// What the caller of [`Tasks::handle_wakeups`] should act on.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a request of its own")]
pub struct Wakeups {
    /// A CPU went through a step of hotplug.
    pub hotplug: bool,
    /// A cgroup was made or a process moved, so a job may be about to start.
    pub may_start: bool,
    /// The ring is not empty yet, and the kernel wakes only a reader that has emptied it.
    pub more: bool,
    /// So many threads or cgroups have gone that the interval should end early.
    pub nearly_full: bool,
}

impl Tasks {
    /// Becomes readable when [`Self::handle_wakeups`] has work.
    pub fn wakeup_fd(&self) -> BorrowedFd<'_> {
        self.wakeups.as_fd()
    }

    pub fn handle_wakeups(&mut self) -> Result<Wakeups> {
        let (mut moved, mut slots_wanted, mut count) = (Vec::new(), false, 0);
        let (mut hotplug, mut cgroups_changed) =
            (std::mem::take(&mut self.hotplug.is_pending), false);
        // The bound stops a job that keeps moving tasks from holding the collector here.
        while moved.len() < 8 * MANY_MOVES
            && let Some(item) = self.wakeups.next()
        {
            count += 1;
            let wakeup: Wakeup = bytemuck::pod_read_unaligned(&item);
            match wakeup.reason {
                wakeup::MOVED => moved.push(wakeup),
                wakeup::SLOTS => slots_wanted = true,
                wakeup::HOTPLUG => hotplug = true,
                wakeup::NO_OWNER => self.ran_out = true,
                _ => cgroups_changed = true,
            }
        }
        let flooded = count > MANY_MOVES;
        if flooded || !moved.is_empty() {
            // A CPU that has missed switches may not know which task it is running.
            let may_run =
                |cpu: &Cpu| cpu.catch_ups > 1 || moved.iter().any(|one| one.tgid == cpu.tgid);
            self.counters.cut(|cpu| flooded || may_run(cpu))?;
        }
        self.aggregator.read_cgroup_events()?;
        if self.aggregator.owners.is_some() {
            for wakeup in &moved {
                if self.aggregator.process_entered(wakeup)? {
                    self.counters.restart_short_turns(wakeup.owner);
                }
            }
        }
        if slots_wanted || flooded {
            self.aggregator.reap()?;
        }
        self.hotplug.in_interval |= hotplug;
        // A full ring may have dropped a wake-up for hotplug.
        self.hotplug.ever |= hotplug || flooded;
        self.logger.flush();
        let nearly_full = self.aggregator.exited.len() >= MAX_EXITED
            || self.aggregator.owners.as_ref().is_some_and(Owners::is_nearly_full);
        let may_start = cgroups_changed || !moved.is_empty();
        Ok(Wakeups { hotplug, may_start, nearly_full, more: moved.len() == 8 * MANY_MOVES })
    }
}
