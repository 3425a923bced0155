//! Processes of several threads.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, thread};

use anyhow::Result;
use trident_tests::Truth;

use crate::{faults, names};

pub fn run(count: usize) -> Result<()> {
    let work = |number| -> Result<()> {
        names::set(format!("worker-{number}"))?;
        faults::take(number * 1000)?;
        Truth::own()?.report();
        Ok(())
    };
    // The threads run in turn, so that no fault sleeps on another thread's `mmap`. The perf event
    // counts a fault as it begins and the task's total as it ends, and after an unreported switch
    // the collector mixes the two.
    (1..=count).try_for_each(|number| {
        thread::spawn(move || work(number)).join().expect("a worker does not panic")
    })
}

/// The exec ends the main thread, and the second takes over its tid (`de_thread`).
pub fn exec_from_second(pages: usize) -> Result<()> {
    faults::take(pages)?;
    let second = thread::spawn(move || {
        names::set("second")?;
        faults::take(pages)?;
        Err(Command::new(env::current_exe()?).args(["faults", &pages.to_string()]).exec().into())
    });
    second.join().expect("the thread does not panic")
}
