//! Metrics that perf printed without their counts.

use trident_tests::succeed;

use crate::forms::table;
use crate::{Imported, assert_near, metric, report};

const LEVEL_1: [&str; 4] = ["retiring", "bad_speculation", "frontend_bound", "backend_bound"];

#[track_caller]
fn assert_shares(text: &str, expected: [f64; 4]) {
    let report = report(&Imported::text(text, ""));
    for (name, share) in LEVEL_1.into_iter().zip(expected) {
        assert_near(metric(&report, name), share, text);
    }
}

#[test]
fn every_form_of_top_down_gives_its_shares() {
    let cycles = "5000000,,cycles,2000000,100.00,,\n";
    let separated = format!(
        "{cycles},2000000,100.00,,,,TopdownL1\n,,,,,60.5,%  tma_backend_bound,bad\n\
         ,,,,,4.5,%  tma_bad_speculation\n,2000000,100.00,,,10.0,%  tma_frontend_bound\n\
         ,,,,,25.0,%  tma_retiring,good\n"
    );
    let json = r#"{"event-runtime" : 2000000, "pcnt-running" : 100.00, "metricgroup" : "TopdownL1"}
        {"metric-value" : "60.500000", "metric-unit" : "%  tma_backend_bound"}
        {"metric-value" : "4.500000", "metric-unit" : "%  tma_bad_speculation"}
        {"metric-value" : 10.000000, "metric-unit" : "%  tma_frontend_bound"}
        {"metric-value" : "25.000000", "metric-unit" : "%  tma_retiring"}"#;
    let default = "   TopdownL1   #  60.5 %  tma_backend_bound\n   #   4.5 %  tma_bad_speculation\n\
                   #  10.0 %  tma_frontend_bound  (50.00%)\n   #  25.0 %  tma_retiring";
    let old = "   retiring      bad speculation       frontend bound        backend bound";
    let new =
        "%  tma_backend_bound      %  tma_retiring %  tma_frontend_bound %  tma_bad_speculation";
    for text in [
        table(default),
        default.to_owned(),
        table(&default.replace('.', ",")),
        table(&default.replace("%  tma_", "percent of slots  ")),
        table(&default.replace("60.5", "\x1b[31m60.5\x1b[m")),
        separated.clone(),
        separated.replace(',', ";").replace(".00", "").replace(".0", "").replace('.', ","),
        json.to_owned(),
        table(&format!("{old}\n   25.0%   4.5%   10.0%   60.5%")),
        table(&format!("{old}\nS0-C0  2  20.0%  4.0%  10.0%  66.0%\nS0-C1  2  30.0%  5.0%  10.0%  55.0%")),
        table("retiring      bad_speculation    backend_bound frontend_bound\n0.25  0.045  0.605  0.10"),
        table(&format!("{new}\n  60.5   25.0   10.0   4.5")),
        table(&format!(" GHz   insn per cycle branch-misses of all branches {new}\n3.1 1.50 2.00% 60.5 25.0 10.0 4.5")),
        format!("#    time  {new}\n 1.000000000  70.5 15.0 10.0 4.5\n 4.000000000 57.167 28.333 10.0 4.5\n"),
        "core,cpus,retiring,bad speculation,frontend bound,backend bound,\nS0-C0,1,25.0,4.5,10.0,60.5,\n".to_owned(),
        r#"{"%  tma_retiring" : "25.0", "%  tma_bad_speculation" : "4.5", "%  tma_frontend_bound" : "10.0", "%  tma_backend_bound" : "60.5"}"#.to_owned(),
    ] {
        assert_shares(&text, [0.25, 0.045, 0.1, 0.605]);
    }
}

