//! What an event's printed name tells.

use super::{likwid, line, scan::PORT_EVENTS};
use crate::model::{Place, Series};

pub const DURATION: &str = "duration_time";

const SOFTWARE: [&str; 16] = [
    "task-clock",
    "cpu-clock",
    "page-faults",
    "faults",
    "minor-faults",
    "major-faults",
    "context-switches",
    "cs",
    "cpu-migrations",
    "migrations",
    "alignment-faults",
    "emulation-faults",
    "cgroup-switches",
    "dummy",
    "user_time",
    "system_time",
];

/// The starts of the names that perf prints without their PMU.
const UNCORE: [(&str, &str); 14] = [
    ("unc_m_", "uncore_imc"),
    ("unc_iio_", "uncore_iio"),
    ("unc_cha_", "uncore_cha"),
    ("unc_", "uncore"),
    ("llc_misses.", "uncore"),
    ("cas_count_", "uncore_imc"),
    ("umc_", "amd_umc"),
    ("l3_lookup_state", "amd_l3"),
    ("l3_xi_", "amd_l3"),
    ("local_socket_", "amd_df"),
    ("remote_socket_", "amd_df"),
    ("local_processor_", "amd_df"),
    ("remote_processor_", "amd_df"),
    ("dram_channel_", "amd_df"),
];

const NODE_PMUS: [&str; 11] = [
    "uncore", "power", "amd_", "cstate_", "arm_cmn", "arm_dsu", "arm_dmc", "hisi_", "nvidia_",
    "ali_drw", "tool",
];

pub fn series(printed: &str, unit: &str) -> Series {
    let is_modifiers = |text: &str| text.chars().all(|c| "ukhIGHpPSDWebR".contains(c));
    let (event, modifiers) = match (printed.rsplit_once(':'), printed.rfind('/')) {
        (Some((event, modifiers)), _) if is_modifiers(modifiers) => (event, modifiers),
        (_, Some(at)) if is_modifiers(&printed[at + 1..]) => printed.split_at(at + 1),
        _ => (printed, ""),
    };
    let (scale, unit) = match (unit, line::places(unit)) {
        ("msec" | "ns" | "", _) => (1.0, ""),
        ("Joules", _) => (1e-6, "joules"),
        (_, 6) => (1e-6, unit),
        _ => (1e-2, unit),
    };
    Series {
        modifiers: modifiers.to_owned(),
        scale,
        unit: unit.to_owned(),
        ..Series::counter(event)
    }
}

/// Without its instance number.
pub fn pmu(series: &Series, part: &str) -> String {
    let name = series.event.to_ascii_lowercase();
    let named = name.split_once('/').map(|(pmu, _)| pmu);
    let named = named.or_else(|| name.strip_suffix(']')?.rsplit_once('[').map(|(_, pmu)| pmu));
    let pmu = match named {
        Some(pmu) => {
            pmu.rsplit_once('_').filter(|(_, n)| line::is_digits(n)).map_or(pmu, |(kind, _)| kind)
        }
        None if series.unit == "joules" => "power",
        None if part.starts_with(likwid::BOX) => "uncore",
        None if name == DURATION => "tool",
        None if PORT_EVENTS.contains(&&*name) => "uncore_iio",
        None if SOFTWARE.contains(&&*name) => "software",
        None if name.contains(':') => "tracepoint",
        None => {
            UNCORE.iter().find(|(start, _)| name.starts_with(start)).map_or("cpu", |(_, pmu)| pmu)
        }
    };
    pmu.to_owned()
}

pub fn is_node(pmu: &str) -> bool {
    NODE_PMUS.iter().any(|start| pmu.starts_with(start))
}

pub fn place(event: &str, part: &str) -> Place {
    if PORT_EVENTS.contains(&event) {
        return Place::Device { kind: "pcie".to_owned(), name: part.to_owned() };
    }
    let socket = part.strip_prefix('S').and_then(|rest| rest.split('-').next()?.parse().ok());
    socket.filter(|_| event != DURATION).map_or(Place::Node, Place::Socket)
}

/// The table whose formulas hold for every CPU that has these events, given in lower case. AMD's
/// and Arm's core events name none, as cores of different widths share them.
pub fn model(names: &[String]) -> Option<&'static str> {
    let has = |text: &str| names.iter().any(|name| name.contains(text));
    if has("uops_retired.retire_slots") {
        Some("skylakex")
    } else if has("topdown-retiring") || has("mem_read.all_parts") || has("mem_write.all_parts") {
        Some("sapphirerapids")
    } else if has("unc_m_cas_count.") || has("/cas_count_") || has("unc_iio_data_req_of_cpu.") {
        Some("skylakex")
    } else {
        (has("umc_cas_cmd.") && !has("de_no_dispatch_per_slot") && !has("ex_ret_ops"))
            .then_some("amdzen4")
    }
}

/// perf asks for these only with SMT on.
pub fn shows_smt(name: &str) -> bool {
    ["one_thread_active", "thread_any", "recovery_cycles_any"].iter().any(|end| name.contains(end))
}
