//! Work at the end of long call paths.

use std::{
    hint::black_box,
    num::NonZero,
    thread,
    time::{Duration, Instant, SystemTime},
};

/// About a fifth of a second.
const BATCH_STEPS: u64 = 80_000_000;

/// A thread for each CPU works below so many frames, and all meet after each batch. Prints the
/// seconds of the quickest.
pub fn batches(frames: u32, count: u32) {
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    let batch = |_| {
        let start = Instant::now();
        thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(|| descend(frames))));
        start.elapsed()
    };
    println!("{}", (0..count).map(batch).min().unwrap_or_default().as_secs_f64());
}

/// Each frame takes a quarter of a KiB.
#[inline(never)]
fn descend(frames: u32) -> f64 {
    let room = [0_u8; 232];
    let result = if frames > 1 { descend(frames - 1) } else { chain(BATCH_STEPS) };
    black_box(&room);
    result
}

/// Dependent operations, whose speed a busy neighbour on the core hardly changes.
fn chain(steps: u64) -> f64 {
    black_box((0..black_box(steps)).fold(0.0, |x, _| x * 0.999 + 1.0))
}

/// Never takes the same path twice.
pub fn wander(time: Duration) {
    let mut turns = u64::from(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos());
    let start = Instant::now();
    while start.elapsed() < time {
        turns = turns.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        turn::<0>(turns >> 32 | 1 << 32);
    }
}

#[inline(never)]
fn turn<const SIDE: u8>(turns: u64) {
    match turns {
        1 => _ = chain(10_000),
        _ if turns.is_multiple_of(2) => turn::<0>(turns / 2),
        _ => turn::<1>(turns / 2),
    }
    black_box(SIDE);
}
