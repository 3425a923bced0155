//! The slowdown of hpcc, which makes millions of polls.
//!
//! On a shared machine whole runs differ by far more than the target, and few escape the noise. So
//! each of hpcc's sections is timed by itself, and their fastest runs are added up. The count of
//! its calls times their measured cost gives a second figure, which noise hardly moves.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use xshell::cmd;

use super::calls::Costs;
use super::{Bench, Mode, Outcome};
use crate::bench::figure::Figure;

const TURNS_IN_A_ROUND: u32 = 3;
const TARGET_PERCENT: f64 = 2.0;
const MODES: [Mode; 3] = [Mode::Bare, Mode::Launched, Mode::Attached];
/// Prints the launcher's seconds, which leave out the collector's start and end.
const JOB: &str = "/usr/bin/time --format=%e --output=/dev/stdout ./launch openmpi shm 2 hpcc";
/// Where hpcc reports. It closes the file after each of its headings.
const REPORT: &str = "hpccoutf.txt";
const LAST_LINE: &str = "The job has ended.";

struct Run {
    outcome: Outcome,
    /// The seconds from each heading to the next.
    sections: Vec<f64>,
}

pub fn run(bench: &Bench, costs: &Costs) -> Result<()> {
    cmd!(bench.sh, "mkfifo {REPORT}").quiet().run()?;
    let turns = bench.setup.plan.rounds * TURNS_IN_A_ROUND;
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    let mut modes = MODES;
    for turn in 1..=turns {
        eprintln!("Turn {turn} of {turns} of hpcc");
        for mode in modes {
            runs.entry(mode).or_default().push(once(bench, mode)?);
        }
        // Vary the order, so that no mode always runs after the same one.
        modes.rotate_left(1);
    }
    let count = runs[&Mode::Bare][0].sections.len();
    let are_alike = runs.values().flatten().all(|run| run.sections.len() == count);
    ensure!(count > 0 && are_alike, "hpcc's runs did not have the same sections");

    let (bare_sections, bare_whole) = (by_sections(&runs[&Mode::Bare]), whole(&runs[&Mode::Bare]));
    println!("Percent of slowdown of hpcc on two ranks: the best of {turns} runs");
    println!("  bare, its sections take {bare_sections:.3} s, and a whole run {bare_whole:.2} s");
    for (mode, call_ns, poll_ns) in [
        (Mode::Launched, costs.launched_call, costs.launched_poll),
        (Mode::Attached, costs.attached_call, costs.attached_call),
    ] {
        let runs = &runs[&mode];
        let row = |label: &str, percent: Figure| {
            println!("    {label:<24}{percent:14.1}  {}", percent.against(TARGET_PERCENT));
        };
        println!("  {}", mode.label());
        row("section by section", by_sections(runs).percent_above(bare_sections));
        row("whole runs", whole(runs).percent_above(bare_whole));
        // A rank that is kept waiting polls more, and loses nothing by it.
        let fewest = |are_polls: bool| {
            let count = |run: &Run| run.outcome.calls(|kind| (kind == "poll") == are_polls);
            runs.iter().map(count).min().unwrap_or(0) as f64
        };
        let (calls, polls) = (fewest(false), fewest(true));
        let percent = 100.0 * (calls * call_ns + polls * poll_ns) / 1e9 / bare_sections.value;
        println!(
            "    {:<24}{percent:14.1}  {calls} calls of {call_ns:.0} ns, {polls} polls of {poll_ns:.1} ns",
            "summed up for a rank"
        );
    }
    Ok(())
}

fn once(bench: &Bench, mode: Mode) -> Result<Run> {
    // We open the pipe for writing too, so that it does not end each time that hpcc closes it.
    let mut pipe =
        File::options().read(true).write(true).open(bench.sh.current_dir().join(REPORT))?;
    let lines = BufReader::new(pipe.try_clone()?).lines().map_while(Result::ok);
    let reader = thread::spawn(move || {
        let (mut headings, mut has_succeeded) = (Vec::new(), false);
        for line in lines.take_while(|line| line != LAST_LINE) {
            has_succeeded |= line == "Success=1";
            if line.starts_with("Begin of ") {
                headings.push(Instant::now());
            }
        }
        (headings, has_succeeded)
    });
    let outcome = bench.once(mode, JOB, 1000);
    writeln!(pipe, "\n{LAST_LINE}")?;
    let (headings, has_succeeded) = reader.join().map_err(|_| anyhow!("cannot read {REPORT}"))?;
    let outcome = outcome?;
    ensure!(has_succeeded && outcome.numbers.len() == 1, "hpcc failed, {}", mode.label());
    let sections = headings.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64());
    Ok(Run { outcome, sections: sections.collect() })
}

fn whole(runs: &[Run]) -> Figure {
    Figure::least(&runs.iter().map(|run| run.outcome.numbers[0]).collect::<Vec<_>>())
}

fn by_sections(runs: &[Run]) -> Figure {
    let least = |index: usize| {
        Figure::least(&runs.iter().map(|run| run.sections[index]).collect::<Vec<_>>())
    };
    (0..runs[0].sections.len()).map(least).fold(Figure::exact(0.0), Figure::plus)
}
