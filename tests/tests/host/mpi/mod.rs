//! `--mpi`, with Debian's Open MPI and MPICH.

mod calls;
mod ledger;
mod long;
mod monitoring;
mod targets;
mod traffic;
mod trouble;

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;
use tempfile::TempDir;
use trident_tests::{
    Cgroup, Ended, Process,
    json::{Job, Report},
    mpi::Matrix,
    trident,
};

const LIBRARIES: [&str; 2] = ["openmpi", "mpich"];

/// A folder in which programs are built and run. Scripts find `launch.sh` there, as `./launch`.
struct Bench {
    folder: TempDir,
    /// Holds whatever is started in the background, so that a failed test leaves no rank.
    cgroup: Cgroup,
}

impl Bench {
    fn new() -> Self {
        let bench = Self { folder: TempDir::new().unwrap(), cgroup: Cgroup::unique() };
        fs::copy(source("launch.sh"), bench.path("launch")).unwrap();
        bench
    }

    /// With a program of `programs`, built against that library.
    fn with(library: &str, program: &str) -> Self {
        let bench = Self::new();
        let compiler = format!("mpicc.{library} -O2 -Wall -Wextra -Werror");
        bench.build(&compiler, &format!("{program}.c"), &format!("-o {program}"));
        bench
    }

    fn build(&self, compiler: &str, file: &str, flags: &str) {
        let mut command = self.shell(&format!(r#"{compiler} "$0" "$1" {flags}"#));
        Process::run(command.arg(source(file)).arg(source("pause.c"))).expect_status(0);
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(&self.folder);
        command
    }

    fn trident(&self, words: &str) -> Command {
        let mut command = trident(words);
        command.current_dir(&self.folder);
        command
    }

    /// Starts a script in that cgroup.
    fn start_in(&self, cgroup: &Cgroup, script: &str) -> Process {
        Process::spawn(&mut self.shell(&entering(cgroup, script)))
    }

    fn start(&self, script: &str) -> Process {
        self.start_in(&self.cgroup, script)
    }

    /// Runs a script as the collector's command, however it ends.
    fn attempt(&self, options: &str, script: &str) -> (Job, Ended) {
        let mut command = self.trident(&format!("--mpi {options} --summary run.json"));
        let ended =
            Process::run(command.args(["--", "sh", "-ec", &entering(&self.cgroup, script)]));
        let summary = fs::read_to_string(self.path("run.json"));
        (only_job(&summary.unwrap_or_else(|_| panic!("no summary: {ended:?}"))), ended)
    }

    #[track_caller]
    fn measure(&self, options: &str, script: &str) -> Job {
        let (job, ended) = self.attempt(options, script);
        ended.expect_status(0);
        job
    }

    #[track_caller]
    fn report(&self, words: &str) -> Job {
        let mut command = self.trident(&format!("report --format json {words}"));
        only_job(&Process::run(&mut command).expect_status(0).stdout)
    }

    /// The rows that `run.trident` answers with.
    #[track_caller]
    fn query(&self, sql: &str) -> Vec<Value> {
        let ended = Process::run(self.trident("query --format json run.trident").arg(sql));
        let rows = ended.expect_status(0).stdout;
        rows.lines().map(|row| serde_json::from_str(row).unwrap()).collect()
    }

    /// Waits for the ranks of `steps` to come to `hold` or `stall`, and returns their pids.
    fn held(&self, launcher: &Process, ranks: u32) -> Vec<u32> {
        let pid = |rank| {
            let line = fs::read_to_string(self.path(&format!("held.{rank}"))).ok()?;
            line.strip_suffix('\n')?.parse().ok()
        };
        launcher.wait_for("its ranks", || (0..ranks).all(|rank| pid(rank).is_some()));
        (0..ranks).filter_map(pid).collect()
    }

    fn release(&self) {
        fs::write(self.path("go"), "").unwrap();
    }
}

fn source(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("programs").join(file)
}

fn entering(cgroup: &Cgroup, script: &str) -> String {
    format!("echo $$ >{}/cgroup.procs; {script}", cgroup.dir())
}

#[track_caller]
fn only_job(summary: &str) -> Job {
    let mut report: Report = serde_json::from_str(summary).unwrap();
    assert_eq!(report.jobs.len(), 1, "jobs");
    report.jobs.remove(0)
}

/// What `steps ring=ROUNDS` sends.
fn ring(ranks: u32, rounds: u64) -> Matrix {
    (0..ranks).map(|rank| ((rank, Some((rank + 1) % ranks)), (rounds, 400 * rounds))).collect()
}

/// Whether the code of a process's MPI library differs from the file, as a probe makes it.
fn is_probed(pid: u32) -> bool {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let line = maps.lines().find(|line| line.contains("r-xp") && line.contains("/libmpi"));
    let fields: Vec<_> = line.expect("it has an MPI library").split_whitespace().collect();
    let hex = |text| u64::from_str_radix(text, 16).unwrap();
    let (start, end) = fields[0].split_once('-').unwrap();
    let read = |path: &str, offset| {
        let mut code = vec![0; usize::try_from(hex(end) - hex(start)).unwrap()];
        File::open(path).unwrap().read_exact_at(&mut code, offset).unwrap();
        code
    };
    read(&format!("/proc/{pid}/mem"), hex(start)) != read(fields[5], hex(fields[2]))
}
