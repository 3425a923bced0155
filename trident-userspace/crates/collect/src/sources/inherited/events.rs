//! Inherited software events, which keep counting for the processes that nobody reaps.

use trident_core::model::sched;

use crate::{
    host::perf::{Encoding, PerfGroup},
    sources::PAGE_FAULTS,
};

/// An ordinary user may count only user mode, but this clock runs in the kernel regardless.
const TASK_CLOCK: Encoding = Encoding { config: [1, 0, 0], exclude_kernel: true, ..PAGE_FAULTS };
const USER_FAULTS: Encoding = Encoding { exclude_kernel: true, ..PAGE_FAULTS };
/// Switches happen in the kernel, so user mode has none.
const ALL_SWITCHES: Encoding = Encoding { config: [3, 0, 0], ..PAGE_FAULTS };

/// Holds `None` if the kernel refuses the events.
pub struct Events(Option<PerfGroup>);

#[derive(Clone, Copy)]
pub struct Counted {
    pub cpu_ns: u64,
    pub faults: u64,
    pub switches: Option<u64>,
}

impl Events {
    /// Call this on the thread that will start the command.
    pub fn open() -> Self {
        let all = PerfGroup::inherited([TASK_CLOCK, USER_FAULTS, ALL_SWITCHES]);
        Self(all.or_else(|_| PerfGroup::inherited([TASK_CLOCK, USER_FAULTS])).ok())
    }

    pub fn read(&mut self) -> Option<Counted> {
        let values = self.0.as_mut()?.read().ok()?.values;
        let [cpu_ns, faults, ..] = values[..] else { return None };
        Some(Counted { cpu_ns, faults, switches: values.get(2).copied() })
    }

    /// The series that mark the totals which these events cannot complete.
    pub fn markers(&mut self) -> Vec<&'static str> {
        let [io, switches, cpu] = sched::UNREAPED.map(|(marker, _)| marker);
        match self.read() {
            Some(Counted { switches: Some(_), .. }) => vec![io],
            Some(_) => vec![io, switches],
            None => vec![io, switches, cpu],
        }
    }
}
