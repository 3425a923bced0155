use super::*;
use crate::catalog::{LEVEL_1, Scope};
use crate::model::constants::{HARDWARE_PMUS, REHEARSAL};
use crate::model::{Group, Series, SeriesKind};

pub fn host(model: &str) -> Host {
    Host { model: Some(model.to_owned()), ..Host::default() }
}

/// A name may end in modifiers, and one that starts with `&` is a reference series.
pub fn total(pmu: &str, percent_counted: u128, counts: &[(&str, i128)]) -> Total {
    let series = counts.iter().map(|(name, _)| {
        let (event, modifiers) = name.split_once(':').unwrap_or((name, ""));
        let kind = if name.starts_with('&') { SeriesKind::Reference } else { SeriesKind::Counter };
        Series { modifiers: modifiers.into(), kind, ..Series::counter(event.replace('&', "")) }
    });
    Total {
        group: Arc::new(Group { pmu: pmu.to_owned(), number: 0, series: series.collect() }),
        span_ns: 100,
        counted_ns: percent_counted,
        values: counts.iter().map(|(_, value)| *value).collect(),
    }
}

fn job(model: &str, totals: &[Total]) -> Metrics {
    derive(&Catalog::with_hybrid(), &host(model), Scope::Job.holds(), totals, 1.0)
}

fn absent(reason: &'static str) -> Value {
    Value::Absent(reason.into())
}

#[test]
fn without_a_pmu_only_the_metrics_that_need_one_blame_it() {
    let host = Host { constants: [(HARDWARE_PMUS.to_owned(), 0.0)].into(), ..Host::default() };
    for (scope, hardware, other) in [
        (Scope::Job, "ipc", "the tasks' I/O was not recorded"),
        (Scope::Node, "memory_read_bytes_per_second", "no disk was seen"),
    ] {
        let metrics = derive(&Catalog::builtin(), &host, scope.holds(), &[], 1.0);
        assert!(metrics.values().all(|value| value.number().is_none()));
        assert_eq!(metrics[hardware], absent("this machine has no hardware counters"));
        assert_eq!(metrics["disk_read_bytes_per_second"], absent(other));
    }
}

#[test]
fn an_absent_metric_says_what_it_lacks() {
    assert_eq!(job("amdzen4", &[])["retiring"], absent("ex_ret_ops was not counted"));
    assert_eq!(job("newer", &[])["retiring"], absent("there is no table for this CPU"));
    let idle = total("cpu", 100, &[("cycles", 0), ("instructions", 0)]);
    assert_eq!(job("amdzen4", &[idle])["ipc"], absent("too little was counted"));
    let waiting = total("cpu", 0, &[("cycles", 0), ("instructions", 0)]);
    assert_eq!(job("amdzen4", &[waiting])["ipc"], absent("its events had no turn on the counters"));
}

#[test]
fn a_ratio_is_taken_within_its_group() {
    let steady = total("cpu", 100, &[("cycles", 1000), ("instructions", 2000)]);
    let turn = total("cpu", 50, &[("ex_ret_ops", 300), ("&cycles", 100), ("&instructions", 1)]);
    let metrics = job("amdzen4", &[turn, steady]);
    assert_eq!(metrics["retiring"], Value::Measured(0.5));
    assert_eq!(metrics["ipc"], Value::Measured(2.0));
}

#[test]
fn a_ratio_across_groups_is_scaled_and_marked() {
    let totals = [total("cpu", 50, &[("cycles", 100)]), total("cpu", 25, &[("instructions", 100)])];
    assert!(matches!(job("newer", &totals)["ipc"], Value::Estimated(2.0, _)));
}

#[test]
fn a_rate_is_estimated_unless_it_was_counted_throughout() {
    let rate = |percent| {
        let totals = [total("uncore_imc", percent, &[("UNC_M_CAS_COUNT.RD", 10)])];
        let metrics =
            derive(&Catalog::builtin(), &host("skylakex"), Scope::Node.holds(), &totals, 2.0);
        metrics["memory_read_bytes_per_second"].clone()
    };
    assert_eq!(rate(100), Value::Measured(320.0));
    assert!(matches!(rate(25), Value::Estimated(1280.0, _)));
}

#[test]
fn an_impossible_share_is_withheld() {
    let retiring = |ops| {
        job("amdzen4", &[total("cpu", 100, &[("cycles", 100), ("ex_ret_ops", ops)])])["retiring"]
            .clone()
    };
    assert_eq!(retiring(606), Value::Measured(1.0));
    assert_eq!(retiring(636), absent("the counts gave an impossible share"));
}

