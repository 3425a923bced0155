//! The command line: arguments, one file for each command, and exit statuses.

mod watch;

use std::{io::Write, process::ExitCode};

use clap::Parser;

use crate::{
    jobs::{LaunchError, NestedTargets},
    output::printable,
    plan::EventError,
};

const FAILURE: u8 = 1;
const WRONG_USAGE: u8 = 2;

/// Tells what limits a job: the core, memory, I/O or waiting.
///
/// Examples:
///   sudo trident-bpf -- ./simulate input.dat    run a command and measure it
///   sudo trident-bpf --cgroup job42             watch a running job
///   sudo trident-bpf --pid 4242 --per thread    watch a process, thread by thread
///   sudo trident-bpf --all -d 10s               the whole node for ten seconds
#[derive(Parser)]
#[command(name = "trident-bpf", version, verbatim_doc_comment, arg_required_else_help = true)]
#[command(
    override_usage = "trident-bpf [OPTIONS] (--cgroup NAME... | --pid PID | --all | -- COMMAND...)"
)]
struct CommandLine {
    #[command(flatten)]
    watch: watch::Arguments,
}

pub fn main() -> ExitCode {
    env_logger::init();
    ExitCode::from(watch::run(CommandLine::parse().watch).unwrap_or_else(|error| {
        let text = format!("{error:#}");
        let lines: Vec<_> = text.lines().map(printable).collect();
        // With nowhere to say it, the status still tells.
        let _ = writeln!(std::io::stderr(), "trident-bpf: {}", lines.join("\n"));
        match error.downcast_ref::<LaunchError>() {
            Some(launch) => launch.status(),
            None if error.is::<EventError>() || error.is::<NestedTargets>() => WRONG_USAGE,
            None => FAILURE,
        }
    }))
}
