//! A storm of switches with a strict rhythm, which defeats sampling at a fixed stride.

use std::io::{self, Read, Write};

use anyhow::Result;

use crate::child::Child;
use crate::faults::Pages;

/// Two processes pass one byte back and forth. In each turn `heavy` faults three times, `light` once.
pub fn run(rounds: u32) -> Result<()> {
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
