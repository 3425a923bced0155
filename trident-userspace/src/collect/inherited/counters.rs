//! Perf events that a command and its descendants inherit from us, and that start at its exec.

use std::{io, sync::Arc};

use anyhow::Result;

use crate::{
    collect::{scaled, tasks::NeverRuns},
    host::perf::{GroupCounts, PerfGroup},
    model::{Group, Reading, Series, SeriesKind},
    plan::{Counter, Plan},
};

struct Open {
    group: Arc<Group>,
    events: PerfGroup,
    before: GroupCounts,
}

#[derive(Default)]
pub struct Counters {
    open: Vec<Open>,
    /// The kernel lets us count user mode alone.
    pub user_only: bool,
    /// A group is enabled on every kind of core, but runs only on its own.
    hybrid: bool,
}

impl Counters {
    /// Call on the thread that will start the command. What the kernel refuses is added to the
    /// plan's absent events. Fails with [`NeverRuns`] if a group does not fit the free counters.
    pub fn open(plan: &mut Plan) -> Result<Self> {
        let mut counters = Self { hybrid: plan.cores.len() > 1, ..Self::default() };
        let software = (1..).zip(&plan.software);
        let mut wanted: Vec<_> =
            software.map(|(number, one)| ("software", number, vec![one.clone()])).collect();
        for core in &plan.cores {
            wanted.push((&core.pmu, 0, core.steady.clone()));
            let reference = |own: &Counter| Counter {
                series: Series { kind: SeriesKind::Reference, ..own.series.clone() },
                encoding: own.encoding,
            };
            for (number, rotating) in (1..).zip(&core.rotating) {
                let members = core.steady.iter().map(reference).chain(rotating.iter().cloned());
                wanted.push((&core.pmu, number, members.collect()));
            }
        }
        for (pmu, number, mut members) in wanted.into_iter().filter(|group| !group.2.is_empty()) {
            let names: Vec<_> = members.iter().map(|member| member.series.to_string()).collect();
            match counters.try_out(&mut members) {
                Ok(false) if !counters.hybrid => {
                    let cpu = rustix::thread::sched_getcpu().try_into()?;
                    return Err(NeverRuns { events: names.join(", "), cpu }.into());
                }
                Ok(_) => {
                    let events = PerfGroup::inherited(members.iter().map(|own| own.encoding))?;
                    let series = members.into_iter().map(|member| member.series).collect();
                    let group = Arc::new(Group { pmu: pmu.to_owned(), number, series });
                    counters.open.push(Open { group, events, before: GroupCounts::default() });
                }
                Err(cause) => {
                    let reason = format!("without root, the kernel refuses to count it ({cause})");
                    plan.absent.extend(names.into_iter().map(|name| (name, reason.clone())));
                }
            }
        }
        Ok(counters)
    }

    /// Whether the group runs beside those that others keep on the PMU, which outrank it. It is
    /// narrowed to user mode if that is all that we may count.
    fn try_out(&mut self, members: &mut [Counter]) -> io::Result<bool> {
        let open = |members: &[Counter]| {
            PerfGroup::own(members.iter().map(|own| own.encoding)).map_err(|error| error.cause)
        };
        let mut group = match open(members) {
            Err(error)
                if error.kind() == io::ErrorKind::PermissionDenied
                    && members.iter().all(|member| !member.encoding.exclude_user) =>
            {
                for Counter { series, encoding } in &mut *members {
                    (encoding.exclude_kernel, series.modifiers) = (true, "u".to_owned());
                }
                let group = open(members)?;
                self.user_only = true;
                group
            }
            group => group?,
        };
        group.enable()?;
        Ok(group.read()?.running_ns != 0)
    }

    pub fn groups(&self) -> impl Iterator<Item = &Arc<Group>> {
        self.open.iter().map(|open| &open.group)
    }

    /// The counts since the last call, in which the job ran for `cpu_ns`.
    pub fn read(&mut self, cpu_ns: u64) -> Result<Vec<Reading>> {
        let mut readings = Vec::new();
        for Open { group, events, before } in &mut self.open {
            let now = events.read()?;
            let earlier = before.values.iter().chain(std::iter::repeat(&0));
            let values =
                now.values.iter().zip(earlier).map(|(now, then)| now.saturating_sub(*then));
            readings.push(Reading {
                group: group.clone(),
                span_ns: now.enabled_ns.saturating_sub(before.enabled_ns),
                counted_ns: now.running_ns.saturating_sub(before.running_ns),
                values: values.map(u64::cast_signed).collect(),
            });
            *before = now;
        }
        if self.hybrid {
            // The time on each kind of core is in proportion to that for which its groups ran.
            let of_core = |reading: &&Reading| reading.group.pmu != "software";
            let ran = |pmu: Option<&str>| -> f64 {
                let own = readings.iter().filter(of_core);
                let own = own.filter(|reading| pmu.is_none_or(|pmu| reading.group.pmu == pmu));
                own.map(|reading| reading.counted_ns as f64).sum()
            };
            let share = |own: &Reading| ran(Some(&own.group.pmu)) / ran(None).max(1.0);
            let spans: Vec<_> = readings.iter().map(|own| scaled(cpu_ns, share(own))).collect();
            for (reading, span) in
                readings.iter_mut().zip(spans).filter(|(own, _)| of_core(&&**own))
            {
                reading.span_ns = span.max(reading.counted_ns);
            }
        }
        Ok(readings)
    }
}
