//! Tells what limits a job: the core, memory, I/O or waiting.

mod cli;
mod doctor;
mod monitor;

fn main() -> std::process::ExitCode {
    cli::main()
}
