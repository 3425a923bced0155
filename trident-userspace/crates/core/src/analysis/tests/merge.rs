//! Merged runs, checked against sums that were worked by hand.

use std::time::Duration;

use super::counters::levels;
use super::{count, launched, merged};
use crate::analysis::example::{SECOND, group, header, one_sample, reading, scheduler, server};
use crate::analysis::{Amount, Comparison, Imbalance};
use crate::catalog::Catalog;
use crate::model::SeriesKind::{Gauge, Peak};
use crate::model::{Header, NoteCode, Record, Value};

/// Ten seconds from `start`, with so many CPU seconds, cycles, instructions and migrations.
fn run(host: &str, start: u64, [cpu, cycles, instructions, migrations]: [i64; 4]) -> Vec<Record> {
    let (times, core) = (scheduler(), group("cpu", 0, &["cycles", "instructions"]));
    let mut header = header(&[&times, &core]);
    header.host.name = host.into();
    header.start += Duration::from_secs(start);
    let span = cpu.unsigned_abs() * SECOND;
    let readings = vec![
        reading(&times, span, span, &[span.cast_signed(), 0, 0, 0, migrations]),
        reading(&core, span, span, &[cycles, instructions]),
    ];
    one_sample(header, 10, readings)
}

#[track_caller]
pub fn near(found: Option<f64>, expected: f64) {
    assert!((found.unwrap() / expected - 1.0).abs() < 1e-9, "{found:?} is not {expected}");
}

#[test]
fn ipc_rates_and_verdicts_over_hosts_come_from_the_sums_and_the_time_that_all_cover() {
    let merge = merged([run("a", 0, [30, 100, 300, 0]), run("b", 5, [10, 300, 300, 0])]);
    let report = merge.report();
    near(Some(report.seconds), 15.0);
    near(report.jobs[0].figures.cpu_seconds, 40.0);
    near(report.jobs[0].figures.metrics["ipc"].number(), 1.5);
    near(report.jobs[0].figures.number("cpus_busy"), 40.0 / 15.0);
    let busy = "It kept 2.00 CPUs busy of the 8 it may use on an average host.";
    assert_eq!(report.jobs[0].verdict.evidence[0], busy);
    let imbalance = Imbalance::of(&report.jobs[0].hosts).unwrap();
    near(imbalance.max_over_mean, 1.5);
    assert_eq!((imbalance.slowest_host, imbalance.idlest_host), (Some("a"), Some("b")));
}

#[test]
fn shares_are_weighted_by_cpu_time_and_rates_add_up() {
    // 1 s at 40 % retiring, and 1.5 s at 20 %; each host reads 64 × 200 million bytes a second.
    let mut other = server(&["b", "c"]);
    for record in &mut other {
        match record {
            Record::Header(header) => header.host.name = "other".into(),
            Record::Sample(sample) => {
                let slots = sample.jobs[0].1.iter_mut().filter(|reading| reading.group.number == 1);
                slots.for_each(|reading| reading.values[2] /= 2);
            }
            _ => {}
        }
    }
    let merge = merged([server(&["a"]), other]);
    let report = merge.report();
    near(report.jobs[0].figures.metrics["retiring"].number(), 0.7 / 2.5);
    near(report.node.metrics["memory_read_bytes_per_second"].number(), 2.0 * 64.0 * 2e8);
    let hosts: Vec<_> = report.jobs[0].tasks().iter().map(|task| &*task.0.host().name).collect();
    assert_eq!(hosts, ["node17", "other", "other"]);
}

#[test]
fn a_share_that_one_host_lacks_is_an_estimate() {
    let merge = merged([server(&["a"]), run("plain", 0, [5, 1, 1, 0])]);
    let report = merge.report();
    assert!(matches!(report.jobs[0].figures.metrics["retiring"], Value::Estimated(..)));
    assert!(report.notes.iter().any(|note| note.code == NoteCode::PartlyCounted));
}

#[test]
fn over_hosts_a_peak_is_the_highest_and_coverage_is_weighted_by_cpu_time() {
    let usage = levels("usage", &[("memory-peak", Peak)]);
    let merge = merged([("a", 30, 2, 500), ("b", 10, 1, 700)].map(|(host, cpu, turns, peak)| {
        let mut records = run(host, 0, [cpu, 1, 1, 0]);
        let Record::Sample(sample) = &mut records[2] else { panic!("no sample") };
        sample.jobs[0].1[1].counted_ns /= turns;
        sample.jobs[0].1.push(reading(&usage, 1, 1, &[peak]));
        records
    }));
    let figures = merge.report().jobs.remove(0).figures;
    near(figures.number("memory_peak_bytes"), 700.0);
    let cycles = figures.counters.iter().find(|counter| counter.name == "cycles");
    near(cycles.map(|cycles| cycles.coverage), (15.0 + 10.0) / 40.0);
}

