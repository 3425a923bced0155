//! Work at the end of deep call stacks.

use std::hint::black_box;
use std::num::NonZero;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

/// A batch consists of this many equal pieces of about 20 µs.
const PIECES: usize = 10_000;
const PIECE_STEPS: u64 = 10_000;

/// Runs one thread for each CPU, each `frames` calls deep. For each batch, prints how much longer
/// it took than if no piece had been interrupted. A change in the CPU's speed hardly moves that
/// figure.
pub fn batches(frames: u32, count: u32) {
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    let work = || (0..count).map(|_| descend(frames)).collect::<Vec<_>>();
    let delays: Vec<_> = thread::scope(|scope| {
        let all: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        all.into_iter().filter_map(|thread| thread.join().ok()).collect()
    });
    for batch in 0..count as usize {
        println!("{}", delays.iter().map(|thread| thread[batch]).sum::<f64>() / threads as f64);
    }
}

/// Each frame takes a quarter of a KiB.
#[inline(never)]
fn descend(frames: u32) -> f64 {
    let room = [0_u8; 232];
    let result = if frames > 1 { descend(frames - 1) } else { batch() };
    black_box(&room);
    result
}

#[inline(never)]
fn batch() -> f64 {
    let mut last = Instant::now();
    let piece = |_| {
        chain(PIECE_STEPS);
        let now = Instant::now();
        (now - std::mem::replace(&mut last, now)).as_secs_f64()
    };
    let mut times: Vec<_> = (0..PIECES).map(piece).collect();
    let taken: f64 = times.iter().sum();
    // The median of a few pieces is what each would take alone, at the speed of that moment.
    let usual = |few: &mut [f64]| {
        *few.select_nth_unstable_by(few.len() / 2, f64::total_cmp).1 * few.len() as f64
    };
    taken / times.chunks_mut(25).map(usual).sum::<f64>() - 1.0
}

/// Dependent operations, whose speed a busy neighbour on the core hardly changes.
fn chain(steps: u64) -> f64 {
    black_box((0..black_box(steps)).fold(0.0, |x, _| x * 0.999 + 1.0))
}

/// Spins on call stacks that never repeat.
pub fn wander(time: Duration) {
    let mut turns = u64::from(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos());
    let start = Instant::now();
    while start.elapsed() < time {
        turns = turns.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        turn(turns >> 32 | 1 << 32);
    }
}

fn turn(turns: u64) {
    match turns {
        1 => _ = chain(10_000),
        _ if turns.is_multiple_of(2) => left(turns / 2),
        _ => right(turns / 2),
    }
}

#[inline(never)]
fn left(turns: u64) {
    turn(turns);
    black_box("left");
}

#[inline(never)]
fn right(turns: u64) {
    turn(turns);
    black_box("right");
}
