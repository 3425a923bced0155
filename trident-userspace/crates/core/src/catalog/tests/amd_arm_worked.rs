//! The metrics for which AMD and Arm publish no formula.

use super::amd_arm_formulas::ours;
use crate::catalog::Catalog;
use crate::formula::{EventId, Formula};

/// Each model, the counts, and the metrics that they give, with `~` before an estimate. A name that
/// ends in `*` stands for all events with that prefix.
const WORKED: [(&str, &str, &str); 8] = [
    (
        "amdzen2",
        "cycles=1000 ex_ret_cops=1500 uops_dispatched=2100 de_dis_uop_queue_empty_di0=200 \
         de_dis_dispatch_token_stalls*=150 instructions=2000 l2_cache_accesses_from_dc_misses=90 \
         ls_refills_from_sys.ls_mabresp_lcl_dram=30 ls_refills_from_sys.ls_mabresp_rmt_dram=10",
        "retiring=~0.25 bad_speculation=~0.1 frontend_bound=~0.2 backend_bound=~0.45 \
         dispatch_stall_share=~0.3 l1_misses_per_kilo_instruction=45 remote_memory_share=~0.25 \
         last_level_misses_per_kilo_instruction=~20 last_level_misses_per_second=~20",
    ),
    (
        // For two seconds, a quarter of what 16 channels of 25.6 GB/s can carry.
        "amdzen3",
        "dram_channel*=4e8 l1_data_cache_fills_from_memory=50 ls_any_fills_from_sys.mem_io_remote=5 \
         cycles=1000 de_dis_dispatch_token_stalls*=600",
        "memory_utilization=~0.25 remote_memory_share=0.1 dispatch_stall_share=~1",
    ),
    (
        "amdzen4",
        "umc_cas_cmd.rd=700 umc_cas_cmd.wr=300 umc_act_cmd.all=400 umc_pchg_cmd.all=100 \
         ls_any_fills_from_sys.dram_io_all=50 ls_any_fills_from_sys.dram_io_far=20 \
         fp_ops_retired_by_width.all=80 fp_ops_retired_by_width.pack_any=60",
        "dram_page_hit=~0.6 dram_page_empty=~0.3 dram_page_miss=~0.1 remote_memory_share=0.4 \
         vector_share=~0.75",
    ),
    (
        // Pages closed while idle outnumber those opened.
        "amdzen5",
        "umc_cas_cmd.rd=700 umc_cas_cmd.wr=300 umc_act_cmd.all=400 umc_pchg_cmd.all=500",
        "dram_page_hit=~0.6 dram_page_empty=~0 dram_page_miss=~0.4",
    ),
    (
        "amdzen5",
        "local_or_remote_socket_upstream_read*=1 local_or_remote_socket_upstream_write*=2",
        "pcie_read_bytes_per_second=256 pcie_write_bytes_per_second=512",
    ),
    (
        "neoverse-n1",
        "cycles=1000 STALL_FRONTEND=100 STALL_BACKEND=400 instructions=800 INST_SPEC=1000 \
         REMOTE_ACCESS=10 LL_CACHE_MISS_RD=40",
        "retiring=~0.4 bad_speculation=~0.1 frontend_bound=~0.1 remote_memory_share=~0.25",
    ),
    (
        "neoverse-v1",
        "FP_SCALE_OPS_SPEC=100 FP_FIXED_OPS_SPEC=50 ASE_SPEC=10 SVE_INST_SPEC=20 VFP_SPEC=70",
        "flops_per_second=~125 vector_share=~0.3",
    ),
    (
        "neoverse-v2",
        "cycles=1000 STALL_SLOT_BACKEND=4000 STALL_BACKEND=400 STALL_BACKEND_MEM=300",
        "memory_bound=~0.375 core_bound=~0.125",
    ),
];

#[test]
fn metrics_without_a_vendors_formula_give_the_worked_results_and_mark_estimates() {
    let catalog = Catalog::builtin();
    let pairs = |text: &'static str| text.split(' ').map(|pair| pair.split_once('=').unwrap());
    for (model, counts, results) in WORKED {
        let table = catalog.table(Some(model));
        let count = |id| {
            let names = |name: &str| match name.strip_suffix('*') {
                Some(start) => table.name(id).starts_with(start),
                None => table.id(name) == Some(id),
            };
            pairs(counts).find(|(name, _)| names(name)).map(|(_, count)| count.parse().unwrap())
        };
        for (metric, text) in pairs(results) {
            let (value, estimated) = ours(table, metric, 0.0, &count);
            let expected: f64 = text.trim_start_matches('~').parse().unwrap();
            assert!((value - expected).abs() < 1e-9, "{model}: {metric} is {value}");
            assert_eq!(estimated, text.starts_with('~'), "{model}: {metric}");
        }
    }
}

#[test]
fn every_metric_is_collected_or_has_a_reason_specific_to_its_cpu() {
    let catalog = Catalog::builtin();
    let mut models = catalog.examples();
    models.retain(|(_, id)| !id.contains("Intel"));
    assert!(models.len() >= 10, "{models:?}");
    for (model, _) in models {
        let table = catalog.table(Some(model));
        let collected = table.collect.iter().filter_map(|name| table.metric(name));
        let counted: Vec<_> =
            collected.flat_map(|metric| metric.formula.preferred_events()).collect();
        let lacks = |id: &EventId| id.0 < table.events.len() && !counted.contains(id);
        for metric in &table.metrics {
            let needed = metric.formula.preferred_events();
            assert!(!needed.iter().any(lacks), "{model}: {}", metric.name);
            if let Formula::NotMeasured(reason) = &metric.formula {
                assert!(!reason.contains("no table"), "{model}: {}", metric.name);
            }
        }
    }
}
