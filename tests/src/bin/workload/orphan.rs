//! A descendant that can no longer be found through its parents.

use std::io::{self, Read, Write};

use anyhow::{Context, Result};

use crate::child::Child;
use crate::faults;

pub fn run(pages: usize) -> Result<()> {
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
