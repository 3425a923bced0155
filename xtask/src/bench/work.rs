//! What counting the default events costs real programs, beside `perf stat`.
//!
//! A shared machine's noise can be larger than the target. So the time that a tool takes is also
//! summed up from its parts: the job's switches at the cost of the dearest kind, and the collector.

use std::ffi::OsString;
use std::fs;
use std::thread::sleep;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use super::cgroups::Cgroups;
use super::collector::Collector;
use super::figure::Figure;
use super::switch::{self, PERF_HOOKS_LINGER};
use super::{Setup, mpi};
use crate::folders;

const TARGET_PERCENT: f64 = 0.5;
const TURNS_IN_A_ROUND: u32 = 2;

/// A name, what comes before the clock starts, and what is timed.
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
    let sh = Shell::new()?;
    let folder = sh.create_temp_dir()?;
    sh.change_dir(folder.path());
    mpi::prepare(&sh)?;
    for file in ["traffic.c", "hold.h"] {
        sh.copy_file(folders::checkout().join("tests/programs").join(file), ".")?;
    }
    let _path = setup.redis.as_ref().map(|redis| {
        let (path, lib) = (sh.var("PATH").unwrap_or_default(), redis.join("usr/lib"));
        let lib = lib.join(format!("{}-linux-gnu", std::env::consts::ARCH));
        let path = format!("{}/usr/bin:{path}", redis.display());
        [sh.push_env("PATH", path), sh.push_env("LD_LIBRARY_PATH", lib)]
    });
    let switch_ns = switch::dearest(setup, cgroups)?;

    let turns = setup.plan.rounds * TURNS_IN_A_ROUND;
    println!("Percent of slowdown with the default events: the best of {turns} runs");
    println!(
        "  {:<20}{:>14}{:>16}{:>16}   summed up",
        "", "bare seconds", "trident-bpf", "perf stat"
    );
    for (name, before, work) in WORKLOADS {
        let job = &cgroups.job;
        let script = format!(
            r#"echo $$ >"$0/cgroup.procs"; {before}
               start=$(date +%s%N); {work}; echo $(($(date +%s%N) - start))"#
        );
        let seconds = |prefix: &[OsString]| -> Result<f64> {
            let printed = cmd!(sh, "env {prefix...} sh -ec {script} {job}").read()?;
            Ok(printed.trim().parse::<f64>().context("the job printed no time")? / 1e9)
        };
        let [mut bare, mut ours, mut theirs, mut summed] = [const { Vec::new() }; 4];
        for _ in 0..turns {
            bare.push(seconds(&[])?);

            let collector = Collector::with(setup, job, &[])?;
            cgroups.account_for(collector.pid())?;
            let before = [cgroups.collector_time()?, Cgroups::cpu_time(job)?];
            ours.push(seconds(&[])?);
            let own = cgroups.collector_time()?.saturating_sub(before[0]).as_secs_f64();
            let job_time = Cgroups::cpu_time(job)?.saturating_sub(before[1]).as_secs_f64();
            let switches = collector.stop()?;
            ensure!(switches > 0, "trident-bpf counted none of the switches of {name}");
            // One towards each task of the job, and one away from it.
            summed.push(100.0 * (own + 2.0 * switches as f64 * switch_ns / 1e9) / job_time);

            theirs.push(seconds(&["perf", "stat", "-o", "counts", "--"].map(OsString::from))?);
            let counts = fs::read_to_string(folder.path().join("counts"))?;
            ensure!(counts.contains("task-clock"), "perf counted nothing: {counts}");
            sleep(PERF_HOOKS_LINGER);
        }
        let bare = Figure::least(&bare);
        let [ours, theirs] = [ours, theirs].map(|own| Figure::least(&own).percent_above(bare));
        let summed = Figure::mean(&summed);
        println!("  {name:<20}{bare:14.2}{ours:16.1}{theirs:16.1}   at most {summed:.2}");
        println!(
            "    at most {TARGET_PERCENT}: {}; below perf's: {}",
            ours.verdict(TARGET_PERCENT),
            ours.minus(theirs).verdict(0.0)
        );
    }
    Ok(())
}
