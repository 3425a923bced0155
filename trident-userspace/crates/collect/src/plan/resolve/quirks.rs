//! What one vendor's core PMUs demand of an event, beyond its encoding.

use trident_core::catalog::Event;

use crate::host::{
    cpu_id::CpuId,
    perf::Encoding,
    pmu::{Pmu, PmuKind},
};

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
pub fn unimplemented(cpu: &CpuId, pmu: &Pmu, event: &Event) -> Option<&'static str> {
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
