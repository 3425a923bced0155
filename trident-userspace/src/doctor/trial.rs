//! Runs the collector as a child, and reads its JSON.

use std::{
    env,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::Value;

use super::Kernel;

/// The options that each trial shares with the doctor.
pub struct Collector {
    pub sysfs: PathBuf,
    pub perfmon: Option<PathBuf>,
}

pub struct Trial {
    pub header: Value,
    pub summary: Value,
    /// What the job wrote.
    pub said: String,
}

impl Collector {
    /// Counts `kernel` as a job, thread by thread; with no `events`, by the default set.
    pub(super) fn count(&self, kernel: Kernel, events: Option<&str>) -> Result<Trial> {
        let own = env::current_exe().context("cannot find this program's own file")?;
        let name = kernel.to_possible_value().context("a kernel has no name")?;
        let mut command = Command::new(&own);
        command.args(["--format", "json", "--per", "thread", "--sysfs"]).arg(&self.sysfs);
        if let Some(folder) = &self.perfmon {
            command.arg("--perfmon").arg(folder);
        }
        command.args(events.into_iter().flat_map(|events| ["-e", events]));
        command.arg("--").arg(&own).args(["validation-kernel", name.get_name()]);
        // Whoever called sudo may have no right to run our file.
        for variable in ["SUDO_UID", "SUDO_GID", "SUDO_USER"] {
            command.env_remove(variable);
        }
        let ended = command.stdin(Stdio::null()).output().context("cannot start the collector")?;
        let log = String::from_utf8_lossy(&ended.stderr);
        let (records, complaints): (Vec<_>, Vec<_>) =
            log.lines().partition(|line| line.starts_with('{'));
        let complaint = complaints.join(" ").replace("trident-bpf: ", "");
        ensure!(ended.status.success() || complaint.is_empty(), "{complaint}");
        ensure!(ended.status.success(), "the trial run ended with {}", ended.status);
        let parse = |line: Option<&&str>| {
            serde_json::from_str(line.unwrap_or(&"")).context("cannot read the trial run's output")
        };
        Ok(Trial {
            header: parse(records.first())?,
            summary: parse(records.last())?,
            said: String::from_utf8_lossy(&ended.stdout).into_owned(),
        })
    }
}

impl Trial {
    /// Why an event or a metric has no value. The header knows why an event was not counted.
    pub fn absence(&self, name: &str) -> String {
        let said = self.summary["quality"]["absent"][name].as_str();
        let event = said.and_then(|said| said.strip_suffix(" was not counted"));
        let cause = self.header["absent"][event.unwrap_or(name)].as_str();
        cause.or(said).unwrap_or("it was not counted").to_owned()
    }
}
