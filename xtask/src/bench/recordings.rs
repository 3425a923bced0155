//! How fast counts are loaded, and what a report on them takes, for a day of 64 jobs and for ten.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Setup;
use super::figure::Figure;

const JOBS: u64 = 64;
const DAY: u64 = 86_400;
const EVENTS: [&str; 4] = ["cycles", "instructions", "branches", "page-faults"];

const LOAD_TARGET_NS: f64 = 1000.0;
const REPORT_TARGET_SECONDS: f64 = 2.0;
const REPORT_TARGET_MIB: f64 = 200.0;

pub fn run(setup: &Setup) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = |name: &str| folder.path().join(name);
    let import = |input: &Path, output: &str| {
        let mut command = Command::new(&setup.trident);
        command
            .arg("import")
            .arg(input)
            .args(["--start", "2026-01-01T00:00:00Z", "-o"])
            .arg(path(output));
        command.stderr(Stdio::null());
        command
    };

    let day_faults = simulate(DAY, File::create(path("day.csv"))?)?;
    let start = Instant::now();
    ensure!(import(&path("day.csv"), "day.trident").status()?.success(), "the import failed");
    let values = (DAY * JOBS) as f64 * EVENTS.len() as f64;
    let each = Figure::exact(start.elapsed().as_secs_f64() * 1e9 / values);
    println!("A simulated day of {JOBS} jobs at 1 s, as `perf stat -x,`: {values} values");
    println!(
        "  loaded at {:.2} million a second; at least 1: {}",
        1e3 / each.value,
        each.verdict(LOAD_TARGET_NS)
    );
    println!(
        "  stored in {:.2} bytes each",
        fs::metadata(path("day.trident"))?.len() as f64 / values
    );
    fs::remove_file(path("day.csv"))?;

    // Through a pipe, as the text would take 13 GB.
    let mut longer = import(Path::new("-"), "days.trident").stdin(Stdio::piped()).spawn()?;
    let all_faults = simulate(10 * DAY, longer.stdin.take().context("import has no stdin")?)?;
    ensure!(longer.wait()?.success(), "the import of ten days failed");

    let (seconds, mib) = report(setup, &path("day.trident"), day_faults)?;
    println!(
        "  report: {seconds:.3} s; at most {REPORT_TARGET_SECONDS}: {}",
        seconds.verdict(REPORT_TARGET_SECONDS)
    );
    println!(
        "  report: {mib:.1} MiB; at most {REPORT_TARGET_MIB}: {}",
        mib.verdict(REPORT_TARGET_MIB)
    );
    let (more_seconds, more_mib) = report(setup, &path("days.trident"), all_faults)?;
    let (time, memory) = (more_seconds.over(seconds), more_mib.over(mib));
    println!("The report on ten such days, as a ratio to one");
    println!("  time {time:.2}; at most 10: {}", time.verdict(10.0));
    println!("  memory {memory:.2}; flat, at most 1.25: {}", memory.verdict(1.25));
    Ok(())
}

/// Writes what `perf stat -x, -I 1000 --for-each-cgroup` would, and returns the page faults in it.
fn simulate(seconds: u64, out: impl Write) -> io::Result<u64> {
    let mut out = BufWriter::with_capacity(1 << 16, out);
    let tails: Vec<String> = (EVENTS.iter())
        .flat_map(|event| {
            (0..JOBS).map(move |job| format!(",,{event},job{job},1000000000,100.00,,\n"))
        })
        .collect();
    let (mut noise, mut faults) = (1_u64, 0);
    for second in 1..=seconds {
        let time = format!("{second}.000000000,");
        for (tails, size) in tails.chunks(tails.len() / EVENTS.len()).zip([
            3_000_000_000,
            4_000_000_000,
            500_000_000,
            2000,
        ]) {
            for tail in tails {
                noise = noise.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                let count = size + (noise >> 32) % (size / 10);
                faults += if size == 2000 { count } else { 0 };
                write!(out, "{time}{count}{tail}")?;
            }
        }
    }
    out.flush().map(|()| faults)
}

/// The seconds and peak MiB of a report, which must find `faults`.
fn report(setup: &Setup, recording: &Path, faults: u64) -> Result<(Figure, Figure)> {
    let (mut seconds, mut mib) = (Vec::new(), Vec::new());
    for _ in 0..setup.plan.rounds {
        let start = Instant::now();
        let mut timed = Command::new("time");
        let output = timed
            .arg("--format=%M")
            .arg(&setup.trident)
            .args(["report", "--format", "json"])
            .arg(recording)
            .output()?;
        seconds.push(start.elapsed().as_secs_f64());
        let errors = String::from_utf8(output.stderr)?;
        mib.push(
            errors.trim().parse::<f64>().with_context(|| format!("the report failed: {errors}"))?
                / 1024.0,
        );
        let summary: Value = serde_json::from_slice(&output.stdout)?;
        let jobs = summary["jobs"].as_array().context("the report has no jobs")?;
        let found: u64 =
            jobs.iter().filter_map(|job| job["counters"]["page-faults"].as_u64()).sum();
        ensure!(
            found == faults,
            "the report has {found} page faults of {faults}, so its time is void"
        );
    }
    Ok((Figure::least(&seconds), Figure::mean(&mib)))
}
