//! Tests of the tables' formulas against real machines' counts and the vendors' own formulas.

use std::collections::BTreeMap;

use super::tests::{host, total};
use super::*;
use crate::catalog::Scope;
use crate::formula::{self, Formula, Inputs, Name};
use crate::testing::reference;

const LEVEL_1: [&str; 4] = ["frontend_bound", "bad_speculation", "retiring", "backend_bound"];

/// The rows of `checks.tsv` for one recording: each name's value and last column.
struct Checks(BTreeMap<String, (String, String)>);

impl Checks {
    fn of(recording: &str) -> Option<Self> {
        let text = reference("checks.tsv")?;
        let rows = text.lines().map(|line| line.split('\t').collect::<Vec<_>>());
        let rows = rows.filter(|row| row[0] == recording);
        Some(Self(rows.map(|row| (row[1].into(), (row[3].into(), row[5].into()))).collect()))
    }

    /// Each of `groups` lists the symbols of the counts that perf took together.
    fn totals(&self, pmu: &str, groups: &[&str]) -> Vec<Total> {
        let count = |symbol: &str| {
            let (value, what) = &self.0[&format!("={symbol}")];
            (what.split(' ').nth(2).unwrap(), value.parse().unwrap())
        };
        let counts = |group: &&str| group.split(' ').map(count).collect::<Vec<_>>();
        groups.iter().map(|group| total(pmu, 100, &counts(group))).collect()
    }

    /// Asserts that `value` equals the row, to the last digit that the row has.
    fn assert(&self, row: &str, value: f64) {
        let text = &self.0[row].0;
        let digits = text.split_once('.').unwrap().1.len();
        assert_eq!(&format!("{value:.digits$}"), text, "{row}");
    }
}

fn check_level_1(recording: &str, host: &Host, groups: &[&str], prefix: &str, unit: f64) {
    let Some(checks) = Checks::of(recording) else { return };
    let metrics =
        derive(&Catalog::builtin(), host, Scope::Job.holds(), &checks.totals("cpu", groups), 1.0);

    let row = |name: &&str| checks.0.get(&format!("{prefix}{name}"))?.0.parse::<f64>().ok();
    let adds_up = (LEVEL_1.iter().filter_map(row).sum::<f64>() / unit - 1.0).abs() <= 0.005;
    for (name, value) in LEVEL_1.map(|name| (name, &metrics[name])) {
        checks.assert(&format!("{prefix}{name}"), unit * value.number().expect(name));
        assert_eq!(matches!(value, Value::Estimated(..)), host.smt || !adds_up, "{name}");
    }
}

#[test]
fn level_1_is_that_of_real_machines() {
    let (plain, smt) = (host("skylakex"), Host { smt: true, ..host("skylakex") });
    let groups = ["REC CLK RET ISS", "FE REC2 CLK2 ISS2"];
    check_level_1("skl-l1-per-thread-ratio.txt", &plain, &groups, "", 1.0);
    check_level_1("intel4wide-l1-2020-ratio.txt", &plain, &["FE ISS RET REC CYC"], "", 1.0);
    let groups = ["FE ISS RET RECANY CLK ONE XCLK"];
    check_level_1("cml-l1-smt-per-process.txt", &smt, &groups, "tma_", 100.0);
    let rapids = host("sapphirerapids");
    check_level_1("spr-l2-slots.txt", &rapids, &["R B F K"], "", 100.0);
    // The same core, in a recording that has the correction.
    check_level_1("adl-hybrid-l1.txt", &rapids, &["R B F K SL DROP"], "tma_", 100.0);
    let groups = ["DISP C1 RET", "SMT C2", "FE C3", "BE C4"];
    check_level_1("zen4-l1-mux.txt", &host("amdzen4"), &groups, "", 100.0);
    let groups = ["C1 SS OS OR", "C2 SF", "C3 SB"];
    check_level_1("neoverse-n2-l1.txt", &host("neoverse-n2"), &groups, "", 100.0);
}

