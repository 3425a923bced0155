//! Plain loops: of sleeps, of system calls, and of nothing.

use std::hint::black_box;
use std::num::NonZero;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

pub fn sleeps(count: u32) -> Result<()> {
    // The default slack would double each sleep.
    rustix::thread::set_current_timer_slack(NonZero::new(1))?;
    for _ in 0..count {
        thread::sleep(Duration::from_micros(50));
    }
    Ok(())
}

pub fn spin(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {
        for step in 0..1000 {
            black_box(step);
        }
    }
}

pub fn syscalls(count: u32) {
    for _ in 0..count {
        black_box(rustix::process::getppid());
    }
}
