//! Runs `trident-bpf`.

use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::json::{Job, Line, Report};
use crate::process::binary;
use crate::{Cgroup, Outcome, Process, Workload, workload_path};

pub fn trident_path() -> PathBuf {
    binary("TRIDENT_BIN", "trident-bpf")
}

/// A command for `trident-bpf`, in the environment of root's login shell. `words` are split at
/// spaces.
pub fn trident(words: &str) -> Command {
    let mut command = Command::new(trident_path());
    command.args(words.split_whitespace());
    for variable in ["SUDO_UID", "SUDO_GID", "SUDO_USER", "RUST_LOG", "NO_COLOR", "COLUMNS"] {
        command.env_remove(variable);
    }
    command
}

/// A collector that has begun to count, and writes JSON to its stdout.
pub struct Collector {
    process: Process,
}

/// The JSON Lines of a whole run.
#[derive(Debug)]
pub struct Run {
    pub header: Value,
    pub intervals: Vec<Report>,
    pub summary: Report,
}

impl Collector {
    pub fn start(words: &str) -> Self {
        Self::spawn(trident("--format json").args(words.split_whitespace()))
    }

    pub fn watch(cgroup: &Cgroup, words: &str) -> Self {
        Self::spawn(trident(words).args(["--format", "json", "--cgroup", cgroup.dir()]))
    }

    /// `command` must ask for JSON itself.
    pub fn spawn(command: &mut Command) -> Self {
        let process = Process::spawn(command);
        process.wait_for("a header", || process.stdout_lines() > 0);
        Self { process }
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    pub fn into_process(self) -> Process {
        self.process
    }

    /// How many intervals the collector has written.
    pub fn intervals(&self) -> usize {
        self.process.stdout_lines() - 1
    }

    /// Waits until the collector has written `count` more intervals.
    pub fn wait_intervals(&self, count: usize) {
        let wanted = self.intervals() + count;
        self.process.wait_for("more intervals", || self.intervals() >= wanted);
    }

    /// Ends the collector as Ctrl-C does.
    #[track_caller]
    pub fn stop(self) -> Run {
        self.process.signal(Signal::INT);
        self.finish()
    }

    /// Lets the workload finish, and then stops the collector.
    #[track_caller]
    pub fn stop_after(self, workload: Workload) -> (Run, Outcome) {
        let outcome = workload.finish();
        (self.stop(), outcome)
    }

    /// Waits for the collector to end by itself.
    #[track_caller]
    pub fn finish(self) -> Run {
        Run::parse(&self.process.wait().expect_status(0).stdout)
    }
}

impl Run {
    /// Runs `workload WORK` as the collector's command.
    #[track_caller]
    pub fn of_command(options: &str, work: &str) -> Self {
        let mut command = trident(&format!("--format json {options} --"));
        Self::of(command.arg(workload_path()).args(work.split(' ')))
    }

    /// Runs a collector that has a command, and so writes its JSON to stderr.
    #[track_caller]
    pub fn of(collector: &mut Command) -> Self {
        Self::parse(&Process::run(collector).expect_status(0).stderr)
    }

    /// Panics unless `text` is a header, then intervals, then a summary.
    #[track_caller]
    pub fn parse(text: &str) -> Self {
        let mut lines = text.lines().map(|line| {
            serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in: {line:.2000}"))
        });
        let Some(Line::Header(header)) = lines.next() else { panic!("no header: {text:.2000}") };
        let Some(Line::Summary(summary)) = lines.next_back() else { panic!("no summary") };
        let intervals = lines.map(|line| match line {
            Line::Interval(interval) => interval,
            other => panic!("not an interval: {other:?}"),
        });
        Self { header, intervals: intervals.collect(), summary }
    }

    /// The names of the events that the header lists for these PMUs.
    pub fn events_of(&self, pmus: &[&str]) -> Vec<&str> {
        let groups = self.header["groups"].as_array().into_iter().flatten();
        let groups = groups.filter(|group| pmus.iter().any(|pmu| group["pmu"] == *pmu));
        let events = groups.flat_map(|group| group["events"].as_array().into_iter().flatten());
        events.filter_map(|event| event["name"].as_str()).collect()
    }

    /// The summary of the only job.
    #[track_caller]
    pub fn job(&self) -> &Job {
        self.summary.only_job()
    }
}
