//! The command line: arguments, one file for each command, and exit statuses.

mod compare;
mod config;
mod doctor;
mod export;
mod files;
mod format;
mod gather;
mod import;
mod inventory;
mod list;
mod manual;
mod metrics;
mod numbers;
mod pause;
mod progress;
mod query;
mod report;
mod running_job;
mod selection;
mod summaries;
mod timelines;
mod watch;
mod wrapper;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use trident_collect::jobs::{LaunchError, NestedTargets};
use trident_collect::plan::EventError;
use trident_core::catalog::ConfigError;
use trident_render::printable;

const FAILURE: u8 = 1;
const WRONG_USAGE: u8 = 2;

/// Tells what limits a job: the core, memory, I/O or waiting.
///
/// Examples:
///   sudo trident-bpf -- ./simulate input.dat        # run a command and measure it
///   sudo trident-bpf --stacks -- ./simulate         # and show where in its code
///   trident-bpf --mpi -- mpirun -n 4 ./solver       # each rank's work and traffic
///   sudo trident-bpf --cgroup job42                 # watch a running job
///   sudo trident-bpf --pid 4242 --per thread        # a process, thread by thread
///   sudo trident-bpf --jobs                         # every batch job and container
///   sudo trident-bpf --all -d 10s -o node.trident   # record the whole node
///   trident-bpf report node.trident                 # read that, without sudo
#[derive(Parser)]
#[command(name = "trident-bpf", version, verbatim_doc_comment, arg_required_else_help = true)]
#[command(
    override_usage = "trident-bpf [OPTIONS] (--cgroup NAME... | --pid PID | --all | -- COMMAND...)
       trident-bpf [OPTIONS] (--jobs | --config FILE.toml)
       trident-bpf <SUBCOMMAND> ...",
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    subcommand_help_heading = "Subcommands"
)]
struct CommandLine {
    #[command(flatten)]
    watch: watch::Arguments,
    #[command(subcommand)]
    task: Option<Task>,
}

#[derive(Subcommand)]
enum Task {
    /// Summarise one recording, or many as one
    ///
    /// Examples:
    ///   trident-bpf report run.trident --html run.html   # the summary, and charts
    ///   trident-bpf report run.trident --view top-down   # call paths, after --stacks
    ///   trident-bpf report nodes --job job42 --since 2h  # a folder of recordings
    ///   trident-bpf report --job 4242                    # your job, from the service
    #[command(verbatim_doc_comment)]
    Report(report::Arguments),
    /// Run read-only SQL over recordings
    ///
    /// Examples:
    ///   trident-bpf query run.trident 'SELECT name, cpu_seconds FROM jobs'
    ///   trident-bpf query nodes 'SELECT * FROM job_metrics' --since 2h --format csv
    ///   trident-bpf query run.trident 'PRAGMA table_list'
    #[command(verbatim_doc_comment)]
    #[expect(clippy::doc_markdown, reason = "this is help text")]
    Query(query::Arguments),
    /// Show what changed between two runs
    ///
    /// Examples:
    ///   trident-bpf compare before.trident after.trident
    ///   trident-bpf compare main.trident branch.trident --fail-below ipc=5%
    #[command(verbatim_doc_comment)]
    Compare(compare::Arguments),
    /// Make a recording from other tools' output
    ///
    /// Examples:
    ///   perf stat -o run.txt -- ./simulate
    ///   trident-bpf import run.txt -o run.trident
    ///   trident-bpf import prmon.txt -o run.trident --append
    #[command(verbatim_doc_comment)]
    Import(import::Arguments),
    /// Write recordings in another format
    ///
    /// Examples:
    ///   trident-bpf export nodes --to parquet -o fleet          # for DuckDB or Spark
    ///   trident-bpf export run.trident --to pprof -o run.pb.gz  # after --stacks
    ///   trident-bpf export run.trident --to folded -o -         # for a flame graph
    #[command(verbatim_doc_comment)]
    Export(export::Arguments),
    /// Show what works on this host, what does not, and the remedy
    ///
    /// Examples:
    ///   sudo trident-bpf doctor
    ///   sudo trident-bpf doctor --validate faults  # check the counts of known work
    #[command(verbatim_doc_comment)]
    Doctor(doctor::Arguments),
    /// Show a CPU's events, groups and metrics
    ///
    /// Examples:
    ///   trident-bpf list                # this machine's CPU
    ///   trident-bpf list --cpu amdzen4  # any other
    #[command(verbatim_doc_comment)]
    List(list::Arguments),
    /// Have every collector close its counters, for another profiler
    ///
    /// Examples:
    ///   sudo trident-bpf pause             # until `resume`
    ///   sudo trident-bpf pause --key 4242  # until `resume --key 4242`
    #[command(verbatim_doc_comment)]
    Pause(pause::Arguments),
    /// End a pause
    ///
    /// Examples:
    ///   sudo trident-bpf resume --key 4242  # end that job's pause
    ///   sudo trident-bpf resume --all       # end every pause
    #[command(verbatim_doc_comment)]
    Resume(pause::ResumeArguments),
    /// Write the MPI wrapper for jobs to preload, and print the value for LD_PRELOAD
    ///
    /// Examples:
    ///   trident-bpf mpi-wrapper wrapper  # the service then needs no probes
    #[command(verbatim_doc_comment)]
    #[expect(clippy::doc_markdown, reason = "this is help text")]
    MpiWrapper {
        /// Every node must have it, at the same path
        folder: std::path::PathBuf,
    },
    /// One of the jobs of `doctor --validate`
    #[command(hide = true)]
    ValidationKernel { kernel: crate::doctor::Kernel },
    /// The confined child of `--stacks`, which parses binaries
    #[command(hide = true)]
    ReadSymbols,
    /// Write the man pages and shell completions, for a package
    #[command(hide = true)]
    WriteManual { share: std::path::PathBuf },
}

