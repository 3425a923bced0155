//! `cargo xtask bench`: what trident-bpf costs, beside its peers in the same run.
//!
//! Each benchmark is a variant of [`Benchmark`] and a function. A missed target is only reported.
//! A benchmark fails if a tool did not count the work during which it was timed.

mod cgroups;
mod collector;
mod crowd;
mod figure;
mod footprint;
mod guests;
mod large_node;
mod memory;
mod mpi;
mod perf;
mod ping_pong;
mod recordings;
mod stacks;
mod startup;
mod switch;
mod work;

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::{ValueEnum, value_parser};
use signal_hook::consts::SIGINT;
use xshell::{Shell, cmd};

use self::cgroups::Cgroups;
use crate::spelling::name;
use crate::{cargo, debian, sudo, suites};

/// What every tool counts: software events, which any machine has.
const EVENTS: &str = "cpu-clock,page-faults,context-switches,cpu-migrations";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Benchmark {
    /// The time added to a context switch, beside perf
    Switch,
    /// The instructions added to it, in the arm64 guest
    Instructions,
    /// The registers that it reads and writes, on a simulated PMU
    Registers,
    /// The collector's own CPU time and memory
    Footprint,
    /// The same on 256 busy CPUs, extrapolated
    LargeNode,
    /// The slowdown of hpcc, a compile and Redis, beside perf
    Work,
    /// The time until the collector counts
    Startup,
    /// The whole service among 1,000 jobs, beside perf
    Crowd,
    /// Loading a recording, and reporting on it
    Recordings,
    /// Sampling call paths, beside perf
    Stacks,
    /// Counting MPI calls, of a launched job and of an attached one
    Mpi,
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    plan: Plan,
    /// Measure trident-bpf alone, which is quicker
    #[arg(long)]
    no_peers: bool,
}

#[derive(clap::Args)]
struct Plan {
    /// Run only these
    #[arg(value_name = "NAME", default_values = Benchmark::value_variants().iter().map(name))]
    benchmarks: Vec<Benchmark>,
    /// How often to repeat each measurement; noise shows from two on
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
}

/// What to measure, and the programs to do it with.
#[derive(clap::Args)]
pub struct Setup {
    #[command(flatten)]
    plan: Plan,
    #[arg(long)]
    trident: PathBuf,
    #[arg(long)]
    switch_bench: PathBuf,
    #[arg(long)]
    workload: PathBuf,
    #[arg(long)]
    perf: Option<PathBuf>,
    /// The unpacked files of Redis's packages
    #[arg(long)]
    redis: Option<PathBuf>,
}

/// Builds as the user, and goes on to [`measure`] as root.
pub fn build_and_exec(sh: &Shell, options: &Options) -> Result<ExitCode> {
    let Plan { benchmarks, rounds } = &options.plan;
    // A guest needs no root.
    if benchmarks.contains(&Benchmark::Instructions) {
        guests::instructions(sh)?;
    }
    if benchmarks.contains(&Benchmark::Registers) {
        guests::registers(sh)?;
    }
    if benchmarks.iter().all(|one| matches!(one, Benchmark::Instructions | Benchmark::Registers)) {
        return Ok(ExitCode::SUCCESS);
    }
    debian::install(sh, &["linux-perf", "python3", "time"])?;
    if benchmarks.contains(&Benchmark::Mpi) || benchmarks.contains(&Benchmark::Work) {
        debian::install(sh, &[&suites::MPI_PACKAGES[..], &["hpcc"]].concat())?;
    }
    let built = cargo::build(cargo::binaries(sh, "release"))?;
    let mut measure = sudo::as_root(sh, env::current_exe()?, &[])
        .args(["measure", "--rounds", &rounds.to_string()])
        .args(benchmarks.iter().map(name))
        .arg("--trident")
        .arg(built.binary("trident-bpf")?)
        .arg("--switch-bench")
        .arg(built.binary("switch-bench")?)
        .arg("--workload")
        .arg(built.binary("workload")?);
    let has_peer = [Benchmark::Switch, Benchmark::Crowd].iter().any(|one| benchmarks.contains(one));
    if has_peer && !options.no_peers {
        measure = measure.arg("--perf").arg(perf::build(sh)?);
    }
    if benchmarks.contains(&Benchmark::Work) {
        // Redis is only unpacked, because installing it would start its server.
        let packages = ["libatomic1", "libjemalloc2", "liblzf1", "redis-server", "redis-tools"];
        let architecture = cmd!(sh, "dpkg --print-architecture").read()?;
        let files = debian::unpacked_together(sh, "redis", &packages, &architecture)?;
        measure = measure.arg("--redis").arg(files);
    }
    sudo::exec(measure)
}

pub fn measure(setup: &Setup) -> Result<()> {
    // Ctrl-C ends our children, which fails the benchmark. We ignore it, to remove the cgroups.
    signal_hook::flag::register(SIGINT, Arc::default())?;
    let cgroups = Cgroups::create()?;
    let kernel = rustix::system::uname();
    println!("Linux {}; counting {EVENTS}", kernel.release().to_string_lossy());
    for benchmark in &setup.plan.benchmarks {
        println!();
        match benchmark {
            Benchmark::Switch => switch::run(setup, &cgroups)?,
            Benchmark::Instructions | Benchmark::Registers => {}
            Benchmark::Footprint => footprint::run(setup, &cgroups)?,
            Benchmark::LargeNode => large_node::run(setup, &cgroups)?,
            Benchmark::Work => work::run(setup, &cgroups)?,
            Benchmark::Crowd => crowd::run(setup, &cgroups)?,
            Benchmark::Recordings => recordings::run(setup)?,
            Benchmark::Stacks => stacks::run(setup, &cgroups)?,
            Benchmark::Mpi => mpi::run(setup, &cgroups)?,
            Benchmark::Startup => startup::run(setup, &cgroups)?,
        }
    }
    Ok(())
}
