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
        let name = kernel.to_possible_value().context("a kernel has no name")?;
        let mut command = self.command()?;
        let own = command.get_program().to_owned();
        command.args(events.into_iter().flat_map(|events| ["-e", events]));
        command.args(["--per", "thread", "--"]).arg(own);
        Trial::run(command.args(["validation-kernel", name.get_name()]))
    }

    /// Watches the whole node for a moment, which takes every source.
    pub(super) fn glance(&self) -> Result<Trial> {
        Trial::run(self.command()?.args(["--all", "--per", "job", "--duration", "300ms"]))
    }

    fn command(&self) -> Result<Command> {
        let own = env::current_exe().context("cannot find this program's own file")?;
        let mut command = Command::new(own);
        command.args(["--format", "json", "--sysfs"]).arg(&self.sysfs);
        if let Some(folder) = &self.perfmon {
            command.arg("--perfmon").arg(folder);
        }
        // Whoever called sudo may have no right to run our file.
        for variable in ["SUDO_UID", "SUDO_GID", "SUDO_USER"] {
            command.env_remove(variable);
        }
        Ok(command)
    }
}

impl Trial {
    fn run(command: &mut Command) -> Result<Self> {
        let ended = command.stdin(Stdio::null()).output().context("cannot start the collector")?;
        let [out, log] = [&ended.stdout, &ended.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        // The records go to stderr if there is a job, which keeps stdout.
        let (records, other): (Vec<_>, Vec<_>) =
            out.lines().chain(log.lines()).partition(|line| line.starts_with('{'));
        let complaint = other.join(" ").replace("trident-bpf: ", "");
        ensure!(ended.status.success() || complaint.is_empty(), "{complaint}");
        ensure!(ended.status.success(), "the trial run ended with {}", ended.status);
        let parse = |line: Option<&&str>| {
            serde_json::from_str(line.unwrap_or(&"")).context("cannot read the trial run's output")
        };
        let (header, summary) = (parse(records.first())?, parse(records.last())?);
        Ok(Self { header, summary, said: out.into_owned() })
    }

    /// Why an event or a metric has no value. The header knows why an event was not counted.
    pub fn absence(&self, name: &str) -> String {
        let said = self.summary["quality"]["absent"][name].as_str();
        let event = said.and_then(|said| said.strip_suffix(" was not counted"));
        let cause = self.header["absent"][event.unwrap_or(name)].as_str();
        cause.or(said).unwrap_or("it was not counted").to_owned()
    }
}
