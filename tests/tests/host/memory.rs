//! A job's peak memory, against programs that use known amounts.

use std::fs;
use std::path::Path;
use std::process::Command;

use trident_tests::json::Job;
use trident_tests::{
    Cgroup, Collector, Folder, Hierarchy, Process, Run, check, require_root, skip, trident,
};

use crate::confined::{as_nobody, public_copy_with};

const BLOCK: f64 = 209_715_200.0;
/// No interval ends in such a run, so the collector reads the job only at its start and end.
const NO_INTERVAL: &str = "--interval 1h";

struct MemoryProgram(Folder);

impl MemoryProgram {
    fn new() -> Self {
        Self(public_copy_with("memory"))
    }

    /// The collector's output for a command, once with root and once without.
    fn outputs(&self, options: &str, steps: &str) -> [String; 2] {
        [trident(""), as_nobody(&self.0, "")].map(|mut command| {
            command.args(options.split(' ')).arg("--");
            command.arg(self.0.path("memory")).args(steps.split(' '));
            Process::run(command.current_dir(&self.0)).expect_status(0).stderr
        })
    }

    fn runs(&self, options: &str, steps: &str) -> [Run; 2] {
        self.outputs(&format!("{options} --format json"), steps).map(|text| Run::parse(&text))
    }

    /// Starts the program, and returns when it reaches its first `pause`.
    fn start(&self, cgroup: Option<&Cgroup>, steps: &str) -> Process {
        let enter = cgroup.map(|cgroup| format!("echo $$ > {}/cgroup.procs; ", cgroup.dir()));
        let script = format!("{}exec ./memory {steps}", enter.unwrap_or_default());
        let process = Process::spawn(Command::new("sh").args(["-c", &script]).current_dir(&self.0));
        process.wait_for("a pause", || process.stdout().contains("paused"));
        process
    }

    /// Measures the steps after the first `pause`, in each kind of cgroup that this host has and
    /// with `--pid`.
    fn attached(&self, steps: &str) -> Vec<Run> {
        let hierarchies = [Hierarchy::v1("memory"), Hierarchy::v2()];
        let cgroups = hierarchies.into_iter().flatten().map(|hierarchy| Some(hierarchy.cgroup()));
        let watch = |cgroup: Option<Cgroup>| {
            let process = self.start(cgroup.as_ref(), steps);
            let collector = match &cgroup {
                Some(cgroup) => Collector::watch(cgroup, NO_INTERVAL),
                None => Collector::start(&format!("{NO_INTERVAL} --pid {}", process.pid())),
            };
            process.finish();
            cgroup.into_iter().for_each(Cgroup::remove);
            collector.finish()
        };
        cgroups.chain([None]).map(watch).collect()
    }
}

/// The peak's lower bound, the peak and its upper bound, in blocks.
#[track_caller]
fn peak(job: &Job) -> [f64; 3] {
    let figure = |name| job.metrics.get(name).copied().flatten().expect(name) / BLOCK;
    ["memory_peak_min_bytes", "memory_peak_bytes", "memory_peak_max_bytes"].map(figure)
}

/// Checks that the peak is this many blocks, and that its bounds allow that.
#[track_caller]
fn is_known(what: &str, job: &Job, blocks: f64) {
    let counted = job.metrics["memory_peak_bytes"].unwrap_or(0.0);
    check::within(&format!("{what}, {}", job.name), counted, blocks * BLOCK, 0.1);
    is_bounded(job, blocks);
}

#[track_caller]
fn is_bounded(job: &Job, blocks: f64) {
    let [least, peak, most] = peak(job);
    let holds = least <= peak && peak <= most && least < 1.03 * blocks && most > 0.98 * blocks;
    assert!(holds, "{}: {blocks} against {least}, {peak} and {most}", job.name);
}

#[test]
fn a_page_counts_once_however_many_processes_have_it() {
    require_root!();
    let program = MemoryProgram::new();
    for steps in ["fork", "vfork", "shared", "leader"] {
        for run in program.runs("--interval 500ms", steps) {
            is_known(steps, run.job(), 1.0);
        }
    }
}

#[test]
#[ignore = "slow"]
fn spikes_of_processes_that_follow_each_other_are_not_added_up() {
    require_root!();
    for run in MemoryProgram::new().runs(NO_INTERVAL, &["child-spike"; 5].join(" ")) {
        is_known("one after another", run.job(), 1.0);
        // On a busy machine a process can still be leaving as the next one starts.
        assert!(peak(run.job())[2] < 3.5, "{:?}", peak(run.job()));
    }
}

#[test]
fn pages_that_children_have_copied_count_for_each() {
    require_root!();
    for run in MemoryProgram::new().runs("--interval 200ms", "copies") {
        is_known("copies", run.job(), 5.0);
    }
}

#[test]
fn a_command_that_is_shorter_than_an_interval_has_its_peak() {
    require_root!();
    let program = MemoryProgram::new();
    for steps in ["spike", "child-spike", "fork"] {
        for run in program.runs(NO_INTERVAL, steps) {
            is_known(steps, run.job(), 1.0);
            assert!(peak(run.job())[0] > 0.9, "{steps}: {:?}", peak(run.job()));
        }
    }
}

