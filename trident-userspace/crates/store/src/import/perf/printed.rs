//! Maps the labels of the metrics that perf and likwid print to our metrics.

use super::spreadsheet;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MetricKind {
    /// A share of Top-Down's slots.
    Share,
    /// Any other mean over the cycles.
    Ratio,
    /// A rate that adds up over CPUs.
    JobRate,
    NodeRate,
}

pub struct KnownMetric {
    pub name: &'static str,
    pub kind: MetricKind,
    /// The resolution with which the metric is stored, in our unit.
    pub step: f64,
    /// The tools' other names for the metric, as [`identify`] normalizes them.
    spellings: &'static [&'static str],
}

const fn share(name: &'static str, spellings: &'static [&'static str]) -> KnownMetric {
    KnownMetric { name, kind: MetricKind::Share, step: 1e-9, spellings }
}

const fn node(name: &'static str, step: f64, spellings: &'static [&'static str]) -> KnownMetric {
    KnownMetric { name, kind: MetricKind::NodeRate, step, spellings }
}

pub const IPC: &str = "ipc";
pub const FLOPS: &str = "flops_per_second";
pub const MEMORY_READ: &str = "memory_read_bytes_per_second";
pub const MEMORY_TOTAL: &str = "memory_total_bytes_per_second";

#[rustfmt::skip]
static KNOWN: [KnownMetric; 22] = [
    share("retiring", &[]),
    share("bad_speculation", &["speculation"]),
    share("frontend_bound", &["front_end"]),
    share("backend_bound", &["back_end"]),
    share("smt_contention", &[]),
    share("fetch_latency", &[
        "frontend_bound_latency", "frontend_bound_by_latency", "frontend_latency", "ifetch_latency",
        "l2_fetch_latency",
    ]),
    share("fetch_bandwidth", &[
        "frontend_bound_bandwidth", "frontend_bound_by_bandwidth", "frontend_bandwidth",
        "ifetch_bandwidth",
    ]),
    share("branch_mispredicts", &[
        "branch_mispredict", "bad_speculation_mispredicts", "bad_speculation_from_mispredicts",
        "br_mispredict", "l2_mispredicts",
    ]),
    share("machine_clears", &[
        "bad_speculation_pipeline_restarts", "bad_speculation_from_pipeline_restarts",
    ]),
    share("light_operations", &["retiring_fastpath", "retiring_from_fastpath"]),
    share("heavy_operations", &[
        "retiring_microcode", "retiring_from_microcode", "heavy_ops", "l2_heavy_ops",
    ]),
    share("memory_bound", &[
        "backend_bound_memory", "backend_bound_by_memory", "mem_bound", "l2_memory_bound",
    ]),
    share("core_bound", &["backend_bound_cpu", "backend_bound_by_cpu"]),
    KnownMetric { name: IPC, kind: MetricKind::Ratio, step: 1e-9, spellings: &[
        "insn_per_cycle", "insns_per_cycle", "instructions_insn_per_cycle", "info_thread_ipc", "cpi",
    ] },
    KnownMetric { name: "branch_miss_ratio", kind: MetricKind::Ratio, step: 1e-9, spellings: &[
        "branch-misses_of_all_branches", "branch_misprediction_ratio",
    ] },
    KnownMetric { name: "frequency_hertz", kind: MetricKind::Ratio, step: 1.0, spellings: &["clock"] },
    KnownMetric { name: FLOPS, kind: MetricKind::JobRate, step: 1.0, spellings: &[
        "", "dp", "sp", "hp", "fp_rate", "dp_(fp+sve512)", "sp_(fp+sve512)", "hp_(fp+sve512)",
    ] },
    node(MEMORY_READ, 1.0, &["memory_bandwidth_read", "memory_read_bandwidth", "memory_load_bandwidth"]),
    node("memory_write_bytes_per_second", 1.0, &[
        "memory_bandwidth_write", "memory_write_bandwidth", "memory_evict_bandwidth",
        "memory_writeback_bandwidth",
    ]),
    node(MEMORY_TOTAL, 1.0, &["memory_bandwidth_total", "memory_bandwidth"]),
    node("package_watts", 1e-6, &["power", "power_pkg"]),
    node("dram_watts", 1e-6, &["power_dram"]),
];

/// A unit, its size in our unit, and the suffix of the names of the metrics that it can measure.
const UNITS: [(&str, f64, &str); 9] = [
    ("mflop/s", 1e6, FLOPS),
    ("mflops/s", 1e6, FLOPS),
    ("mbytes/s", 1e6, "bytes_per_second"),
    ("mbyte/s", 1e6, "bytes_per_second"),
    ("mb/s", 1e6, "bytes_per_second"),
    ("gb/s", 1e9, "bytes_per_second"),
    ("bytes/s", 1.0, "bytes_per_second"),
    ("mhz", 1e6, "hertz"),
    ("w", 1.0, "watts"),
];

/// What a tool's label for a number means.
#[derive(Clone, Copy)]
pub struct Label {
    pub metric: &'static KnownMetric,
    /// A share without a per cent sign, which may still be a percentage.
    pub is_bare: bool,
    pub is_of_kernel: bool,
    /// The PMU, on a hybrid CPU.
    pub core_kind: &'static str,
    factor: f64,
    is_inverse: bool,
}

/// Parses a label such as `%  tma_retiring`, `bad speculation:k` or `DP [MFLOP/s]`.
pub fn identify(label: &str) -> Option<Label> {
    let label = label.get(..label.len().min(80))?.to_ascii_lowercase();
    let (label, modifiers) = label.rsplit_once(':').unwrap_or((&label, ""));
    let (mut words, mut unit, mut is_percent) = (Vec::new(), None, label.contains(" of all "));
    for word in label.split_whitespace().map(|word| word.trim_matches(['[', ']'])) {
        if word.starts_with('%') || word == "percent" {
            is_percent = true;
        } else if let Some(known) = UNITS.iter().find(|(name, ..)| *name == word) {
            unit = Some(known);
        } else if !(is_percent && words.is_empty() && ["of", "slots"].contains(&word)) {
            words.push(word);
        }
    }
    let name = words.join("_");
    let name = name.trim_start_matches("tma_");
    let metric =
        KNOWN.iter().find(|known| known.name == name || known.spellings.contains(&name))?;
    let has_unit = UNITS.iter().any(|(.., end)| metric.name.ends_with(end));
    let factor = match unit {
        Some((_, size, end)) if metric.name.ends_with(end) => *size,
        None if !has_unit && is_percent => 0.01,
        None if !has_unit => 1.0,
        _ => return None,
    };
    (modifiers.len() <= 3).then_some(Label {
        metric,
        is_bare: metric.kind == MetricKind::Share && !is_percent,
        is_of_kernel: modifiers.contains('k') && !modifiers.contains('u'),
        core_kind: "",
        factor,
        is_inverse: name == "cpi",
    })
}

impl Label {
    /// Converts a number under this label to our unit. `None` for `nan` and the like.
    pub fn read(&mut self, number: &str) -> Option<f64> {
        if number.ends_with('%') && self.is_bare {
            (self.is_bare, self.factor) = (false, 0.01);
        }
        let number = spreadsheet::real(number.trim_end_matches('%'))? * self.factor;
        Some(if self.is_inverse { number.recip() } else { number })
            .filter(|value| value.is_finite())
    }
}

/// The kind of core that an event's name or a heading starts with. Empty if there is none.
pub fn core_kind(text: &str) -> &'static str {
    let core_kinds = ["cpu_core", "cpu_atom", "cpu_lowpower"];
    core_kinds.into_iter().find(|kind| text.starts_with(kind)).unwrap_or("")
}
