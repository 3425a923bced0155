//! What can be learned from an event's printed name.

use trident_core::model::{Place, Series};

use super::numbers;

pub const DURATION: &str = "duration_time";

/// The columns of `perf iostat`, which prints no raw counts but their bytes, in MiB.
pub const PORT_EVENTS: [&str; 4] =
    ["inbound_read", "inbound_write", "outbound_read", "outbound_write"];

/// The prefix of a row's `location` if likwid counted it in an uncore unit, which it calls a box.
pub const BOX: &str = "box ";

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

/// For names that perf prints without their PMU: a prefix of the name, and the PMU.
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

/// The name without its modifiers.
fn stem(printed: &str) -> &str {
    printed.split(':').next().unwrap_or(printed)
}

pub fn is_software(printed: &str) -> bool {
    SOFTWARE.iter().any(|name| name.eq_ignore_ascii_case(stem(printed)))
}

pub fn is_clock(printed: &str) -> bool {
    printed.starts_with("task-clock") || printed.starts_with("cpu-clock")
}

/// Whether perf has this event on every CPU.
pub fn is_generic(printed: &str) -> bool {
    let hardware = [
        "cycles",
        "cpu-cycles",
        "instructions",
        "branches",
        "branch-misses",
        "cache-references",
        "cache-misses",
    ];
    is_software(printed) || is_clock(printed) || hardware.contains(&stem(printed))
}

/// Whether a word looks like the name of an event.
pub fn is_name(word: &str) -> bool {
    let is_raw = word.strip_prefix('r').is_some_and(|code| u64::from_str_radix(code, 16).is_ok());
    word.trim_end_matches(['.', ':']).contains(['.', '_', '-', '/', ':'])
        || is_generic(word)
        || is_raw
        || word == "slots"
}

/// How many times this event counts in one core cycle, if that is fixed.
pub fn counts_per_cycle(name: &str) -> Option<i64> {
    /// This is needed only for Intel's performance cores from Alder Lake to Meteor Lake.
    const SLOTS_PER_CYCLE: i64 = 6;
    match &*name.to_ascii_lowercase() {
        "cycles"
        | "cpu-cycles"
        | "cpu_cycles"
        | "ls_not_halted_cyc"
        | "cpu_clk_unhalted.thread"
        | "cpu_clk_unhalted.core"
        | "cpu_clk_unhalted_core"
        | "cpu_clocks_unhalted"
        | "actual_cpu_clock" => Some(1),
        "slots" | "topdown.slots" => Some(SLOTS_PER_CYCLE),
        _ => None,
    }
}

pub fn series(printed: &str, unit: &str) -> Series {
    let is_modifiers = |text: &str| text.chars().all(|c| "ukhIGHpPSDWebR".contains(c));
    let (event, modifiers) = match (printed.rsplit_once(':'), printed.rfind('/')) {
        (Some((event, modifiers)), _) if is_modifiers(modifiers) => (event, modifiers),
        (_, Some(at)) if is_modifiers(&printed[at + 1..]) => printed.split_at(at + 1),
        _ => (printed, ""),
    };
    let (scale, unit) = match (unit, numbers::places(unit)) {
        ("msec" | "ns" | "", _) => (1.0, ""),
        ("Joules", _) => (1e-6, "joules"),
        (_, 6) => (1e-6, unit),
        _ => (1e-2, unit),
    };
    let (modifiers, unit) = (modifiers.to_owned(), unit.to_owned());
    Series { modifiers, scale, unit, ..Series::counter(event) }
}

/// The event's PMU, without its instance number.
pub fn pmu(series: &Series, location: &str) -> String {
    let name = series.event.to_ascii_lowercase();
    let named = name.split_once('/').map(|(pmu, _)| pmu);
    let named = named.or_else(|| name.strip_suffix(']')?.rsplit_once('[').map(|(_, pmu)| pmu));
    let pmu = match named {
        Some(pmu) => pmu
            .rsplit_once('_')
            .filter(|(_, n)| numbers::is_digits(n))
            .map_or(pmu, |(kind, _)| kind),
        None if series.unit == "joules" => "power",
        None if location.starts_with(BOX) => "uncore",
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

pub fn place(event: &str, location: &str) -> Place {
    if PORT_EVENTS.contains(&event) {
        return Place::Device { kind: "pcie".to_owned(), name: location.to_owned() };
    }
    let socket = location.strip_prefix('S').and_then(|rest| rest.split('-').next()?.parse().ok());
    socket.filter(|_| event != DURATION).map_or(Place::Node, Place::Socket)
}

/// Each rule has a CPU table, texts that must all occur in the event names (`|` separates
/// alternatives), and texts that must not occur. The first rule that matches decides.
const MODEL_RULES: [(&str, &[&str], &str); 14] = [
    // Later E-cores are wider. perf counts their bad speculation, but derives it on these.
    (
        "alderlake",
        &["cpu_atom/topdown_retiring.all/", "cpu_atom/topdown_fe_bound.all/"],
        "topdown_bad_speculation.all",
    ),
    ("haswellx", &["uops_executed_port.|cycles_no_execute"], ""),
    ("broadwellx", &["uops_executed.cycles_ge_1_uop_exec", "resource_stalls.sb"], "exe_activity."),
    ("skylakex", &["uops_retired.retire_slots|uops_retired_retire_slots|uops_dispatched_port"], ""),
    ("sapphirerapids", &["port_2_3_10|port_5_11|topdown-mem-bound|topdown-fetch-lat"], ""),
    ("icelakex", &["uops_dispatched.port_2_3|uops_dispatched.port_5"], ""),
    (
        "icelakex",
        &[
            "topdown-retiring",
            "clears_count|recovery_cycles,cmask|stalls_mem_any|cycles_0_uops_deliv",
        ],
        "topdown-heavy-ops|topdown-br-mispredict",
    ),
    ("graniterapids", &["cas_count_sch|_sch0/"], "topdown_retiring."),
    ("sierraforest", &["topdown_retiring.all_p", "cas_count_sch"], ""),
    ("sapphirerapids", &["topdown-retiring|uops_dispatched.port_|topdown.slots_p"], ""),
    ("sapphirerapids", &["mem_read.all_parts|mem_write.all_parts"], ""),
    ("skylakex", &["unc_m_cas_count.|cas_count_|unc_iio_data_req_of_cpu."], ""),
    // Zen 5 is wider, and renamed this event.
    ("amdzen4", &["de_no_dispatch_per_slot", "resyncs_or_nc_redirects"], ""),
    ("amdzen4", &["umc_cas_cmd."], "de_no_dispatch_per_slot|ex_ret_ops"),
];

/// The CPU table whose formulas hold for every CPU that has these events. `names` are in lower
/// case. Most core events of AMD and Arm identify no table, as cores of different widths share
/// them.
pub fn model(names: &[String]) -> Option<&'static str> {
    let has = |texts: &str| {
        texts.split_terminator('|').any(|text| names.iter().any(|name| name.contains(text)))
    };
    let fits = |(_, all, excluded): &(&str, &[&str], &str)| {
        all.iter().all(|text| has(text)) && !has(excluded)
    };
    MODEL_RULES.into_iter().find(fits).map(|(model, ..)| model)
}

/// perf counts these events only when SMT is on.
pub fn shows_smt(name: &str) -> bool {
    ["one_thread_active", "thread_any", "recovery_cycles_any"].iter().any(|end| name.contains(end))
}
