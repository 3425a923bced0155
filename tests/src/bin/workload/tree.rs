//! Many short-lived processes.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::child::Child;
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
