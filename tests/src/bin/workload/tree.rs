//! Families of processes.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::child::Child;
use crate::faults::Pages;
use crate::{faults, names};

/// Children alive at once.
const WIDTH: usize = 4;

/// Each child takes a different number of faults from the one before, so that a count charged to
/// the wrong child shows. A child that takes none lives for about 100 µs.
pub fn run(children: usize) -> Result<()> {
    let mut alive = VecDeque::new();
    for index in 0..children {
        let pages = index * 7 % 50;
        let child = Child::fork("newborn", || {
            faults::take(pages)?;
            names::set(format!("child-{index}"))
        })?;
        alive.push_back((child, pages));
        if alive.len() == WIDTH {
            alive.drain(..1).try_for_each(report)?;
        }
    }
    alive.into_iter().try_for_each(report)
}

fn report((child, pages): (Child, usize)) -> Result<()> {
    let truth = child.account()?;
    ensure!(truth.faults >= i64::try_from(pages)?, "{pages} pages gave only {truth:?}");
    truth.report();
    Ok(())
}

pub fn churn(time: Duration) -> Result<()> {
    let start = Instant::now();
    while start.elapsed() < time {
        Child::fork("neighbour", || faults::take(300))?.wait()?;
    }
    Ok(())
}

/// A storm of switches with a strict rhythm, which defeats sampling at a fixed stride.
///
/// Two processes pass one byte back and forth. In each turn `heavy` faults three times, `light`
/// once.
pub fn alternate(rounds: u32) -> Result<()> {
    let (heavy_turn, mut wake_heavy) = io::pipe()?;
    let (light_turn, wake_light) = io::pipe()?;
    wake_heavy.write_all(&[0])?;
    let heavy = Child::fork("heavy", || take_turns(&heavy_turn, &wake_light, 3, rounds))?;
    let light = Child::fork("light", || take_turns(&light_turn, &wake_heavy, 1, rounds))?;
    heavy.account()?.report();
    light.account()?.report();
    Ok(())
}

fn take_turns(mut turn: impl Read, mut wake: impl Write, faults: usize, rounds: u32) -> Result<()> {
    let mut pages = Pages::default();
    for _ in 0..rounds {
        turn.read_exact(&mut [0])?;
        pages.touch(faults)?;
        wake.write_all(&[0])?;
    }
    Ok(())
}

/// Starts a descendant that can no longer be found through its parents.
pub fn orphan(pages: usize) -> Result<()> {
    let (mut orphaned, mut tell_orphaned) = io::pipe()?;
    let (mut done, mut tell_done) = io::pipe()?;
    let parent = Child::fork("parent", move || {
        let work = || {
            orphaned.read_exact(&mut [0])?;
            faults::take(pages)?;
            Ok(tell_done.write_all(&[0])?)
        };
        Child::fork("orphan", work).map(drop)
    })?;
    parent.wait()?;
    tell_orphaned.write_all(&[0])?;
    done.read_exact(&mut [0]).context("the orphan failed")
}
