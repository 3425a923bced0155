//! The time that each tool adds to a context switch.
//!
//! Machines are noisy, and minima repeat where means do not. So a run keeps its fastest batch, and
//! the tools take turns, so that a slow minute falls on all of them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::cgroups::Cgroups;
use super::collector::Collector;
use super::figure::Figure;
use super::ping_pong::{self, BATCHES, ROUND_TRIPS_IN_A_BATCH};
use super::{EVENTS, Setup, perf};

/// A shared host is slow for seconds at a time, so many short turns find its quiet moments.
const TURNS_IN_A_ROUND: u32 = 4;
/// The kernel keeps perf's hooks in the scheduler for a second after the last event is closed
/// (`perf_sched_delayed`), and the next tool must not pay for them.
pub const PERF_HOOKS_LINGER: Duration = Duration::from_millis(1200);

/// Which of the two tasks are in the job.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Case {
    Inside,
    Boundary,
    Bystanders,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Tool {
    Bare,
    Trident,
    /// Reads `cpu-clock` from a counter, as perf does, instead of taking it from the scheduler.
    TridentReadingClock,
    PerfInherited,
    PerfCgroup,
    PerfBpf,
}

const CASES: [Case; 3] = [Case::Inside, Case::Boundary, Case::Bystanders];

/// What trident-bpf may add, as a multiple of what a peer adds or of the bare switch.
const TARGETS: [(Case, Tool, f64); 3] = [
    (Case::Inside, Tool::PerfInherited, 0.33),
    (Case::Boundary, Tool::PerfBpf, 0.5),
    (Case::Bystanders, Tool::Bare, 0.04),
];

impl Case {
    fn label(self) -> &'static str {
        match self {
            Self::Inside => "inside a job",
            Self::Boundary => "boundary",
            Self::Bystanders => "bystanders",
        }
    }

    fn cgroups(self, cgroups: &Cgroups) -> [&Path; 2] {
        match self {
            Self::Inside => [&cgroups.job, &cgroups.job],
            Self::Boundary => [&cgroups.outside, &cgroups.job],
            Self::Bystanders => [&cgroups.outside, &cgroups.outside],
        }
    }
}

impl Tool {
    fn label(self) -> &'static str {
        match self {
            Self::Bare => "a bare switch",
            Self::Trident => "trident-bpf",
            Self::TridentReadingClock => "  reading cpu-clock too",
            Self::PerfInherited => "perf stat COMMAND",
            Self::PerfCgroup => "perf stat --for-each-cgroup",
            Self::PerfBpf => "perf stat --bpf-counters",
        }
    }
}

/// Each turn's nanoseconds per switch.
type Times = BTreeMap<(Case, Tool), Vec<f64>>;

pub fn run(setup: &Setup, cgroups: &Cgroups) -> Result<()> {
    let rounds = setup.plan.rounds * TURNS_IN_A_ROUND;
    let mut times = Times::new();
    for round in 1..=rounds {
        eprintln!("Turn {round} of {rounds}");
        for case in CASES {
            for &tool in Tool::value_variants() {
                let time = time(setup, cgroups, case, tool)
                    .with_context(|| format!("{}, {}", tool.label(), case.label()))?;
                if let Some(time) = time {
                    times.entry((case, tool)).or_default().push(time);
                }
            }
            if setup.perf.is_some() {
                thread::sleep(PERF_HOOKS_LINGER);
            }
        }
    }
    println!(
        "Nanoseconds per switch: the best of {rounds} × {BATCHES} batches of {} switches,\n\
         ± the distance between the best of the odd and of the even turns",
        2 * ROUND_TRIPS_IN_A_BATCH
    );
    report(&times);
    Ok(())
}

/// The nanoseconds that trident-bpf adds where it reads the counters: at a job's boundary.
pub fn boundary_cost(setup: &Setup, cgroups: &Cgroups) -> Result<f64> {
    let mut least = [f64::MAX; 2];
    for _ in 0..setup.plan.rounds * TURNS_IN_A_ROUND {
        for (best, tool) in least.iter_mut().zip([Tool::Bare, Tool::Trident]) {
            *best = best.min(time(setup, cgroups, Case::Boundary, tool)?.unwrap_or(f64::MAX));
        }
    }
    Ok(least[1] - least[0])
}

