//! What `--mpi` costs a job, beside the same job with no collector.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use super::Setup;
use super::cgroups::Cgroups;
use super::collector::Running;
use super::figure::Figure;
use crate::folders;

const TARGET_PERCENT: f64 = 2.0;
const LIBRARIES: [&str; 2] = ["openmpi", "mpich"];
/// The collector's options. Without any there is no collector.
const BARE: &str = "";
const PROBED: &str = "--mpi";
const TRACED: &str = "--mpi --mpi-trace";
const EXACT: &str = "--mpi --mpi-exact";
const MANY_RANKS: usize = 128;

/// Runs jobs in a folder that has `launch`, and `calls` built against each library.
struct Bench<'a> {
    sh: Shell,
    setup: &'a Setup,
}

pub fn run(setup: &Setup, cgroups: &Cgroups) -> Result<()> {
    let (sh, programs) = (Shell::new()?, folders::checkout().join("tests/programs"));
    let folder = sh.create_temp_dir()?;
    sh.change_dir(folder.path());
    prepare(&sh)?;
    for library in LIBRARIES {
        cmd!(sh, "mpicc.{library} -O2 {programs}/calls.c -o calls.{library}").quiet().run()?;
    }

    let bench = Bench { sh, setup };
    bench.cost()?;
    bench.slowdown()?;
    bench.polls()?;
    bench.hpcc()?;
    bench.many_ranks(&cgroups.job)
}

/// Puts `launch` into the shell's folder, and Debian's input of hpcc, for two ranks and 2,000 rows.
pub fn prepare(sh: &Shell) -> Result<()> {
    sh.copy_file(folders::checkout().join("tests/programs/launch.sh"), "launch")?;
    let input = cmd!(sh, "sed '6s/^[0-9]*/2000/; 11s/^2/1/'");
    let input = input.arg("/usr/share/doc/hpcc/examples/_hpccinf.txt").read()?;
    Ok(sh.write_file("hpccinf.txt", input)?)
}

