//! Processes of several threads.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;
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

/// Starts `count` threads, which are parked until a line comes on stdin. Then, all alive at once,
/// each writes 1,000 bytes and sleeps for 50 ms, `rounds` times.
pub fn writers(count: usize, rounds: u32) -> Result<()> {
    let (null, gate) = (File::create("/dev/null")?, std::sync::RwLock::new(()));
    let work = || {
        drop(gate.read());
        (0..rounds).try_for_each(|_| {
            thread::sleep(Duration::from_millis(50));
            (&null).write_all(&[0; 1000])
        })
    };
    thread::scope(|scope| {
        let closed = gate.write();
        let start = |_| thread::Builder::new().stack_size(1 << 16).spawn_scoped(scope, work);
        let threads: Vec<_> = (0..count).map(start).collect::<io::Result<_>>()?;
        println!("started");
        io::stdin().read_line(&mut String::new())?;
        drop(closed);
        Ok(threads.into_iter().try_for_each(|thread| thread.join().expect("it does not panic"))?)
    })
}
