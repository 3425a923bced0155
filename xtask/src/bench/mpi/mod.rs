//! What `--mpi` costs a job, beside the same job with no collector.

mod calls;
mod hpcc;
mod many_ranks;

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use super::Setup;
use super::cgroups::{Cgroups, JOIN_CGROUP};
use super::collector::Collector;
use crate::folders;

const LIBRARIES: [&str; 2] = ["openmpi", "mpich"];

/// How a job is measured.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    Bare,
    Launched,
    Traced,
    Exact,
    /// Through probes, by a collector that watches the job's cgroup.
    Attached,
}

impl Mode {
    fn label(self) -> &'static str {
        match self {
            Self::Bare => "no collector",
            Self::Launched => "launched",
            Self::Traced => "launched, --mpi-trace",
            Self::Exact => "launched, --mpi-exact",
            Self::Attached => "attached",
        }
    }
}

/// Runs jobs in a folder that has `launch`, and `calls` built against each library.
struct Bench<'a> {
    sh: Shell,
    setup: &'a Setup,
    cgroups: &'a Cgroups,
}

/// What a job printed, and the `mpi` of its summary.
struct Outcome {
    numbers: Vec<f64>,
    mpi: Value,
}

pub fn run(setup: &Setup, cgroups: &Cgroups) -> Result<()> {
    let (sh, _folder) = prepare()?;
    let programs = folders::checkout().join("tests/programs");
    for library in LIBRARIES {
        cmd!(sh, "mpicc.{library} -O2 {programs}/calls.c -o calls.{library}").quiet().run()?;
    }

    let bench = Bench { sh, setup, cgroups };
    let costs = calls::run(&bench)?;
    hpcc::run(&bench, &costs)?;
    many_ranks::run(&bench)
}

/// A shell in a new folder with `launch`, and Debian's input of hpcc for two ranks and 2,000 rows.
pub fn prepare() -> Result<(Shell, xshell::TempDir)> {
    let sh = Shell::new()?;
    let folder = sh.create_temp_dir()?;
    sh.change_dir(folder.path());
    sh.copy_file(folders::checkout().join("tests/programs/launch.sh"), "launch")?;
    let input = cmd!(sh, "sed '6s/^[0-9]*/2000/; 11s/^2/1/'");
    let input = input.arg("/usr/share/doc/hpcc/examples/_hpccinf.txt").read()?;
    sh.write_file("hpccinf.txt", input)?;
    Ok((sh, folder))
}

impl Bench<'_> {
    /// Runs a shell command in the job's cgroup. Fails unless a collector measured it in this `mode`,
    /// and counted at least `min_calls`.
    fn once(&self, mode: Mode, job: &str, min_calls: u64) -> Result<Outcome> {
        let (sh, cgroup) = (&self.sh, &self.cgroups.job);
        let summary = sh.current_dir().join("run.json");
        sh.remove_path(&summary)?;
        let script = format!("{JOIN_CGROUP} && exec {job}");
        let alone = || cmd!(sh, "sh -c {script} {cgroup}").read();
        let launched = |options: &str| {
            let collector = sh.cmd(&self.setup.trident).args(options.split(' '));
            // With these variables, the job would run as the user who called sudo.
            let collector = collector.env_remove("SUDO_UID").env_remove("SUDO_GID");
            let words = ["--quiet", "--summary", "run.json", "--", "sh", "-c", &script];
            collector.args(words).arg(cgroup).ignore_stderr().read()
        };
        let printed = match mode {
            Mode::Bare => alone()?,
            Mode::Launched => launched("--mpi")?,
            Mode::Traced => launched("--mpi-trace --force -o run.trident")?,
            Mode::Exact => launched("--mpi --mpi-exact")?,
            Mode::Attached => {
                let options = ["--mpi", "--summary", &summary.to_string_lossy()];
                let collector = Collector::start(self.setup, cgroup, &options)?;
                let printed = alone()?;
                collector.stop()?;
                printed
            }
        };
        let Ok(numbers) = printed.split_whitespace().map(str::parse).collect() else {
            bail!("`{job}` printed: {printed}");
        };
        let mut outcome = Outcome { numbers, mpi: Value::Null };
        if mode != Mode::Bare {
            let mut summary: Value = serde_json::from_str(&sh.read_file(summary)?)?;
            outcome.mpi = summary["jobs"][0]["mpi"].take();
            let notes = &outcome.mpi["notes"];
            let is_probed = items(notes).any(|note| note["code"] == "mpi_probed");
            let is_whole = outcome.calls(|_| true) >= min_calls
                && items(&outcome.mpi["ranks"]).all(|rank| rank["untraced_calls"] == 0);
            ensure!(
                is_whole && is_probed == (mode == Mode::Attached),
                "`{job}` was not counted as {}, so its time is void: {notes}",
                mode.label()
            );
        }
        Ok(outcome)
    }
}

impl Outcome {
    /// The number of calls of the wanted kinds, in the rank that made the most.
    fn calls(&self, is_wanted: impl Fn(&Value) -> bool) -> u64 {
        let count = |rank: &Value| {
            let wanted = items(&rank["operations"]).filter(|row| is_wanted(&row["kind"]));
            wanted.filter_map(|row| row["calls"].as_u64()).sum()
        };
        items(&self.mpi["ranks"]).map(count).max().unwrap_or(0)
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
