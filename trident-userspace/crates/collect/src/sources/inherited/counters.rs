//! Perf events that a command and its descendants inherit from us, and that start at its exec.

use std::io;
use std::sync::Arc;

use anyhow::Result;
use trident_core::model::{Group, Note, NoteCode, Reading, SeriesKind};

use super::groups::{self, FreeCounters};
use crate::host::perf::{GroupCounts, PerfGroup};
use crate::plan::{CorePlan, Counter, Plan};
use crate::sources::scaled;

const NONE_FREE: &str = "the service or another profiler holds every counter";
const FEW_FREE: &str = "the service or another profiler leaves too few counters";
const DEAD: &str = "this machine's hardware counters count almost nothing";

struct OpenGroup {
    group: Arc<Group>,
    events: PerfGroup,
    before: GroupCounts,
}

#[derive(Default)]
pub struct Counters {
    open: Vec<OpenGroup>,
    /// The kernel lets this user count only user mode.
    pub user_only: bool,
    /// The kernel refused some event altogether.
    pub is_refused: bool,
    /// There are several kinds of core. A group is enabled on all, but runs only on its own kind.
    hybrid: bool,
}

impl Counters {
    /// Call this on the thread that will start the command. Events that cannot be counted are added
    /// to `plan.absent`. If other tools hold most counters, only the `essential` events are opened.
    pub fn open(plan: &mut Plan, essential: impl Fn(&CorePlan) -> Vec<Counter>) -> Result<Self> {
        let cores = plan.cores.clone();
        let mut counters = Self { hybrid: cores.len() > 1, ..Self::default() };
        for (number, event) in (1..).zip(plan.software.clone()) {
            counters.add("software", number, vec![event], plan)?;
        }
        let free = FreeCounters::find(&cores)?;
        for core in &cores {
            let alone = |events: Vec<Counter>| events.into_iter().map(|one| vec![one]).collect();
            let groups: Vec<_> = match free {
                FreeCounters::Dead | FreeCounters::None => Vec::new(),
                FreeCounters::Little => alone(essential(core)),
                // As separate groups they all count while they fit, and otherwise take turns.
                FreeCounters::Ample if core.rotating.is_empty() && !counters.hybrid => {
                    alone(core.steady.clone())
                }
                FreeCounters::Ample => groups::as_planned(core),
            };
            let reason = match free {
                FreeCounters::Dead => DEAD,
                FreeCounters::None => NONE_FREE,
                FreeCounters::Little | FreeCounters::Ample => FEW_FREE,
            };
            let left_out = core.events().into_iter();
            let left_out = left_out.filter(|event| !groups.iter().any(|one| one.contains(event)));
            plan.absent.extend(left_out.map(|one| (one.series.to_string(), reason.to_owned())));
            for (number, members) in (0..).zip(groups) {
                counters.add(&core.pmu, number, members, plan)?;
            }
        }
        plan.notes.extend(note(free));
        Ok(counters)
    }

    fn add(
        &mut self,
        pmu: &str,
        number: u32,
        mut members: Vec<Counter>,
        plan: &mut Plan,
    ) -> Result<()> {
        let counted = members.iter().filter(|member| member.series.kind != SeriesKind::Reference);
        let names: Vec<_> = counted.map(|member| member.series.to_string()).collect();
        let asked: Vec<_> = members.iter().map(|member| member.encoding).collect();
        if let Err(cause) = groups::open(&mut members) {
            self.is_refused |= cause.kind() == io::ErrorKind::PermissionDenied;
            let reason = format!("without root, the kernel refuses to count it ({cause})");
            plan.absent.extend(names.into_iter().map(|name| (name, reason.clone())));
            return Ok(());
        }
        self.user_only |= members.iter().map(|member| member.encoding).ne(asked);
        let events = PerfGroup::inherited(members.iter().map(|member| member.encoding))?;
        let series = members.into_iter().map(|member| member.series).collect();
        let group = Arc::new(Group { pmu: pmu.to_owned(), number, series });
        self.open.push(OpenGroup { group, events, before: GroupCounts::default() });
        Ok(())
    }

    pub fn groups(&self) -> impl Iterator<Item = &Arc<Group>> {
        self.open.iter().map(|open| &open.group)
    }

    /// The counts since the last call, in which the job ran for `cpu_ns`.
    pub fn read(&mut self, cpu_ns: u64) -> Result<Vec<Reading>> {
        let mut readings = Vec::new();
        for OpenGroup { group, events, before } in &mut self.open {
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
            // Split the CPU time among the kinds of core by how long each one's groups ran.
            let is_core = |reading: &Reading| reading.group.pmu != "software";
            let ran = |pmu: Option<&str>| -> f64 {
                let cores = readings.iter().filter(|one| is_core(one));
                let cores = cores.filter(|one| pmu.is_none_or(|pmu| one.group.pmu == pmu));
                cores.map(|one| one.counted_ns as f64).sum()
            };
            let share = |one: &Reading| ran(Some(&one.group.pmu)) / ran(None).max(1.0);
            let spans: Vec<_> = readings.iter().map(|one| scaled(cpu_ns, share(one))).collect();
            for (reading, span) in readings.iter_mut().zip(spans).filter(|(one, _)| is_core(one)) {
                reading.span_ns = span.max(reading.counted_ns);
            }
        }
        Ok(readings)
    }
}

fn note(free: FreeCounters) -> Option<Note> {
    match free {
        FreeCounters::Ample => None,
        FreeCounters::Little => Some(Note::new(
            NoteCode::SharedCounters,
            "The service or another profiler holds most counters, so events take turns on the rest. \
             Of the default set, only those of IPC and the top of Top-Down are counted.",
        )),
        FreeCounters::None => Some(Note::new(
            NoteCode::SharedCounters,
            format!(
                "Software events only: {NONE_FREE}. Ask for the service's spare-counters to be raised."
            ),
        )),
        FreeCounters::Dead => {
            Some(Note::new(NoteCode::NoPmu, format!("Software events only: {DEAD} (PMU).")))
        }
    }
}
