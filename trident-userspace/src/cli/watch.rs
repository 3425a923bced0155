//! The command without a name: watch a target.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::{Args, FromArgMatches, value_parser};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use trident_collect::jobs::{Cgroups, Discovery, JobPattern, PartPattern, Rules, Target, Tree};
use trident_collect::plan::{MpiRequest, Pace, Request, SamplingRequest};
use trident_collect::sources::{self, tasks};
use trident_core::analysis::Per;
use trident_render::Format;
use trident_render::prometheus::By;
use trident_store::recording::Archive;

use super::config::Configured;
use crate::monitor;

const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_hours(24 * 3650);

#[derive(Args)]
#[command(group = clap::ArgGroup::new("folders").multiple(true))]
pub struct Arguments {
    #[command(flatten)]
    target: TargetArguments,

    #[command(flatten)]
    discovery: DiscoveryArguments,

    #[command(flatten)]
    stacks: StackArguments,

    #[command(flatten)]
    mpi: MpiArguments,

    /// Take options from this file, whose keys are these flags' names; SIGHUP reads it again
    #[arg(long, value_name = "FILE.toml")]
    config: Option<PathBuf>,

    /// How often to report: 100ms, 5s, 1m
    #[arg(short = 'I', long, value_name = "TIME", default_value = "1s", value_parser = length)]
    interval: Duration,

    /// Stop counting after this long
    #[arg(short, long, value_name = "TIME", value_parser = length)]
    duration: Option<Duration>,

    /// Count these instead of the default set, in perf's names and syntax
    #[arg(short, long = "event", value_name = "A,B")]
    events: Vec<String>,

    #[command(flatten)]
    metrics: super::metrics::Arguments,

    /// Read the counters at every switch of a job's tasks, however fast they come
    #[arg(long)]
    exact: bool,

    /// Threads tracked at once; more count as [overflow] [default: 128 a CPU, at least 16384]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1 << 22))]
    max_tasks: Option<u32>,

    /// Leave this many general counters free for other profilers
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u32).range(..=32))]
    spare_counters: u32,

    /// Where pause and resume find this collector
    #[arg(long, value_name = "DIR", default_value = super::pause::CONTROL_DIR)]
    control_dir: PathBuf,

    /// Describe the machine from this folder instead, to rehearse another one
    #[arg(long, value_name = "DIR", default_value = "/sys", hide_default_value = true)]
    sysfs: PathBuf,

    /// How finely to break a job down
    #[arg(long, value_enum, default_value = "process", help_heading = "Output")]
    per: Per,

    /// The form of the live output and its summary
    #[arg(long, value_enum, default_value = "table", help_heading = "Output")]
    format: Format,

    /// Write the output here [default: stdout, or stderr with a COMMAND]
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    log: Option<PathBuf>,

    /// Write no intervals and no summary, only notes, on stderr
    #[arg(short, long, conflicts_with = "log", help_heading = "Output")]
    quiet: bool,

    /// Also write the final summary here, as JSON
    #[arg(long, value_name = "FILE.json", help_heading = "Output")]
    summary: Option<PathBuf>,

    /// Also record the raw counts here, for report, query, compare and export
    #[arg(short = 'o', long = "output", value_name = "FILE.trident", help_heading = "Output")]
    recording: Option<PathBuf>,

    /// Let the recording replace an existing file
    #[arg(long, requires = "recording", help_heading = "Output")]
    force: bool,

    /// Also record into this folder, in one file for each day
    #[arg(long, value_name = "DIR", group = "folders", help_heading = "Output")]
    output_dir: Option<PathBuf>,

    /// Delete its recordings, and the jobs' summaries, when they are this old: 30d
    #[arg(long, value_name = "TIME", value_parser = length, requires = "folders", help_heading = "Output")]
    keep_for: Option<Duration>,

    /// Delete its oldest recordings, to stay within this size: 500MB, 2GiB
    #[arg(long, value_name = "SIZE", value_parser = size, requires = "output_dir", help_heading = "Output")]
    keep_bytes: Option<u64>,

    /// Keep each job's summary and recording here, for its owner and `report --job`
    #[arg(long, value_name = "DIR", group = "folders", help_heading = "Output")]
    summary_dir: Option<PathBuf>,

    /// Serve Prometheus here: 9464 for this host alone, or 0.0.0.0:9464
    #[arg(long, value_name = "ADDR", help_heading = "Output")]
    listen: Option<monitor::Address>,

    /// What has series of its own there
    #[arg(long, value_enum, default_value = "job", help_heading = "Output")]
    listen_by: By,

    /// Only a client with the bearer token in this file gets those; others get the totals
    #[arg(long, value_name = "FILE", default_value = monitor::Token::USUAL_FILE, help_heading = "Output")]
    listen_token: PathBuf,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct TargetArguments {
    /// A cgroup and those below it, until it is removed; repeat for more jobs
    #[arg(long, value_name = "NAME|PATH", num_args = 1.., help_heading = "What to watch")]
    cgroup: Vec<PathBuf>,

    /// A running process and its descendants, until it ends
    #[arg(long, help_heading = "What to watch")]
    pid: Option<u32>,

    /// The whole node, as one job
    #[arg(long, help_heading = "What to watch")]
    all: bool,

    /// Every batch job and container, as they come and go
    #[arg(long, help_heading = "What to watch")]
    jobs: bool,

    /// A command to run, as the user who called sudo; its exit status becomes ours
    #[arg(last = true, help_heading = "What to watch")]
    command: Vec<OsString>,
}

