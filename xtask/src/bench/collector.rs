//! A trident-bpf that is watching the job.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::Setup;

/// A child that is killed on drop, so that it does not outlive a benchmark that fails.
pub struct ChildGuard(pub Child);

impl ChildGuard {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let child = command.spawn();
        Ok(Self(child.with_context(|| format!("cannot run {}", command.get_program().display()))?))
    }

    /// Fails if the child has ended. The message calls the child `name`.
    pub fn ensure_running(&mut self, name: &str) -> Result<()> {
        ensure!(self.0.try_wait()?.is_none(), "{name} ended early");
        Ok(())
    }

    /// Ends the child as Ctrl-C does.
    pub fn interrupt(mut self) -> Result<ExitStatus> {
        kill_process(Pid::from_child(&self.0), Signal::INT)?;
        Ok(self.0.wait()?)
    }
}

impl Drop for ChildGuard {
    fn drop(&mut self) {
        // Both fail only if the child is gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Collector {
    process: ChildGuard,
    last_line: JoinHandle<io::Result<String>>,
}

impl Collector {
    /// Returns once the collector is counting.
    pub fn start(setup: &Setup, job: &Path, options: &[&str]) -> Result<Self> {
        let mut command = Command::new(&setup.trident);
        command.arg("--cgroup").arg(job).args(options).args(["--format", "json"]);
        let mut process = ChildGuard::spawn(command.stdout(Stdio::piped()))?;
        let stdout = process.0.stdout.take().context("trident-bpf has no stdout")?;
        let mut lines = BufReader::new(stdout).lines();
        record(&lines.next().context("trident-bpf ended before it began to count")??, "header")?;
        let last_line = thread::spawn(move || lines.try_fold(String::new(), |_, line| line));
        Ok(Self { process, last_line })
    }

    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    pub fn ensure_running(&mut self) -> Result<()> {
        self.process.ensure_running("trident-bpf")
    }

    /// Stops the collector, and returns the job's context switches from its summary.
    pub fn stop(mut self) -> Result<u64> {
        self.ensure_running()?;
        let status = self.process.interrupt()?;
        ensure!(status.success(), "trident-bpf ended with {status}");
        let line = self.last_line.join().map_err(|_| anyhow!("cannot read trident-bpf"))??;
        let switches =
            record(&line, "summary")?["jobs"][0]["counters"]["context-switches"].as_u64();
        switches.with_context(|| format!("the summary counts no context switches: {line}"))
    }
}

fn record(line: &str, kind: &str) -> Result<Value> {
    let record = serde_json::from_str::<Value>(line).ok().filter(|record| record["type"] == kind);
    record.with_context(|| format!("expected a {kind} from trident-bpf, and got: {line}"))
}
