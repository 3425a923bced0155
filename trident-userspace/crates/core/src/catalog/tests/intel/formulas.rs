//! Our formulas and Intel's, on the same made-up counts.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use super::expression::evaluate;
use super::{MODELS, published};
use crate::catalog::{Catalog, Metric, Table};
use crate::formula::{EventId, Inputs, Missing};
use crate::model::Host;

const SECONDS: f64 = 2.0;
const CYCLES: f64 = 1e9;
const RENAMED_8_FLOPS: &str = "FP_ARITH_INST_RETIRED.256B_SINGLE_512B_DOUBLE";

/// Each of our metrics in terms of Intel's; the first expression that the model has is used. A
/// Top-Down node with the same name as ours needs no row. `Resource_Bound` is not `memory_bound`.
const COUNTERPARTS: [(&str, &[&str]); 19] = [
    ("ipc", &["Info_Thread_IPC", "Info_Core_IPC"]),
    ("fetch_latency", &["Fetch_Latency / 100", "IFetch_Latency / 100"]),
    ("fetch_bandwidth", &["Fetch_Bandwidth / 100", "IFetch_Bandwidth / 100"]),
    ("arithmetic_port_utilization", &["ALU_Op_Utilization / 100"]),
    (
        "memory_port_utilization",
        &[
            "(Port_2 + Port_3 + Port_4 + Port_7) / 400",
            "(load_ports * Load_Op_Utilization + 4 * Store_Op_Utilization) / (load_ports + 4) / 100",
        ],
    ),
    ("port_2_3", &["Load_Op_Utilization / 100"]),
    ("port_2_3_10", &["Load_Op_Utilization / 100"]),
    ("port_5_11", &["(5 * ALU_Op_Utilization - Port_0 - Port_1 - Port_6) / 200"]),
    ("branch_miss_ratio", &["Info_Br_Mispredict_Bound_Branch_Mispredict_Ratio"]),
    (
        "branch_misses_per_kilo_instruction",
        &["1000 / Info_Bad_Spec_IpMispredict", "1000 / Info_Br_Inst_Mix_IpMispredict"],
    ),
    ("l1_misses_per_kilo_instruction", &["Info_Memory_L1MPKI"]),
    ("l2_misses_per_kilo_instruction", &["Info_Memory_L2MPKI"]),
    ("last_level_misses_per_kilo_instruction", &["Info_Memory_L3MPKI"]),
    ("flops_per_second", &["Info_System_GFLOPs * 1e9"]),
    ("memory_read_bytes_per_second", &["memory_bandwidth_read * 1e6"]),
    ("memory_write_bytes_per_second", &["memory_bandwidth_write * 1e6"]),
    ("pcie_read_bytes_per_second", &["io_bandwidth_read * 1e6"]),
    ("pcie_write_bytes_per_second", &["io_bandwidth_write * 1e6"]),
    (
        "memory_remote_share",
        &["(llc_miss_remote_memory_bandwidth_read + llc_miss_remote_memory_bandwidth_write) / \
           (llc_miss_remote_memory_bandwidth_read + llc_miss_remote_memory_bandwidth_write + \
            llc_miss_local_memory_bandwidth_read + llc_miss_local_memory_bandwidth_write)"],
    ),
];

/// Metrics for which Intel publishes no formula, with the models concerned: empty for all, and
/// `!model` for all but one.
const UNPUBLISHED: [(&str, &str); 7] = [
    (
        "frequency_hertz cycles_per_second last_level_misses_per_second remote_memory_share \
         vector_share memory_utilization dram_page_hit dram_page_empty dram_page_miss port_4_9 \
         port_7_8",
        "",
    ),
    ("memory_remote_share", "haswellx broadwellx"),
    ("branch_miss_ratio", "!sierraforest"),
    ("memory_bound heavy_operations light_operations", "sierraforest"),
    ("l1_misses_per_kilo_instruction l2_misses_per_kilo_instruction", "sierraforest"),
    ("last_level_misses_per_kilo_instruction", "sierraforest"),
    (
        "memory_read_bytes_per_second memory_write_bytes_per_second",
        "skylake icelake tigerlake alderlake",
    ),
];

