//! Checks `import` and `report` against values that were worked out from real machines' files.

use std::fs;

use serde_json::Value;
use trident_tests::{figure, require_reference};

use crate::Imported;

/// Words in the description of a file's CPU, and its table.
const MODELS: [(&str, &str); 15] = [
    ("Skylake-SP", "skylakex"),
    ("Skylake", "skylake"),
    ("4-wide Intel", "skylake"),
    ("Comet Lake", "skylake"),
    ("Cascade Lake", "cascadelakex"),
    ("Tiger Lake", "tigerlake"),
    ("Ice Lake", "icelake"),
    ("Sapphire Rapids", "sapphirerapids"),
    ("Xeon", "sapphirerapids"),
    ("Alder Lake", "alderlake"),
    ("Intel hybrid", "alderlake"),
    ("Haswell", "haswellx"),
    ("Zen 5", "amdzen5"),
    ("Zen 4|AMD with UMC", "amdzen4"),
    ("Neoverse N2", "neoverse-n2"),
];

const READ: &str = "memory_read_bytes_per_second";
const WRITE: &str = "memory_write_bytes_per_second";

/// Each entry has another tool's name for a metric, our metrics that add up to it, and its unit.
const SPELLINGS: [(&str, &[&str], f64); 19] = [
    ("branch_mispredict", &["branch_mispredicts"], 1.0),
    ("bad_speculation_mispredicts", &["branch_mispredicts"], 1.0),
    ("bad_speculation_pipeline_restarts", &["machine_clears"], 1.0),
    ("backend_bound_memory", &["memory_bound"], 1.0),
    ("backend_bound_cpu", &["core_bound"], 1.0),
    ("retiring_fastpath", &["light_operations"], 1.0),
    ("retiring_microcode", &["heavy_operations"], 1.0),
    ("frontend_bound_latency", &["fetch_latency"], 1.0),
    ("frontend_bound_bandwidth", &["fetch_bandwidth"], 1.0),
    ("dram_bw_use", &[READ, WRITE], 1e9),
    ("memory_bandwidth_read", &[READ], 1e6),
    ("memory_bandwidth_write", &[WRITE], 1e6),
    ("umc_mem_read_bandwidth", &[READ], 1e6),
    ("umc_mem_write_bandwidth", &[WRITE], 1e6),
    ("DRAM read bandwidth [Bytes/s]", &[READ], 1.0),
    ("DRAM write bandwidth [Bytes/s]", &[WRITE], 1.0),
    ("llc_misses.pcie_write", &["pcie_write_bytes_per_second"], 1.0),
    ("Power PKG [W]", &["package_watts"], 1.0),
    ("Power DRAM [W]", &["dram_watts"], 1.0),
];

/// The prefixes of metrics that we do not have, each with the reason.
const NOT_OURS: [(&str, &str); 4] = [
    ("slots", "the number of slots is a term, not a metric"),
    ("ports_utilized_", "it is of Top-Down's level 4"),
    ("resource_bound", "on E-cores it repeats backend_bound"),
    ("umc_mem_bandwidth", "the file has reads and writes only as one count"),
];

/// A line of `checks.tsv`.
struct Row<'a> {
    file: &'a str,
    /// The metric's name, without perf's `tma_` prefix and without `@` and the number of the
    /// repeat.
    name: &'a str,
    repeat: usize,
    has_prefix: bool,
    printed: &'a str,
    expected: &'a str,
    formula: &'a str,
}

impl<'a> Row<'a> {
    fn all(checks: &'a str) -> Vec<Self> {
        let rows = checks.lines().skip(1).map(|line| line.split('\t').collect::<Vec<_>>());
        let row = |cells: Vec<&'a str>| {
            let (name, repeat) = cells[1].split_once('@').unwrap_or((cells[1], "0"));
            Self {
                file: cells[0],
                name: name.trim_start_matches("tma_"),
                repeat: repeat.parse().unwrap(),
                has_prefix: name.starts_with("tma_"),
                printed: cells[2],
                expected: cells[3],
                formula: cells[5],
            }
        };
        rows.filter(|cells| !cells[1].starts_with('=')).map(row).collect()
    }

    /// The report's value for this row, in the row's unit.
    fn reported(&self, report: &Value) -> Option<f64> {
        let spelling = SPELLINGS.iter().find(|(name, ..)| *name == self.name);
        let same_name = [self.name];
        let (names, unit) =
            spelling.map_or((&same_name[..], 1.0), |(_, names, unit)| (names, *unit));
        let kind = if self.formula.contains("AC") { "cpu_atom" } else { "cpu_core" };
        let (job, node) = (&report["jobs"][0]["metrics"], &report["node"]["metrics"]);
        let value = |name: &&str| {
            job.get(format!("{kind}/{name}")).or(job.get(name)).or(node.get(name))?.as_f64()
        };
        let sum = names.iter().map(value).sum::<Option<f64>>()? / unit;
        Some(if self.formula.starts_with("100*") {
            100.0 * sum
        } else if self.formula.ends_with("/1.0") || self.name == "llc_misses.pcie_write" {
            // The row has the amount, or divides it by a nominal second.
            sum * report["seconds"].as_f64()?
        } else {
            sum
        })
    }

    /// Whether the report gives the tool's own figure for it, and says so.
    fn is_as_printed(&self, report: &Value, value: Option<f64>) -> bool {
        let difference = self.printed.parse::<f64>().ok().zip(value).map(|(a, b)| (a - b).abs());
        report["quality"]["estimated"].to_string().contains("perf derived it")
            && difference.is_some_and(|difference| difference < 1e-5)
    }

    /// Whether `value` equals the expected one, to its last digit.
    fn agrees_with(&self, value: Option<f64>) -> bool {
        let digits = self.expected.split_once('.').unwrap().1.len();
        let last_digit: f64 = format!("1e-{digits}").parse().unwrap();
        value.is_some_and(|value| {
            (value - self.expected.parse::<f64>().unwrap()).abs() <= last_digit
        })
    }
}

