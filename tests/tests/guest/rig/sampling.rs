//! `--stacks` on a hardware event, whose overflows are NMIs.

use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use serde_json::Value;
use trident_tests::{CallStacks, Cgroup, Collector, Folder, Process, check, figure, skip};

use super::{COMPUTE, MEMORY, require_rig, simload};
use crate::kprobe::Kprobe;

/// The clock rate of the rig's CPUs.
const HERTZ: f64 = 2e9;

/// Keeps CPU 1 offline. The rig's CPUs take turns on one clock, so one's work can count as part of
/// the other's NMI, and Linux remembers a slow NMI for long.
struct OneCpu;

impl OneCpu {
    const SWITCH: &str = "/sys/devices/system/cpu/cpu1/online";

    fn of_the_rig() -> Self {
        require_rig();
        fs::write(Self::SWITCH, "0").unwrap();
        Self
    }
}

impl Drop for OneCpu {
    fn drop(&mut self) {
        fs::write(Self::SWITCH, "1").unwrap();
    }
}

/// Samples `simload`, and returns its call stacks and its summary.
fn sample(options: &str, work: &str) -> (CallStacks, Value) {
    let (_alone, folder) = (OneCpu::of_the_rig(), Folder::new());
    let words = format!("--stacks {options} -o run.trident --summary run.json -- simload {work}");
    folder.stdout(&words);
    let summary = folder.read("run.json");
    let job = serde_json::from_str::<Value>(&summary).unwrap()["jobs"][0].take();
    (CallStacks::of(&folder.path("run.trident")), job)
}

fn setting(name: &str) -> String {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap().trim().to_owned()
}

/// Checks that the sample rate's limit is still Linux's default, which it lowers after slow NMIs.
#[track_caller]
fn limit_is_untouched() {
    assert_eq!(setting("perf_cpu_time_max_percent"), "25");
    assert_eq!(setting("perf_event_max_sample_rate"), "100000");
}

#[test]
#[ignore = "needs the rig"]
fn two_functions_get_their_halves_at_the_rate_and_the_hosts_limit_stays() {
    let (stacks, job) = sample("--sample-rate 997", "mixed 1");
    limit_is_untouched();
    assert_eq!(job["profile"]["event"], "cycles");
    check::within("samples", stacks.samples(), 997.0, 0.05);
    for profile in [COMPUTE, MEMORY] {
        let found = stacks.through(&["_start", "main", profile.name]).filter(|stack| stack.whole);
        assert!(!found.0.is_empty(), "{}", stacks.folded());
        check::within(profile.name, found.sum(|stack| stack.events), HERTZ / 2.0, 0.03);
    }
}

#[test]
#[ignore = "needs the rig"]
fn samples_within_switches_keep_their_place_and_callers_and_the_hosts_limit_stays() {
    let (stacks, _) = sample("--sample-rate 4999", "pingpong 30000");
    limit_is_untouched();
    let running = stacks.filter(|stack| stack.samples > 0.0);
    let share = |some: CallStacks| some.samples() / running.samples();
    let calls = ["read", "write"].map(|call| running.through(&["_start", "pingpong", call]));
    let in_calls: f64 = calls.map(|found| share(found.filter(|stack| stack.whole))).iter().sum();
    // Linux has interrupts off in these functions, and returns from the last as another thread.
    let unreachable = ["pick_next_task", "dequeue_", "__switch_to"].map(|function| {
        let is_there = |frames: &[String]| frames.last().unwrap().contains(function);
        share(running.through(&["pingpong", "read"]).filter(|stack| is_there(&stack.frames)))
    });
    figure!(
        "{} samples, {in_calls:.3} in calls, {unreachable:.3?} with interrupts off",
        running.samples()
    );
    assert!(in_calls > 0.95 && !unreachable.contains(&0.0), "{}", running.folded());
    assert!(running.through(&["[lost]"]).0.is_empty(), "{}", running.folded());
    // Every stack is copied below these frames, but only a sample that fell in them may show them.
    let ours = running.through(&["sysvec_irq_work", "bpf_trace_run"]);
    assert!(ours.samples() < 0.01 * running.samples(), "{}", ours.folded());
}

