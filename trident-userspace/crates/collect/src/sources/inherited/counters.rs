//! Perf events that a command and its descendants inherit from us, and that start at its exec.

use std::{io, sync::Arc};

use anyhow::Result;
use trident_core::model::{Group, Note, NoteCode, Reading, SeriesKind};

use super::{
    groups,
    room::{self, Room},
};
use crate::{
    host::perf::{GroupCounts, PerfGroup},
    plan::{CorePlan, Counter, Plan},
    sources::scaled,
};

const NONE_FREE: &str = "the service or another profiler holds every counter";
const FEW_FREE: &str = "the service or another profiler leaves too few counters";
const DEAD: &str = "this machine's hardware counters count almost nothing";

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
    /// It denied us some event altogether.
    pub is_refused: bool,
    /// A group is enabled on every kind of core, but runs only on its own.
    hybrid: bool,
}

impl Counters {
    /// Call on the thread that will start the command. What cannot be counted is added to the
    /// plan's absent events. Beside another's counters, only the `essential` events are.
    pub fn open(plan: &mut Plan, essential: impl Fn(&CorePlan) -> Vec<Counter>) -> Result<Self> {
        let cores = plan.cores.clone();
        let mut counters = Self { hybrid: cores.len() > 1, ..Self::default() };
        for (number, event) in (1..).zip(plan.software.clone()) {
            counters.add("software", number, vec![event], plan)?;
        }
        let room = Room::find(&cores)?;
        for core in &cores {
            let alone = |events: Vec<Counter>| events.into_iter().map(|it| vec![it]).collect();
            let groups: Vec<_> = match room {
                Room::Dead | Room::None => Vec::new(),
                Room::Little => alone(essential(core)),
                // Alone they all count while they fit, and still take turns when they do not.
                Room::Ample if core.rotating.is_empty() && !counters.hybrid => {
                    alone(core.steady.clone())
                }
                Room::Ample => groups::as_planned(core),
            };
            let reason = match room {
                Room::Dead => DEAD,
                Room::None => NONE_FREE,
                Room::Little | Room::Ample => FEW_FREE,
            };
            let left_out = groups::events(core).into_iter();
            let left_out = left_out.filter(|event| !groups.iter().any(|it| it.contains(event)));
            plan.absent.extend(left_out.map(|it| (it.series.to_string(), reason.to_owned())));
            for (number, members) in (0..).zip(groups) {
                counters.add(&core.pmu, number, members, plan)?;
            }
        }
        plan.notes.extend(note(room));
        Ok(counters)
    }

    fn add(
        &mut self,
        pmu: &str,
        number: u32,
        mut members: Vec<Counter>,
        plan: &mut Plan,
    ) -> Result<()> {
        let own = members.iter().filter(|member| member.series.kind != SeriesKind::Reference);
        let names: Vec<_> = own.map(|member| member.series.to_string()).collect();
        let asked: Vec<_> = members.iter().map(|own| own.encoding).collect();
        if let Err(cause) = room::open(&mut members) {
            self.is_refused |= cause.kind() == io::ErrorKind::PermissionDenied;
            let reason = format!("without root, the kernel refuses to count it ({cause})");
            plan.absent.extend(names.into_iter().map(|name| (name, reason.clone())));
            return Ok(());
        }
        self.user_only |= members.iter().map(|own| own.encoding).ne(asked);
        let events = PerfGroup::inherited(members.iter().map(|own| own.encoding))?;
        let series = members.into_iter().map(|member| member.series).collect();
        let group = Arc::new(Group { pmu: pmu.to_owned(), number, series });
        self.open.push(Open { group, events, before: GroupCounts::default() });
        Ok(())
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

fn note(room: Room) -> Option<Note> {
    match room {
        Room::Ample => None,
        Room::Little => Some(Note::new(
            NoteCode::SharedCounters,
            "The service or another profiler holds most counters, so events take turns on the rest. \
             Of the default set, only those of IPC and the top of Top-Down are counted.",
        )),
        Room::None => Some(Note::new(
            NoteCode::SharedCounters,
            format!(
                "Software events only: {NONE_FREE}. Ask for the service's spare-counters to be raised."
            ),
        )),
        Room::Dead => {
            Some(Note::new(NoteCode::NoPmu, format!("Software events only: {DEAD} (PMU).")))
        }
    }
}
