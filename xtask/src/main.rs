//! Builds, runs, tests and benchmarks trident-bpf: `cargo xtask --help`.

mod cargo;
mod ebpf;
mod folders;
mod lint;
mod rust_src;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

/// Builds, runs, tests and benchmarks trident-bpf.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rebuild the committed BPF objects
    BuildEbpf {
        /// Write nothing, and fail if a committed object is stale
        #[arg(long)]
        check: bool,
    },
    /// Check the formatting, and run clippy on everything
    Lint {
        /// Run clippy on the kernel programs, and nothing else
        #[arg(long)]
        ebpf: bool,
    },
}

fn perform(task: Task) -> Result<ExitCode> {
    let sh = Shell::new()?;
    sh.change_dir(folders::checkout());
    match task {
        Task::BuildEbpf { check: false } => ebpf::update(&sh)?,
        Task::BuildEbpf { check: true } => ebpf::check(&sh)?,
        Task::Lint { ebpf: false } => lint::everything(&sh)?,
        Task::Lint { ebpf: true } => ebpf::clippy(&sh)?,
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