/// Returns the exit status.
fn run() -> Result<u8> {
    trident_collect::host::privileges::refuse_set_id()?;
    if crate::monitor::is_witness() {
        return crate::monitor::run_witness();
    }
    let words = std::env::args_os().collect();
    if let Some(line) = config::Configured::find(CommandLine::command(), words) {
        return watch::run_configured(line);
    }
    let line = CommandLine::parse_from(query::words(&CommandLine::command()));
    match line.task {
        None => watch::run(&line.watch),
        Some(Task::Report(arguments)) => report::run(&arguments),
        Some(Task::Query(arguments)) => query::run(arguments),
        Some(Task::Compare(arguments)) => compare::run(&arguments),
        Some(Task::Import(arguments)) => import::run(&arguments),
        Some(Task::Export(arguments)) => export::run(&arguments),
        Some(Task::Doctor(arguments)) => doctor::run(arguments),
        Some(Task::List(arguments)) => list::run(&arguments),
        Some(Task::Pause(arguments)) => pause::pause(&arguments),
        Some(Task::Resume(arguments)) => pause::resume(&arguments),
        Some(Task::MpiWrapper { folder }) => wrapper::run(&folder),
        Some(Task::ValidationKernel { kernel }) => doctor::run_kernel(kernel),
        Some(Task::ReadSymbols) => trident_symbols::serve(),
        Some(Task::WriteManual { share }) => manual::write(CommandLine::command(), &share),
    }
}

/// Writes a message to stderr. A failure to write is ignored, as the exit status tells the outcome.
fn say(message: &str) {
    let _ = writeln!(std::io::stderr(), "trident-bpf: {}", printable(message));
}

pub fn main() -> ExitCode {
    // A message can hold a path that a job chose, so control characters must not reach the terminal.
    env_logger::Builder::from_default_env()
        .format(|out, line| {
            let text = line.args().to_string();
            writeln!(out, "[{:5} {}] {}", line.level(), line.target(), printable(&text))
        })
        .init();
    ExitCode::from(run().unwrap_or_else(|error| {
        // It is no error if the reader of our output has closed it, as `head` does.
        let kind = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
        if kind == Some(std::io::ErrorKind::BrokenPipe) {
            return 0;
        }
        let text = format!("{error:#}");
        let lines: Vec<_> = text.lines().map(printable).collect();
        // If stderr is closed, the exit status still reports the error.
        let _ = writeln!(std::io::stderr(), "trident-bpf: {}", lines.join("\n"));
        match error.downcast_ref::<LaunchError>() {
            Some(launch) => launch.status(),
            None if error.is::<EventError>() || error.is::<NestedTargets>() => WRONG_USAGE,
            None if error.is::<ConfigError>() => WRONG_USAGE,
            None => FAILURE,
        }
    }))
}
