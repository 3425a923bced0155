//! AMD's and Arm's formulas, against the vendors' own on the same seeded counts.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::amd_arm_events::{amd, arm};
use crate::catalog::{Catalog, LEVEL_1_REQUIRED, Table};
use crate::formula::{self, EventId, Formula, Inputs, Name};
use crate::model::Host;

const SECONDS: f64 = 2.0;

/// The metric's value on two sockets, and whether it is marked as an estimate.
pub(super) fn ours(
    table: &Table,
    metric: &str,
    revision: f64,
    count: &dyn Fn(EventId) -> Option<f64>,
) -> (f64, bool) {
    let host =
        Host { sockets: 2, constants: [("revision".into(), revision)].into(), ..Host::default() };
    let constant =
        |name: &str| table.constant(name, &host).or((name == "seconds").then_some(SECONDS));
    let formula = &table.metric(metric).expect(metric).formula;
    let outcome = formula.evaluate(Inputs { constant: &constant, event: count }).expect(metric);
    (outcome.value, outcome.estimate.is_some())
}

/// Translates perf's `d_ratio(a, b)` and `cpu@event\,term\=1@` into the tables' language.
fn from_perf(text: &str) -> String {
    let text = text.replace("cpu@", "'").replace('@', "'").replace('\\', "");
    // With every bracket doubled, the comma can close the inner one and open it again.
    text.replace("d_ratio", "").replace('(', "((").replace(')', "))").replace(", ", ") / (")
}

/// Compares each of a table's metrics with an expression in the vendor's metrics and events.
struct Comparison<'a> {
    table: &'a Table,
    vendor: &'a dyn Fn(&str) -> Option<String>,
    revision: f64,
    /// A PMU that the machine lacks.
    without: &'a str,
}

impl Comparison<'_> {
    fn count(&self, seed: u32, id: EventId) -> Option<f64> {
        let event = self.table.events.get(id.0)?;
        if let Some(rest) = event.name.strip_prefix("local_or_remote_") {
            let part = |side| self.count(seed, self.table.id(&format!("{side}_{rest}"))?);
            return Some(part("local")? + part("remote")?);
        }
        let mut hasher = DefaultHasher::new();
        (seed, &event.name).hash(&mut hasher);
        (event.pmu.as_deref() != Some(self.without)).then(|| (1000 + hasher.finish() % 9000) as f64)
    }

    fn parse(&self, text: &str) -> Result<Formula, String> {
        formula::parse(text, &mut |(Name::Bare(name) | Name::Quoted(name))| match (
            (self.vendor)(name),
            self.table.id(name),
        ) {
            _ if name == "duration_time" => Ok(Formula::Number(SECONDS)),
            (Some(text), _) => self.parse(&text),
            (None, Some(id)) => Ok(Formula::Event(id)),
            (None, None) => Err(format!("the table lacks {name}")),
        })
    }

    fn check(&self, pairs: &[(&str, &str)]) {
        for ((metric, text), seed) in pairs.iter().flat_map(|pair| (0..8).map(move |n| (pair, n))) {
            let count = |id| self.count(seed, id);
            let formula = self.parse(text).expect(text);
            let theirs = formula.evaluate(Inputs { constant: &|_| None, event: &count });
            let (ours, _) = ours(self.table, metric, self.revision, &count);
            let error = (ours - theirs.expect(text).value).abs();
            assert!(error <= 1e-9 * ours.abs().max(1.0), "{:?}: {metric}", self.table.title);
        }
    }
}

fn check_amd(model: &str, without: &str, pairs: &[(&str, &str)]) {
    let Some(entries) = amd(model) else { return };
    let vendor = |name: &str| entries.get(name)?["MetricExpr"].as_str().map(from_perf);
    let catalog = Catalog::builtin();
    Comparison { table: catalog.table(Some(model)), vendor: &vendor, revision: 0.0, without }
        .check(pairs);
}

#[test]
fn zen_2_and_3_follow_amds_formulas() {
    for model in ["amdzen2", "amdzen3"] {
        let pairs = [
            ("branch_miss_ratio", "branch_misprediction_ratio"),
            ("l2_misses_per_kilo_instruction", "1000 * all_l2_cache_misses / instructions"),
            ("flops_per_second", "fp_ret_sse_avx_ops.all / duration_time"),
            ("memory_total_bytes_per_second", "64 * nps1_die_to_dram / duration_time"),
        ];
        check_amd(model, "", &pairs);
    }
    let pairs = [
        ("bad_speculation", "max(macro_ops_dispatched - ex_ret_ops, 0) / (6 * cycles)"),
        ("l1_misses_per_kilo_instruction", "1000 * l1_data_cache_fills_all / instructions"),
        ("last_level_misses_per_second", "l1_data_cache_fills_from_memory / duration_time"),
    ];
    check_amd("amdzen3", "", &pairs);
}

