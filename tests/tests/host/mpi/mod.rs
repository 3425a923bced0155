//! `--mpi`, with Debian's Open MPI and MPICH. A *launched* job is the collector's command, and gets
//! the wrapper; an *attached* one runs in a watched cgroup, and gets probes.

mod attached;
mod bystanders;
mod call_log;
mod calls;
mod corners;
mod harm;
mod launched;
mod long;
mod monitoring;
mod others;
mod signatures;
mod stacks;
mod targets;
mod traffic;
mod trouble;

use std::fs::{self, File};
use std::ops::Deref;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use trident_tests::json::{Job, Report};
use trident_tests::mpi::Matrix;
use trident_tests::{Cgroup, Collector, Ended, Folder, Process, is_root, source};

const LIBRARIES: [&str; 2] = ["openmpi", "mpich"];

/// A folder in which programs are built and run. Scripts find `launch.sh` there, as `./launch`.
struct Fixture {
    folder: Folder,
    /// Under root, everything is started in this cgroup, so that a failed test leaves no rank
    /// behind.
    cgroup: Option<Cgroup>,
}

impl Fixture {
    fn new() -> Self {
        let fixture = Self { folder: Folder::new(), cgroup: is_root().then(Cgroup::unique) };
        fixture.folder.install(&source("programs/launch.sh"), "launch");
        fixture
    }

    /// A folder with one program of `tests/programs`, built against that MPI library.
    fn with(library: &str, program: &str) -> Self {
        let fixture = Self::new();
        let compiler = format!("mpicc.{library} -O2 -Wall -Wextra -Werror");
        fixture.build(&compiler, &format!("{program}.c"), &format!("-o {program}"));
        fixture
    }

    fn build(&self, compiler: &str, file: &str, flags: &str) {
        self.run_unwatched(&format!("{compiler} {} {flags}", source_word(file)));
    }

    fn cgroup(&self) -> &Cgroup {
        self.cgroup.as_ref().expect("the test requires root")
    }

    fn script(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(&self.folder);
        command
    }

    fn start(&self, script: &str) -> Process {
        Process::spawn(&mut self.script(&entering(self.cgroup.as_ref(), script)))
    }

    /// Runs a script that must succeed, with no collector.
    #[track_caller]
    fn run_unwatched(&self, script: &str) -> Ended {
        Process::run(&mut self.script(&entering(self.cgroup.as_ref(), script))).expect_status(0)
    }

    /// A collector that has the script as its command, and writes [`Self::summary`].
    fn launcher(&self, options: &str, script: &str) -> Command {
        let mut command = self.trident(&format!("--mpi {options} --summary run.json -- sh -ec"));
        command.arg(entering(self.cgroup.as_ref(), script));
        command
    }

    #[track_caller]
    fn summary(&self, ended: &Ended) -> Job {
        let summary = fs::read_to_string(self.path("run.json"));
        only_job(&summary.unwrap_or_else(|_| panic!("no summary: {ended:?}")))
    }

    /// Runs a script as the collector's command, which may fail.
    fn attempt(&self, options: &str, script: &str) -> (Job, Ended) {
        let ended = Process::run(&mut self.launcher(options, script));
        (self.summary(&ended), ended)
    }

    /// Starts a collector beside these running ranks, and waits until they have all their probes.
    fn attach(&self, options: &str, pids: &[u32]) -> Collector {
        let words = format!("--mpi {options} -I 100ms --format json --cgroup");
        let collector = Collector::spawn(self.trident(&words).arg(self.cgroup().dir()));
        wait_for_probes(&collector, pids);
        collector
    }

    /// Starts ranks that wait at a `hold` step, attaches to them and lets them finish.
    #[track_caller]
    fn measure_attached(&self, options: &str, ranks: u32, script: &str) -> Job {
        let launcher = self.start(script);
        let collector = self.attach(options, &self.held(&launcher, ranks));
        self.finish(launcher);
        collector.stop().summary.jobs.remove(0)
    }

    /// Installs the wrapper as a site would, and returns the shell command that preloads it.
    fn site_wrapper(&self) -> String {
        let ended = Process::run(self.trident("mpi-wrapper").arg(self.path("site")));
        format!("export LD_PRELOAD='{}'", ended.expect_status(0).stdout.trim())
    }

    #[track_caller]
    fn measure(&self, options: &str, script: &str) -> Job {
        let (job, ended) = self.attempt(options, script);
        ended.expect_status(0);
        job
    }

    #[track_caller]
    fn report(&self, words: &str) -> Job {
        only_job(&self.stdout(&format!("report --format json {words}")))
    }

    /// Queries `run.trident`, and returns the rows.
    #[track_caller]
    fn query(&self, sql: &str) -> Vec<Value> {
        let ended = Process::run(self.trident("query --format json run.trident").arg(sql));
        let rows = ended.expect_status(0).stdout;
        rows.lines().map(|row| serde_json::from_str(row).unwrap()).collect()
    }

    /// Waits for the ranks to reach their `hold` step, and returns their pids.
    fn held(&self, launcher: &Process, ranks: u32) -> Vec<u32> {
        launcher.wait_for("its ranks", || held_in(self.dir(), ranks).is_some());
        held_in(self.dir(), ranks).unwrap()
    }

    fn release(&self) {
        self.write("go", "");
    }

    /// Releases the ranks, and waits for their launcher to succeed.
    #[track_caller]
    fn finish(&self, launcher: Process) {
        self.release();
        launcher.wait().expect_status(0);
    }
}

impl Deref for Fixture {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        &self.folder
    }
}

/// The path of a file in `tests/programs`, quoted for the shell.
fn source_word(file: &str) -> String {
    format!("'{}'", source("programs").join(file).display())
}

/// The script, preceded by a command that moves its shell into the cgroup.
fn entering(cgroup: Option<&Cgroup>, script: &str) -> String {
    let enter = cgroup.map(|cgroup| format!("echo $$ >{}/cgroup.procs; ", cgroup.dir()));
    enter.unwrap_or_default() + script
}

/// The pids that `hold.h` wrote into that folder, once every rank has written its own.
fn held_in(folder: &Path, ranks: u32) -> Option<Vec<u32>> {
    let pid = |rank| {
        let line = fs::read_to_string(folder.join(format!("held.{rank}"))).ok()?;
        line.strip_suffix('\n')?.parse().ok()
    };
    (0..ranks).map(pid).collect()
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

/// Probes are attached one by one, so this waits until each rank has some and none gets more.
fn wait_for_probes(collector: &Collector, pids: &[u32]) {
    let all = || pids.iter().map(|&pid| probed_code(pid)).collect::<Option<Vec<_>>>();
    collector.process().wait_for("the probes", || {
        let before = all();
        collector.wait_intervals(2);
        before.is_some() && before == all()
    });
}

fn is_probed(pid: u32) -> bool {
    probed_code(pid).is_some()
}

/// The code of a process's MPI library, if a probe has made it differ from the file.
fn probed_code(pid: u32) -> Option<Vec<u8>> {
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
    let code = read(&format!("/proc/{pid}/mem"), hex(start));
    (code != read(&format!("/proc/{pid}/map_files/{}", fields[0]), hex(fields[2]))).then_some(code)
}
