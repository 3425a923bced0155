//! The time added to a call and to a poll, beside a context switch and a clock.
//!
//! As in the benchmark `switch`, a run keeps its fastest batch, and the ways take turns.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use super::{Bench, LIBRARIES, Way};
use crate::bench::figure::Figure;
use crate::bench::switch;

const TURNS_IN_A_ROUND: u32 = 2;
/// What a launched job's call may cost, as a share of a bare context switch.
const TARGET: f64 = 0.1;
/// What `calls.c` makes in all its batches.
const CALLS: u64 = 60_000;
const POLLS: u64 = 1_000_000;
const CALL_WAYS: [Way; 4] = [Way::Bare, Way::Launched, Way::Traced, Way::Attached];
const POLL_WAYS: [Way; 3] = [Way::Bare, Way::Launched, Way::Exact];

/// The nanoseconds added with Open MPI.
pub struct Costs {
    pub launched_call: f64,
    pub launched_poll: f64,
    pub attached_call: f64,
}

/// Each turn's nanoseconds.
#[derive(Default)]
struct Times {
    switch: Vec<f64>,
    clock: Vec<f64>,
    calls: BTreeMap<(&'static str, Way), Vec<f64>>,
    polls: BTreeMap<Way, Vec<f64>>,
}

pub fn run(bench: &Bench) -> Result<Costs> {
    let turns = bench.setup.plan.rounds * TURNS_IN_A_ROUND;
    let mut times = Times::default();
    for turn in 1..=turns {
        eprintln!("Turn {turn} of {turns}");
        times.take_turn(bench)?;
    }
    times.report();
    Ok(Costs {
        launched_call: times.call("openmpi", Way::Launched).value,
        launched_poll: times.poll(Way::Launched).value,
        attached_call: times.call("openmpi", Way::Attached).value,
    })
}

impl Times {
    fn take_turn(&mut self, bench: &Bench) -> Result<()> {
        for library in LIBRARIES {
            self.switch.push(switch::bare(bench.setup, bench.cgroups)?);
            for way in CALL_WAYS {
                let wait = if way == Way::Attached { "probed" } else { "" };
                let job = format!("./launch {library} shm 1 ./calls.{library} cost {wait}");
                let [call] = bench.once(way, &job, CALLS)?.numbers[..] else {
                    bail!("`{job}` printed no time");
                };
                self.calls.entry((library, way)).or_default().push(call);
            }
        }
        for way in POLL_WAYS {
            let job = "./launch openmpi shm 1 ./calls.openmpi poll";
            let [poll, clock] = bench.once(way, job, POLLS)?.numbers[..] else {
                bail!("`{job}` printed no times");
            };
            self.polls.entry(way).or_default().push(poll);
            self.clock.push(clock);
        }
        Ok(())
    }

    /// What that way adds.
    fn call(&self, library: &'static str, way: Way) -> Figure {
        let least = |way| Figure::least(&self.calls[&(library, way)]);
        least(way).minus(least(Way::Bare))
    }

    fn poll(&self, way: Way) -> Figure {
        Figure::least(&self.polls[&way]).minus(Figure::least(&self.polls[&Way::Bare]))
    }

    fn report(&self) {
        let switch = Figure::least(&self.switch);
        println!("Nanoseconds added to a call of MPI_Irecv, MPI_Send or MPI_Wait, and that as a");
        println!("ratio to a bare context switch, which takes {switch}");
        for library in LIBRARIES {
            let bare = Figure::least(&self.calls[&(library, Way::Bare)]);
            println!("  {library}, whose bare call takes {bare}");
            for way in CALL_WAYS.into_iter().skip(1) {
                let added = self.call(library, way);
                let ratio = added.over(switch);
                let verdict = format!("  at most {TARGET}: {}", ratio.verdict(TARGET));
                let verdict = if way == Way::Launched { &verdict } else { "" };
                println!("    {:<24}{added:14}{ratio:18.3}{verdict}", way.label());
            }
        }

        let (bare, clock) = (Figure::least(&self.polls[&Way::Bare]), Figure::least(&self.clock));
        println!(
            "Nanoseconds added to an MPI_Iprobe of {bare:.1}; reading a clock takes {clock:.1}"
        );
        for way in POLL_WAYS.into_iter().skip(1) {
            println!("    {:<24}{:14.1}", way.label(), self.poll(way));
        }
    }
}
