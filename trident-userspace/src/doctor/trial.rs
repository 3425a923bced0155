//! Runs the collector as a child, and reads its JSON or its recording.

use std::env;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::Value;
use trident_core::catalog::Catalog;
use trident_core::model::Host;

use super::Kernel;
use super::counts::Counts;

/// The options that `doctor` passes on to each trial run of the collector.
pub struct Collector {
    pub sysfs: PathBuf,
    pub perfmon: Option<PathBuf>,
}

pub struct Trial {
    pub header: Value,
    pub summary: Value,
}

impl Collector {
    /// Runs `kernel` as a job, and counts `events` or else the default set.
    pub(super) fn count(
        &self,
        kernel: Kernel,
        events: Option<&str>,
        catalog: &Catalog,
    ) -> Result<(Counts, Host)> {
        let name = kernel.to_possible_value().context("a kernel has no name")?;
        let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir();
        let folder = folder.context("cannot make a temporary folder")?;
        let recording = folder.path().join("trial.trident");
        let mut command = self.command()?;
        let program = command.get_program().to_owned();
        command.args(events.into_iter().flat_map(|events| ["-e", events]));
        command.arg("--output").arg(&recording).arg("--").arg(program);
        let done = run(command.args(["validation-kernel", name.get_name()]))?;
        let done = done.trim().parse().context("the kernel did not say what it had done")?;
        Counts::read(&recording, done, catalog)
    }

    /// Watches the whole node for a moment, which uses every source.
    pub(super) fn glance(&self) -> Result<Trial> {
        let out = run(self.command()?.args(["--all", "--per", "job", "--duration", "300ms"]))?;
        let parse = |line: Option<&str>| {
            serde_json::from_str(line.unwrap_or("")).context("cannot read the trial run's output")
        };
        Ok(Trial { header: parse(out.lines().next())?, summary: parse(out.lines().last())? })
    }

    fn command(&self) -> Result<Command> {
        let program = env::current_exe().context("cannot find this program's own file")?;
        let mut command = Command::new(program);
        command.args(["--format", "json", "--sysfs"]).arg(&self.sysfs);
        if let Some(folder) = &self.perfmon {
            command.arg("--perfmon").arg(folder);
        }
        // Keep the job as root: the user who called sudo may have no right to run our executable.
        command.env_remove("SUDO_UID").env_remove("SUDO_GID").env_remove("SUDO_USER");
        Ok(command)
    }
}

/// Runs the collector, and returns its standard output.
fn run(command: &mut Command) -> Result<String> {
    let ended = command.stdin(Stdio::null()).output().context("cannot start the collector")?;
    let log = String::from_utf8_lossy(&ended.stderr);
    // With a command to run, the JSON records go to stderr, because the command gets stdout.
    let complaint: Vec<_> = log.lines().filter(|line| !line.starts_with('{')).collect();
    let complaint = complaint.join(" ").replace("trident-bpf: ", "");
    ensure!(ended.status.success() || complaint.is_empty(), "{complaint}");
    ensure!(ended.status.success(), "the trial run ended with {}", ended.status);
    Ok(String::from_utf8_lossy(&ended.stdout).into_owned())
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
