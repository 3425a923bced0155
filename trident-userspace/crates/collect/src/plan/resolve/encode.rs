//! Encodes one event for one PMU, with what each vendor's PMUs demand beyond the encoding.

use trident_core::catalog::{Event, Term};

use super::{Answer, Resolver};
use crate::host::cpu_id::CpuId;
use crate::host::perf::Encoding;
use crate::host::pmu::{Pmu, PmuKind};
use crate::host::probe;
use crate::plan::Counter;
use crate::plan::generic::{self, Generic, HARDWARE_TYPE};
use crate::plan::pack::{Constraint, Member};
use crate::plan::syntax::Spec;

/// The event `name` on one PMU, with further terms that change it.
#[derive(Clone, Copy)]
struct Query<'a> {
    pmu: &'a Pmu,
    spec: &'a Spec,
    name: &'a str,
    changes: &'a [Term],
}

impl Resolver<'_> {
    /// Cycles and instructions, as a plan would open them.
    pub fn steady_pair(&self, pmu: &Pmu) -> Option<[Member; 2]> {
        let member = |name: &str, config| {
            let spec = Spec::named(name);
            match self.by_table(Query { pmu, spec: &spec, name, changes: &[] }).ok()? {
                Answer::Counts(member) => Some(member),
                _ => self.generic(pmu, &spec, HARDWARE_TYPE, config).ok(),
            }
        };
        Some([member("cycles", generic::CYCLES)?, member("instructions", generic::INSTRUCTIONS)?])
    }

    /// Finds the event that one of `terms` names, and applies the other terms to it, as in
    /// `cpu/uops_issued.any,cmask=1/`.
    pub(super) fn by_name(&self, pmu: &Pmu, spec: &Spec, terms: &[Term]) -> anyhow::Result<Answer> {
        for (index, word) in terms.iter().enumerate().filter(|(_, term)| term.value.is_none()) {
            let changes = [&terms[..index], &terms[index + 1..]].concat();
            for source in [Self::by_table, Self::by_perf_name, Self::by_alias] {
                match source(self, Query { pmu, spec, name: &word.name, changes: &changes })? {
                    Answer::Unknown => {}
                    answer => return Ok(answer),
                }
            }
        }
        Ok(Answer::Unknown)
    }

    fn by_table(&self, Query { pmu, spec, name, changes }: Query) -> anyhow::Result<Answer> {
        let event = self.table(Some(pmu)).event(name).filter(|event| match &event.pmu {
            Some(family) => family == pmu.family(),
            None => pmu.kind == PmuKind::Core,
        });
        let Some(event) = event else { return Ok(Answer::Unknown) };
        // A kernel driver that is too old for the table is not the user's mistake.
        if let Err(error) = pmu.encode(&event.terms) {
            return Ok(Answer::Cannot(format!("{error:#}")));
        }
        if let Some(reason) = unimplemented(&self.machine.cpu, pmu, event) {
            return Ok(Answer::Cannot(reason.to_owned()));
        }
        // A fixed counter has no field for a threshold or an edge.
        let fixed = event.fixed.filter(|_| changes.is_empty());
        let constraint = Constraint { general: event.counters, fixed, ..Constraint::ANY };
        by_terms(pmu, spec, &[&event.terms, changes].concat(), constraint)
    }

    /// A generic or a raw event.
    fn by_perf_name(&self, Query { pmu, spec, name, changes }: Query) -> anyhow::Result<Answer> {
        if pmu.kind != PmuKind::Core {
            return Ok(Answer::Unknown);
        }
        if let Some(config) = raw_config(name) {
            let raw = [Term { name: "config".to_owned(), value: Some(config) }];
            return by_terms(pmu, spec, &[&raw, changes].concat(), Constraint::ANY);
        }
        let (Some(Generic::Hardware(kind, config)), []) = (generic::find(name), changes) else {
            return Ok(Answer::Unknown);
        };
        let member = self.generic(pmu, spec, kind, config)?;
        // Only the driver knows which generic events it can map.
        let cpu = self.online_cpus(pmu)?.first().copied().filter(|_| self.machine.live);
        Ok(if cpu.is_none_or(|cpu| probe::supports(member.counter.encoding, cpu)) {
            Answer::Counts(member)
        } else {
            Answer::Cannot("this CPU has no such event".to_owned())
        })
    }

    fn generic(&self, pmu: &Pmu, spec: &Spec, kind: u32, config: u64) -> anyhow::Result<Member> {
        let cpu = &self.machine.cpu;
        let fixed = |number| Constraint { fixed: Some(number), ..Constraint::ANY };
        let constraint = match (kind, config) {
            (HARDWARE_TYPE, generic::INSTRUCTIONS) if cpu.is_intel() => fixed(0),
            (HARDWARE_TYPE, generic::CYCLES) if cpu.is_intel() => fixed(1),
            (HARDWARE_TYPE, generic::REF_CYCLES) if cpu.is_intel() => {
                Constraint { general: 0, ..fixed(2) }
            }
            (HARDWARE_TYPE, generic::CYCLES) if cpu.arm_revision().is_some() => fixed(0),
            _ => Constraint::ANY,
        };
        Ok(if self.machine.core_pmus().count() > 1 {
            // `PERF_PMU_TYPE_SHIFT`: the upper half says which kind of core is meant.
            member(spec, kind, [u64::from(pmu.perf_type()?) << 32 | config, 0, 0], constraint)
        } else {
            member(spec, kind, [config, 0, 0], constraint)
        })
    }

    fn by_alias(&self, Query { pmu, spec, name, changes }: Query) -> anyhow::Result<Answer> {
        let Some(alias) = pmu.alias(name)? else { return Ok(Answer::Unknown) };
        if alias.snapshot {
            return Ok(Answer::Cannot("it is a level, not a count".to_owned()));
        }
        // Intel's topdown-* events have event code 0, and a umask from 0x80 up.
        let has = |name: &str, values: std::ops::RangeInclusive<u64>| {
            let mut terms = alias.terms.iter().filter(|term| term.name == name);
            terms.any(|term| term.value.is_some_and(|value| values.contains(&value)))
        };
        let intel_core = self.machine.cpu.is_intel() && pmu.kind == PmuKind::Core;
        if intel_core && has("event", 0..=0) && has("umask", 0x80..=0x8f) {
            let reason = "each read of it stops the PMU; without -e, Top-Down is counted otherwise";
            return Ok(Answer::Cannot(reason.to_owned()));
        }
        let terms = [&alias.terms, changes].concat();
        let mut answer = by_terms(pmu, spec, &terms, Constraint::unknown_on(pmu))?;
        if let Answer::Counts(member) = &mut answer {
            member.counter.series.scale = alias.scale;
        }
        Ok(answer)
    }
}

