//! The default plan of every table, against the counters that the hardware has.

use std::fmt::Write;

use trident_core::catalog::{Event, Scope, Table};
use trident_core::formula::{EventId, Inputs};

use super::*;
use crate::host::pmu::PmuKind;

/// General counters with SMT and without, from the vendors' manuals. For a hybrid, its big cores'.
const MODELS: [(&str, &str, [u32; 2]); 29] = [
    ("haswellx", "GenuineIntel-6-3F-2", [4, 8]),
    ("broadwellx", "GenuineIntel-6-4F-1", [4, 8]),
    ("skylake", "GenuineIntel-6-5E-3", [4, 8]),
    ("skylakex", SKYLAKE, [4, 8]),
    ("cascadelakex", "GenuineIntel-6-55-7", [4, 8]),
    ("icelake", "GenuineIntel-6-7E-5", [8, 8]),
    ("tigerlake", "GenuineIntel-6-8C-1", [8, 8]),
    ("icelakex", "GenuineIntel-6-6A-6", [8, 8]),
    ("alderlake", "GenuineIntel-6-9A-3", [8, 8]),
    ("rocketlake", "GenuineIntel-6-A7-1", [8, 8]),
    ("meteorlake", "GenuineIntel-6-AA-4", [8, 8]),
    ("lunarlake", "GenuineIntel-6-BD-1", [10, 10]),
    ("arrowlake", "GenuineIntel-6-C5-2", [10, 10]),
    ("sapphirerapids", SAPPHIRE_RAPIDS, [8, 8]),
    ("emeraldrapids", "GenuineIntel-6-CF-2", [8, 8]),
    ("graniterapids", "GenuineIntel-6-AD-1", [8, 8]),
    ("sierraforest", "GenuineIntel-6-AF-3", [8, 8]),
    ("clearwaterforest", "GenuineIntel-6-DD-1", [8, 8]),
    ("amdzen2", "AuthenticAMD-23-31-0", [6, 6]),
    ("amdzen3", MILAN, [6, 6]),
    ("amdzen4", ZEN4, [6, 6]),
    ("amdzen5", "AuthenticAMD-26-2-1", [6, 6]),
    ("amdzen6", "AuthenticAMD-26-50-0", [6, 6]),
    ("neoverse-n1", NEOVERSE_N1, [6, 6]),
    ("neoverse-n2", NEOVERSE_N2, [6, 6]),
    ("neoverse-v1", "0x411fd401", [6, 6]),
    ("neoverse-v2", "0x410fd4f0", [6, 6]),
    ("neoverse-n3", "0x410fd8e0", [6, 6]),
    ("neoverse-v3", "0x410fd841", [6, 6]),
];

/// A machine with every PMU and every term that the model's tables name.
fn fixture(model: &str, cpu_id: &str) -> Fixture {
    let catalog = Catalog::builtin();
    assert_eq!(catalog.identify(&CpuId::new(cpu_id).id), Some(model));
    let cores = catalog.core_pmus(Some(model));
    let uncore = catalog.table(Some(model)).uncore.keys().map(String::as_str);
    let mut files = String::new();
    for (number, pmu) in cores.iter().copied().chain(uncore).enumerate() {
        let cpus = if number < cores.len() { format!("cpus:{number}") } else { "cpumask:0".into() };
        write!(files, "{pmu}/type:{} {pmu}/{cpus} ", 10 + number).unwrap();
        for term in catalog.core_table(Some(model), pmu).events.iter().flat_map(|e| &e.terms) {
            let bits = if term.name == "event" { "config:0-7,32-47" } else { "config1:0-63" };
            write!(files, "{pmu}/format/{}:{bits} ", term.name).unwrap();
        }
    }
    Fixture { catalog, ..Fixture::new(cpu_id, &files) }
}

/// Whether the events fit, by trying every assignment. Fixed counters are the bits from 32 on.
fn can_assign(events: &[&Event], general: u32, taken: u64) -> bool {
    let Some((event, rest)) = events.split_first() else { return true };
    // AMD's count of floating-point operations takes an even counter and the next.
    let width = if event.name.starts_with("fp_ret_sse_avx_ops") { 2 } else { 1 };
    let places = (0..(general + 1).saturating_sub(width)).step_by(width as usize);
    let places = places.filter(|n| event.counters >> n & 1 == 1).map(|n| ((1 << width) - 1) << n);
    let mut places = event.fixed.map(|n| 1_u64 << (32 + n)).into_iter().chain(places);
    // Too many are refused at once, as trying every order of them takes long.
    events.iter().filter(|event| event.fixed.is_none()).count() <= general as usize
        && places.any(|place| place & taken == 0 && can_assign(rest, general, taken | place))
}

fn events<'a>(table: &'a Table, counters: &[Counter]) -> Vec<&'a Event> {
    counters.iter().map(|counter| table.event(&counter.series.event).unwrap()).collect()
}

