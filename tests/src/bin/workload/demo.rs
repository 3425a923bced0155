//! A demonstration: processes that are each limited by something else.

use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::child::Child;
use crate::{faults, loops, names};

const LENGTH: Duration = Duration::from_secs(4);

pub fn run() -> Result<()> {
    names::set("demo")?;
    let children = [
        Child::fork("number-cruncher", crunch)?,
        Child::fork("pointer-chaser", chase)?,
        Child::fork("coin-tosser", toss)?,
        Child::fork("page-toucher", || repeat(20, || faults::take(2000)))?,
        Child::fork("disk-writer", write)?,
        Child::fork("napper", || repeat(5, || loops::sleeps(10)))?,
    ];
    children.into_iter().try_for_each(Child::wait)
}

/// Repeats a step until the demo ends, with a pause after each.
fn repeat(pause_ms: u64, mut step: impl FnMut() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    while start.elapsed() < LENGTH {
        step()?;
        thread::sleep(Duration::from_millis(pause_ms));
    }
    Ok(())
}

/// Arithmetic that needs no memory and has no surprises.
fn crunch() -> Result<()> {
    repeat(0, || {
        black_box((0..black_box(1_000_000_u64)).fold(0_u64, |sum, n| sum.rotate_left(1) ^ (n * n)));
        Ok(())
    })
}

/// Each load depends on the one before, and lands anywhere in 64 MiB.
fn chase() -> Result<()> {
    const SLOTS: usize = 1 << 23;
    // A linear congruential step that visits every slot.
    let next: Vec<_> = (0..SLOTS).map(|slot| (slot * 1_664_525 + 1_013_904_223) % SLOTS).collect();
    let mut slot = 0;
    repeat(10, || {
        for _ in 0..200_000 {
            slot = black_box(next[slot]);
        }
        Ok(())
    })
}

/// Branches that cannot be predicted.
fn toss() -> Result<()> {
    let mut coin = 1_u64;
    repeat(20, || {
        for _ in 0..1_000_000 {
            coin = coin.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            if coin >> 63 == 1 {
                black_box(coin);
            }
        }
        Ok(())
    })
}

/// Small writes, each of which waits for the disk.
fn write() -> Result<()> {
    // Unlike /tmp, /var/tmp is seldom held in memory.
    let file = tempfile::tempfile_in("/var/tmp").or_else(|_| tempfile::tempfile())?;
    repeat(5, || {
        file.write_all_at(&[1; 4096], 0)?;
        Ok(file.sync_data()?)
    })
}
