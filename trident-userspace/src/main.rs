//! Tells what limits a job: the core, memory, I/O or waiting.
//!
//! Data flows one way, and a module imports only those listed above it.

mod sys;

mod model;

mod formula;

mod catalog;

mod host;

mod jobs;

mod plan;

mod symbols;

mod collect;

mod import;

mod store;

mod analysis;

mod query;

mod output;

mod monitor;

mod doctor;

mod cli;

#[cfg(test)]
mod fuzz;

fn main() -> std::process::ExitCode {
    cli::main()
}
