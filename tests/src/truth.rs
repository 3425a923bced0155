//! The kernel's own accounting of a task, which the collector's figures are checked against.

use std::path::Path;
use std::time::Duration;
use std::{fs, io, thread};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Truth {
    /// The tid of a thread, or the pid of a process.
    pub id: u32,
    pub comm: String,
    /// Equal to perf's `page-faults`, except that an exec adds a few which no instruction caused.
    pub faults: i64,
    pub switches: i64,
    pub cpu_seconds: f64,
    pub run_queue_seconds: f64,
    /// The monotonic clock's reading, or after `since` the time that has passed.
    pub wall_seconds: f64,
}

impl Truth {
    /// Reads the figures of a process that is about to block or has exited. It waits until the
    /// process has left its CPU, so that they are final. Faults cover all threads, and the other
    /// figures only the first.
    pub fn settled(pid: u32) -> io::Result<Self> {
        let dir = Path::new("/proc").join(pid.to_string());
        // Reading this file waits for the switch (`task_current_syscall`).
        while fs::read_to_string(dir.join("syscall"))?.starts_with("running") {
            thread::sleep(Duration::from_micros(200));
        }
        Self::read(&dir)
    }

    /// Reads the calling thread's figures so far.
    pub fn own() -> io::Result<Self> {
        Self::read(Path::new("/proc/thread-self"))
    }

    /// What was added after `earlier`.
    pub fn since(self, earlier: &Self) -> Self {
        Self {
            faults: self.faults - earlier.faults,
            switches: self.switches - earlier.switches,
            cpu_seconds: self.cpu_seconds - earlier.cpu_seconds,
            run_queue_seconds: self.run_queue_seconds - earlier.run_queue_seconds,
            wall_seconds: self.wall_seconds - earlier.wall_seconds,
            ..self
        }
    }

    /// Prints the figures for the test to read, as one line on stdout.
    pub fn report(&self) {
        println!("{}", serde_json::to_string(self).expect("numbers and text serialise"));
    }

    fn read(dir: &Path) -> io::Result<Self> {
        let text =
            |name| fs::read(dir.join(name)).map(|b| String::from_utf8_lossy(&b).into_owned());
        Self::parse(&text("stat")?, &text("schedstat")?, &text("status")?)
            .ok_or_else(|| io::Error::other(format!("cannot understand {}", dir.display())))
    }

    fn parse(stat: &str, schedstat: &str, status: &str) -> Option<Self> {
        let nth = |text: &str, n| text.split_whitespace().nth(n)?.parse::<i64>().ok();
        let entry = |key| nth(status.lines().find_map(|line| line.strip_prefix(key))?, 0);
        let (id, rest) = stat.split_once(" (")?;
        let (comm, fields) = rest.rsplit_once(") ")?;
        let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).ok()?;
        Some(Self {
            id: id.parse().ok()?,
            comm: comm.to_owned(),
            faults: nth(fields, 7)? + nth(fields, 9)?,
            switches: entry("voluntary_ctxt_switches:")? + entry("nonvoluntary_ctxt_switches:")?,
            cpu_seconds: nth(schedstat, 0)? as f64 / 1e9,
            run_queue_seconds: nth(schedstat, 1)? as f64 / 1e9,
            wall_seconds: now.as_secs_f64(),
        })
    }
}
