//! The notes that qualify an interval's counts.

use trident_core::model::{Note, NoteCode};
use trident_ebpf::{ROTATING, Row, STEADY};

use super::Tasks;
use super::counts::Counts;
use super::layout::Running;
use super::slots::{Change, Role};

/// Counters that were off the PMU for more than this share of their time are being shared.
const SHARED_ABOVE: f64 = 0.02;

impl Tasks {
    pub(super) fn notes_of_tasks(&self, changes: &[Change]) -> Vec<Note> {
        let mut notes = Vec::new();
        if changes.iter().any(|change| change.role == Role::Overflow) {
            let limit = self.capacity.threads;
            let text = format!(
                "Not every thread found one of the {limit} slots: the rest count together, as [overflow]. To tell them apart, raise --max-tasks."
            );
            notes.push(Note::new(NoteCode::Overflow, text));
        }
        let is_outside = |change: &Change| !change.is_bucket() && change.task.pid == 0;
        if self.sampler.is_some() && changes.iter().any(is_outside) {
            let text = "The code of tasks outside this pid namespace cannot be named. Run trident-bpf in the host's: for a container, with --pid=host.";
            notes.push(Note::new(NoteCode::PidNamespace, text));
        }
        notes
    }

    /// The notes of an interval in which the jobs' counts add up to `all`.
    pub(super) fn notes(&mut self, all: &Counts, running: &[Running]) -> Vec<Note> {
        let mut notes = Vec::from_iter(
            self.reopen_failure.take().map(|text| Note::new(NoteCode::CpuUncounted, text)),
        );
        if std::mem::take(&mut self.ran_out)
            || self.aggregator.owners.as_ref().is_some_and(|owners| owners.ran_out)
        {
            let limit = self.capacity.owners;
            let text = format!(
                "More than {limit} cgroups at once: until there was room, a new job counted as other. Raise --max-cgroups."
            );
            notes.push(Note::new(NoteCode::CgroupOverflow, text));
        }
        let missed = |row: &Row| row.missed_ns[STEADY].max(row.missed_ns[ROTATING]);
        let missed: u64 = all.rows().iter().map(missed).sum();
        if self.counters.was_paused() {
            return notes;
        }
        if std::mem::take(&mut self.hotplug.in_interval) {
            let text = "A CPU went offline or came online; counts missed meanwhile are estimated.";
            notes.push(Note::new(NoteCode::CpuHotplug, text));
        } else if missed as f64 > SHARED_ABOVE * all.cpu_ns() as f64
            || running.iter().any(|row| row.steady.min(row.rotating) < 1.0 - SHARED_ABOVE)
        {
            let text = "The counters are shared with another profiler or collector, so counts are estimated.";
            notes.push(Note::new(NoteCode::SharedCounters, text));
        }
        notes
    }
}
