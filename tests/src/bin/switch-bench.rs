//! Times a context switch: two processes on one CPU pass a byte back and forth through pipes.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use rustix::thread::{CpuSet, sched_setaffinity};

/// Times a context switch between two processes on one CPU.
#[derive(Parser)]
enum Side {
    /// Start a partner, and print the nanoseconds per switch of the fastest batch
    Ping(Ping),
    /// Be the partner: send stdin back on stdout
    Pong { cpu: usize, cgroup: PathBuf },
    /// Run a command while a BPF program that does nothing runs at every switch
    Empty {
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
}

#[derive(clap::Args)]
struct Ping {
    #[arg(long)]
    cpu: usize,
    #[arg(long)]
    batches: u32,
    /// Round trips in a batch, each of two switches
    #[arg(long)]
    round_trips: u32,
    /// Run both under the first-in, first-out policy
    #[arg(long)]
    real_time: bool,
    /// The cgroup to run in
    #[arg(long)]
    cgroup: PathBuf,
    /// The cgroup for the partner to run in
    #[arg(long)]
    partner_cgroup: PathBuf,
    /// A command to start the partner with, such as `perf stat --`
    #[arg(last = true)]
    partner_prefix: Vec<OsString>,
}

fn main() -> Result<()> {
    match Side::parse() {
        Side::Ping(options) => ping(options),
        Side::Pong { cpu, cgroup } => pong(cpu, &cgroup),
        Side::Empty { command } => with_empty_program(&command),
    }
}

fn with_empty_program(command: &[OsString]) -> Result<()> {
    const PROG_LOAD: libc::c_long = 5;
    const RAW_TRACEPOINT_OPEN: libc::c_long = 17;
    const RAW_TRACEPOINT: u64 = 17;
    // `r0 = 0` and `exit`.
    let code: [u64; 2] = [0xb7, 0x95];
    let load = [2 << 32 | RAW_TRACEPOINT, code.as_ptr() as u64, c"GPL".as_ptr() as u64];
    let program = bpf(PROG_LOAD, &load).context("cannot load the program")?;
    bpf(RAW_TRACEPOINT_OPEN, &[c"sched_switch".as_ptr() as u64, program])
        .context("cannot attach the program")?;
    ensure!(
        Command::new(&command[0]).args(&command[1..]).status()?.success(),
        "the command failed"
    );
    Ok(())
}

/// Makes a `bpf` system call, and returns the resulting descriptor, which stays open.
#[expect(unsafe_code, reason = "libc has no wrapper for the bpf system call")]
fn bpf(command: libc::c_long, words: &[u64]) -> io::Result<u64> {
    // SAFETY: these commands only read the words, and what they point to.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, words.as_ptr(), size_of_val(words)) };
    result.try_into().map_err(|_| io::Error::last_os_error())
}

#[expect(unsafe_code, reason = "rustix has no wrapper for it")]
fn enter_real_time() -> Result<()> {
    let lowest: libc::c_int = 1;
    // SAFETY: the kernel's `sched_param` is one integer, which outlives the call.
    let result = unsafe {
        libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_FIFO, &raw const lowest)
    };
    ensure!(result == 0, "cannot run in real time: {}", io::Error::last_os_error());
    Ok(())
}

fn settle_in(cpu: usize, cgroup: &Path) -> Result<()> {
    fs::write(cgroup.join("cgroup.procs"), "0")
        .with_context(|| format!("cannot enter {}", cgroup.display()))?;
    let mut cpus = CpuSet::new();
    cpus.set(cpu);
    sched_setaffinity(None, &cpus).with_context(|| format!("cannot move to CPU {cpu}"))
}

fn ping(options: Ping) -> Result<()> {
    if options.real_time {
        enter_real_time()?;
    }
    let mut words = options.partner_prefix;
    words.push(std::env::current_exe()?.into());
    let mut partner = Command::new(&words[0])
        .args(&words[1..])
        .args(["pong", &options.cpu.to_string()])
        .arg(&options.partner_cgroup)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start the partner")?;
    let mut there = partner.stdin.take().context("the partner has no stdin")?;
    let mut back = partner.stdout.take().context("the partner has no stdout")?;
    settle_in(options.cpu, &options.cgroup)?;

    let mut fastest = Duration::MAX;
    let mut byte = [0];
    for _ in 0..options.batches {
        let start = Instant::now();
        for _ in 0..options.round_trips {
            there.write_all(&byte)?;
            back.read_exact(&mut byte).context("the partner ended early")?;
        }
        fastest = fastest.min(start.elapsed());
    }
    drop(there);
    ensure!(partner.wait()?.success(), "the partner failed");
    println!("{}", fastest.as_secs_f64() * 1e9 / (2.0 * f64::from(options.round_trips)));
    Ok(())
}

fn pong(cpu: usize, cgroup: &Path) -> Result<()> {
    settle_in(cpu, cgroup)?;
    // The standard streams would add a lock and a buffer to what is timed.
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut byte = [0];
    while input.read(&mut byte)? == 1 && output.write_all(&byte).is_ok() {}
    Ok(())
}
