//! Work whose answers are known, for the tests to count.

mod bpf_objects;
mod calls;
mod child;
mod demo;
mod direct_io;
mod faults;
mod hops;
mod instructions;
mod jobs;
mod loops;
mod names;
mod shuffle;
mod signals;
mod threads;
mod tree;
mod waits;

use std::ffi::OsString;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use humantime::Duration;

#[derive(Parser)]
#[command(about = "Work whose answers are known")]
struct Arguments {
    /// Print a line, then sleep until stdin is closed before starting
    #[arg(long)]
    hold: bool,
    /// Run on this CPU only
    #[arg(long)]
    cpu: Option<usize>,
    /// Take the highest ordinary priority, to keep the CPU on a busy machine
    #[arg(long)]
    urgent: bool,
    #[command(subcommand)]
    work: Work,
}

#[derive(Subcommand)]
enum Work {
    /// A few seconds of processes that each behave differently
    Demo,
    /// Take one page fault for each page
    Faults { pages: usize },
    /// Fill this much memory, and give it back at once
    Spike { bytes: usize },
    /// Run short-lived processes, and report the kernel's account of each
    Tree { children: usize },
    /// Keep forking and faulting: a busy neighbour
    Churn { time: Duration },
    /// Sleep for 50 µs, many times
    Sleeps { count: u32 },
    /// Stay on the CPU
    Spin { time: Duration },
    /// Print each signal that comes, until SIGTERM
    Signals,
    /// Call getppid, many times
    Syscalls { count: u32 },
    /// Two processes take strict turns and fault 3 to 1; report both
    Alternate { rounds: u32 },
    /// Execute this many instructions in user mode
    Instructions { count: u64 },
    /// Execute these many instructions in `first_loop` and in `second_loop`
    TwoLoops { first: u64, second: u64 },
    /// Time batches of work this many frames deep, on every CPU
    Batches { frames: u32, count: u32 },
    /// Spin on call stacks that never repeat
    Wander { time: Duration },
    /// Visit cgroups in turn, fault in each, and end in the first
    Moves {
        #[arg(required = true)]
        cgroups: Vec<PathBuf>,
        /// The faults to take in each cgroup
        #[arg(long, value_delimiter = ',')]
        pages: Vec<usize>,
        #[arg(long)]
        rounds: u32,
    },
    /// From the first cgroup, processes fork, move, fault, sleep and exit at random; report each
    Shuffle {
        #[arg(long)]
        seed: u64,
        /// A file that gets a line for each stay in a cgroup: the pid, the cgroup's index, and the
        /// faults
        #[arg(long)]
        log: PathBuf,
        #[arg(required = true)]
        cgroups: Vec<PathBuf>,
    },
    /// Visit CPUs in turn, and fault on each
    Hops {
        cpus: Vec<usize>,
        #[arg(long, default_value_t = 1)]
        rounds: u32,
        #[arg(long, default_value_t = 0)]
        pages: usize,
    },
    /// Take each name in turn, and spin for 150 ms under it
    Rename { names: Vec<OsString> },
    /// Thread N, named worker-N, takes N thousand faults; report each
    Threads { count: usize },
    /// Once stdin is closed, many threads each write 1,000 bytes and sleep for 50 ms, in rounds
    Writers { count: usize, rounds: u32 },
    /// Take the faults in the main thread, in a second one, and in a program that the second execs
    ThreadExec { pages: usize },
    /// A process named orphan takes the faults after its parent has gone
    Orphan { pages: usize },
    /// Read a file past the page cache, and report the kernel's account of that span
    DirectIo { file: PathBuf },
    /// Read from a TCP server
    Download { server: SocketAddr, time: Duration },
    /// Four threads queue for one mutex
    Queue { time: Duration },
    /// One thread works beside thirty that are parked
    Parked { time: Duration },
    /// Download, compute, sleep and queue, each for this time
    Stages { server: SocketAddr, time: Duration },
    /// Run brief jobs, each in a new cgroup `job_ID` below this one; report each
    Jobs {
        #[command(flatten)]
        batch: Batch,
        /// Move every other job into its cgroup, instead of having it born there
        #[arg(long)]
        moved: bool,
    },
    /// Keep nearly idle jobs alive, until stdin is closed
    Crowd(Batch),
    /// List the kernel's BPF programs, maps and links as /proc/PID/fdinfo names them
    BpfObjects,
}

#[derive(clap::Args)]
struct Batch {
    parent: PathBuf,
    #[arg(long, default_value_t = 1)]
    first: u32,
    #[arg(long)]
    count: u32,
    /// The threads in each job
    #[arg(long, default_value_t = 1)]
    threads: usize,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(cpu) = arguments.cpu {
        hops::pin(cpu)?;
    }
    if arguments.urgent {
        rustix::process::setpriority_process(None, -20).context("cannot raise the priority")?;
    }
    if arguments.hold {
        println!("ready");
        io::stdin().read_line(&mut String::new())?;
    }
    match arguments.work {
        Work::Demo => demo::run()?,
        Work::Faults { pages } => faults::take(pages)?,
        Work::Spike { bytes } => memmap2::MmapMut::map_anon(bytes)?.fill(1),
        Work::Tree { children } => tree::run(children)?,
        Work::Churn { time } => tree::churn(*time)?,
        Work::Sleeps { count } => loops::sleeps(count)?,
        Work::Spin { time } => loops::spin(*time),
        Work::Signals => signals::list(),
        Work::Syscalls { count } => loops::syscalls(count),
        Work::Alternate { rounds } => tree::alternate(rounds)?,
        Work::Instructions { count } => instructions::execute(count)?,
        Work::TwoLoops { first, second } => instructions::in_two_functions(first, second)?,
        Work::Batches { frames, count } => calls::batches(frames, count),
        Work::Wander { time } => calls::wander(*time),
        Work::Moves { cgroups, pages, rounds } => hops::between_cgroups(&cgroups, &pages, rounds)?,
        Work::Shuffle { seed, log, cgroups } => shuffle::run(seed, &log, &cgroups)?,
        Work::Hops { cpus, rounds, pages } => hops::run(&cpus, rounds, pages)?,
        Work::Rename { names } => names::run(&names)?,
        Work::Threads { count } => threads::run(count)?,
        Work::Writers { count, rounds } => threads::writers(count, rounds)?,
        Work::ThreadExec { pages } => threads::exec_from_second(pages)?,
        Work::Orphan { pages } => tree::orphan(pages)?,
        Work::DirectIo { file } => direct_io::run(&file)?,
        Work::Download { server, time } => waits::download(server, *time)?,
        Work::Queue { time } => waits::queue(*time),
        Work::Parked { time } => waits::parked(*time),
        Work::Stages { server, time } => waits::stages(server, *time)?,
        Work::Jobs { batch: Batch { parent, first, count, threads }, moved } => {
            jobs::brief(&parent, first..first + count, threads, moved)?;
        }
        Work::Crowd(Batch { parent, first, count, threads }) => {
            jobs::crowd(&parent, first..first + count, threads)?;
        }
        Work::BpfObjects => bpf_objects::list()?,
    }
    Ok(())
}