/// The expression that replaces an event which Intel's formulas use but the table does not collect.
fn substitute(event: &str, table: &Table, smt: bool) -> Option<String> {
    let iio = |way| format!("UNC_IIO_DATA_REQ_OF_CPU.MEM_{way}.ALL_PARTS / 16");
    let text = match event {
        // General counters for the topdown-* events, which share out all the slots.
        "TOPDOWN.SLOTS:perf_metrics" | "TOPDOWN.SLOTS" => "TOPDOWN.SLOTS_P",
        "PERF_METRICS.FRONTEND_BOUND" => "IDQ_UOPS_NOT_DELIVERED.CORE",
        "PERF_METRICS.BACKEND_BOUND" => "TOPDOWN.BACKEND_BOUND_SLOTS",
        "PERF_METRICS.RETIRING" => "UOPS_RETIRED.SLOTS",
        "PERF_METRICS.BAD_SPECULATION" => {
            "TOPDOWN.SLOTS_P - IDQ_UOPS_NOT_DELIVERED.CORE - TOPDOWN.BACKEND_BOUND_SLOTS - UOPS_RETIRED.SLOTS"
        }
        "PERF_METRICS.FETCH_LATENCY" => "6 * IDQ_BUBBLES.CYCLES_0_UOPS_DELIV.CORE",
        "PERF_METRICS.BRANCH_MISPREDICTS" => "TOPDOWN.BR_MISPREDICT_SLOTS",
        "PERF_METRICS.HEAVY_OPERATIONS" => "UOPS_RETIRED.HEAVY",
        "PERF_METRICS.MEMORY_BOUND" => "TOPDOWN.MEMORY_BOUND_SLOTS",
        // Any-thread events cannot be charged to a task, so each thread has its own share.
        "CPU_CLK_UNHALTED.THREAD_ANY" => {
            "cycles * (1 + CPU_CLK_UNHALTED.ONE_THREAD_ACTIVE / CPU_CLK_UNHALTED.REF_XCLK)"
        }
        "INT_MISC.RECOVERY_CYCLES_ANY" => "2 * INT_MISC.RECOVERY_CYCLES",
        "CPU_CLK_UNHALTED.DISTRIBUTED" if !smt => "cycles",
        // Stores and prefetches go to memory as well as loads.
        "MEM_LOAD_RETIRED.L3_MISS" | "MEM_LOAD_UOPS_RETIRED.L3_MISS" => "LONGEST_LAT_CACHE.MISS",
        // Half precision would take six more counters.
        _ if event.ends_with("_HALF") => "0",
        // PCIe is counted at each stack, in 4 bytes, where Intel counts lines at the cache.
        _ if event.starts_with("UNC_CHA_TOR_INSERTS.IO_") => {
            return Some(match &event["UNC_CHA_TOR_INSERTS.IO_".len()..] {
                "PCIRDCUR" | "HIT_PCIRDCUR" => iio("READ"),
                "ITOM" | "HIT_ITOM" => iio("WRITE"),
                _ => "0".to_owned(),
            });
        }
        // The same events under other names.
        "UNC_C_TOR_INSERTS.OPCODE:opc=0x19e" => "UNC_C_TOR_INSERTS.IO_PCIRDCUR",
        "UNC_C_TOR_INSERTS.OPCODE:opc=0x1c8:tid=0x3e" => "UNC_C_TOR_INSERTS.IO_ITOM",
        "UNC_C_TOR_INSERTS.OPCODE:opc=0x180:tid=0x3e" => "UNC_C_TOR_INSERTS.IO_RFO",
        "FP_ARITH_INST_RETIRED.8_FLOPS" if table.event(RENAMED_8_FLOPS).is_some() => {
            RENAMED_8_FLOPS
        }
        _ if table.event(event).is_some() => return None,
        _ => {
            let ours = event.replace(":c", "_CMASK").replace("PAYLOAD_BYTES_IN", "DATA_REQ_OF_CPU");
            assert_ne!(ours, event, "the table lacks it");
            return Some(ours);
        }
    };
    Some(text.to_owned())
}

struct Trial<'a> {
    table: &'a Table,
    intel: &'a [Value],
    seed: u32,
    smt: bool,
}

