//! The time added to a call and to a poll, beside a context switch and a clock.
//!
//! As in the benchmark `switch`, a run keeps its fastest batch, and the modes take turns.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use super::{Bench, LIBRARIES, Mode};
use crate::bench::figure::Figure;
use crate::bench::ping_pong;

const TURNS_IN_A_ROUND: u32 = 2;
/// What a launched job's call may cost, as a share of a bare context switch.
const TARGET: f64 = 0.1;
/// The calls and polls that `calls.c` makes in all its batches.
const CALLS: u64 = 60_000;
const POLLS: u64 = 1_000_000;
const CALL_MODES: [Mode; 4] = [Mode::Bare, Mode::Launched, Mode::Traced, Mode::Attached];
const POLL_MODES: [Mode; 3] = [Mode::Bare, Mode::Launched, Mode::Exact];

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
    calls: BTreeMap<(&'static str, Mode), Vec<f64>>,
    polls: BTreeMap<Mode, Vec<f64>>,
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
        launched_call: times.call("openmpi", Mode::Launched).value,
        launched_poll: times.poll(Mode::Launched).value,
        attached_call: times.call("openmpi", Mode::Attached).value,
    })
}

impl Times {
    fn take_turn(&mut self, bench: &Bench) -> Result<()> {
        for library in LIBRARIES {
            let words = ping_pong::timed_words(bench.setup, [&bench.cgroups.job; 2])?;
            self.switch.push(ping_pong::time(&words)?);
            for mode in CALL_MODES {
                let wait = if mode == Mode::Attached { "probed" } else { "" };
                let job = format!("./launch {library} shm 1 ./calls.{library} cost {wait}");
                let [call] = bench.once(mode, &job, CALLS)?.numbers[..] else {
                    bail!("`{job}` printed no time");
                };
                self.calls.entry((library, mode)).or_default().push(call);
            }
        }
        for mode in POLL_MODES {
            let job = "./launch openmpi shm 1 ./calls.openmpi poll";
            let [poll, clock] = bench.once(mode, job, POLLS)?.numbers[..] else {
                bail!("`{job}` printed no times");
            };
            self.polls.entry(mode).or_default().push(poll);
            self.clock.push(clock);
        }
        Ok(())
    }

    /// The nanoseconds that `mode` adds to a call.
    fn call(&self, library: &'static str, mode: Mode) -> Figure {
        let least = |mode| Figure::least(&self.calls[&(library, mode)]);
        least(mode).minus(least(Mode::Bare))
    }

    fn poll(&self, mode: Mode) -> Figure {
        Figure::least(&self.polls[&mode]).minus(Figure::least(&self.polls[&Mode::Bare]))
    }

    fn report(&self) {
        let switch = Figure::least(&self.switch);
        println!("Nanoseconds added to a call of MPI_Irecv, MPI_Send or MPI_Wait, and that as a");
        println!("ratio to a bare context switch, which takes {switch}");
        for library in LIBRARIES {
            let bare = Figure::least(&self.calls[&(library, Mode::Bare)]);
            println!("  {library}, whose bare call takes {bare}");
            for mode in CALL_MODES.into_iter().skip(1) {
                let added = self.call(library, mode);
                let ratio = added.over(switch);
                let verdict = format!("  {}", ratio.against(TARGET));
                let verdict = if mode == Mode::Launched { &verdict } else { "" };
                println!("    {:<24}{added:14}{ratio:18.3}{verdict}", mode.label());
            }
        }

        let (bare, clock) = (Figure::least(&self.polls[&Mode::Bare]), Figure::least(&self.clock));
        println!(
            "Nanoseconds added to an MPI_Iprobe of {bare:.1}; reading a clock takes {clock:.1}"
        );
        for mode in POLL_MODES.into_iter().skip(1) {
            println!("    {:<24}{:14.1}", mode.label(), self.poll(mode));
        }
    }
}