/// Nanoseconds per switch under `tool`, or `None` if it is not installed or has no such case.
fn time(setup: &Setup, cgroups: &Cgroups, case: Case, tool: Tool) -> Result<Option<f64>> {
    let placement = case.cgroups(cgroups);
    let workload = ping_pong::timed_words(setup, placement)?;

    let (time, counted) = match (tool, &setup.perf) {
        (Tool::Bare, _) => return ping_pong::time(&workload).map(Some),
        (Tool::Trident | Tool::TridentReadingClock, _) => {
            let clock = if tool == Tool::Trident { "cpu-clock" } else { "software/config=0/" };
            let events = EVENTS.replace("cpu-clock", clock);
            let collector = Collector::start(setup, &cgroups.job, &["-e", &events])?;
            (ping_pong::time(&workload)?, collector.stop()?)
        }
        (_, None) => return Ok(None),
        (_, Some(perf)) => {
            let counts = tempfile::NamedTempFile::new()?;
            let stat = |options: &[OsString]| perf::stat(perf, options, counts.path());
            let job = cgroups.below_mount(&cgroups.job)?;
            let by_cgroup =
                ["-a".into(), "--for-each-cgroup".into(), job.into(), "--bpf-counters".into()];
            let words = match (tool, case) {
                (Tool::PerfCgroup, _) => [stat(&by_cgroup[..3]), workload].concat(),
                (Tool::PerfBpf, _) => [stat(&by_cgroup), workload].concat(),
                (_, Case::Inside) => [stat(&[]), workload].concat(),
                (_, Case::Boundary) => [workload, vec!["--".into()], stat(&[])].concat(),
                (_, Case::Bystanders) => return Ok(None),
            };
            (ping_pong::time(&words)?, perf::switches(counts.path())?)
        }
    };

    // Each task gives up the CPU once in a round trip, and now and then to some third task.
    let tasks = placement.iter().filter(|cgroup| **cgroup == cgroups.job).count() as u64;
    let expected = tasks * u64::from(BATCHES * ROUND_TRIPS_IN_A_BATCH);
    ensure!(
        counted.abs_diff(expected) <= expected / 20,
        "it counted {counted} switches where the job made about {expected}, so its time is void"
    );
    Ok(Some(time))
}

fn report(times: &Times) {
    // For a bare switch the cost is the whole time, and for a tool it is the time added.
    let cost = |case, tool| {
        let least = |tool| times.get(&(case, tool)).map(|rounds| Figure::least(rounds));
        let time = least(tool)?;
        Some(if tool == Tool::Bare { time } else { time.minus(least(Tool::Bare)?) })
    };
    let row = |label: &str, [a, b, c]: [String; 3]| println!("  {label:<30}{a:>15}{b:>15}{c:>15}");

    row("", CASES.map(|case| case.label().to_owned()));
    for &tool in Tool::value_variants().iter().filter(|&&tool| cost(Case::Inside, tool).is_some()) {
        let sign = if tool == Tool::Bare { "" } else { "+ " };
        let cell = |case| cost(case, tool).map_or("-".to_owned(), |cost| cost.to_string());
        row(&format!("{sign}{}", tool.label()), CASES.map(cell));
    }

    println!("What trident-bpf adds, as a ratio");
    for (case, peer, target) in TARGETS {
        let label = format!("{}, to {}", case.label(), peer.label());
        match cost(case, Tool::Trident).zip(cost(case, peer)) {
            Some((ours, theirs)) if theirs.value > 0.0 => {
                let ratio = ours.over(theirs);
                println!("  {label:<38}{ratio:15.3}  {}", ratio.against(target));
            }
            Some(_) => println!("  {label:<38}  none: the peer's cost is lost in noise"),
            None => println!("  {label:<38}  not measured"),
        }
    }
}