/// The targets whose jobs are known from the start.
const FIXED: [&str; 3] = ["pid", "all", "command"];

#[derive(Args)]
struct DiscoveryArguments {
    /// With --cgroup: wait for those that do not exist yet
    #[arg(long, conflicts_with_all = FIXED, conflicts_with = "jobs", help_heading = "Finding jobs")]
    wait: bool,

    /// With --jobs: a cgroup whose path ends like this is a job too; repeat for more
    #[arg(long, value_name = "REGEX", help_heading = "Finding jobs")]
    #[arg(conflicts_with_all = FIXED, conflicts_with = "cgroup")]
    job_pattern: Vec<JobPattern>,

    /// With --jobs: a process of this name, with its descendants, is a part of its job
    #[arg(long, value_name = "REGEX", help_heading = "Finding jobs")]
    #[arg(conflicts_with_all = FIXED, conflicts_with = "cgroup")]
    part_pattern: Vec<PartPattern>,

    /// Cgroups tracked at once; a job that finds no room counts as other
    #[arg(long, value_name = "N", default_value_t = 4096, help_heading = "Finding jobs")]
    #[arg(value_parser = value_parser!(u16).range(2..), conflicts_with_all = FIXED)]
    max_cgroups: u16,
}

#[derive(Args)]
struct StackArguments {
    /// Sample call paths too, to show where in the code a job runs and waits
    #[arg(long, help_heading = "Call paths")]
    stacks: bool,

    /// Take samples at this event, in perf's syntax [default: cycles, or else cpu-clock]
    #[arg(long, value_name = "EVENT", requires = "stacks", help_heading = "Call paths")]
    sample_event: Option<String>,

    /// Samples a second on each CPU
    #[arg(long, value_name = "HZ", default_value_t = Pace::USUAL_RATE, requires = "stacks", help_heading = "Call paths")]
    #[arg(value_parser = value_parser!(u32).range(1..=Pace::HIGHEST_RATE.into()))]
    sample_rate: u32,

    /// Instead of a rate: one sample for so many of --sample-event
    #[arg(long, value_name = "N", requires = "sample_event", conflicts_with = "sample_rate")]
    #[arg(value_parser = value_parser!(u64).range(1..1 << 63), help_heading = "Call paths")]
    sample_period: Option<u64>,
}

#[derive(Args)]
struct MpiArguments {
    /// Count each rank's MPI calls, their bytes and peers, and the instructions between them
    #[arg(long, help_heading = "MPI")]
    mpi: bool,

    /// The same, and put every call into the recording, for SQL
    #[arg(long, help_heading = "MPI")]
    mpi_trace: bool,

    /// The same, and time every poll, whatever that costs a loop of MPI_Test
    #[arg(long, help_heading = "MPI")]
    #[expect(clippy::doc_markdown, reason = "it is help text")]
    mpi_exact: bool,
}

/// A length of time with its unit. A bare number is refused: perf would take it as milliseconds,
/// and most other tools as seconds.
fn length(text: &str) -> Result<Duration> {
    let length = humantime::parse_duration(text)
        .map_err(|_| anyhow!("give a number and its unit, such as 500ms, 2s or 10m"))?;
    ensure!((SHORTEST..=LONGEST).contains(&length), "it must lie between 1ms and ten years");
    Ok(length)
}