#[test]
fn a_spike_in_a_job_that_lives_on_is_seen_and_adds_to_what_the_job_holds() {
    require_root!();
    for (steps, blocks) in [("pause spike pause", 1.0), ("hold pause child-spike pause", 2.0)] {
        let program = MemoryProgram::new();
        let mut process = program.start(None, steps);
        let collector = Collector::start(&format!("{NO_INTERVAL} --pid {}", process.pid()));
        process.write("\n");
        process.wait_for("the spike", || process.stdout().lines().count() == 2);
        is_known(steps, collector.stop().job(), blocks);
    }
}

#[test]
fn the_spike_of_a_job_that_has_gone_by_the_next_reading_is_seen() {
    require_root!();
    for run in MemoryProgram::new().attached("pause child-spike") {
        is_known("child-spike", run.job(), 1.0);
    }
}

#[test]
fn a_found_job_that_lives_between_two_readings_has_its_peak() {
    require_root!();
    let (program, parent) = (MemoryProgram::new(), Cgroup::unique());
    let pattern = format!("{}/(?<id>brief)", parent.name());
    let collector = Collector::start(&format!("{NO_INTERVAL} --jobs --job-pattern {pattern}"));
    let cgroup = parent.child("brief");
    program.start(Some(&cgroup), "spike pause").finish();
    let path = cgroup.path().to_owned();
    cgroup.remove();
    let run = collector.stop();
    let job = run.summary.jobs.iter().find(|job| job.cgroup.as_ref() == Some(&path));
    is_known("spike", job.unwrap(), 1.0);
}

#[test]
fn a_peak_from_before_the_run_is_not_the_runs() {
    require_root!();
    for run in MemoryProgram::new().attached("double-spike hold pause") {
        is_known("held", run.job(), 1.0);
        assert!(peak(run.job())[2] < 1.1, "{:?}", peak(run.job()));
    }
}

#[test]
#[ignore = "slow"]
fn a_mapped_file_is_no_peak() {
    require_root!();
    let huge_pages = || {
        let text = fs::read_to_string("/proc/vmstat").unwrap();
        let lines = text.lines().filter(|line| line.starts_with("thp_f") && line.contains("alloc"));
        lines.collect::<String>()
    };
    let program = MemoryProgram::new();
    let kind = Process::run(Command::new("stat").args(["-fc", "%T"]).arg(program.0.dir())).stdout;
    if kind.trim() == "tmpfs" {
        skip!("temporary files are memory here");
    }
    let before = huge_pages();
    let mut runs = program.attached("pause file");
    runs.extend(program.runs(NO_INTERVAL, "file"));
    let is_quiet = huge_pages() == before;
    for run in runs {
        let [least, peak, _] = peak(run.job());
        assert!(least < 0.05 && (peak < 0.2 || !is_quiet), "{least} and {peak}");
    }
    if !is_quiet {
        skip!("only the lower bound was checked: others took huge pages meanwhile");
    }
}

#[test]
#[ignore = "slow"]
fn spikes_of_several_processes_are_shown_as_a_range() {
    require_root!();
    let program = MemoryProgram::new();
    program.runs(NO_INTERVAL, "together").iter().for_each(|run| is_bounded(run.job(), 3.0));
    program.attached("pause together").iter().for_each(|run| is_bounded(run.job(), 3.0));
    for table in program.outputs(NO_INTERVAL, "together") {
        let before = table.split_once(" of memory at the peak").expect(&table).0;
        let words: Vec<_> = before.rsplit(' ').take(4).collect();
        assert!(matches!(words[..], ["MB", _, "to", "MB"]), "{table}");
    }
}

#[test]
fn a_cgroups_own_mark_tells_that_spikes_coincided() {
    require_root!();
    let Some(cgroup) =
        Hierarchy::v1("memory").or_else(Hierarchy::v2).map(|hierarchy| hierarchy.cgroup())
    else {
        skip!("no cgroups are mounted");
    };
    let has = |file| Path::new(cgroup.dir()).join(file).exists();
    if !has("memory.peak") && !has("memory.max_usage_in_bytes") {
        skip!("no memory controller is delegated");
    }
    let program = MemoryProgram::new();
    let process = program.start(Some(&cgroup), "pause together");
    let collector = Collector::watch(&cgroup, NO_INTERVAL);
    process.finish();
    is_known("together", collector.stop().job(), 3.0);
}

#[test]
fn a_spike_that_the_kernel_faulted_in_is_seen() {
    require_root!();
    for run in MemoryProgram::new().runs(NO_INTERVAL, "populate") {
        is_known("populate", run.job(), 1.0);
    }
}

#[test]
#[ignore = "slow"]
fn shared_memory_that_no_process_has_mapped_is_within_the_bounds() {
    require_root!();
    let program = MemoryProgram::new();
    for steps in ["memfd", "filled"] {
        for run in program.runs("--interval 500ms", steps) {
            // Only the node's total shows this memory, and other jobs move that total.
            assert!(peak(run.job())[2] > 0.9, "{steps}: {:?}", peak(run.job()));
        }
    }
}

#[test]
#[ignore = "slow"]
fn processes_without_a_slot_have_their_memory_too() {
    require_root!();
    let [run, _] = MemoryProgram::new().runs("--max-tasks 1 --interval 500ms", "copies");
    is_known("copies", run.job(), 5.0);
}
