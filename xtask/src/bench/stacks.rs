//! What `--stacks` costs at 99 Hz, beside `perf record --call-graph dwarf`, with every CPU busy.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rusqlite::Connection;

use super::cgroups::{Cgroups, JOIN_CGROUP};
use super::collector::ChildGuard;
use super::figure::Figure;
use super::memory::Memory;
use super::{Setup, ping_pong};

const TARGET_PERCENT: f64 = 1.0;
const BYTES_TARGET: f64 = 0.1;
const GROWTH_TARGET: f64 = 1.1;
/// The collector resolves the symbols of its call stacks once in this time.
const ROUND: Duration = Duration::from_secs(10);
/// An interpreter has deep stacks, and many different ones.
const PYTHON: &str = "import ast, inspect, json, pydoc, re
text = inspect.getsource(pydoc)
while True:
    json.loads(json.dumps(sorted(re.findall('[a-z]+', ast.dump(ast.parse(text)))), indent=1))";

/// `Perf` is Debian's build, which can unwind call stacks.
#[derive(Clone, Copy, PartialEq)]
enum Tool {
    Trident { rate: u32 },
    Perf { stacks: bool },
}

const OURS: Tool = Tool::Trident { rate: 99 };
const PERF: Tool = Tool::Perf { stacks: true };

impl Tool {
    fn label(self) -> &'static str {
        match self {
            Self::Trident { .. } => "trident-bpf --stacks",
            Self::Perf { stacks: true } => "perf record --call-graph dwarf",
            Self::Perf { stacks: false } => "perf record, without stacks",
        }
    }

    /// Returns once the tool samples the job.
    fn start(self, setup: &Setup, cgroups: &Cgroups, file: &Path) -> Result<ChildGuard> {
        let _ = fs::remove_file(file);
        let mut command;
        match self {
            Self::Trident { rate } => {
                command = inside(&cgroups.collector, &setup.trident);
                command.args(["--stacks", "--sample-event", "cpu-clock", "--sample-rate"]);
                command.arg(rate.to_string()).args(["--quiet", "--cgroup"]).arg(&cgroups.job);
            }
            Self::Perf { stacks } => {
                command = inside(&cgroups.collector, "perf".as_ref());
                command.args("record --quiet --no-buildid-cache -a -e cpu-clock -F 99".split(' '));
                command.args(stacks.then_some("--call-graph=dwarf"));
                command.arg("--cgroup").arg(cgroups.below_mount(&cgroups.job)?);
            }
        }
        let mut running = ChildGuard::spawn(command.arg("-o").arg(file).stderr(Stdio::null()))?;
        while !fs::metadata(file).is_ok_and(|status| status.len() > 0) {
            running.ensure_running(self.label())?;
            sleep(Duration::from_millis(20));
        }
        sleep(Duration::from_millis(500));
        Ok(running)
    }

    /// Stops the tool, and returns how many samples it took.
    fn stop(self, running: ChildGuard, file: &Path) -> Result<f64> {
        running.interrupt()?;
        let samples = if let Self::Perf { .. } = self {
            let script =
                Command::new("perf").args(["script", "-F", "pid", "-i"]).arg(file).output()?;
            String::from_utf8(script.stdout)?.split_whitespace().count() as f64
        } else {
            let sql = "SELECT total(samples) FROM call_paths WHERE function != '[lost]'";
            Connection::open(file)?.query_row(sql, [], |row| row.get(0))?
        };
        ensure!(samples > 100.0, "{} took only {samples} samples", self.label());
        Ok(samples)
    }
}

/// A command that starts `program` in `cgroup`.
fn inside(cgroup: &Path, program: &Path) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!(r#"{JOIN_CGROUP} && exec "$@""#)]).arg(cgroup).arg(program);
    command
}

pub fn run(setup: &Setup, cgroups: &Cgroups) -> Result<()> {
    let folder = tempfile::tempdir()?;
    slowdown(setup, cgroups, &folder.path().join("samples"))?;
    recording(setup, cgroups, folder.path())?;
    growth(setup, cgroups, folder.path())
}

fn slowdown(setup: &Setup, cgroups: &Cgroups, file: &Path) -> Result<()> {
    // Each case is a tool and a depth. 1,000 frames fill the part of a stack that is usually copied.
    let cases = [
        (None, 20),
        (Some(Tool::Perf { stacks: false }), 20),
        (Some(PERF), 20),
        (Some(OURS), 20),
        (Some(OURS), 1000),
    ];
    let mut times = cases.map(|_| Vec::new());
    for _ in 0..2 * setup.plan.rounds {
        for ((tool, frames), times) in cases.iter().zip(&mut times) {
            let running = tool.map(|tool| tool.start(setup, cgroups, file)).transpose()?;
            let mut job = inside(&cgroups.job, &setup.workload);
            let output = job.args(["batches", &frames.to_string(), "9"]).output()?;
            let delays = String::from_utf8(output.stdout)?;
            let mut delays = delays.lines().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
            ensure!(!delays.is_empty(), "the job failed");
            delays.sort_by(f64::total_cmp);
            times.push(100.0 * delays[delays.len() / 2]);
            tool.zip(running).map(|(tool, running)| tool.stop(running, file)).transpose()?;
        }
    }
    let bare = Figure::least(&times[0]);
    println!(
        "The slowdown of work on every CPU at 99 Hz, beyond the {bare:.2} % that it loses anyway"
    );
    for ((tool, frames), times) in cases.iter().zip(&times) {
        let Some(tool) = tool else { continue };
        let percent = Figure::least(times).minus(bare);
        let target = if *tool == OURS { &percent.against(TARGET_PERCENT) } else { "" };
        println!("  {:<32}{frames:>5} frames{percent:14.2} %  {target}", tool.label());
    }
    Ok(())
}