impl Bench<'_> {
    /// The numbers that a job prints. The collector must have seen it send so many `messages`.
    fn once(&self, options: &str, job: &str, messages: u64) -> Result<Vec<f64>> {
        let (sh, job) = (&self.sh, job.split(' '));
        let printed = if options == BARE {
            cmd!(sh, "env {job...}").read()?
        } else {
            let printed = sh
                .cmd(&self.setup.trident)
                .args(options.split(' '))
                .args("--quiet --force -o run.trident --summary run.json --".split(' '))
                .args(job)
                .ignore_stderr()
                .read()?;
            let summary: Value = serde_json::from_str(&sh.read_file("run.json")?)?;
            let mpi = &summary["jobs"][0]["mpi"];
            let is_whole = mpi["messages_sent"].as_u64().is_some_and(|sent| sent >= messages)
                && mpi["ranks"][0]["untraced_calls"] == 0;
            ensure!(is_whole, "trident-bpf {options} missed calls: {}", mpi["notes"]);
            printed
        };
        let numbers = printed.split_whitespace().map(str::parse).collect::<Result<_, _>>();
        numbers.with_context(|| format!("the job printed: {printed}"))
    }

    /// For each of the `cases` and each number that the job prints, its value in every round. The
    /// cases take turns, so that they meet the same noise.
    fn rounds<const CASES: usize, const NUMBERS: usize>(
        &self,
        cases: [&str; CASES],
        job: &str,
        messages: u64,
    ) -> Result<[[Vec<f64>; NUMBERS]; CASES]> {
        let mut all = cases.map(|_| [(); NUMBERS].map(|()| Vec::new()));
        for _ in 0..self.setup.plan.rounds {
            for (options, own) in cases.iter().zip(&mut all) {
                let numbers = self.once(options, job, messages)?;
                ensure!(numbers.len() == NUMBERS, "`{job}` printed {numbers:?}");
                own.iter_mut().zip(numbers).for_each(|(rounds, number)| rounds.push(number));
            }
        }
        Ok(all)
    }

    fn cost(&self) -> Result<()> {
        println!("Nanoseconds added to a call of MPI_Irecv, MPI_Send or MPI_Wait");
        for library in LIBRARIES {
            let job = format!("./launch {library} shm 1 ./calls.{library} cost");
            let times = self.rounds([BARE, PROBED, TRACED], &job, 30_000)?;
            let [bare, probed, traced] = times.map(|[rounds]| Figure::least(&rounds));
            let (probed, traced) = (probed.minus(bare), traced.minus(bare));
            println!(
                "  {library:<10}{probed:14}, with the trace {traced}; a bare call takes {bare}"
            );
        }
        Ok(())
    }

    fn slowdown(&self) -> Result<()> {
        let work = self.once(BARE, "./launch openmpi shm 1 ./calls.openmpi speed", 0)?;
        let work = work.first().context("the job printed nothing")?;
        let job = format!("./launch openmpi shm 2 ./calls.openmpi paced {work}");
        let [[bare_ratios, bare_seconds], others @ ..] =
            self.rounds([BARE, PROBED, TRACED], &job, 20_000)?;
        let rate = 10_000.0 / Figure::least(&bare_seconds).value;
        println!("The slowdown of two ranks that each make {rate:.0} calls a second");
        for (options, [ratios, seconds]) in [PROBED, TRACED].into_iter().zip(others) {
            let percent = Figure::mean(&ratios).percent_above(Figure::mean(&bare_ratios));
            let verdict = percent.verdict(TARGET_PERCENT);
            let whole = Figure::least(&seconds).percent_above(Figure::least(&bare_seconds));
            println!("  {options:<20}{percent:14.2} %  at most {TARGET_PERCENT}: {verdict}");
            println!("    by the time of whole runs, with the collector's own work: {whole:.2} %");
        }
        Ok(())
    }

    fn polls(&self) -> Result<()> {
        println!("Nanoseconds for each MPI_Iprobe of a loop that lasts 2 s");
        let (cases, job) = ([BARE, PROBED, EXACT], "./launch openmpi shm 1 ./calls.openmpi poll");
        for (options, [rounds]) in cases.into_iter().zip(self.rounds(cases, job, 0)?) {
            let label = if options == BARE { "no collector" } else { options };
            println!("  {label:<20}{:14.1}", Figure::least(&rounds));
        }
        Ok(())
    }

    fn hpcc(&self) -> Result<()> {
        let job = "/usr/bin/time --format=%e --output=/dev/stdout ./launch openmpi shm 2 hpcc";
        // Its runs are short and noisy, so they get three times the rounds.
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..3 {
            let more = self.rounds([BARE, PROBED], job, 1000)?;
            times.iter_mut().zip(more).for_each(|(own, [rounds])| own.extend(rounds));
        }
        let [bare, probed] = times.map(|rounds| Figure::least(&rounds));
        let exact = Figure::least(&self.once(EXACT, job, 1000)?);
        println!("The slowdown of hpcc on two ranks, which takes {bare:.2} s");
        for (options, seconds) in [(PROBED, probed), (EXACT, exact)] {
            println!("  {options:<20}{:14.1} %", seconds.percent_above(bare));
        }
        Ok(())
    }

    fn many_ranks(&self, cgroup: &Path) -> Result<()> {
        let (mut attached, mut detached, mut ended) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..self.setup.plan.rounds.min(2) {
            let [attach, detach, end] = self.attach_and_detach(cgroup)?;
            attached.push(attach);
            detached.push(detach);
            ended.push(end);
        }
        println!("Seconds for {MANY_RANKS} running ranks");
        println!("  from the collector's start to the last probe{:14.2}", Figure::least(&attached));
        println!("  from Ctrl-C until no probe is left          {:14.2}", Figure::least(&detached));
        println!("  from Ctrl-C to the collector's exit         {:14.2}", Figure::least(&ended));
        Ok(())
    }

    /// The ranks themselves tell when their library's code changes.
    fn attach_and_detach(&self, cgroup: &Path) -> Result<[f64; 3]> {
        let sh = &self.sh;
        let script = format!(
            r#"echo $$ >"$0/cgroup.procs" &&
               exec ./launch openmpi shm {MANY_RANKS} --timeout 300 ./calls.openmpi watch"#
        );
        let mut job = Command::from(cmd!(sh, "sh -c {script} {cgroup}"));
        let mut job = Running(job.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?);
        let mut lines =
            BufReader::new(job.0.stdout.take().context("the job has no stdout")?).lines();
        let mut last = |word: &str| {
            (0..MANY_RANKS).try_fold(0.0, |last: f64, _| {
                let line = lines.next().with_context(|| format!("a rank was never {word}"))??;
                let time =
                    line.strip_prefix(word).with_context(|| format!("a rank says {line}"))?;
                anyhow::Ok(last.max(time.trim().parse()?))
            })
        };
        let now = || anyhow::Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs_f64());

        last("ready")?;
        let (trident, start) = (&self.setup.trident, now()?);
        let collector =
            Running(Command::from(cmd!(sh, "{trident} --mpi --quiet --cgroup {cgroup}")).spawn()?);
        let attached = last("attached")? - start;
        sleep(Duration::from_secs(1));
        let (stop, clock) = (now()?, Instant::now());
        ensure!(collector.interrupt()?.success(), "trident-bpf failed");
        let ended = clock.elapsed().as_secs_f64();
        let detached = last("detached")? - stop;
        ensure!(job.0.wait()?.success(), "the job failed");
        Ok([attached, detached, ended])
    }
}
