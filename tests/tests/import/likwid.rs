//! likwid-perfctr's regions, metrics and forms.

use crate::{Imported, assert_near, metric, report};

const ZEN: &str = "\
CPU name:\tAMD EPYC 7313 16-Core Processor
CPU type:\tAMD K19 (Zen3) architecture
Region solve/inner, Group 1: MEM_DP
| Region Info | HWThread 0 | HWThread 1 |
| RDTSC Runtime [s] | 0.012345 | 0.012000 |
| call count | 3 | 3 |
| Event | Counter | HWThread 0 | HWThread 1 |
| RETIRED_INSTRUCTIONS | PMC0 | 6000000 | 1000000 |
| CPU_CLOCKS_UNHALTED | PMC1 | 3000000 | 2000000 |
| Event | Counter | Sum | Min | Max | Avg |
| RETIRED_INSTRUCTIONS STAT | PMC0 | 7000000 | 1000000 | 6000000 | 3500000 |
| Metric | HWThread 0 | HWThread 1 |
| Runtime (RDTSC) [s] | 0.0123 | 0.0120 |
| CPI | 0.5000 | 2 |
| DP [MFLOP/s] | 1200.5000 | 300 |
| AVX DP [MFLOP/s] | 1000 | 200 |
| Memory bandwidth [MBytes/s] | 8000 | 0 |
| Metric | Sum | Min | Max | Avg |
| DP [MFLOP/s] STAT | 1500.5000 | 300 | 1200.5000 | 750.2500 |
";

#[test]
fn a_region_has_its_time_ipc_and_rates_in_tables_and_in_csv() {
    let row = |line: &str| line.trim_matches(['|', ' ']).replace(" | ", ",") + ",,\n";
    let csv: String = ZEN.lines().map(row).collect();
    let csv = (csv.replace('\t', ",")).replace(
        "Region solve/inner, Group 1: MEM_DP",
        "TABLE,Region solve/inner,Group 1 Raw,MEM_DP,2",
    );
    let quoted =
        csv.lines().map(|row| ["\"", &row.replace(',', "\",\""), "\"\n"].concat()).collect();
    for text in [ZEN.to_owned(), csv.replace(',', ";").replace('.', ","), quoted, csv] {
        let imported = Imported::text(&text, "");
        assert_eq!(imported.column::<String>("SELECT model FROM runs"), ["amdzen3"], "{text}");
        assert!(!imported.ended.stderr.contains("own output"), "{}", imported.ended.stderr);
        let report = report(&imported);
        assert_eq!(report["jobs"][0]["name"], "solve/inner");
        assert_eq!(report["seconds"], 0.012_345);
        assert_near(metric(&report, "ipc"), 1.4, &text);
        assert_near(metric(&report, "flops_per_second"), 1500.5e6, &text);
        let node = &report["node"]["metrics"];
        assert_near(node["memory_total_bytes_per_second"].as_f64(), 8e9, &text);
        let reason = report["quality"]["estimated"]["flops_per_second"].as_str().unwrap();
        assert!(reason.contains("likwid derived"));
    }
}

#[test]
fn each_region_is_a_job_and_a_run_without_one_is_the_commands() {
    let whole = ZEN.replace("Region solve/inner, ", "");
    let imported = Imported::text(format!("{ZEN}{}{whole}", ZEN.replace("solve/inner", "io")), "");
    assert_eq!(
        imported.column::<String>("SELECT name FROM jobs"),
        ["solve/inner", "io", "command"]
    );
}

#[test]
fn the_tma_counters_are_shares_weighted_by_each_threads_cycles() {
    let text = "CPU type:\tIntel SapphireRapids processor\nGroup 1: TMA\n\
        | Event | Counter | HWThread 0 | HWThread 1 |\n\
        | CPU_CLK_UNHALTED_CORE | FIXC1 | 3000000 | 1000000 |\n\
        | RETIRING | TMA0 | 0.2000 | 0.6000 |\n| BAD_SPECULATION | TMA1 | 0.1000 | 0.1000 |\n\
        | FRONTEND_BOUND | TMA2 | 0.1000 | 0.1000 |\n| BACKEND_BOUND | TMA3 | 0.6000 | 0.2000 |\n\
        | MEM_BOUND | TMA7 | 0.4000 | 0 |\n";
    let report = report(&Imported::text(text, ""));
    for (name, share) in
        [("retiring", 0.3), ("backend_bound", 0.5), ("memory_bound", 0.3), ("core_bound", 0.2)]
    {
        assert_near(metric(&report, name), share, name);
    }
}

#[test]
fn a_rate_of_events_that_were_not_counted_is_not_zero() {
    let text = "| Event | Counter | Core 0 |\n| CAS_CMD_RD | UMC0C0 | - |\n\
                | Metric | Core 0 |\n| Runtime (RDTSC) [s] | 1 |\n| Memory read bandwidth [MBytes/s] | 0 |\n";
    let report = report(&Imported::text(text, ""));
    assert!(report["node"]["metrics"]["memory_read_bytes_per_second"].is_null());
}

#[test]
fn a_timeline_gives_its_intervals() {
    let text = "# HWThreads: 0|1\n\
        # GID|MetricsCount|CpuCount|Total runtime [s]|CPI|DP [MFLOP/s]|Memory read bandwidth [MBytes/s]\n\
        1 3 2 1.0 0.5 0.5 100 300 50 0\nstep 1 done\n1 3 2 4.0 0.5 0.5 500 300 90 0\n";
    let report = report(&Imported::text(text, ""));
    assert_eq!(report["seconds"], 4.0);
    assert_near(metric(&report, "ipc"), 2.0, text);
    assert_near(metric(&report, "flops_per_second"), 700e6, text);
    assert_near(report["node"]["metrics"]["memory_read_bytes_per_second"].as_f64(), 80e6, text);
}