fn recording(setup: &Setup, cgroups: &Cgroups, folder: &Path) -> Result<()> {
    let python = Path::new("/usr/bin/python3");
    let start = |_| ChildGuard::spawn(inside(&cgroups.job, python).args(["-c", PYTHON]));
    let job = ping_pong::cpus()?.into_iter().map(start).collect::<Result<Vec<_>>>()?;
    let (cpus, rounds) = (Figure::exact(job.len() as f64), setup.plan.rounds);
    println!("Python on {} CPUs for {} s", job.len(), (ROUND * (rounds + 1)).as_secs());
    let [ours, theirs] = ["run.trident", "perf.data"].map(|name| folder.join(name));
    let mut sizes = Vec::new();
    for (tool, file) in [(OURS, &ours), (PERF, &theirs)] {
        let running = tool.start(setup, cgroups, file)?;
        // The collector first reads symbols at the end of this wait, or in the first round.
        sleep(ROUND / 2);
        let share = Figure::mean(&cgroups.collector_shares(rounds, ROUND, || Ok(()))?).over(cpus);
        sleep(ROUND / 2);
        let samples = tool.stop(running, file)?;
        let bytes = fs::metadata(file)?.len() as f64;
        sizes.push(Figure::exact(bytes));
        let (label, kib) = (tool.label(), bytes / 1024.0);
        println!(
            "  {label:<32}{share:14.3} % of a core for each, {samples} samples in {kib:.0} KiB"
        );
        if tool == OURS {
            println!("    at most {TARGET_PERCENT} %: {}", share.verdict(TARGET_PERCENT));
        }
    }
    drop(job);
    let size = sizes[0].over(sizes[1]);
    println!("  bytes, as a ratio {:.4}; {}", size.value, size.against(BYTES_TARGET));

    let mut perf = Command::new("perf");
    let perf = time(rounds, perf.args(["report", "--stdio", "--no-inline", "-i"]).arg(theirs))?;
    println!("  {:<32}{perf:14.3} s", "perf report --no-inline");
    let page = folder.join("page.html").display().to_string();
    for words in [["--view", "top-down"], ["--html", &page]] {
        let report =
            time(rounds, Command::new(&setup.trident).arg("report").arg(&ours).args(words))?;
        let (option, ratio) = (words[0], report.over(perf));
        let verdict = ratio.against(1.0);
        println!("  report {option:<25}{report:14.3} s, as a ratio {ratio:.2}; {verdict}");
    }
    Ok(())
}

/// The seconds of the fastest run of `command`, which must succeed.
pub fn time(rounds: u32, command: &mut Command) -> Result<Figure> {
    let once = |_| {
        let start = Instant::now();
        let output = command.output()?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{command:?}: {errors}");
        Ok(start.elapsed().as_secs_f64())
    };
    Ok(Figure::least(&(0..rounds).map(once).collect::<Result<Vec<_>>>()?))
}

/// Whether the collector grows when each process is a new binary and each sample a new call stack.
fn growth(setup: &Setup, cgroups: &Cgroups, folder: &Path) -> Result<()> {
    const RATE: u32 = 2000;
    const STEPS: usize = 9;
    let (tool, file) = (Tool::Trident { rate: RATE }, folder.join("long.trident"));
    let running = tool.start(setup, cgroups, &file)?;
    let (copy, pid) = (folder.join("copy"), running.0.id());
    let (mut peaks, mut processes) = (Vec::new(), 0);
    for _ in 0..STEPS {
        let (start, mut peak) = (Instant::now(), [0.0_f64; 2]);
        while start.elapsed() < ROUND {
            fs::copy(&setup.workload, &copy)?;
            let status = inside(&cgroups.job, &copy).args(["wander", "100ms"]).status()?;
            ensure!(status.success(), "the job failed");
            fs::remove_file(&copy)?;
            let descriptors =
                fs::read_dir(format!("/proc/{pid}/fd")).context("it has ended")?.count();
            peak = [peak[0].max(Memory::of(pid)?.resident), peak[1].max(descriptors as f64)];
            processes += 1;
        }
        peaks.push(peak);
    }
    let samples = tool.stop(running, &file)?;
    println!("{processes} binaries and {samples} samples on paths of their own, at {RATE} Hz");
    for (at, label) in ["resident MiB", "descriptors"].into_iter().enumerate() {
        let highest = |third: &[[f64; 2]]| third.iter().map(|peak| peak[at]).fold(0.0, f64::max);
        let thirds: Vec<_> = peaks.chunks(STEPS / 3).map(highest).collect();
        let verdict = Figure::exact(thirds[2] / thirds[1]).verdict(GROWTH_TARGET);
        println!(
            "  {label} at the peak of each third: {thirds:.0?}; flat, the last at most {GROWTH_TARGET} of the second: {verdict}"
        );
    }
    Ok(())
}
