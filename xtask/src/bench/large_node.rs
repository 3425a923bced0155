//! The collector's share of a core on 256 busy CPUs, extrapolated from this machine's few.
//!
//! Such a node has a process for each CPU, and that many can run here too. What a further CPU adds
//! is too little to show once a second, so it is measured at a short interval.

use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_setaffinity};

use super::cgroups::Cgroups;
use super::collector::{Collector, Running};
use super::figure::Figure;
use super::footprint::shares;
use super::{Setup, ping_pong};

const CPUS: usize = 256;
const TARGET_PERCENT: f64 = 1.0;
const SHORT_INTERVALS_A_SECOND: f64 = 100.0;

pub fn run(setup: &Setup, cgroups: &Cgroups) -> Result<()> {
    let cpus = ping_pong::cpus()?;
    let [own, other, ..] = cpus[..] else { bail!("this benchmark needs two CPUs") };
    let rounds = setup.plan.rounds;
    let measure = |interval: &str, places: &[(usize, &Path)], rounds, round| -> Result<Vec<f64>> {
        let mut collector = Collector::with(setup, &cgroups.job, &["-I", interval])?;
        cgroups.account_for(collector.pid())?;
        let mut only = CpuSet::new();
        only.set(own);
        sched_setaffinity(Pid::from_raw(collector.pid().cast_signed()), &only)?;
        let spin = |(cpu, cgroup): &(usize, &Path)| {
            let script = r#"echo $$ >"$0/cgroup.procs"; while :; do :; done"#;
            let mut command = Command::new("taskset");
            command.args(["-c", &cpu.to_string(), "nice", "-n19", "sh", "-c", script]);
            Ok(Running(command.arg(cgroup).spawn()?))
        };
        let job = places.iter().map(spin).collect::<Result<Vec<_>>>()?;
        sleep(Duration::from_millis(500 + 20 * places.len() as u64));
        let shares = shares(cgroups, rounds, round, || collector.ensure_running())?;
        drop(job);
        ensure!(collector.stop()? > 0, "trident-bpf counted none of the job's switches");
        Ok(shares)
    };

    let (job, outside) = (&*cgroups.job, &*cgroups.outside);
    let places: Vec<_> = cpus.iter().copied().cycle().take(CPUS).map(|cpu| (cpu, job)).collect();
    let processes = Figure::mean(&measure("1s", &places, rounds, Duration::from_secs(4))?);
    // The least, since a hypervisor's pauses are charged to whoever runs.
    let least = |places: &[(usize, &Path)]| -> Result<f64> {
        Ok(Figure::least(&measure("10ms", places, 8, Duration::from_millis(250))?).value)
    };
    let mut further = Vec::new();
    for _ in 0..rounds {
        // The same load both times, but only once is the other CPU's task watched.
        let one = least(&[(own, job), (own, job), (other, outside)])?;
        let two = least(&[(own, job), (own, outside), (other, job)])?;
        further.push((two - one) / SHORT_INTERVALS_A_SECOND);
    }
    let further = Figure::mean(&further);
    // Noise must not be credited 254 times.
    let further = Figure { value: further.value.max(0.0), ..further };
    let times = |factor: f64| further.over(Figure::exact(1.0 / factor));
    let whole = processes.minus(times(-(CPUS.saturating_sub(cpus.len()) as f64)));
    println!("The collector at 1 s, with the default events, writing JSON for each process");
    println!("  {CPUS} busy processes on {} CPUs{processes:16.3} % of a core", cpus.len());
    println!("  a further busy CPU          {:16.1} µs a second", times(1e4));
    let verdict = whole.verdict(TARGET_PERCENT);
    println!(
        "  extrapolated to {CPUS} CPUs    {whole:16.2} %  at most {TARGET_PERCENT}: {verdict}"
    );
    Ok(())
}
