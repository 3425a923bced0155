//! How fast counts are loaded, and what a report on them takes, for a day of 64 jobs and for ten.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rusqlite::Connection;
use serde_json::Value;

use super::Setup;
use super::figure::Figure;
use super::stacks::time;

const JOBS: u64 = 64;
const DAY: u64 = 86_400;
const DAYS: u64 = 10;
const EVENTS: [&str; 4] = ["cycles", "instructions", "branches", "page-faults"];
const COUNTS_A_SECOND: [u64; 4] = [3_000_000_000, 4_000_000_000, 500_000_000, 2000];

const LOAD_TARGET_NS: f64 = 1000.0;
const REPORT_TARGET_SECONDS: f64 = 2.0;
const REPORT_TARGET_MIB: f64 = 200.0;

pub fn run(setup: &Setup) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = |name: &str| folder.path().join(name);
    let (text, day) = (path("day.csv"), path("day.trident"));
    let faults = simulate(File::create(&text)?)?;
    let mut import = Command::new(&setup.trident);
    import.arg("import").arg(&text).args(["--start", "2026-01-01T00:00:00Z", "-o"]).arg(&day);
    let seconds = time(1, &mut import)?.value;
    let values = (DAY * JOBS) as f64 * EVENTS.len() as f64;
    let each = Figure::exact(seconds * 1e9 / values);
    println!("A simulated day of {JOBS} jobs at 1 s, as `perf stat -x,`: {values} values");
    let (millions, verdict) = (1e3 / each.value, each.verdict(LOAD_TARGET_NS));
    println!("  loaded at {millions:.2} million a second; at least 1: {verdict}");
    println!("  stored in {:.2} bytes each", fs::metadata(&day)?.len() as f64 / values);
    fs::remove_file(text)?;

    let (seconds, mib) = report(setup, std::slice::from_ref(&day), faults)?;
    println!("  report: {seconds:.3} s; {}", seconds.against(REPORT_TARGET_SECONDS));
    println!("  report: {mib:.1} MiB; {}", mib.against(REPORT_TARGET_MIB));
    let mut days = vec![day.clone()];
    for later in 1..DAYS {
        let copy = path(&format!("day{later}.trident"));
        fs::copy(&day, &copy)?;
        postpone(&copy, later)?;
        days.push(copy);
    }
    let (more_seconds, more_mib) = report(setup, &days, DAYS * faults)?;
    let (time, memory) = (more_seconds.over(seconds), more_mib.over(mib));
    println!("One report on {DAYS} whole copies of that recording, a day apart, as a ratio to one");
    println!("  time {time:.2}; {}", time.against(DAYS as f64));
    println!("  memory {memory:.2}; flat, {}", memory.against(1.25));
    Ok(())
}

/// Moves a recording to a later day. This is quick, as its rows store times relative to its epoch.
fn postpone(recording: &Path, days: u64) -> Result<()> {
    const PERIOD_MS: u64 = 600_000;
    let ms = days * DAY * 1000;
    let ends = format!("first_ms = first_ms + {ms}, last_ms = last_ms + {ms}");
    Ok(Connection::open(recording)?.execute_batch(&format!(
        "UPDATE recording SET epoch_ms = epoch_ms + {ms};
         UPDATE stored_runs SET start_ms = start_ms + {ms}, {ends};
         UPDATE blocks SET period = period + {ms} / {PERIOD_MS}, {ends};"
    ))?)
}

/// Writes what `perf stat -x, -I 1000 --for-each-cgroup` would, and returns the page faults in it.
fn simulate(out: impl Write) -> io::Result<u64> {
    let mut out = BufWriter::with_capacity(1 << 16, out);
    let tail = |event: &str, job| format!(",,{event},job{job},1000000000,100.00,,\n");
    let tails = EVENTS.map(|event| (0..JOBS).map(|job| tail(event, job)).collect::<Vec<_>>());
    let (mut noise, mut faults) = (1_u64, 0);
    for second in 1..=DAY {
        let time = format!("{second}.000000000,");
        for (tails, size) in tails.iter().zip(COUNTS_A_SECOND) {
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
fn report(setup: &Setup, recordings: &[PathBuf], faults: u64) -> Result<(Figure, Figure)> {
    let (mut seconds, mut mib) = (Vec::new(), Vec::new());
    for _ in 0..setup.plan.rounds {
        let start = Instant::now();
        let output = Command::new("time")
            .arg("--format=%M")
            .arg(&setup.trident)
            .args(["report", "--format", "json"])
            .args(recordings)
            .output()?;
        seconds.push(start.elapsed().as_secs_f64());
        let errors = String::from_utf8(output.stderr)?;
        let kib = errors.trim().parse::<f64>();
        mib.push(kib.with_context(|| format!("the report failed: {errors}"))? / 1024.0);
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
