//! The series that come from the kernel's own accounts of a task, with no counter to read.

use std::sync::Arc;

use trident_core::model::{Group, Reading, Series, sched};
use trident_ebpf::{Offsets, Sched, wait};

/// Where a series' value is.
#[derive(Clone, Copy)]
enum Source {
    CpuTime,
    Field(fn(&Sched) -> u64),
    Total(usize),
}

pub struct Accounts(Vec<(Arc<Group>, Vec<Source>)>);

impl Accounts {
    /// Those that this kernel keeps, and the `aliases` that the user has for some.
    pub fn new(offsets: &Offsets, aliases: &[(Series, &'static str)]) -> Self {
        let time = |name: &str, field| {
            (
                Series { unit: "nanoseconds".to_owned(), ..Series::counter(name) },
                Source::Field(field),
            )
        };
        let count = |name: &str, field| (Series::counter(name), Source::Field(field));

        let mut scheduler = vec![(time(sched::CPU_TIME, |_| 0).0, Source::CpuTime)];
        scheduler.extend(
            (offsets.task_run_delay != 0)
                .then(|| time(sched::RUN_QUEUE_TIME, |own| own.run_queue_ns)),
        );
        scheduler.extend([
            time(sched::IO_WAIT_TIME, |own| own.io_wait_ns),
            count(sched::SWITCHES, |own| own.switches),
            count(sched::MIGRATIONS, |own| own.migrations),
        ]);
        for (alias, name) in aliases {
            let source = scheduler
                .iter()
                .find(|(series, _)| series.event == *name)
                .map(|(_, source)| *source);
            scheduler.extend(source.map(|source| (alias.clone(), source)));
        }

        let mut waits = vec![
            time(sched::DISK_WAIT_TIME, |own| own.blocked_ns[wait::DISK as usize]),
            time(sched::REMOTE_FILE_WAIT_TIME, |own| own.blocked_ns[wait::REMOTE_FILE as usize]),
            time(sched::SOCKET_WAIT_TIME, |own| own.blocked_ns[wait::SOCKET as usize]),
            time(sched::LOCK_WAIT_TIME, |own| {
                own.blocked_ns[wait::LOCK as usize] + own.blocked_ns[wait::FUTEX as usize]
            }),
            time(sched::SLEEP_TIME, |own| own.blocked_ns[wait::SLEEP as usize]),
            count(sched::DISK_WAITS, |own| own.disk_waits),
        ];
        waits.retain(|_| offsets.waits.task_files != 0);

        let totals = sched::TASK_TOTALS
            .into_iter()
            .enumerate()
            .filter(|(index, _)| offsets.task_totals[*index] != 0);
        let mut io: Vec<_> =
            totals.map(|(index, name)| (Series::counter(name), Source::Total(index))).collect();
        if offsets.bio_operation != 0 {
            io.push(count(sched::DISK_REQUESTS[0], |own| own.disk_requests[0]));
            io.push(count(sched::DISK_REQUESTS[1], |own| own.disk_requests[1]));
        }

        io.extend(
            (offsets.task_signal != 0).then(|| count(sched::OOM_VICTIMS, |own| own.oom_victims)),
        );

        let group = |(pmu, members): (&str, Vec<(Series, Source)>)| {
            let (series, sources) = members.into_iter().unzip();
            (Arc::new(Group { pmu: pmu.to_owned(), number: 0, series }), sources)
        };
        let all = [(sched::PMU, scheduler), (sched::WAIT_PMU, waits), (sched::IO_PMU, io)];
        Self(all.into_iter().filter(|(_, members)| !members.is_empty()).map(group).collect())
    }

    pub fn groups(&self) -> impl Iterator<Item = &Arc<Group>> {
        self.0.iter().map(|(group, _)| group)
    }

    pub fn readings(&self, own: &Sched, cpu_ns: u64) -> Vec<Reading> {
        let value = |source: &Source| match source {
            Source::CpuTime => cpu_ns,
            Source::Field(field) => field(own),
            Source::Total(index) => own.totals[*index],
        };
        let reading = |(group, sources): &(Arc<Group>, Vec<Source>)| Reading {
            group: group.clone(),
            span_ns: cpu_ns,
            counted_ns: cpu_ns,
            values: sources.iter().map(|source| value(source).cast_signed()).collect(),
        };
        self.0.iter().map(reading).collect()
    }
}
