//! Shares lie in 0 to 1 by every CPU's table, whatever was counted.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;

use crate::analysis::metrics::derive;
use crate::catalog::{Catalog, Table};
use crate::model::{Group, Host, Series, Total};

/// What the manual calls a share, whether or not a table remembers to mark it.
const SHARES: &str = "frontend_bound bad_speculation retiring backend_bound smt_contention \
    fetch_latency fetch_bandwidth branch_mispredicts machine_clears light_operations \
    heavy_operations memory_bound core_bound dram_page_hit dram_page_empty dram_page_miss \
    disk_utilization";

/// Most of the events that the table's formulas name, in a few groups that took turns.
fn totals(table: &Table, pmu: &str, random: &mut Rng) -> Vec<Total> {
    let ids = table.metrics.iter().flat_map(|metric| metric.formula.preferred_events());
    let events = table.events.iter().map(|event| event.name.as_str());
    let names: BTreeSet<_> = events.chain(ids.map(|id| table.name(id))).collect();
    let mut names = Vec::from_iter(names);
    random.shuffle(&mut names);
    names.truncate(names.len() - random.usize(..=names.len() / 8));
    let (size, wildness) = (random.usize(1..=names.len()), random.u32(..4));
    let total = |(names, number): (&[&str], u32)| {
        let span_ns = random.u128(..1 << 40);
        let counted_ns = if random.bool() { span_ns } else { random.u128(..=span_ns) };
        let value = |_| match random.u32(..16) {
            kind if kind >= wildness => random.i128(1..1 << 40) >> random.u32(..8),
            0 => 0,
            1 => random.i64(..).into(),
            _ => random.i128(..),
        };
        let series = names.iter().map(|name| Series::counter(*name)).collect();
        let group = Arc::new(Group { pmu: pmu.to_owned(), number, series });
        Total { group, span_ns, counted_ns, values: names.iter().map(value).collect() }
    };
    names.chunks(size).zip(0..).map(total).collect()
}

#[test]
fn shares_lie_in_0_to_1_and_no_metric_is_infinite() {
    let (catalog, mut random) = (Catalog::builtin(), Rng::with_seed(1));
    let mut seen = BTreeSet::new();
    for model in catalog.models() {
        let table = catalog.table(Some(model));
        for case in 0..24 {
            let pmus = if case % 4 == 0 { &["cpu_core", "cpu_atom"][..] } else { &["cpu"] };
            let of_pmu =
                |pmu: &&str| totals(catalog.core_table(Some(model), pmu), pmu, &mut random);
            let totals: Vec<_> = pmus.iter().flat_map(of_pmu).collect();
            let (smt, cpus, sockets) = (random.bool(), random.u32(..512), random.u32(..4));
            let host =
                Host { model: Some(model.to_owned()), smt, cpus, sockets, ..Host::default() };
            let seconds = random.choice([0.0, 1e-9, 1.0, 1e3, 1e9]).unwrap();
            for (name, value) in derive(&catalog, &host, |_| true, &totals, seconds) {
                let Some(number) = value.number() else { continue };
                let name = name.rsplit('/').next().unwrap();
                let is_share = SHARES.split(' ').any(|share| share == name)
                    || table.metric(name).is_some_and(|metric| metric.share);
                let is_right =
                    if is_share { (0.0..=1.0).contains(&number) } else { number.is_finite() };
                assert!(is_right, "{model}, case {case}: {name} is {number}");
                seen.insert(name.to_owned());
            }
        }
    }
    for share in SHARES.split(' ') {
        assert!(seen.contains(share), "{share} never had a value");
    }
}