#[test]
fn zen_4_and_5_follow_amds_formulas() {
    for model in ["amdzen4", "amdzen5"] {
        check_amd(model, "", &LEVEL_1_REQUIRED.map(|name| (name, name)));
        let pairs = [
            ("smt_contention", "smt_contention"),
            ("flops_per_second", "fp_ret_sse_avx_ops.all / duration_time"),
            ("memory_read_bytes_per_second", "1e6 * umc_mem_read_bandwidth"),
            ("memory_write_bytes_per_second", "1e6 * umc_mem_write_bandwidth"),
            ("memory_utilization", "umc_data_bus_utilization"),
        ];
        check_amd(model, "", &pairs);
    }
    let pairs = [
        ("fetch_latency", "frontend_bound_latency"),
        ("fetch_bandwidth", "frontend_bound_bandwidth"),
        ("branch_mispredicts", "bad_speculation_mispredicts"),
        ("machine_clears", "bad_speculation_pipeline_restarts"),
        ("light_operations", "retiring_fastpath"),
        ("heavy_operations", "retiring_microcode"),
        ("memory_bound", "backend_bound_memory"),
        ("core_bound", "backend_bound_cpu"),
        ("branch_miss_ratio", "branch_misprediction_ratio"),
        ("l1_misses_per_kilo_instruction", "1000 * all_l1_data_cache_fills / instructions"),
        ("l2_misses_per_kilo_instruction", "1000 * all_l2_cache_misses / instructions"),
        ("last_level_misses_per_second", "l1_data_cache_fills_from_memory / duration_time"),
    ];
    check_amd("amdzen4", "", &pairs);
    let pairs = [
        ("fetch_latency", "frontend_bound_by_latency"),
        ("fetch_bandwidth", "frontend_bound_by_bandwidth"),
        ("branch_mispredicts", "bad_speculation_from_mispredicts"),
        ("machine_clears", "bad_speculation_from_pipeline_restarts"),
        ("light_operations", "retiring_from_fastpath"),
        ("heavy_operations", "retiring_from_microcode"),
        ("memory_bound", "backend_bound_by_memory"),
        ("core_bound", "backend_bound_by_cpu"),
        ("branch_miss_ratio", "branch_misprediction_rate"),
        ("l1_misses_per_kilo_instruction", "1000 * all_l1_data_cache_fills_pti"),
        ("l2_misses_per_kilo_instruction", "1000 * all_l2_cache_misses_pti"),
        ("last_level_misses_per_kilo_instruction", "1000 * l1_data_cache_fills_from_memory_pti"),
    ];
    check_amd("amdzen5", "", &pairs);
}

#[test]
fn genoas_data_fabric_follows_amds_formulas_and_stands_in_for_the_memory_controllers() {
    for direction in ["read", "write"] {
        let rate = |part: String| {
            let [local, remote] = ["local", "remote"].map(|side| part.replace('#', side));
            format!("64 * ({local} + {remote}) / duration_time")
        };
        let memory = rate(format!("dram_{direction}_data_for_#_processor"));
        let pcie = rate(format!("#_socket_upstream_dma_{direction}_data"));
        let pairs: [(&str, &str); 2] = [
            (&format!("memory_{direction}_bytes_per_second"), &memory),
            (&format!("pcie_{direction}_bytes_per_second"), &pcie),
        ];
        check_amd("amdzen4", "amd_umc", &pairs);
    }
    let share =
        "1 / (1 + dram_read_data_for_local_processor / dram_read_data_for_remote_processor)";
    check_amd("amdzen4", "", &[("memory_remote_share", share)]);
}

#[test]
fn every_neoverse_follows_arms_formulas() {
    let catalog = Catalog::builtin();
    let others = ["n1", "n3", "v1", "v2", "v3"].map(|file| (file, 0.0));
    for (file, revision) in [("n2", 2.0), ("n2-r0p3", 3.0)].into_iter().chain(others) {
        let Some(json) = arm(&format!("neoverse-{file}")) else { return };
        let vendor = |name: &str| json["metrics"][name]["formula"].as_str().map(str::to_owned);
        let table = catalog.table(Some(&format!("neoverse-{}", &file[..2])));
        let comparison = Comparison { table, vendor: &vendor, revision, without: "" };
        comparison.check(&[
            ("ipc", "ipc"),
            ("branch_miss_ratio", "branch_misprediction_ratio"),
            ("branch_misses_per_kilo_instruction", "branch_mpki"),
            ("l1_misses_per_kilo_instruction", "l1d_cache_mpki"),
            ("l2_misses_per_kilo_instruction", "l2_cache_mpki"),
            ("last_level_misses_per_kilo_instruction", "ll_cache_read_mpki"),
        ]);
        if file == "n1" {
            comparison.check(&[
                ("frontend_bound", "frontend_stalled_cycles / 100"),
                ("backend_bound", "backend_stalled_cycles / 100"),
                ("vector_share", "simd_percentage / (simd_percentage + scalar_fp_percentage)"),
            ]);
        } else {
            for name in LEVEL_1_REQUIRED {
                comparison.check(&[(name, &format!("{name} / 100"))]);
            }
        }
        if ["n3", "v3"].contains(&file) {
            let memory = "backend_bound / 100 * min(backend_mem_bound / 100, 1)";
            comparison.check(&[("memory_bound", memory)]);
        }
        if ["n3", "v2", "v3"].contains(&file) {
            comparison.check(&[("flops_per_second", "fp_ops_per_cycle * cycles / duration_time")]);
        }
    }
}
