//! How long it takes to put probes into many running ranks, and to take them out.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use xshell::cmd;

use super::Bench;
use crate::bench::cgroups::JOIN_CGROUP;
use crate::bench::collector::ChildGuard;

const MANY_RANKS: usize = 128;

/// Each rank watches its MPI library's code, and prints the time at which a probe changes it.
pub fn run(bench: &Bench) -> Result<()> {
    let (sh, cgroup) = (&bench.sh, &bench.cgroups.job);
    let launch = format!("./launch openmpi shm {MANY_RANKS} --timeout 300 ./calls.openmpi watch");
    let script = format!("{JOIN_CGROUP} && exec {launch}");
    let mut job = Command::from(cmd!(sh, "sh -c {script} {cgroup}"));
    let mut job = ChildGuard::spawn(job.stdin(Stdio::null()).stdout(Stdio::piped()))?;
    let mut lines = BufReader::new(job.0.stdout.take().context("the job has no stdout")?).lines();
    let mut last = |word: &str| {
        (0..MANY_RANKS).try_fold(0.0, |last: f64, _| {
            let line = lines.next().with_context(|| format!("a rank was never {word}"))??;
            let time = line.strip_prefix(word).with_context(|| format!("a rank says {line}"))?;
            anyhow::Ok(last.max(time.trim().parse()?))
        })
    };
    let now = || anyhow::Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs_f64());

    last("ready")?;
    let (trident, start) = (&bench.setup.trident, now()?);
    let collector =
        ChildGuard::spawn(&mut cmd!(sh, "{trident} --mpi --quiet --cgroup {cgroup}").into())?;
    let attached = last("attached")? - start;
    sleep(Duration::from_secs(1));
    let (stop, clock) = (now()?, Instant::now());
    ensure!(collector.interrupt()?.success(), "trident-bpf failed");
    let ended = clock.elapsed().as_secs_f64();
    let detached = last("detached")? - stop;
    ensure!(job.0.wait()?.success(), "the job failed");
    println!("Seconds for {MANY_RANKS} running ranks, in one run");
    println!("  from the collector's start to the last probe{attached:8.1}");
    println!("  from Ctrl-C until no probe is left          {detached:8.1}");
    println!("  from Ctrl-C to the collector's exit         {ended:8.1}");
    Ok(())
}
