//! What the collector itself takes, at a 1 s interval, while a job keeps every CPU switching.

use std::collections::HashMap;
use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::cgroups::Cgroups;
use super::collector::{Collector, Running};
use super::figure::Figure;
use super::{Setup, ping_pong};

const CPU_TARGET_PERCENT: f64 = 0.1;
const MEMORY_TARGET_MIB: f64 = 30.0;
/// Past the first interval, and halfway between two, so that no round's edge splits one.
const WARM_UP: Duration = Duration::from_millis(1500);
const ROUND: Duration = Duration::from_secs(5);

pub fn run(setup: &Setup, cgroups: &Cgroups) -> Result<()> {
    let mut collector = Collector::start(setup, &cgroups.job)?;
    cgroups.account_for(collector.pid())?;
    let mut job = Vec::new();
    for cpu in ping_pong::cpus()? {
        let words = ping_pong::words(setup, cpu, u32::MAX, [&cgroups.job; 2]);
        job.push(Running(Command::new(&words[0]).args(&words[1..]).spawn()?));
    }
    sleep(WARM_UP);

    let cpu = share_of_a_core(cgroups, setup.plan.rounds, ROUND, || collector.ensure_running())?;
    let Memory { resident, peak, maps } = Memory::of(collector.pid())?;
    ensure!(maps > 0.0, "trident-bpf holds no BPF map open");

    let tasks = 2 * job.len();
    for workload in &mut job {
        ensure!(workload.0.try_wait()?.is_none(), "the job ended early");
    }
    drop(job);
    let switches = collector.stop()?;
    ensure!(switches > 0, "trident-bpf counted none of the job's switches");

    let seconds = (ROUND * setup.plan.rounds).as_secs();
    println!("The collector over {seconds} s, watching {tasks} tasks make {switches} switches");
    let verdict = cpu.verdict(CPU_TARGET_PERCENT);
    println!("  {:<26}{cpu:14.3} %    at most {CPU_TARGET_PERCENT}: {verdict}", "share of a core");
    for (label, mib) in [("resident", resident), ("peak resident", peak), ("BPF maps", maps)] {
        println!("  {label:<26}{mib:14.1} MiB");
    }
    for (label, mib) in [("resident + maps", resident + maps), ("peak + maps", peak + maps)] {
        let verdict = Figure::exact(mib).verdict(MEMORY_TARGET_MIB);
        println!("  {label:<26}{mib:14.1} MiB  at most {MEMORY_TARGET_MIB}: {verdict}");
    }
    Ok(())
}

/// The mean of [`shares`].
pub fn share_of_a_core(
    cgroups: &Cgroups,
    rounds: u32,
    round: Duration,
    each: impl FnMut() -> Result<()>,
) -> Result<Figure> {
    Ok(Figure::mean(&shares(cgroups, rounds, round, each)?))
}

/// The percent of a core that the collector's cgroup takes in each round, with `each` called once.
pub fn shares(
    cgroups: &Cgroups,
    rounds: u32,
    round: Duration,
    mut each: impl FnMut() -> Result<()>,
) -> Result<Vec<f64>> {
    let cpu_time = || cgroups.collector_time();
    let mut percents = Vec::new();
    for _ in 0..rounds {
        let (start, before) = (Instant::now(), cpu_time()?);
        each()?;
        sleep(round.saturating_sub(start.elapsed()));
        percents.push(100.0 * cpu_time()?.saturating_sub(before).div_duration_f64(start.elapsed()));
    }
    Ok(percents)
}

/// A process's, in MiB. Maps that it has mapped count only as maps.
pub struct Memory {
    pub resident: f64,
    pub peak: f64,
    pub maps: f64,
}

impl Memory {
    pub fn of(pid: u32) -> Result<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let mib =
            |name| field(&status, name).map(|kib| kib as f64 / 1024.0).context("it has ended");
        let maps = map_bytes(pid)? as f64 / f64::from(1 << 20);
        let mapped = mapped_kib(pid)? as f64 / 1024.0;
        Ok(Self { resident: mib("VmRSS:")? - mapped, peak: mib("VmHWM:")? - mapped, maps })
    }
}

/// The pages of BPF maps that are among a process's resident ones.
fn mapped_kib(pid: u32) -> Result<u64> {
    let all = fs::read_to_string(format!("/proc/{pid}/smaps"))?;
    Ok(all.split("anon_inode:bpf-map").skip(1).filter_map(|rest| field(rest, "Rss:")).sum())
}

/// The kernel memory of the BPF maps that a process holds open.
fn map_bytes(pid: u32) -> Result<u64> {
    // By id, since several descriptors can stand for one map.
    let mut maps = HashMap::new();
    for entry in fs::read_dir(format!("/proc/{pid}/fdinfo"))? {
        // A file that it was reading may be closed by now.
        let Ok(info) = fs::read_to_string(entry?.path()) else { continue };
        maps.extend(field(&info, "map_id:").zip(field(&info, "memlock:")));
    }
    Ok(maps.values().sum())
}

/// The number after `name`, in one of the kernel's files of names and values.
pub fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}