impl Constraint {
    /// The constraint of an event that no table describes.
    pub(super) fn unknown_on(pmu: &Pmu) -> Self {
        if pmu.kind == PmuKind::Uncore { Self::UNKNOWN } else { Self::ANY }
    }
}

pub(super) fn by_terms(
    pmu: &Pmu,
    spec: &Spec,
    terms: &[Term],
    constraint: Constraint,
) -> anyhow::Result<Answer> {
    if !spec.modifiers.is_empty() && (pmu.kind == PmuKind::Uncore || pmu.name == "msr") {
        let problem = format!("{} cannot tell user from kernel mode", pmu.family());
        return Err(spec.error(format!("{problem}; drop the modifier")).into());
    }
    let config = pmu.encode(terms).map_err(|error| spec.error(format!("{error:#}")))?;
    Ok(Answer::Counts(member(spec, pmu.perf_type()?, config, constraint)))
}

pub(super) fn member(
    spec: &Spec,
    pmu_type: u32,
    config: [u64; 3],
    constraint: Constraint,
) -> Member {
    let encoding = Encoding {
        pmu_type,
        config,
        exclude_user: spec.modifiers == "k",
        exclude_kernel: spec.modifiers == "u",
    };
    Member { counter: Counter { series: spec.series(), encoding }, constraint }
}

/// Parses a raw event: `r1a8` or `r0x1a8`.
pub(super) fn raw_config(name: &str) -> Option<u64> {
    let digits = name.strip_prefix('r')?;
    u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()
}

/// Whether the event is AMD's count of floating-point operations, in any spelling. It can grow by
/// more than 15 in a cycle, so the kernel gives it two counters (`amd_is_pair_event_code`).
pub fn is_paired(cpu: &CpuId, pmu: &Pmu, encoding: Encoding) -> bool {
    const EVENT_SELECT: u64 = 0xf_0000_00ff;
    let family = cpu.id.strip_prefix("AuthenticAMD-").and_then(|id| id.split('-').next());
    family.and_then(|family| family.parse().ok()).is_some_and(|family: u32| family >= 0x17)
        && pmu.kind == PmuKind::Core
        && pmu.perf_type().is_ok_and(|kind| kind == encoding.pmu_type)
        && encoding.config[0] & EVENT_SELECT == 3
}

/// Why an Arm PMU cannot count a table's event, if it cannot. The event would open, and read 0.
///
/// The kernel lists the common events that the PMU implements (`armv8pmu_event_attr_is_visible`).
/// It never lists other events, and QEMU claims stall events that stay 0. Both of those kinds are
/// trusted only if the PMU counts `inst_spec`, as every Neoverse does and no emulator.
fn unimplemented(cpu: &CpuId, pmu: &Pmu, event: &Event) -> Option<&'static str> {
    cpu.arm_revision().filter(|_| pmu.kind == PmuKind::Core)?;
    let code = event.terms.iter().find(|term| term.name == "event")?.value?;
    let listed = pmu.alias_names();
    let has = |name: &str| listed.iter().any(|alias| alias.eq_ignore_ascii_case(name));
    let is_listed = event.aliases.iter().chain([&event.name]).any(|name| has(name));
    let counts = match code {
        0x23 | 0x24 | 0x3c => is_listed && has("inst_spec"),
        0..0x40 | 0x4000..0x4040 => is_listed,
        _ => has("inst_spec"),
    };
    (!counts && !listed.is_empty()).then_some("this machine's PMU does not implement it")
}
