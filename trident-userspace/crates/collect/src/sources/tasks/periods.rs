//! Adjusts the sampled event's period on each CPU, so that it gives `--sample-rate`.
//!
//! The kernel's frequency mode would do that, but it turns the tick on for every `nohz_full` CPU
//! (`account_freq_event_nohz`). So a thread reads the event's count on the CPUs where watched tasks
//! run: often at first, and then about once a second. It interrupts another CPU only to end a
//! [`Burst`]. A sample is weighted by the period that it ended, so a change does not skew the
//! weights, but each change drops the part of a period that had passed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{fs, io, thread};

use aya::maps::{MapData, RingBuf};
use perf_event::Counter;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use trident_ebpf::stacks::Burst;
use trident_ebpf::{Cpu, NOBODY};

use super::programs::CpuStates;
use crate::sources::lock;

/// `/proc/stat` gives idle time in these steps.
const IDLE_STEP: Duration = Duration::from_millis(10);
/// A window in which the CPU ran for less than this, or than two samples take, tells nothing.
const SHORTEST_WINDOW: Duration = Duration::from_millis(25);
/// A window doubles whenever its period was about right, up to this many times.
const DOUBLINGS: u32 = 5;
/// How soon a watched task is noticed on a CPU, once the first windows have passed.
const PAUSE: Duration = Duration::from_millis(100);
const TOLERANCE: f64 = 1.1;
/// x86 counts at least this many, whatever the period (`x86_perf_event_set_period`).
const SHORTEST_HARDWARE_PERIOD: u64 = 2;

/// The first period. It suits cycles, so that no hardware event begins with a flood of interrupts.
pub fn first(rate: u32, is_hardware: bool) -> u64 {
    (if is_hardware { 2_500_000_000 } else { 10_000 }) / u64::from(rate)
}

/// One CPU's event.
pub struct Event {
    counter: Counter,
    is_hardware: bool,
    period: u64,
    start: Mark,
    doublings: u32,
    /// When the event was last read, and its CPU's `reads` then.
    last_read: (Duration, u32),
}

/// The start or the end of a window.
#[derive(Clone, Copy)]
struct Mark {
    time: Duration,
    idle: Duration,
    count: u64,
}

/// The open events, by CPU.
#[derive(Default)]
pub struct Periods(Mutex<BTreeMap<u32, Event>>);

impl Periods {
    pub fn events(&self) -> MutexGuard<'_, BTreeMap<u32, Event>> {
        lock(&self.0)
    }

    /// Starts a thread that adjusts the periods for as long as `self` exists.
    pub fn keep_at(
        self: &Arc<Self>,
        rate: u32,
        mut bursts: RingBuf<MapData>,
        cpus: Arc<CpuStates>,
    ) -> io::Result<()> {
        let periods = Arc::downgrade(self);
        let run = move || {
            sys::raise_priority();
            let mut pause = SHORTEST_WINDOW;
            while let Some(periods) = periods.upgrade() {
                let next = || Some(bytemuck::pod_read_unaligned(&bursts.next()?));
                let latest = std::iter::from_fn(next).map(|one: Burst| (one.cpu, one)).collect();
                let adjusted =
                    cpus.read().and_then(|cpus| Ok(periods.adjust(rate, &latest, &cpus)?));
                if let Err(error) = adjusted {
                    log::info!("cannot adjust the period of samples: {error:#}");
                }
                drop(periods);
                let timeout = Timespec::try_from(pause).unwrap_or_default();
                let _ = poll(&mut [PollFd::new(&bursts, PollFlags::IN)], Some(&timeout));
                pause = (pause + pause / 8).min(PAUSE);
            }
        };
        thread::Builder::new().name("periods".to_owned()).spawn(run).map(drop)
    }

    fn adjust(
        &self,
        rate: u32,
        bursts: &BTreeMap<u64, Burst>,
        cpus: &[(u32, Cpu)],
    ) -> io::Result<()> {
        let shortest = SHORTEST_WINDOW.max(Duration::from_secs(2) / rate);
        let (mut events, mut idle) = (self.events(), None);
        for (cpu, state) in cpus {
            let Some(event) = events.get_mut(cpu) else { continue };
            let burst = bursts.get(&u64::from(*cpu));
            if burst.is_none() && !event.is_due(state, shortest) {
                continue;
            }
            let idle = idle.get_or_insert_with(IdleTimes::read);
            event.last_read = (idle.time, state.reads);
            // A CPU that has gone offline has nothing to adjust.
            let Ok(count) = event.counter.read() else { continue };
            let end = idle.mark(*cpu, count);
            match burst {
                Some(burst) => event.end_burst(burst, end, rate)?,
                None => event.end_window(end, rate, shortest)?,
            }
        }
        Ok(())
    }
}

impl Event {
    /// `counter` has just been started on `cpu`.
    pub fn new(
        counter: Counter,
        cpu: u32,
        is_hardware: bool,
        period: u64,
        idle: &IdleTimes,
    ) -> Self {
        let start = idle.mark(cpu, 0);
        Self { counter, is_hardware, period, start, doublings: 0, last_read: (start.time, 0) }
    }

