//! Batch jobs, each in a cgroup of its own that is named as Slurm would.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use trident_tests::{Truth, wait_until};

use crate::child::Child;
use crate::faults;

fn make(parent: &Path, id: u32) -> Result<PathBuf> {
    let folder = parent.join(format!("job_{id}"));
    fs::create_dir(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    Ok(folder)
}

/// Runs the jobs one after another, removes each cgroup at once, and reports each job's figures
/// under its id. With `moved`, every other job is moved into its cgroup instead of being born
/// there.
pub fn brief(parent: &Path, ids: Range<u32>, threads: usize, moved: bool) -> Result<()> {
    for id in ids {
        let folder = make(parent, id)?;
        let work = || {
            (1..threads)
                .try_for_each(|_| thread::spawn(|| faults::take(2)).join().expect("no panic"))?;
            faults::take(id as usize * 7 % 50)
        };
        let truth = if moved && id % 2 == 1 {
            let (mut gate, mut opener) = io::pipe()?;
            let child = Child::fork("job", || {
                gate.read_exact(&mut [0])?;
                work()
            })?;
            let held = Truth::settled(child.pid())?;
            fs::write(folder.join("cgroup.procs"), child.pid().to_string())?;
            opener.write_all(&[0])?;
            child.account()?.since(&held)
        } else {
            Child::fork_into(&File::open(&folder)?, work)?.account()?
        };
        // A thread that was joined may not have left yet.
        wait_until("the cgroup to empty", || fs::remove_dir(&folder).is_ok());
        Truth { id, ..truth }.report();
    }
    Ok(())
}

/// Keeps the jobs alive until stdin is closed. In each job, one thread wakes once a second and the
/// others are parked. Prints a line when all the jobs have started.
pub fn crowd(parent: &Path, ids: Range<u32>, threads: usize) -> Result<()> {
    let (mut started, tell_started) = io::pipe()?;
    let mut jobs = Vec::new();
    for id in ids {
        let folder = make(parent, id)?;
        let child = Child::fork_into(&File::open(&folder)?, || {
            let spawn = |work: fn()| thread::Builder::new().stack_size(1 << 16).spawn(work);
            spawn(|| {
                loop {
                    thread::sleep(Duration::from_secs(1));
                }
            })?;
            for _ in 2..threads {
                spawn(|| {
                    loop {
                        thread::park();
                    }
                })?;
            }
            (&tell_started).write_all(&[0])?;
            Ok(io::stdin().read(&mut [0]).map(drop)?)
        })?;
        started.read_exact(&mut [0])?;
        jobs.push((child, folder));
    }
    println!("all there");
    for (child, folder) in jobs {
        child.wait()?;
        wait_until("the cgroup to empty", || fs::remove_dir(&folder).is_ok());
    }
    Ok(())
}
