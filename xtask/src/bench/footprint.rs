//! What the collector itself takes, at a 1 s interval, while a job keeps every CPU switching.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::cgroups::Cgroups;
use super::collector::{ChildGuard, Collector};
use super::figure::Figure;
use super::memory::Memory;
use super::{EVENTS, Setup, ping_pong};

const CPU_TARGET_PERCENT: f64 = 0.1;
const MEMORY_TARGET_MIB: f64 = 30.0;
/// Ends halfway through the second interval, so that no round ends while the collector is working.
const WARM_UP: Duration = Duration::from_millis(1500);
const ROUND: Duration = Duration::from_secs(5);

pub fn run(setup: &Setup, cgroups: &Cgroups) -> Result<()> {
    let mut collector = Collector::start(setup, &cgroups.job, &["-e", EVENTS])?;
    cgroups.add_collector(collector.pid())?;
    let mut job = Vec::new();
    for cpu in ping_pong::cpus()? {
        let words = ping_pong::words(setup, cpu, u32::MAX, [&cgroups.job; 2]);
        job.push(ChildGuard::spawn(Command::new(&words[0]).args(&words[1..]))?);
    }
    sleep(WARM_UP);

    let shares = cgroups.collector_shares(setup.plan.rounds, ROUND, || collector.ensure_running());
    let cpu = Figure::mean(&shares?);
    let Memory { resident, peak, maps } = Memory::of(collector.pid())?;
    ensure!(maps > 0.0, "trident-bpf holds no BPF map open");

    let tasks = 2 * job.len();
    for workload in &mut job {
        workload.ensure_running("the job")?;
    }
    drop(job);
    let switches = collector.stop()?;
    ensure!(switches > 0, "trident-bpf counted none of the job's switches");

    let seconds = (ROUND * setup.plan.rounds).as_secs();
    println!("The collector over {seconds} s, watching {tasks} tasks make {switches} switches");
    println!("  {:<26}{cpu:14.3} %    {}", "share of a core", cpu.against(CPU_TARGET_PERCENT));
    for (label, mib) in [("resident", resident), ("peak resident", peak), ("BPF maps", maps)] {
        println!("  {label:<26}{mib:14.1} MiB");
    }
    for (label, mib) in [("resident + maps", resident + maps), ("peak + maps", peak + maps)] {
        println!("  {label:<26}{mib:14.1} MiB  {}", Figure::exact(mib).against(MEMORY_TARGET_MIB));
    }
    Ok(())
}
