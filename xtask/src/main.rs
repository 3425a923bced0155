//! Builds, runs, tests and benchmarks trident-bpf: `cargo xtask --help`.

mod bench;
mod cargo;
mod conda;
mod cycles;
mod debian;
mod dist;
mod ebpf;
mod failures;
mod folders;
mod fuzz;
mod licences;
mod lint;
mod mpi_others;
mod page;
mod run;
mod rust_std;
mod spelling;
mod sudo;
mod suites;
mod vm;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

/// Builds, runs, tests and benchmarks trident-bpf.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build trident-bpf and run it, through sudo where needed
    Run {
        /// Its arguments; with none it profiles a small workload
        #[arg(last = true)]
        arguments: Vec<OsString>,
    },
    /// Install what the tests need, and run the unit, host and arm64-guest tests
    Test(suites::Selection),
    /// Run the slow tests: on the host, and in x86 guests
    Accept(suites::Selection),
    /// Measure what trident-bpf costs, beside perf
    Bench(bench::Options),
    /// The part of `bench` that runs as root
    #[command(hide = true)]
    Measure(bench::Setup),
    /// Build a .deb, an .rpm and a tarball, in target/dist
    Dist(dist::Options),
    /// Boot a guest that holds trident-bpf and the tests, and run a command in it
    Vm(vm::Options),
    /// Rebuild the committed BPF objects
    BuildEbpf {
        /// Write nothing, and fail if a committed object is stale
        #[arg(long)]
        check: bool,
    },
    /// Check the formatting, licences, import cycles and portability, and run the linters
    Lint {
        /// Run clippy on the kernel programs, and nothing else
        #[arg(long)]
        ebpf: bool,
    },
    /// Look for modules that import each other, which `lint` does too
    Cycles,
}

fn perform(task: Task) -> Result<ExitCode> {
    let sh = Shell::new()?;
    sh.change_dir(folders::checkout());
    match task {
        Task::Run { arguments } => return run::exec(&sh, arguments),
        Task::Test(selection) => suites::run(&sh, &selection, suites::QUICK)?,
        Task::Accept(selection) => suites::run(&sh, &selection, suites::SLOW)?,
        Task::Bench(options) => return bench::build_and_exec(&sh, &options),
        Task::Measure(setup) => bench::measure(&setup)?,
        Task::Dist(options) => dist::run(&sh, &options)?,
        Task::Vm(options) => return vm::run(&sh, &options).map(ExitCode::from),
        Task::BuildEbpf { check: false } => ebpf::update(&sh)?,
        Task::BuildEbpf { check: true } => ebpf::check(&sh)?,
        Task::Lint { ebpf: false } => lint::everything(&sh)?,
        Task::Lint { ebpf: true } => ebpf::clippy(&sh)?,
        Task::Cycles => cycles::check(&sh)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    let outcome = if ebpf::wrapper::is_called() {
        ebpf::wrapper::exec_rustc()
    } else {
        perform(Task::parse())
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