fn size(text: &str) -> Result<u64> {
    let bytes = parse_size::parse_size(text)
        .map_err(|_| anyhow!("give a number and its unit, such as 500MB or 2GiB"))?;
    ensure!(bytes >= 1_000_000, "it must be at least 1MB");
    Ok(bytes)
}

impl Arguments {
    fn rules(&self) -> Rules {
        let DiscoveryArguments { job_pattern, part_pattern, .. } = &self.discovery;
        Rules { jobs: job_pattern.clone(), parts: part_pattern.clone(), ..Rules::default() }
    }

    fn find_target(&self) -> Result<Target> {
        let TargetArguments { cgroup, pid, all, jobs, command } = &self.target;
        match pid {
            Some(pid) => Tree::find(*pid).map(Target::Tree),
            _ if *jobs => Discovery::of_jobs(self.rules()).map(Target::Jobs),
            _ if *all => Ok(Target::Node),
            _ if !command.is_empty() => Ok(Target::Command(command.clone())),
            _ if self.discovery.wait => Discovery::of_cgroups(cgroup).map(Target::Jobs),
            _ => Cgroups::find(cgroup).map(Target::Cgroups),
        }
    }

    fn options(&self) -> Result<monitor::Options> {
        let Self { exact, max_tasks, spare_counters, keep_for, keep_bytes, .. } = *self;
        let StackArguments { stacks, sample_event, sample_rate, sample_period } = &self.stacks;
        let pace = sample_period.map_or(Pace::Rate(*sample_rate), Pace::Period);
        let sampling = stacks.then(|| SamplingRequest { event: sample_event.clone(), pace });
        let MpiArguments { mpi, mpi_trace: trace, mpi_exact } = self.mpi;
        let mpi = (mpi || trace || mpi_exact).then_some(MpiRequest { trace, exact: mpi_exact });
        let read_token = |_| monitor::Token::read(&self.listen_token);
        Ok(monitor::Options {
            catalog: self.metrics.catalog_here(&self.sysfs)?,
            sources: sources::Options {
                request: Request { events: self.events.clone(), sampling, mpi },
                spare_counters,
                tasks: tasks::Options { exact, max_tasks, max_cgroups: self.discovery.max_cgroups },
                sysfs: self.sysfs.clone(),
            },
            interval: self.interval,
            duration: self.duration,
            per: self.per,
            format: self.format,
            log: self.log.clone(),
            quiet: self.quiet,
            summary: self.summary.clone(),
            recording: self.recording.clone(),
            force: self.force,
            archive: self.output_dir.clone().map(|folder| Archive { folder, keep_for, keep_bytes }),
            listen: self.listen,
            listen_by: self.listen_by,
            listen_token: self.listen.map_or(Ok(None), read_token)?,
            summary_dir: self.summary_dir.clone(),
            keep_for,
            rules: self.rules(),
            control_dir: self.control_dir.clone(),
        })
    }
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    monitor::run(|| arguments.find_target(), &arguments.options()?, None).map(end_as)
}

pub fn run_configured(line: Configured) -> Result<u8> {
    let read = move || -> Result<_> {
        let matches = line.read()?;
        let arguments = Arguments::from_arg_matches(&matches)?;
        Ok((arguments.options()?, line.values(&matches), arguments))
    };
    let (options, values, arguments) = read()?;
    let again = Arc::new(move || read().map(|(options, values, _)| (options, values)));
    let configuration = monitor::Configuration::new(again, values);
    monitor::run(|| arguments.find_target(), &options, Some(configuration)).map(end_as)
}

/// Ends this process by the signal in `status`, or returns its exit status. A shell leaves its
/// loop only if Ctrl-C has killed what it waited for, and a status of 130 does not say that.
fn end_as(status: ExitStatus) -> u8 {
    if let Some(signal) = status.signal() {
        // Our core would take the place of the command's. A limit does not stop one that is piped.
        let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
        sys::signal::take_default_action(signal);
    }
    let number = status.code().or(status.signal().map(|signal| 128 + signal));
    number.and_then(|number| number.try_into().ok()).unwrap_or(u8::MAX)
}