#[test]
fn bandwidths_are_those_of_real_machines() {
    let (imc, umc) = ("xeon-imc-bw-perf-bug.jsonl", "amd-umc-rw-interval.txt");
    let iio = "skx-iio-pcie-write.txt";
    for (recording, model, symbols, row, metric, seconds, unit) in [
        (imc, "skylakex", "RD", "memory_bandwidth_read", "memory_read", 1.002_140_37, 1e6),
        (imc, "sapphirerapids", "WR", "memory_bandwidth_write", "memory_write", 1.002_140_37, 1e6),
        (umc, "amdzen4", "RD0", "umc_mem_read_bandwidth@0", "memory_read", 1.0, 1e6),
        (umc, "amdzen4", "WR0", "umc_mem_write_bandwidth@0", "memory_write", 1.0, 1e6),
        (iio, "skylakex", "A B C E", "llc_misses.pcie_write", "pcie_write", 1.0, 1.0),
    ] {
        let Some(checks) = Checks::of(recording) else { return };
        let totals = checks.totals("uncore", &[symbols]);
        let metrics =
            derive(&Catalog::builtin(), &host(model), Scope::Node.holds(), &totals, seconds);
        let value = &metrics[format!("{metric}_bytes_per_second").as_str()];
        checks.assert(row, value.number().unwrap() / unit);
    }
}

#[test]
fn neoverse_n2_follows_arms_formulas_before_and_after_the_erratum_was_fixed() {
    let counts = [
        ("CPU_CYCLES", 1000),
        ("STALL_SLOT", 3500),
        ("STALL_SLOT_FRONTEND", 1700),
        ("STALL_SLOT_BACKEND", 1800),
        ("OP_SPEC", 2000),
        ("OP_RETIRED", 1900),
        ("BR_MIS_PRED", 7),
    ];
    let mut bind = |(Name::Bare(name) | Name::Quoted(name)): Name| {
        Ok(Formula::Number(counts.iter().find(|count| count.0 == name).unwrap().1 as f64))
    };
    for (file, revision) in [("neoverse-n2", 2.0), ("neoverse-n2-r0p3", 3.0)] {
        let Some(text) = reference(&format!("vendor/arm/{file}.json")) else { return };
        let vendor: serde_json::Value = serde_json::from_str(&text).unwrap();
        let host =
            Host { constants: [("revision".into(), revision)].into(), ..host("neoverse-n2") };
        let totals = [total("armv8_pmuv3", 100, &counts)];
        let metrics = derive(&Catalog::builtin(), &host, Scope::Job.holds(), &totals, 1.0);
        for name in LEVEL_1 {
            let theirs = vendor["metrics"][name]["formula"].as_str().unwrap();
            let theirs = formula::parse(theirs, &mut bind).unwrap();
            let percent = theirs.evaluate(Inputs { constant: &|_| None, event: &|_| None });
            let ours = 100.0 * metrics[name].number().unwrap();
            assert!((ours - percent.unwrap().value).abs() < 1e-9, "{file}: {name}");
        }
    }
}

#[test]
fn sapphire_rapids_general_counters_give_the_shares_of_the_topdown_events() {
    let Some(checks) = Checks::of("adl-hybrid-l1.txt") else { return };
    let recorded = checks.totals("cpu", &["SL F K R DROP"]).remove(0).values;
    let events = [
        "TOPDOWN.SLOTS_P",
        "IDQ_BUBBLES.CORE",
        "TOPDOWN.BACKEND_BOUND_SLOTS",
        "UOPS_RETIRED.SLOTS",
        "INT_MISC.UOP_DROPPING",
    ];
    let totals = [total("cpu", 100, &events.into_iter().zip(recorded).collect::<Vec<_>>())];
    let metrics =
        derive(&Catalog::builtin(), &host("sapphirerapids"), Scope::Job.holds(), &totals, 1.0);
    for name in LEVEL_1 {
        let percent: f64 = checks.0[&format!("tma_{name}")].0.parse().unwrap();
        // The topdown events add up to the slots only to 1 part in 255.
        assert!((metrics[name].number().unwrap() - percent / 100.0).abs() < 1.0 / 255.0, "{name}");
    }
}
