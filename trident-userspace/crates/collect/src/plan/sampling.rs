//! Chooses the event that triggers the samples of `--stacks`.

use trident_core::model::sched;

use super::EventError;
use super::generic::TRACEPOINT_TYPE;
use super::resolve::{Resolved, Resolver};
use super::syntax::{self, Spec};
use crate::host::perf::Encoding;
use crate::host::pmu::{PmuKind, SOFTWARE_TYPE};

const CLOCK: &str = "cpu-clock";
/// The period of the highest rate, in nanoseconds.
const SHORTEST_PERIOD: u64 = 1_000_000_000 / Pace::HIGHEST_RATE as u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Samples a second on each CPU.
    Rate(u32),
    /// Occurrences of the event for each sample.
    Period(u64),
}

impl Pace {
    /// Not 100, which would keep in step with timers.
    pub const USUAL_RATE: u32 = 99;
    pub const HIGHEST_RATE: u32 = 10_000;

    /// One wait is sampled for each this many nanoseconds of waiting.
    pub fn wait_period_ns(self) -> u32 {
        1_000_000_000 / if let Self::Rate(rate) = self { rate } else { Self::USUAL_RATE }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SamplingRequest {
    /// The event as typed. The default is cycles, or else the clock.
    pub event: Option<String>,
    pub pace: Pace,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sampling {
    pub event: String,
    pub pace: Pace,
    /// Each encoding with its CPUs, or `None` for all.
    pub encodings: Vec<(Encoding, Option<Vec<u32>>)>,
    pub takes_counter: bool,
    /// The user did not name the event, so the clock may stand in.
    pub is_default: bool,
}

impl Sampling {
    pub fn by_clock(pace: Pace) -> Self {
        let encoding = Encoding { pmu_type: SOFTWARE_TYPE, ..Encoding::default() };
        let encodings = vec![(encoding, None)];
        Self { event: CLOCK.to_owned(), pace, encodings, takes_counter: false, is_default: false }
    }

    /// Whether the event counts nanoseconds.
    pub fn is_clock(&self) -> bool {
        self.event == CLOCK
    }
}

pub(super) fn plan(request: &SamplingRequest, resolver: &Resolver) -> anyhow::Result<Sampling> {
    let (pace, is_default) = (request.pace, request.event.is_none());
    let specs = match &request.event {
        Some(event) if !event.trim().is_empty() => {
            syntax::parse(std::slice::from_ref(event))?.concat()
        }
        Some(_) => Vec::new(),
        None => vec![Spec::named("cycles")],
    };
    let [spec] = &specs[..] else {
        return Err(EventError("--sample-event takes one event, such as cycles".to_owned()).into());
    };
    let refuse = |reason: &str| Err(spec.error(format!("it cannot take samples: {reason}")).into());
    let (encodings, takes_counter) = match resolver.resolve(spec)? {
        Resolved::Hardware(members) if members.iter().all(|(pmu, _)| pmu.kind == PmuKind::Core) => {
            let mut encodings = Vec::new();
            for (pmu, member) in members {
                encodings.push((member.counter.encoding, resolver.machine.cpus_of(pmu)?));
            }
            (encodings, true)
        }
        Resolved::Free(member) if member.counter.encoding.pmu_type == SOFTWARE_TYPE => {
            (vec![(member.counter.encoding, None)], false)
        }
        Resolved::Free(member) if member.counter.encoding.pmu_type == TRACEPOINT_TYPE => {
            return refuse("it is a tracepoint; choose a hardware or software event");
        }
        Resolved::Hardware(_) | Resolved::Free(_) => return refuse("its PMU only counts"),
        Resolved::Sched(sched::CPU_TIME) => {
            return match pace {
                Pace::Period(period) if period < SHORTEST_PERIOD => {
                    refuse(&format!("its period, in nanoseconds, is at least {SHORTEST_PERIOD}"))
                }
                _ => Ok(Sampling::by_clock(pace)),
            };
        }
        Resolved::Sched(_) => return refuse("--stacks samples waits already, by their length"),
        Resolved::Absent(_) if is_default => return Ok(Sampling::by_clock(pace)),
        Resolved::Absent(reason) => return refuse(&reason),
    };
    Ok(Sampling { event: spec.series().to_string(), pace, encodings, takes_counter, is_default })
}
