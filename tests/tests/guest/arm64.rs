//! One CPU whose emulated PMU counts instructions exactly, on six counters and the cycle counter.

use std::os::unix::process::CommandExt;

use rustix::process::Signal;
use trident_tests::{
    CallStacks, Cgroup, Collector, Folder, Process, Run, Workload, check, figure, scenario,
    trident, wait_until, workload_path,
};

use crate::require_guest;

/// Six different events, which take every general counter: instructions, and three kinds of stall.
const SIX_EVENTS: &str = "r8:u,r8:k,r8,r23,r24,r3c";

fn count(instructions: u64, options: &str) -> Run {
    scenario::count(&format!("instructions {instructions}"), options).0
}

/// The count of an event, scaled up if it was not counted all the time.
fn best_figure(run: &Run, event: &str) -> f64 {
    let estimate = run.job().estimates.get(event).copied().flatten();
    estimate.unwrap_or_else(|| run.job().count(event) as f64)
}

#[test]
#[ignore = "needs the arm64 guest"]
fn two_jobs_on_one_cpu_each_get_their_own_instructions() {
    require_guest();
    let lengths = [400_000_000_u32, 700_000_000];
    let cgroups = [Cgroup::unique(), Cgroup::unique()];
    let mut jobs =
        [0, 1].map(|n| Workload::held_in(&cgroups[n], &format!("instructions {}", lengths[n])));
    let mut neighbour = Workload::held("instructions 300000000");
    let options = format!("-I 200ms -e instructions:u --cgroup {}", cgroups[1].dir());
    let collector = Collector::watch(&cgroups[0], &options);
    neighbour.release();
    jobs.iter_mut().for_each(Workload::release);
    let outcomes = jobs.map(Workload::finish);
    let run = collector.stop();

    assert!(outcomes.iter().all(|outcome| outcome.own.switches > 10), "the jobs took turns");
    for (cgroup, length) in cgroups.iter().zip(lengths) {
        let counted = run.summary.job(cgroup.name()).count("instructions:u");
        check::within("instructions:u", counted as f64, length.into(), 0.0001);
    }
    check::adds_up(&run);
}

#[test]
#[ignore = "needs the arm64 guest"]
fn more_events_than_counters_are_rotated_and_estimated() {
    require_guest();
    // The emulator takes one cycle for each instruction.
    let known = ["instructions:u", "r8:u", "r11:u"];
    let events = "instructions:u,r8:k,r8,r23,r24,r3c,r11:k,r11,r23:u,r24:u,r8:u,r11:u";
    let run = count(2_000_000_000, &format!("-I 200ms -e {events}"));
    for event in known {
        figure!("{event} counted {}", run.job().count(event));
        check::within(event, best_figure(&run, event), 2e9, 0.02);
    }
    assert!(known.iter().any(|event| run.job().count(event) < 1_900_000_000), "nothing rotated");
    check::adds_up(&run);
}

#[test]
#[ignore = "needs the arm64 guest"]
fn the_default_set_gives_ipc_for_the_job_and_its_task() {
    require_guest();
    let run = count(300_000_000, "");
    assert_eq!(run.summary.note("no_pmu"), None);
    for usage in [&**run.job(), &*run.job().tasks[0]] {
        // The emulator takes one cycle for each instruction.
        check::within("IPC", usage.metrics["ipc"].expect("IPC is measured"), 1.0, 0.01);
        assert!(usage.counters["page-faults"].is_some());
    }
}

#[test]
#[ignore = "needs the arm64 guest"]
fn two_collectors_that_must_share_counters_say_so() {
    require_guest();
    let cgroup = Cgroup::unique();
    let job = Workload::held_in(&cgroup, "instructions 1500000000");
    let options = format!("-I 200ms -e {SIX_EVENTS}");
    let collectors = [(); 2].map(|()| Collector::watch(&cgroup, &options));
    job.finish();
    for run in collectors.map(Collector::stop) {
        let note = run.summary.note("shared_counters");
        figure!("{}", note.unwrap_or_else(|| panic!("no note in {}", run.summary.quality)));
        // Debian's 6.12 tells only how long the CPU had the counters, and not how long the task
        // did.
        check::within("instructions", best_figure(&run, "r8:u"), 1.5e9, 0.1);
    }
}

#[test]
#[ignore = "needs the arm64 guest"]
fn after_kill_9_the_counters_are_free() {
    require_guest();
    let options = format!("-e {SIX_EVENTS}");
    let killed = Collector::start(&format!("--all {options}"));
    killed.process().signal(Signal::KILL);
    drop(killed);
    // The kernel empties the maps that hold the counters a moment later.
    wait_until("the maps to go", || {
        let mut list = std::process::Command::new(trident_tests::workload_path());
        trident_tests::succeed(list.arg("bpf-objects")).is_empty()
    });
    let run = count(400_000_000, &options);
    assert_eq!(run.summary.note("shared_counters"), None);
    check::within("instructions", best_figure(&run, "r8:u"), 4e8, 0.02);
}

#[test]
#[ignore = "needs the arm64 guest"]
fn short_lived_processes_are_each_counted_exactly() {
    require_guest();
    scenario::short_lived_processes(&Cgroup::unique(), 50, "--exact");
}

#[test]
#[ignore = "needs the arm64 guest"]
fn validation_confirms_the_instruction_count() {
    require_guest();
    let mut doctor = trident_tests::trident("doctor --validate instructions --format json");
    let ended = trident_tests::Process::run(&mut doctor);
    figure!("{}", ended.stdout.trim_end());
    let found: serde_json::Value = serde_json::from_str(&ended.expect_status(0).stdout).unwrap();
    assert_eq!(found["checks"][0]["status"], "pass");
}