    /// Windows end at multiples of their length, so that one reading of `/proc/stat` serves many.
    fn is_due(&self, cpu: &Cpu, shortest: Duration) -> bool {
        let number = |time: Duration| time.as_nanos() / (shortest.as_nanos() << self.doublings);
        (cpu.owner != NOBODY || cpu.reads != self.last_read.1)
            && number(sys::monotonic()) != number(self.last_read.0)
    }

    fn end_burst(&mut self, burst: &Burst, end: Mark, rate: u32) -> io::Result<()> {
        let period = per_sample(burst.events, Duration::from_nanos(burst.length_ns.max(1)), rate);
        // If the period would not grow, the burst was over before it was reported.
        if period > self.period as f64 {
            (self.start, self.doublings) = (end, DOUBLINGS / 2);
            self.set_period(period)?;
        }
        Ok(())
    }

    fn end_window(&mut self, end: Mark, rate: u32, shortest: Duration) -> io::Result<()> {
        let elapsed = end.time.saturating_sub(self.start.time);
        let running = elapsed.saturating_sub(end.idle.saturating_sub(self.start.idle));
        self.doublings = DOUBLINGS.min(self.doublings + 1);
        if running < shortest {
            return Ok(());
        }
        let count = end.count.saturating_sub(std::mem::replace(&mut self.start, end).count);
        let Some(period) = better_period(self.period, count, elapsed, running, rate) else {
            return Ok(());
        };
        let before = self.period;
        self.set_period(period)?;
        if before.max(self.period) > 2 * before.min(self.period) {
            self.doublings = 0;
        }
        Ok(())
    }

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it is a count")]
    fn set_period(&mut self, period: f64) -> io::Result<()> {
        let shortest = if self.is_hardware { SHORTEST_HARDWARE_PERIOD } else { 1 };
        let mut period = (period.round() as u64).max(shortest);
        if period == self.period {
            return Ok(());
        }
        if self.is_hardware {
            // Some CPUs refuse short periods, Broadwell any under 128 (`x86_pmu_check_period`).
            while sys::set_period(&self.counter, period).is_err() {
                period *= 2;
                if period >= self.period {
                    return Ok(());
                }
            }
        } else {
            // If the event stayed on, its next occurrence would be sampled with the old period.
            self.counter.disable()?;
            let changed = sys::set_period(&self.counter, period);
            self.counter.enable().and(changed)?;
        }
        self.period = period;
        Ok(())
    }
}

/// A period is right if it gives at least the rate while the CPU runs, and at most the rate over
/// the elapsed time. So a CPU that is mostly idle is not made to sample its few events densely.
fn better_period(
    period: u64,
    count: u64,
    elapsed: Duration,
    running: Duration,
    rate: u32,
) -> Option<f64> {
    let shortest = per_sample(count, elapsed, rate);
    if period as f64 * TOLERANCE < shortest {
        Some(shortest)
    } else if period as f64 > TOLERANCE * per_sample(count, running.saturating_sub(IDLE_STEP), rate)
    {
        Some(per_sample(count, running, rate))
    } else {
        None
    }
}

fn per_sample(count: u64, time: Duration, rate: u32) -> f64 {
    count as f64 / time.as_secs_f64() / f64::from(rate)
}

/// How long each CPU had been idle at one moment. A CPU that is not listed counts as always busy.
pub struct IdleTimes {
    time: Duration,
    by_cpu: BTreeMap<u32, Duration>,
}

impl IdleTimes {
    pub fn read() -> Self {
        let parse = |line: &str| {
            let (cpu, times) = line.strip_prefix("cpu")?.split_once(' ')?;
            // The fourth is idle, and the fifth idle with I/O pending.
            let steps: u64 = times.split(' ').skip(3).take(2).flat_map(str::parse::<u64>).sum();
            Some((cpu.parse().ok()?, IDLE_STEP.mul_f64(steps as f64)))
        };
        let text = fs::read_to_string("/proc/stat").unwrap_or_default();
        Self { time: sys::monotonic(), by_cpu: text.lines().filter_map(parse).collect() }
    }

    fn mark(&self, cpu: u32, count: u64) -> Mark {
        Mark { time: self.time, idle: self.by_cpu.get(&cpu).copied().unwrap_or_default(), count }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The new period for 100 samples a second, after a second in which the CPU ran `running_ms`.
    fn after_a_second(period: u64, count: u64, running_ms: u64) -> Option<f64> {
        better_period(period, count, Duration::from_secs(1), Duration::from_millis(running_ms), 100)
    }

    #[test]
    fn a_busy_cpu_gets_the_period_that_gives_the_rate_and_idle_time_changes_none() {
        assert_eq!(after_a_second(25_000_000, 4_000_000_000, 1000), Some(40_000_000.0));
        assert_eq!(after_a_second(25_000_000, 30_000, 1000), Some(300.0));
        assert_eq!(after_a_second(25_000_000, 2_600_000_000, 1000), None);
        // At 2.5 GHz: with the cycles stopped while idle, and with `idle=poll`.
        assert_eq!(after_a_second(25_000_000, 125_000_000, 50), None);
        assert_eq!(after_a_second(25_000_000, 2_500_000_000, 50), None);
    }
}
