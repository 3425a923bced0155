//! The time from starting the collector to its header, which it prints once it is counting.

use std::time::Instant;

use anyhow::Result;

use super::Setup;
use super::cgroups::Cgroups;
use super::collector::Collector;
use super::figure::Figure;

const TARGET_MS: f64 = 100.0;

pub fn run(setup: &Setup, cgroups: &Cgroups) -> Result<()> {
    let (mut milliseconds, rounds) = (Vec::new(), 4 * setup.plan.rounds);
    for _ in 0..rounds {
        let start = Instant::now();
        let collector = Collector::start(setup, &cgroups.job, &[])?;
        milliseconds.push(start.elapsed().as_secs_f64() * 1e3);
        collector.stop()?;
    }
    let best = Figure::least(&milliseconds);
    let verdict = best.against(TARGET_MS);
    println!("From start to counting: {best} ms, the best of {rounds}; {verdict}");
    Ok(())
}
