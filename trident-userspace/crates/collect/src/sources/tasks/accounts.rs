//! The series that come from the kernel's accounting of a task, and need no counter.

use trident_core::model::{Series, sched};
use trident_ebpf::{Offsets, Sched, wait};

use super::counts::Counts;
use crate::sources::readings::{SeriesTable, nanoseconds};

/// Where a series' value is.
#[derive(Clone, Copy)]
pub enum Field {
    CpuTime,
    Sched(fn(&Sched) -> u64),
    Total(usize),
}

impl Field {
    pub fn value(self, counts: &Counts) -> u64 {
        match self {
            Self::CpuTime => counts.cpu_ns(),
            Self::Sched(field) => field(counts.sched()),
            Self::Total(index) => counts.sched().totals[index],
        }
    }
}

/// The series that this kernel keeps, and the user's `aliases` for some of them.
pub fn table(offsets: &Offsets, aliases: &[(Series, &'static str)]) -> SeriesTable<Field> {
    let time = |name: &str, field| (nanoseconds(name), Field::Sched(field));
    let count = |name: &str, field| (Series::counter(name), Field::Sched(field));

    let mut scheduler = vec![(nanoseconds(sched::CPU_TIME), Field::CpuTime)];
    if offsets.task_run_delay != 0 {
        scheduler.push(time(sched::RUN_QUEUE_TIME, |task| task.run_queue_ns));
    }
    scheduler.extend([
        time(sched::IO_WAIT_TIME, |task| task.io_wait_ns),
        count(sched::SWITCHES, |task| task.switches),
        count(sched::MIGRATIONS, |task| task.migrations),
    ]);
    for (alias, name) in aliases {
        let found = scheduler.iter().find(|(series, _)| series.event == *name);
        scheduler.extend(found.map(|(_, field)| (alias.clone(), *field)));
    }

    let mut waits = vec![
        time(sched::DISK_WAIT_TIME, |task| task.blocked_ns[wait::DISK as usize]),
        time(sched::REMOTE_FILE_WAIT_TIME, |task| task.blocked_ns[wait::REMOTE_FILE as usize]),
        time(sched::SOCKET_WAIT_TIME, |task| task.blocked_ns[wait::SOCKET as usize]),
        time(sched::LOCK_WAIT_TIME, |task| {
            task.blocked_ns[wait::LOCK as usize] + task.blocked_ns[wait::FUTEX as usize]
        }),
        time(sched::SLEEP_TIME, |task| task.blocked_ns[wait::SLEEP as usize]),
        count(sched::DISK_WAITS, |task| task.disk_waits),
    ];
    waits.retain(|_| offsets.waits.task_files != 0);

    let totals = sched::TASK_TOTALS.into_iter().enumerate();
    let totals = totals.filter(|(index, _)| offsets.task_totals[*index] != 0);
    let mut io: Vec<_> =
        totals.map(|(index, name)| (Series::counter(name), Field::Total(index))).collect();
    if offsets.bio_operation != 0 {
        io.push(count(sched::DISK_REQUESTS[0], |task| task.disk_requests[0]));
        io.push(count(sched::DISK_REQUESTS[1], |task| task.disk_requests[1]));
    }
    if offsets.task_signal != 0 {
        io.push(count(sched::OOM_VICTIMS, |task| task.oom_victims));
    }
    SeriesTable::new([(sched::PMU, scheduler), (sched::WAIT_PMU, waits), (sched::IO_PMU, io)])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sources::example::describe;

    #[test]
    fn each_series_has_its_own_field_and_cpu_time_includes_unread_slices() {
        let mut offsets: Offsets = bytemuck::Zeroable::zeroed();
        (offsets.waits.task_files, offsets.bio_operation) = (1, 1);
        let mut counts = Counts::zero(1, 0);
        (counts.rows_mut()[0].read_ns, counts.rows_mut()[0].unread_ns) = (700, 80);
        let task = counts.sched_mut();
        (task.io_wait_ns, task.switches, task.migrations, task.disk_waits) = (1, 2, 3, 4);
        (task.blocked_ns, task.disk_requests) = ([10, 20, 30, 40, 50, 600], [5, 6]);
        assert_eq!(
            describe(&table(&offsets, &[]).readings(0, |field| field.value(&counts))),
            "cpu-time=780 io-wait-time=1 context-switches=2 cpu-migrations=3 disk-wait-time=20 \
             remote-file-wait-time=30 socket-wait-time=40 lock-wait-time=650 sleep-time=10 \
             disk-waits=4 disk-reads=5 disk-writes=6"
        );
    }
}