/// Zen 4's level 1 in two groups, whose front and back end have these slots of 600.
fn zen_4(frontend: i128, backend: i128) -> Metrics {
    let ops = [("cycles", 100), ("ex_ret_ops", 240), ("de_src_op_disp.all", 270)];
    let stalls = [
        ("cycles", 100),
        ("de_no_dispatch_per_slot.no_ops_from_frontend", frontend),
        ("de_no_dispatch_per_slot.backend_stalls", backend),
        ("de_no_dispatch_per_slot.smt_contention", 150),
    ];
    job("amdzen4", &[total("cpu", 50, &ops), total("cpu", 50, &stalls)])
}

#[test]
fn shares_of_level_1_that_do_not_add_up_are_all_estimates() {
    assert_eq!(zen_4(60, 120)["smt_contention"], Value::Measured(0.25));
    // 108 % and 93 %.
    for metrics in [zen_4(60, 168), zen_4(60, 78)] {
        assert!(LEVEL_1.iter().all(|name| matches!(metrics[*name], Value::Estimated(..))));
    }
}

#[test]
fn an_impossible_zero_makes_the_cores_other_zeros_absent() {
    let with_branches = |branches| {
        let counts = [
            ("cycles", 1_000_000),
            ("instructions", 2_000_000),
            ("ex_ret_brn", branches),
            ("fp_ret_sse_avx_ops.all", 0),
            ("ls_any_fills_from_sys.all", 4000),
        ];
        job("amdzen4", &[total("cpu", 100, &counts)])
    };
    assert_eq!(with_branches(7)["flops_per_second"], Value::Measured(0.0));
    let filtered = with_branches(0);
    assert!(matches!(&filtered["flops_per_second"], Value::Absent(why) if why.contains("pass on")));
    assert_eq!(filtered["ipc"], Value::Measured(2.0));
    assert_eq!(filtered["l1_misses_per_kilo_instruction"], Value::Measured(2.0));
}

#[test]
fn nothing_from_a_rehearsal_passes_for_measured() {
    let host = Host { constants: [(REHEARSAL.to_owned(), 1.0)].into(), ..host("amdzen4") };
    let totals = [total("cpu", 100, &[("cycles", 1), ("instructions", 1), ("ex_ret_ops", 9)])];
    let metrics = derive(&Catalog::builtin(), &host, Scope::Job.holds(), &totals, 1.0);
    for name in ["ipc", "retiring"] {
        assert!(matches!(metrics[name], Value::Estimated(1.0, _)), "{name}");
    }
}

#[test]
fn modifiers_serve_only_when_they_agree() {
    let ipc = |names: [&str; 2]| {
        job("newer", &[total("cpu", 100, &[(names[0], 10), (names[1], 30)])])["ipc"].number()
    };
    assert_eq!(ipc(["cpu-cycles:u", "cpu/instructions/:u"]), Some(3.0));
    assert_eq!(ipc(["cycles", "instructions:u"]), None);
    let apart = [("cycles:u", 10), ("cycles:k", 30), ("instructions", 80)];
    assert_eq!(job("newer", &[total("cpu", 100, &apart)])["ipc"], Value::Measured(2.0));
}

#[test]
fn kinds_of_core_are_derived_apart_and_weighted_by_time() {
    let big = total("cpu_core", 100, &[("slots", 600), ("uops_retired.slots", 300)]);
    let small = total("cpu_atom", 300, &[("cycles", 100), ("topdown_retiring.all", 125)]);
    let mut totals = [big, Total { span_ns: 300, ..small }];
    assert_eq!(job("hybrid", &totals)["retiring"], Value::Measured(0.25 * 0.5 + 0.75 * 0.25));
    totals[1].counted_ns = 0;
    assert!(matches!(job("hybrid", &totals)["retiring"], Value::Estimated(0.5, _)));
    totals[1].span_ns = 0;
    assert_eq!(job("hybrid", &totals)["retiring"], Value::Measured(0.5));
}

#[test]
fn a_rate_is_summed_over_the_kinds_of_core() {
    let totals =
        [("cpu_core", 30), ("cpu_atom", 10)].map(|(pmu, n)| total(pmu, 100, &[("cycles", n)]));
    assert_eq!(job("hybrid", &totals)["cycles_per_second"].number(), Some(40.0));
}

#[test]
fn a_peak_is_an_estimate_if_either_bound_is_far_from_it() {
    for (least, most, is_estimate) in
        [(95e6, 105e6, false), (50e6, 100e6, true), (100e6, 150e6, true)]
    {
        let values = [("min_bytes", least), ("max_bytes", most), ("bytes", 100e6)];
        let named = |(end, bytes)| (format!("memory_peak_{end}").into(), Value::Measured(bytes));
        let metrics = mark_uncertain_peak(values.into_iter().map(named).collect());
        assert_eq!(matches!(metrics["memory_peak_bytes"], Value::Estimated(..)), is_estimate);
    }
}
