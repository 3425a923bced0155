//! Work that waits in a known way.

use std::io::Read;
use std::net::{SocketAddr, TcpStream};
use std::sync::{Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::loops::spin;

/// Reads whatever `server` sends.
pub fn download(server: SocketAddr, time: Duration) -> Result<()> {
    let (mut stream, start) = (TcpStream::connect(server)?, Instant::now());
    while start.elapsed() < time && stream.read(&mut [0; 4096])? > 0 {}
    Ok(())
}

/// Four threads do all their work under one mutex.
pub fn queue(time: Duration) {
    let (mutex, start) = (Mutex::new(()), Instant::now());
    let work = || {
        while start.elapsed() < time {
            let _held = mutex.lock();
            spin(Duration::from_millis(1));
        }
    };
    thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(work))));
}

/// One thread works while thirty wait on a condition, which they check ten times a second.
pub fn parked(time: Duration) {
    let start = Instant::now();
    let help = || {
        let (mutex, condition) = (Mutex::new(()), Condvar::new());
        while start.elapsed() < time {
            let held = mutex.lock().expect("no other thread has it");
            drop(condition.wait_timeout(held, Duration::from_millis(100)));
        }
    };
    thread::scope(|scope| {
        (0..30).for_each(|_| drop(scope.spawn(help)));
        spin(time);
    });
}

/// Downloads, computes, sleeps and queues, for `each` apiece.
pub fn stages(server: SocketAddr, each: Duration) -> Result<()> {
    download(server, each)?;
    spin(each);
    thread::sleep(each);
    queue(each);
    Ok(())
}