/// Here a copy of the stack takes more than these 20 µs.
#[test]
#[ignore = "needs the rig"]
fn a_job_gets_on_when_a_sample_takes_longer_than_the_period() {
    let (stacks, _) = sample("--sample-event cycles --sample-period 40000", "pingpong 300");
    assert!(stacks.through(&["_start", "pingpong"]).samples() > 0.0, "{}", stacks.folded());
    let ours = stacks.through(&["bpf_probe_read_user"]).samples();
    assert!(ours < 0.1 * stacks.samples(), "{}", stacks.folded());
}

#[test]
#[ignore = "needs the rig"]
fn a_rare_event_is_sampled_at_the_rate_and_adds_up_to_its_count() {
    require_rig();
    // The rig counts an event that it does not know 0.001 times a cycle, in the collector as well.
    let (stacks, _) = sample("--sample-event r01ee", "spin memory 3");
    check::within("samples", stacks.samples(), 3.0 * 99.0, 0.05);
    check::within("events", stacks.sum(|stack| stack.events), 3.0 * HERTZ * 0.001, 0.05);
}

#[test]
#[ignore = "needs the rig"]
fn an_event_that_starts_suddenly_makes_no_flood() {
    let _alone = OneCpu::of_the_rig();
    let (cgroup, folder) = (Cgroup::unique(), Folder::new());
    let recording = folder.path("run.trident");
    let run =
        |words: &str| Process::run(Command::new("simload").args(words.split(' '))).expect_status(0);
    // Under this profile the event does not count, so its period shrinks to the minimum.
    run("default filtered");
    let words = format!("--stacks --sample-event branch-misses -o {}", recording.display());
    let collector = Collector::watch(&cgroup, &words);
    for profile in ["filtered", "compute"] {
        run(&format!("spin {profile} 1 {}", cgroup.dir()));
    }
    collector.stop();
    run("default default");
    limit_is_untouched();
    let stacks = CallStacks::of(&recording);
    figure!("{} samples", stacks.samples());
    assert!((90.0..500.0).contains(&stacks.samples()), "{}", stacks.folded());
    check::within("events", stacks.sum(|stack| stack.events), HERTZ * 0.0024, 0.05);
}

#[test]
#[ignore = "needs the rig"]
fn no_event_is_in_frequency_mode() {
    /// A bit in the flags of `perf_event_attr`, which are at offset 40. The period is at offset 16.
    const FREQUENCY: u64 = 1 << 10;
    require_rig();
    for event in ["cycles", "page-faults"] {
        let opened = Kprobe::on("perf_event_alloc", ["+40($arg1)", "+16($arg1)"], "other > 1");
        sample(&format!("--sample-event {event}"), "spin compute 0.01");
        let flags = opened.values();
        assert!(!flags.is_empty() && flags.iter().all(|word| word & FREQUENCY == 0), "{flags:x?}");
    }
}

/// How many interrupts of these kinds CPU 1 has taken.
fn interrupts(kinds: &[&str]) -> u64 {
    let table = fs::read_to_string("/proc/interrupts").unwrap();
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.filter(|row| kinds.contains(&row[0])).map(|row| row[2].parse::<u64>().unwrap()).sum()
}

#[test]
#[ignore = "needs the rig"]
fn an_isolated_cpu_gets_no_tick_and_no_call() {
    require_rig();
    if fs::read_to_string("/sys/devices/system/cpu/nohz_full").unwrap().trim() != "1" {
        skip!("needs a guest booted with nohz_full=1");
    }
    let cgroup = Cgroup::unique();
    let _bystander = Process::spawn(&mut simload("spin compute 100"));
    let collector = Collector::watch(&cgroup, "--stacks");
    // Without this, the test's thread could run on CPU 1 itself, and turn the tick on.
    let mut first = rustix::thread::CpuSet::new();
    first.set(0);
    rustix::thread::sched_setaffinity(None, &first).unwrap();
    let before = interrupts(&["LOC:", "CAL:"]);
    thread::sleep(Duration::from_secs(1));
    let taken = interrupts(&["LOC:", "CAL:"]) - before;
    collector.stop();
    figure!("{taken} ticks and calls in a second");
    // The tick would make 250.
    assert!(taken < 5);
}