/// Whether a second profiler's `events` have the PMU all the time, and count a job exactly.
fn has_the_pmu(events: &str) -> bool {
    let run = count(400_000_000, &format!("-I 200ms -e {events}"));
    let error = (run.job().count("r8:u") as f64 / 4e8 - 1.0).abs();
    figure!("{events}: off by {:.4} %", error * 100.0);
    run.summary.note("shared_counters").is_none() && error < 0.001
}

#[test]
#[ignore = "needs the arm64 guest"]
fn a_users_counters_get_the_spare_ones_and_all_of_them_during_a_pause() {
    require_guest();
    let folder = Folder::new();
    let control = format!("--control-dir {}", folder.dir().display());
    let tell = |verb| Process::run(&mut trident(&format!("{verb} {control}"))).expect_status(0);
    let options = format!("--all --per job --spare-counters 2 -e {SIX_EVENTS} {control}");
    let service = Collector::start(&options);
    assert!(has_the_pmu("r8:u,r23"));
    assert!(!has_the_pmu(SIX_EVENTS));
    tell("pause");
    assert!(has_the_pmu(SIX_EVENTS));
    tell("resume");
    assert!(!has_the_pmu(SIX_EVENTS));
    service.stop();
}

#[test]
#[ignore = "needs the arm64 guest"]
fn without_root_a_command_is_counted_on_the_counters_that_the_service_spares() {
    require_guest();
    std::fs::write("/proc/sys/kernel/perf_event_paranoid", "2").unwrap();
    let service = Collector::start(&format!("--jobs --per job --spare-counters 2 -e {SIX_EVENTS}"));
    let mut command = trident("--format json -e cycles,instructions,r23,r24,r3c --");
    command.arg(trident_tests::workload_path()).args(["instructions", "1000000000"]);
    let run = Run::of(command.uid(65534).gid(65534));
    service.stop();
    check::within("instructions:u", best_figure(&run, "instructions:u"), 1e9, 0.02);
    assert!(run.job().metrics["ipc"].is_some());
}

#[test]
#[ignore = "needs the arm64 guest"]
fn sampled_instructions_match_two_loops_of_known_length() {
    require_guest();
    let (cgroup, folder) = (Cgroup::unique(), Folder::new());
    let recording = folder.path("run.trident");
    let lengths = [("first_loop", 4_500_000_000_u64), ("second_loop", 1_500_000_000)];
    let job = Workload::held_in(&cgroup, &format!("two-loops {} {}", lengths[0].1, lengths[1].1));
    let sampling = "--stacks --sample-event instructions:u --sample-period 4100000";
    let words = format!("{sampling} -e cycles,instructions -o {}", recording.display());
    let collector = Collector::watch(&cgroup, &words);
    job.finish();
    collector.stop();
    let stacks = CallStacks::of(&recording);
    for (function, length) in lengths {
        let found = stacks.through(&["main", function]).filter(|stack| stack.whole);
        assert!(!found.0.is_empty(), "{}", stacks.folded());
        check::within(function, found.sum(|stack| stack.events), length as f64, 0.02);
    }
}

#[test]
#[ignore = "needs the arm64 guest"]
fn samples_of_cycles_give_a_function_its_ipc_and_a_sleep_its_stack() {
    require_guest();
    let folder = Folder::new();
    let profile = |options: &str, work: &str| {
        let mut command = trident(&format!("--stacks {options} --summary run.json --"));
        folder.succeed(command.arg(workload_path()).args(work.split(' ')));
        let summary = folder.read("run.json");
        serde_json::from_str::<serde_json::Value>(&summary).unwrap()["jobs"][0]["profile"].take()
    };
    // The emulator interrupts at most once in 4 ms, so only a fixed period gives a known number of
    // samples. It takes one cycle for each instruction.
    let looped = profile("--sample-event cycles --sample-period 4100000", "two-loops 600000000 4");
    let ipc = looped["places"][0]["estimates"]["ipc"].as_f64();
    check::within("IPC", ipc.unwrap_or_else(|| panic!("{looped}")), 1.0, 0.02);

    assert_eq!(profile("-o run.trident", "sleeps 3000")["event"], "cycles");
    let stacks = CallStacks::of(&folder.path("run.trident"));
    let slept = stacks.through(&["main", "sleeps", "nanosleep"]).filter(|stack| stack.whole);
    let waited = slept.sum(|stack| stack.blocked_seconds + stack.run_queue_seconds);
    assert!(waited > 0.05, "{}", stacks.folded());
}

#[test]
#[ignore = "needs the arm64 guest"]
fn a_spike_of_memory_is_seen_by_the_kprobes() {
    require_guest();
    scenario::spike_in_a_brief_process(&trident_tests::Hierarchy::usual());
}

#[test]
#[ignore = "needs the arm64 guest"]
fn every_interval_of_a_busy_cpu_has_its_own_length_in_cpu_time() {
    require_guest();
    let mut spinner = Workload::held("spin 1m");
    spinner.release();
    for options in ["", "--stacks"] {
        // The interval is not a multiple of the tick.
        let run = Collector::start(&format!("--all -I 25ms -d 200ms {options}")).finish();
        for interval in &run.intervals[..6] {
            check::within("CPU seconds", interval.only_job().cpu_seconds, interval.seconds, 0.02);
        }
    }
}