/// `general` counters are shared with the watchdog, which counts cycles.
fn check_core(fixture: &Fixture, plan: &Plan, core: &CorePlan, general: u32, case: &str) {
    let host = fixture.machine.describe(&fixture.catalog);
    let table = fixture.catalog.core_table(host.model.as_deref(), &core.pmu);
    let steady = events(table, &core.steady);
    let turns = core.rotating.iter().map(|group| [steady.clone(), events(table, group)].concat());
    let turns: Vec<_> = turns.chain([steady.clone()]).collect();
    let watchdog = table.event("cycles").filter(|_| fixture.machine.watchdog);
    for turn in &turns {
        let all: Vec<_> = turn.iter().copied().chain(watchdog).collect();
        assert!(can_assign(&all, general, 0), "{case}: {all:?}");
    }

    let free = general - u32::from(fixture.machine.watchdog);
    let has = |turn: &[&Event], event: &Event| turn.iter().any(|other| other.name == event.name);
    if free >= 4 {
        assert_eq!(names(&core.steady[..2]), ["cycles", "instructions"], "{case}");
        assert_eq!(plan.absent, BTreeMap::new(), "{case}");
    }
    let inputs = Inputs {
        constant: &|name| table.constant(name, &host).or(Some(1.0)),
        event: &|id| (id.0 < table.events.len()).then_some(1.0),
    };
    let metrics = table.collect.iter().filter_map(|name| table.metric(name));
    for metric in metrics.filter(|metric| metric.scope == Scope::Job) {
        let Ok(outcome) = metric.formula.evaluate(inputs) else { continue };
        let mut needed: Vec<_> = outcome.events.iter().map(|id| &table.events[id.0]).collect();
        for event in &needed {
            let counted = turns.iter().any(|turn| has(turn, event));
            assert!(
                counted || !can_assign(&[&steady[..], &[event]].concat(), free, 0),
                "{case}: {} is left out",
                event.name
            );
        }
        needed.retain(|event| !has(&steady, event));
        if outcome.is_ratio && can_assign(&[&steady[..], &needed].concat(), free, 0) {
            let together = turns.iter().any(|turn| needed.iter().all(|event| has(turn, event)));
            assert!(together, "{case}: {} is split", metric.name);
        }
    }
}

#[test]
fn every_plan_fits_and_keeps_ratios_together_whatever_smt_the_watchdog_and_the_budget() {
    for (model, cpu_id, general) in MODELS {
        let mut fixture = fixture(model, cpu_id);
        fixture.machine.pmus.retain(|pmu| pmu.kind == PmuKind::Core);
        for (smt, watchdog) in [(true, true), (true, false), (false, true), (false, false)] {
            (fixture.machine.topology.smt, fixture.machine.watchdog) = (smt, watchdog);
            let budgets = std::iter::successors(Some(fixture.budget()), Budget::smaller);
            // Without the watchdog, the smaller budgets are the same again.
            for (lost, budget) in (0..).zip(budgets).take(if watchdog { usize::MAX } else { 1 }) {
                let plan = fixture.try_plan("", &budget).unwrap();
                assert_eq!(plan.cores.len(), fixture.machine.core_pmus().count());
                for core in &plan.cores {
                    let all = match core.pmu.as_str() {
                        "cpu_atom" if model == "alderlake" => 6,
                        "cpu_atom" | "cpu_lowpower" => 8,
                        _ => general[usize::from(!smt)],
                    };
                    let left = all.saturating_sub(lost).max(1 + u32::from(watchdog));
                    let case =
                        format!("{model} {}, SMT {smt}, watchdog {watchdog}, {left}", core.pmu);
                    check_core(&fixture, &plan, core, left, &case);
                }
            }
        }
    }
}

#[test]
fn no_uncore_pmu_is_given_more_than_fits_and_bandwidth_never_takes_turns_where_it_need_not() {
    for (model, cpu_id, _) in MODELS {
        let fixture = fixture(model, cpu_id);
        let (table, plans) = (fixture.catalog.table(Some(model)), fixture.plan("").uncore);
        assert_eq!(plans.is_empty(), table.uncore.is_empty(), "{model}");
        let events_of = |plan: &UncorePlan| -> Vec<&Event> {
            let counted = plan.group.series.iter().rev().take(plan.encodings.len());
            counted.map(|series| table.event(&series.event).unwrap()).collect()
        };
        for plan in &plans {
            let alike = plans.iter().filter(|other| other.group.pmu == plan.group.pmu);
            let on = alike.filter(|other| other.turn.is_none() || other.turn == plan.turn);
            let events: Vec<_> = on.flat_map(events_of).collect();
            assert!(
                can_assign(&events, table.uncore[&plan.group.pmu].counters, 0),
                "{model}: {events:?}"
            );
        }
        let steady: Vec<_> =
            plans.iter().filter(|plan| plan.turn.is_none()).flat_map(events_of).collect();
        let inputs = Inputs {
            constant: &|_| Some(1.0),
            event: &|id| steady.iter().any(|event| event.name == table.name(id)).then_some(1.0),
        };
        for name in ["memory_read_bytes_per_second", "memory_write_bytes_per_second"] {
            let formula = &table.metric(name).unwrap().formula;
            // The fixture has the table's events, and none of those that only the kernel names.
            let event = |id: EventId| (id.0 < table.events.len()).then_some(1.0);
            let exists = formula.evaluate(Inputs { event: &event, ..inputs }).is_ok();
            assert_eq!(formula.evaluate(inputs).is_ok(), exists, "{model}: {name}");
        }
    }
}