impl Trial<'_> {
    /// A plausible count: a part is smaller than its whole, and IPC lies on both sides of Intel's 1.8.
    fn count(&self, event: &str) -> f64 {
        if let Some(ours) = substitute(event, self.table, self.smt) {
            return evaluate(&ours, &|event| self.collected(event));
        }
        self.collected(event)
    }

    fn collected(&self, event: &str) -> f64 {
        let name = &*self.table.event(event).unwrap_or_else(|| panic!("no {event}")).name;
        let part = |n| self.table.event(&name.replace("ALL_PARTS", &format!("PART{n}")));
        if name.ends_with("ALL_PARTS") && part(0).is_some() {
            return (0..8).filter_map(part).map(|part| self.collected(&part.name)).sum();
        }
        let (least, most) = match name {
            "cycles" => (1.0, 1.0),
            "CPU_CLK_UNHALTED.DISTRIBUTED" if !self.smt => (1.0, 1.0),
            "CPU_CLK_UNHALTED.DISTRIBUTED" | "CPU_CLK_UNHALTED.REF_XCLK" => (0.5, 1.0),
            "instructions" => (1.6, 2.0),
            "UOPS_RETIRED.RETIRE_SLOTS" | "UOPS_RETIRED.SLOTS" | "UOPS_RETIRED.MACRO_FUSED" => {
                (1.0, 1.1)
            }
            "UOPS_ISSUED.ANY" => (1.1, 1.2),
            "TOPDOWN.SLOTS_P" => (4.0, 6.0),
            "IDQ_UOPS_NOT_DELIVERED.CORE" | "IDQ_BUBBLES.CORE" => (0.6, 0.62),
            _ if name.contains("BACKEND_BOUND") || name.ends_with("ALL") => (0.6, 1.0),
            _ if name.contains("STALLS_TOTAL") || name.contains("NO_EXECUTE") => (0.4, 0.6),
            _ if name.contains("RECOVERY") => (0.001, 0.02),
            _ => (0.01, 0.12),
        };
        let mut hasher = DefaultHasher::new();
        (self.seed, name).hash(&mut hasher);
        CYCLES * (least + (most - least) * (hasher.finish() % 1000) as f64 / 1000.0)
    }

    /// The metric's value from only the events that the collector can count.
    fn ours<'a>(&self, metric: &'a Metric) -> Result<f64, Missing<'a>> {
        let host = Host { smt: self.smt, ..Host::default() };
        let constant = |name: &str| self.table.constant(name, &host).or(Some(SECONDS));
        let event = |id: EventId| Some(self.collected(&self.table.events.get(id.0)?.name));
        Ok(metric.formula.evaluate(Inputs { constant: &constant, event: &event })?.value)
    }

    /// The value by Intel's formula, or NaN if Intel has no such metric.
    fn intels(&self, name: &str) -> f64 {
        if name == "load_ports" {
            return if self.table.metric("port_2_3_10").is_some() { 3.0 } else { 2.0 };
        }
        let is_named =
            |metric: &&Value| metric["MetricName"].as_str().unwrap().eq_ignore_ascii_case(name);
        let Some(metric) = self.intel.iter().find(is_named) else { return f64::NAN };
        evaluate(metric["Formula"].as_str().unwrap(), &|alias| {
            let mut all =
                ["Events", "Constants"].iter().flat_map(|key| metric[key].as_array().unwrap());
            match all
                .find(|one| one["Alias"] == alias)
                .map_or(alias, |one| one["Name"].as_str().unwrap())
            {
                "HYPERTHREADING_ON" => f64::from(self.smt),
                "DURATIONTIMEINSECONDS" => SECONDS,
                "DURATIONTIMEINMILLISECONDS" => 1000.0 * SECONDS,
                event => self.count(event),
            }
        })
    }

    fn expected(&self, metric: &str) -> Option<f64> {
        let namesake = format!("{metric} / 100");
        let listed = COUNTERPARTS.iter().find(|(ours, _)| *ours == metric);
        let formulas = listed.map_or(vec![&*namesake], |(_, formulas)| formulas.to_vec());
        let mut values =
            formulas.iter().map(|formula| evaluate(formula, &|name| self.intels(name)));
        values.find(|value| !value.is_nan())
    }
}

fn is_unpublished(model: &str, metric: &str) -> bool {
    let has = |list: &str, word| list.split_whitespace().any(|listed| listed == word);
    UNPUBLISHED.iter().any(|(metrics, models)| {
        let applies = models.strip_prefix('!').map_or(has(models, model), |other| other != model);
        has(metrics, metric) && (models.is_empty() || applies)
    })
}

#[test]
fn every_formula_is_intels_or_is_listed_as_having_none() {
    let catalog = Catalog::builtin();
    let mut wrong = BTreeSet::new();
    // Intel publishes no metrics for Gracemont; recordings check its Top-Down.
    for (model, ..) in MODELS.into_iter().filter(|(model, ..)| *model != "alderlaken") {
        let Some(intel) = published(model, "Metrics") else { return };
        let table = catalog.table(Some(model));
        let mut compared = BTreeSet::new();
        for (seed, metric) in (0..24).flat_map(|seed| table.metrics.iter().map(move |m| (seed, m)))
        {
            let trial = Trial { table, intel: &intel, seed, smt: seed % 2 == 1 };
            let name = &*metric.name;
            let (ours, theirs) = (trial.ours(metric), trial.expected(name));
            let agrees = match (ours, theirs) {
                (Err(Missing::NotMeasured(_)), _) | (Err(_), None) => true,
                (Err(_), Some(_)) => false,
                (Ok(_), None) => is_unpublished(model, name),
                // No share is negative: we cut it off where Intel's older formulas do not.
                (Ok(ours), Some(theirs)) => {
                    compared.extend((theirs > 0.0).then_some(name));
                    (ours.max(0.0) - theirs.max(0.0)).abs() <= 1e-9 * theirs.abs().max(1.0)
                }
            };
            if !agrees {
                wrong.insert(format!("{model} {name}, seed {seed}: {ours:?}, Intel's {theirs:?}"));
            }
        }
        let level_2 = ["fetch_bandwidth", "machine_clears", "core_bound"];
        assert!(level_2.iter().all(|name| compared.contains(name)), "{model}: {compared:?}");
        println!("{model}: {} formulas are Intel's", compared.len());
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