#[test]
fn a_longer_trace_around_a_run_does_not_lengthen_the_job() {
    let faults = group("prmon", 0, &["faults"]);
    let header = Header { source: "prmon".into(), ..header(&[&faults]) };
    let trace = one_sample(header, 50, vec![reading(&faults, 1, 1, &[1])]);
    let merge = merged([trace, run("node17", 20, [8, 1, 1, 0])]);
    near(Some(merge.report().jobs[0].seconds), 10.0);
}

#[test]
fn another_tools_view_of_the_same_time_doubles_nothing() {
    let mut trace = run("a", 0, [9, 90, 90, 0]);
    let Record::Header(header) = &mut trace[0] else { panic!("no header") };
    header.source = "prmon".into();
    let merge = merged([trace, run("a", 0, [8, 100, 300, 0])]);
    let report = merge.report();
    near(Some(report.seconds), 10.0);
    near(report.jobs[0].figures.cpu_seconds, 8.0);
    assert_eq!(count(&report.jobs[0].figures, "cycles").0, Some(Amount::Whole(100)));
}

#[test]
fn commands_side_by_side_add_up_unless_they_share_a_process() {
    let total = |runs: &[(u64, i64, &[u32])]| {
        let one = |&(start, cpu, pids)| (run("a", start, [cpu, 10 * cpu, 1, 0]), pids);
        let merge = launched(runs.iter().map(one));
        let report = merge.report();
        let figures = &report.jobs[0].figures;
        near(count(figures, "cycles").0.map(Amount::number), 10.0 * figures.cpu_seconds.unwrap());
        let is_noted = report.notes.iter().any(|note| note.code == NoteCode::SimultaneousRuns);
        (figures.cpu_seconds.unwrap(), report.jobs[0].seconds, is_noted)
    };
    let (first, second) = ((0, 8, &[11, 12][..]), (0, 5, &[21][..]));
    assert_eq!(total(&[first, second]), (13.0, 10.0, false));
    // Later steps may get the pids of earlier ones.
    assert_eq!(total(&[first, second, (10, 1, &[21]), (10, 2, &[31])]), (16.0, 20.0, false));
    // A collector around both of them, in whichever order they are read.
    let outer = (0, 13, &[1, 11, 12, 21][..]);
    for runs in [[outer, first, second], [first, outer, second], [first, second, outer]] {
        assert_eq!(total(&runs), (13.0, 10.0, true));
    }
}

#[test]
fn commands_side_by_side_add_their_memory_and_have_at_most_the_hosts_cpus() {
    let figures = |allowed: i64| {
        let one = |pids| {
            let mut records = run("a", 0, [5, 1, 1, 0]);
            let [Record::Header(header), _, Record::Sample(sample)] = &mut records[..] else {
                panic!("no run")
            };
            let usage = levels("usage", &[("allowed-cpus", Gauge), ("memory-peak", Peak)]);
            sample.jobs[0].1.push(reading(&usage, 1, 1, &[allowed, 3000]));
            header.job_groups.push(usage);
            header.host.cpus = 4;
            (records, pids)
        };
        let merge = launched([one(&[11][..]), one(&[21][..])]);
        let names = ["cpus_busy", "cpus_allocated", "cpu_efficiency", "memory_peak_bytes"];
        names.map(|name| merge.report().jobs[0].figures.number(name))
    };
    assert_eq!(figures(1), [1.0, 2.0, 0.5, 6000.0].map(Some));
    assert_eq!(figures(4), [1.0, 4.0, 0.25, 6000.0].map(Some));
}

#[test]
fn a_few_more_migrations_do_not_outrank_more_cpu_time() {
    let [a, b] = [[10, 1, 1, 1], [11, 1, 1, 9]].map(|counts| merged([run("a", 0, counts)]));
    let (a, b) = (a.report(), b.report());
    let comparison = Comparison::new(&a, &b, &Catalog::builtin(), None);
    let names: Vec<_> = comparison.all().map(|(_, change)| change.name).collect();
    let rank = |name| names.iter().position(|known| *known == name).unwrap();
    assert_eq!(rank("cpu_seconds"), 0);
    assert!(rank("cpu-migrations") > rank("cpus_busy"));
}
