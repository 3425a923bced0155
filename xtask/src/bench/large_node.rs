//! The collector's share of a core on 256 busy CPUs, extrapolated from this machine's few.
//!
//! Such a node has a process for each CPU, and 256 processes can run here too. The cost of one more
//! CPU is too small to see at an interval of a second, so it is measured at a short interval.

use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_setaffinity};

use super::cgroups::{Cgroups, JOIN_CGROUP};
use super::collector::{ChildGuard, Collector};
use super::figure::Figure;
use super::{Setup, ping_pong};

const CPUS: usize = 256;
const TARGET_PERCENT: f64 = 1.0;
const SHORT_INTERVALS_A_SECOND: f64 = 100.0;

pub fn run(setup: &Setup, cgroups: &Cgroups) -> Result<()> {
    let cpus = ping_pong::cpus()?;
    let [home, other, ..] = cpus[..] else { bail!("this benchmark needs two CPUs") };
    let rounds = setup.plan.rounds;
    let measure = |interval: &str, places: &[(usize, &Path)], rounds, round| -> Result<Vec<f64>> {
        let mut collector = Collector::start(setup, &cgroups.job, &["-I", interval])?;
        cgroups.add_collector(collector.pid())?;
        let mut only = CpuSet::new();
        only.set(home);
        sched_setaffinity(Pid::from_raw(collector.pid().cast_signed()), &only)?;
        let spin = |(cpu, cgroup): &(usize, &Path)| {
            let script = &format!("{JOIN_CGROUP}; while :; do :; done");
            let mut command = Command::new("taskset");
            command.args(["-c", &cpu.to_string(), "nice", "-n19", "sh", "-c", script]);
            ChildGuard::spawn(command.arg(cgroup))
        };
        let job = places.iter().map(spin).collect::<Result<Vec<_>>>()?;
        sleep(Duration::from_millis(500 + 20 * places.len() as u64));
        let shares = cgroups.collector_shares(rounds, round, || collector.ensure_running())?;
        drop(job);
        ensure!(collector.stop()? > 0, "trident-bpf counted none of the job's switches");
        Ok(shares)
    };

    let (job, outside) = (&*cgroups.job, &*cgroups.outside);
    let places: Vec<_> = cpus.iter().copied().cycle().take(CPUS).map(|cpu| (cpu, job)).collect();
    let processes = Figure::mean(&measure("1s", &places, rounds, Duration::from_secs(4))?);
    // Take the minimum, since a hypervisor's pauses are charged to whoever runs.
    let least = |places: &[(usize, &Path)]| -> Result<f64> {
        Ok(Figure::least(&measure("10ms", places, 8, Duration::from_millis(250))?).value)
    };
    let mut further = Vec::new();
    for _ in 0..rounds {
        // The load is the same both times, but the task on the other CPU is watched only in `two`.
        let one = least(&[(home, job), (home, job), (other, outside)])?;
        let two = least(&[(home, job), (home, outside), (other, job)])?;
        further.push((two - one) / SHORT_INTERVALS_A_SECOND);
    }
    let further = Figure::mean(&further);
    // A negative cost is noise, which must not be multiplied by the number of CPUs.
    let further = Figure { value: further.value.max(0.0), ..further };
    let times = |factor: f64| further.over(Figure::exact(1.0 / factor));
    let whole = processes.plus(times(CPUS.saturating_sub(cpus.len()) as f64));
    println!("The collector at 1 s, with the default events, writing JSON for each process");
    println!("  {CPUS} busy processes on {} CPUs{processes:16.3} % of a core", cpus.len());
    println!("  a further busy CPU          {:16.1} µs a second", times(1e4));
    let verdict = whole.against(TARGET_PERCENT);
    println!("  extrapolated to {CPUS} CPUs    {whole:16.2} %  {verdict}");
    Ok(())
}