#[test]
fn printed_shares_reach_sql_and_the_verdict_and_name_their_tool() {
    let rows = "2,000.00 msec task-clock\n 6,000,000,000 cycles\n 3,000,000,000 instructions\n\
                TopdownL1 # 70.0 %  tma_backend_bound\n # 5.0 %  tma_bad_speculation\n\
                # 5.0 %  tma_frontend_bound\n # 20.0 %  tma_retiring\n\
                TopdownL2 # 62.0 %  tma_core_bound\n # 8.0 %  tma_memory_bound";
    let imported = Imported::text(table(rows), "");
    let report = report(&imported);
    assert_eq!(report["jobs"][0]["verdict"]["bottleneck"], "compute");
    assert!(report["quality"]["estimated"]["retiring"].as_str().unwrap().contains("perf derived"));
    assert!(imported.ended.stderr.contains("perf derived these"));
    let sql = "SELECT round(value, 3) FROM job_metrics WHERE metric = 'core_bound'";
    let rows = succeed(imported.folder.trident("query --format csv out.trident").arg(sql));
    assert_eq!(rows.lines().last(), Some("0.62"));
}

#[test]
fn shares_are_weighted_by_the_cycles_of_each_cpu_interval_and_kind_of_core() {
    let rows = |start: &str, kind: &str, cycles: u32, retiring: u32| {
        let (event, pmu) = match kind {
            "" => ("cycles".to_owned(), String::new()),
            _ => (format!("{kind}/cycles/"), format!("({kind})")),
        };
        format!(
            "{start} {cycles} {event}\n{start} TopdownL1 {pmu} # {retiring}.0 %  tma_retiring\n\
             {start} # 0.0 %  tma_bad_speculation\n{start} # 10.0 %  tma_frontend_bound\n\
             {start} # {}.0 %  tma_backend_bound\n",
            90 - retiring
        )
    };
    let (busy, idle) = (9_000_000, 1_000_000);
    for text in [
        table(&(rows("S0 4", "", busy, 50) + &rows("S1 4", "", idle, 10))),
        table(&(rows("CPU0", "", busy, 50) + &rows("CPU1", "", idle, 10))),
        table(&(rows("", "cpu_core", busy, 50) + &rows("", "cpu_atom", idle, 10))),
        rows("1.000000000", "", busy, 50) + &rows("2.000000000", "", idle, 10),
    ] {
        assert_shares(&text, [0.46, 0.0, 0.1, 0.44]);
    }
}

#[test]
fn an_impossible_share_is_not_given() {
    let rows =
        "retiring   bad speculation   frontend bound   backend bound\n190.0% 1.0% 8.0% -99.0%";
    let report = report(&Imported::text(table(rows), ""));
    assert_eq!(report["quality"]["absent"]["retiring"], "perf printed an impossible share");
}

#[test]
fn the_printed_shares_tell_zen_4_from_zen_5() {
    for (share, model) in [("40.0", "amdzen4"), ("30.0", "amdzen5")] {
        let rows = format!("2400000 ex_ret_ops # {share} %  retiring\n1000000 ls_not_halted_cyc");
        assert_eq!(
            Imported::text(table(&rows), "").column::<String>("SELECT model FROM runs"),
            [model]
        );
    }
    let rows = "7 de_no_dispatch_per_slot.backend_stalls\n10 ls_not_halted_cyc";
    assert!(Imported::text(table(rows), "").ended.stderr.contains("amdzen4 and amdzen5"));
}

#[test]
fn hard_spaces_change_nothing_in_utf_8_or_windows_1252() {
    let separated = "9000000,,slots,9,100.00,25.0,%  tma_retiring\n".to_owned();
    for text in [table(" 9000000      slots    #     25.0 %  tma_retiring"), separated] {
        let text = text.replace(' ', "\u{a0}");
        let windows = text.chars().map(|c| u8::try_from(c).unwrap()).collect();
        for bytes in [windows, text.clone().into_bytes()] {
            assert_near(metric(&report(&Imported::text(bytes, "")), "retiring"), 0.25, &text);
        }
    }
}

#[test]
fn a_metric_that_is_nan_or_negative_is_no_heading() {
    for number in ["nan", "-nan", "-0.5"] {
        let rows = format!(
            "900 slots # 25.0 %  tma_retiring\n   #   {number} %  tma_frontend_bound  (0.00%)\n\
             7 page-faults"
        );
        let imported = Imported::text(table(&rows), "");
        assert_eq!(imported.total("page-faults"), 7);
        assert!(!imported.ended.stderr.contains("left out"), "{}", imported.ended.stderr);
    }
}
