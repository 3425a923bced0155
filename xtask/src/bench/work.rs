//! What counting the default events costs real programs, beside `perf stat`.
//!
//! A shared machine's noise can be larger than the target. So the time that a tool takes is also
//! estimated from its parts: the collector's CPU time, and the job's switches, each at the cost of
//! the most expensive kind.

use std::ffi::OsString;
use std::fs;
use std::thread::sleep;

use anyhow::{Context, Result, ensure};
use xshell::cmd;

use super::cgroups::{Cgroups, JOIN_CGROUP};
use super::collector::Collector;
use super::figure::Figure;
use super::switch::{self, PERF_HOOKS_LINGER};
use super::{Setup, mpi};
use crate::folders;

const TARGET_PERCENT: f64 = 0.5;
const TURNS_IN_A_ROUND: u32 = 2;

/// Each workload's name, its untimed preparation, and its timed command.
const WORKLOADS: [(&str, &str, &str); 3] = [
    ("hpcc", "", "./launch openmpi shm 2 hpcc"),
    (
        "a parallel compile",
        "",
        "seq 10 | xargs -P$(nproc) -I{} mpicc.mpich -O2 -c traffic.c -o {}.o",
    ),
    (
        "Redis",
        r#"redis-server --port 0 --unixsocket socket --save "" >/dev/null &
           trap "kill $!; wait" EXIT; until [ -S socket ]; do sleep 0.01; done"#,
        "redis-benchmark -s socket -t set,get -n 150000 -q >/dev/null",
    ),
];

pub fn run(setup: &Setup, cgroups: &Cgroups) -> Result<()> {
    let (sh, folder) = mpi::prepare()?;
    for file in ["traffic.c", "hold.h"] {
        sh.copy_file(folders::checkout().join("tests/programs").join(file), ".")?;
    }
    let _path = setup.redis.as_ref().map(|redis| {
        let (path, lib) = (sh.var("PATH").unwrap_or_default(), redis.join("usr/lib"));
        let lib = lib.join(format!("{}-linux-gnu", std::env::consts::ARCH));
        let path = format!("{}/usr/bin:{path}", redis.display());
        [sh.push_env("PATH", path), sh.push_env("LD_LIBRARY_PATH", lib)]
    });
    let switch_ns = switch::boundary_cost(setup, cgroups)?;

    let turns = setup.plan.rounds * TURNS_IN_A_ROUND;
    println!("Percent of slowdown with the default events: the best of {turns} runs");
    println!(
        "  {:<20}{:>14}{:>16}{:>16}   summed up",
        "", "bare seconds", "trident-bpf", "perf stat"
    );
    for (name, before, work) in WORKLOADS {
        let job = &cgroups.job;
        let script = format!(
            "{JOIN_CGROUP}; {before}
               start=$(date +%s%N); {work}; echo $(($(date +%s%N) - start))"
        );
        let seconds = |prefix: &[OsString]| -> Result<f64> {
            let printed = cmd!(sh, "env {prefix...} sh -ec {script} {job}").read()?;
            Ok(printed.trim().parse::<f64>().context("the job printed no time")? / 1e9)
        };
        let [mut bare, mut ours, mut theirs, mut summed] = [const { Vec::new() }; 4];
        for _ in 0..turns {
            bare.push(seconds(&[])?);

            let collector = Collector::start(setup, job, &[])?;
            cgroups.add_collector(collector.pid())?;
            let before = [Cgroups::cpu_time(&cgroups.collector)?, Cgroups::cpu_time(job)?];
            ours.push(seconds(&[])?);
            let cost =
                Cgroups::cpu_time(&cgroups.collector)?.saturating_sub(before[0]).as_secs_f64();
            let job_time = Cgroups::cpu_time(job)?.saturating_sub(before[1]).as_secs_f64();
            let switches = collector.stop()?;
            ensure!(switches > 0, "trident-bpf counted none of the switches of {name}");
            // The count is of switches away from the job's tasks. There are as many towards them.
            summed.push(100.0 * (cost + 2.0 * switches as f64 * switch_ns / 1e9) / job_time);

            theirs.push(seconds(&["perf", "stat", "-o", "counts", "--"].map(OsString::from))?);
            let counts = fs::read_to_string(folder.path().join("counts"))?;
            ensure!(counts.contains("task-clock"), "perf counted nothing: {counts}");
            sleep(PERF_HOOKS_LINGER);
        }
        let bare = Figure::least(&bare);
        let [ours, theirs] = [ours, theirs].map(|times| Figure::least(&times).percent_above(bare));
        let summed = Figure::mean(&summed);
        println!("  {name:<20}{bare:14.2}{ours:16.1}{theirs:16.1}   at most {summed:.2}");
        let below_perf = ours.minus(theirs).verdict(0.0);
        println!("    {}; below perf's: {below_perf}", ours.against(TARGET_PERCENT));
    }
    Ok(())
}
