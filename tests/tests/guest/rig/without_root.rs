//! A user's own `trident-bpf -- COMMAND`, alone and beside the service.

use std::fs;

use trident_tests::{Collector, Run, figure, trident_path};

use super::{COMPUTE, Cpu, LEVEL_1, beside_the_jobs, require_rig, simload};

/// The exec or the exit can take a whole turn of 4 ms from one of up to 19 groups. For that to move
/// an IPC of 2.4 by less than 0.02, each group needs over 120 turns.
const MANY_TURNS_SECONDS: f64 = 10.0;

/// Counts the profile `compute` as an ordinary user.
fn run_as_a_user(paranoid: u8, options: &str) -> Run {
    run_for(1.5, paranoid, options)
}

fn run_for(seconds: f64, paranoid: u8, options: &str) -> Run {
    fs::write("/proc/sys/kernel/perf_event_paranoid", paranoid.to_string()).unwrap();
    let mut command = simload("as 1000");
    command.arg(trident_path()).args(options.split_whitespace());
    command.args(format!("--format json -- simload spin compute {seconds}").split(' '));
    let run = Run::of(&mut command);
    assert!(run.job().cpu_seconds > seconds - 0.05 && run.job().faults() > 0, "{:?}", run.job());
    run
}

fn service(options: &str) -> Collector {
    Collector::spawn(&mut beside_the_jobs(&format!("--jobs --per job {options}")))
}

#[track_caller]
fn assert_only_software_events(run: &Run, reason: &str) {
    assert_eq!(run.events_of(&["cpu"]), [""; 0]);
    for name in LEVEL_1.into_iter().chain(["ipc"]) {
        assert_eq!(run.job().metrics[name], None, "{name}");
    }
    assert_eq!(run.job().counters["cycles"], None);
    let absent = &run.summary.quality["absent"];
    assert!(absent["cycles"].as_str().unwrap().contains(reason), "{absent}");
}

#[test]
#[ignore = "needs the rig"]
fn without_the_service_a_user_gets_ipc_and_level_1() {
    require_rig();
    let run = run_for(MANY_TURNS_SECONDS, 2, "");
    COMPUTE.check(run.job(), 0.02);
    assert_eq!(run.summary.note("shared_counters"), None);
    assert!(run.job().metrics["branch_miss_ratio"].is_some());
}

#[test]
#[ignore = "needs the rig"]
fn on_one_or_two_spare_counters_ipc_and_level_1_are_estimated() {
    require_rig();
    for spare in [1, 2] {
        let service = service(&format!("--spare-counters {spare}"));
        let run = run_for(MANY_TURNS_SECONDS, 2, "");
        service.stop();
        COMPUTE.check(run.job(), 0.02);
        for name in LEVEL_1.into_iter().chain(["ipc", "cycles:u", "instructions:u"]) {
            assert!(run.summary.quality["estimated"][name].is_string(), "{name} is not marked");
        }
        assert!(run.summary.note("shared_counters").is_some());
    }
}

/// The options of a service that holds all but `free` of the general counters, all the time.
fn leaving(cpu: Cpu, free: usize) -> String {
    // AMD's watchdog takes one of six counters. On Intel, cycles take a general counter, as the
    // watchdog has the fixed one.
    let beside_ipc = match cpu {
        Cpu::Genoa | Cpu::Skylake => 3,
        Cpu::SapphireRapids => 7,
    };
    let events: Vec<_> = (1..=beside_ipc - free).map(|umask| format!(",r{umask:02x}c4")).collect();
    format!("--spare-counters {free} -e cycles,instructions{}", events.concat())
}

#[test]
#[ignore = "needs the rig"]
fn cycles_and_instructions_take_turns_on_one_counter_and_are_exact_on_two() {
    let cpu = require_rig();
    for free in [1, 2] {
        let service = service(&leaving(cpu, free));
        let run = run_as_a_user(2, "-e page-faults,cycles,instructions");
        service.stop();
        let ipc = run.job().metrics["ipc"].unwrap();
        figure!("IPC on {free}: {ipc:.4}");
        assert!((ipc - COMPUTE.ipc).abs() <= 0.02);
        assert_eq!(run.summary.quality["estimated"]["ipc"].is_string(), free == 1);
    }
}

#[test]
#[ignore = "needs the rig"]
fn with_no_free_counter_it_counts_software_events_and_says_why() {
    let service = service(&leaving(require_rig(), 0));
    let run = run_as_a_user(2, "");
    service.stop();
    assert_only_software_events(&run, "holds every counter");
    assert!(run.summary.note("shared_counters").unwrap().contains("spare-counters"));
}

#[test]
#[ignore = "needs the rig"]
fn debians_paranoia_allows_no_counter_and_is_named() {
    require_rig();
    let service = service("--spare-counters 1");
    let run = run_as_a_user(3, "");
    service.stop();
    assert_only_software_events(&run, "without root");
    assert!(run.summary.note("unprivileged").unwrap().contains("perf_event_paranoid"));
}