/// The report on each interval of a file.
fn reports(text: &str, options: &str) -> Vec<Value> {
    let imported = Imported::text(text, &format!("--start 2026-01-01T00:00:00Z {options}"));
    let mut ends: Vec<String> = imported.column(
        "SELECT strftime('%Y-%m-%dT%H:%M:%fZ', time + 0.01, 'unixepoch')
         FROM (SELECT time FROM job_counters UNION SELECT time FROM node_counters) ORDER BY 1 LIMIT 2",
    );
    ends.insert(0, "2025-01-01T00:00:00Z".to_owned());
    let report = |span: &[String]| {
        imported.folder.json(&format!("report out.trident --since {} --until {}", span[0], span[1]))
    };
    ends.windows(2).map(report).collect()
}

/// With `--cpu`, every row must be reproduced. Without it, a row may be absent or as perf printed
/// it, but never wrong.
fn check(name_the_cpu: bool) {
    let folder = require_reference!();
    let read = |path: &str| fs::read_to_string(folder.join(path)).unwrap();
    let (checks, cases) = (read("checks.tsv"), read("cases.tsv"));
    let rows = Row::all(&checks);
    let (mut reproduced, mut wrong) = (0, Vec::new());
    for rows in rows.chunk_by(|a, b| (a.file, a.has_prefix) == (b.file, b.has_prefix)) {
        let path = format!("recordings/{}", rows[0].file);
        let cpu =
            cases.lines().find_map(|line| line.strip_prefix(&path)?.split('\t').nth(1)).unwrap();
        let model =
            MODELS.iter().find(|(words, _)| words.split('|').any(|word| cpu.contains(word)));
        let options =
            if name_the_cpu { format!("--cpu {}", model.unwrap().1) } else { String::new() };
        // Where perf printed a metric with and without the prefix, the latter ignores the
        // correction events.
        let mut text = read(&path);
        if !rows[0].has_prefix && text.contains("topdown-") {
            let lines = text.split_inclusive('\n').filter(|line| !line.contains("INT_MISC."));
            text = lines.collect();
        }
        let reports = reports(&text, &options);
        for row in rows {
            let report = &reports[row.repeat.min(reports.len() - 1)];
            let timeless = row.name.starts_with("llc_misses") && report["seconds"] == 0.0;
            let other = NOT_OURS.iter().find(|(start, _)| row.name.starts_with(start));
            let why = other.map(|(_, why)| *why).or(timeless.then_some("the file has no length"));
            let value = row.reported(report);
            let metrics = &report["jobs"][0]["metrics"];
            let lacks_its_kind =
                row.formula.contains("AC") && metrics["cpu_atom/retiring"].is_null();
            match why {
                Some(why) if name_the_cpu => figure!("unusable: {} {}: {why}", row.file, row.name),
                Some(_) => {}
                None if row.agrees_with(value) => reproduced += 1,
                None if !name_the_cpu && row.is_as_printed(report, value) => {}
                None if !name_the_cpu && (value.is_none() || lacks_its_kind) => {}
                None => wrong
                    .push(format!("{} {}: {value:?}, not {}", row.file, row.name, row.expected)),
            }
        }
    }
    figure!("{reproduced} of {} rows are reproduced", rows.len());
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert!(reproduced > if name_the_cpu { 140 } else { 100 });
}

#[test]
fn every_usable_row_is_reproduced() {
    check(true);
}

#[test]
fn a_table_that_is_picked_from_the_events_gives_the_same_values() {
    check(false);
}

#[test]
fn cerns_log_gives_its_figures_for_the_core_the_ports_and_memory() {
    let log = "Trident with specs,st=2018-05-01T10:00:00Z,ar=hsw_ep,nc=8,ht=2,ns=1,in=2000\n\
        TIMESTAMP;EPOCH;C0_READ_CNT;C0_WRITE_CNT;C0_PAGE_ACT_CNT;C0_PRE_CNT.PAGE_MISS;INST;CYC;\
        IDQ_UOPS_NOT_DELV_CORE;UOPS_ISSUED;UOPS_RETIRED;INT_MISC_RECOVERY_CYCLES;UOPS_EXEC_P0\n\
        2018-05-01T10:00:02Z;1525168802;750;250;400;100;900;1000;200;900;800;50;300\n";
    let report = &reports(log, "")[0];
    let (job, node) = (&report["jobs"][0]["metrics"], &report["node"]["metrics"]);
    for (metrics, name, expected) in [
        (job, "cycles_per_second", 500.0),
        (job, "ipc", 0.9),
        (job, "frontend_bound", 0.1),
        (job, "bad_speculation", 0.1),
        (job, "retiring", 0.4),
        (job, "backend_bound", 0.4),
        (job, "port_0", 0.3),
        (node, READ, 24000.0),
        (node, "dram_page_hit", 0.6),
        (node, "dram_page_empty", 0.3),
        (node, "dram_page_miss", 0.1),
    ] {
        assert!((metrics[name].as_f64().expect(name) - expected).abs() < 1e-9, "{name}");
    }
}
