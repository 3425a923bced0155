//! Many threads, each of which writes and sleeps by known amounts.

use std::fs::File;
use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use anyhow::Result;

/// Starts `count` threads, which are parked until a line comes on stdin. Then, all alive at once,
/// each writes 1,000 bytes and sleeps for 50 ms, `rounds` times.
pub fn run(count: usize, rounds: u32) -> Result<()> {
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
