//! The counters of a rank's instructions: one for each of the application's threads.
//!
//! The collector opens them, so that a rank gets counters even where only root may open one, and so
//! that a thread that never calls MPI, or is killed, is still counted to its end.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use perf_event::{Counter, ReadFormat};

use super::Client;
use crate::host::perf::Encoding;
use crate::sources::process::thread_ids;

#[derive(Clone, Copy)]
pub struct Thread {
    /// The thread's id in the collector's pid namespace, and in its own.
    pub tid: u32,
    pub inner: u32,
}

impl Thread {
    pub fn all_of(pid: u32) -> impl Iterator<Item = Self> {
        thread_ids(pid).filter_map(move |tid| Self::of(pid, tid))
    }

    /// The thread of process `pid` whose id in its own namespace is `inner`.
    pub fn find(pid: u32, inner: u32) -> Option<Self> {
        let mut candidates = Self::of(pid, inner).into_iter().chain(Self::all_of(pid));
        candidates.find(|thread| thread.inner == inner)
    }

    pub fn ids(self) -> (u64, u64) {
        (self.inner.into(), self.tid.into())
    }

    fn of(pid: u32, tid: u32) -> Option<Self> {
        let status = fs::read(format!("/proc/{pid}/task/{tid}/status")).ok()?;
        let inner = crate::host::pid_namespace::status_numbers(&status, "NSpid:").pop();
        Some(Self { tid, inner: inner.unwrap_or(tid) })
    }

    /// Opens a disabled counter. This can block while the process is in an exec.
    pub fn open(self, mut encoding: Encoding, client: Client) -> io::Result<Counter> {
        const ARM_USER_ACCESS: u64 = 2;
        if fs::read("/proc/sys/kernel/perf_user_access").is_ok_and(|value| value.starts_with(b"1"))
        {
            encoding.config[1] |= ARM_USER_ACCESS;
        }
        let mut builder = encoding.builder();
        builder.observe_pid(self.tid.cast_signed()).pinned(true);
        let counter = builder.read_format(ReadFormat::empty()).build()?;
        // The `/proc` files of a set-user-id program belong to root. If the process execs one
        // later, the kernel takes the counter away.
        let owner = fs::metadata(format!("/proc/{}/task/{}/status", client.pid, self.tid))?.uid();
        if client.user == 0 || owner == client.user {
            Ok(counter)
        } else {
            Err(io::ErrorKind::PermissionDenied.into())
        }
    }
}

#[derive(Default)]
pub struct Counters {
    /// By the thread's own id, each with the thread's id in the collector's namespace.
    open: HashMap<u32, (u32, Counter)>,
    /// What the threads that have ended counted.
    ended: u64,
    /// After `MPI_Finalize`, only the thread that called it is still counted.
    pub finalizer: Option<u32>,
    /// Whether a counter could not be opened, or was off for a time.
    pub has_gaps: bool,
}

/// The rank's descriptors for the counters would otherwise keep them counting.
impl Drop for Counters {
    fn drop(&mut self) {
        self.switch(true);
    }
}

pub struct Counts {
    pub total: u64,
    /// By the thread's own id.
    pub each: HashMap<u32, u64>,
}

impl Counters {
    pub fn len(&self) -> usize {
        self.open.len()
    }

    pub fn add(&mut self, pid: u32, thread: Thread, mut counter: Counter, is_paused: bool) {
        if self.open.len().is_power_of_two() {
            self.close_ended(pid);
        }
        self.has_gaps |= is_paused || counter.enable().is_err();
        if let Some((_, mut earlier)) = self.open.insert(thread.inner, (thread.tid, counter)) {
            self.ended += earlier.read().unwrap_or(0);
        }
    }

    fn close_ended(&mut self, pid: u32) {
        self.open.retain(|_, (tid, counter)| {
            let is_alive = Path::new(&format!("/proc/{pid}/task/{tid}")).exists();
            self.ended += if is_alive { 0 } else { counter.read().unwrap_or(0) };
            is_alive
        });
    }

    pub fn duplicate(&self, inner: u32) -> Option<OwnedFd> {
        sys::descriptor(&self.open.get(&inner)?.1).try_clone_to_owned().ok()
    }

    /// Call this when the pause or the finalizer has changed.
    pub fn switch(&mut self, is_paused: bool) {
        self.has_gaps |= is_paused && self.finalizer.is_none();
        for (inner, (_, counter)) in &mut self.open {
            let runs = !is_paused && self.finalizer.is_none_or(|finalizer| finalizer == *inner);
            let _ = if runs { counter.enable() } else { counter.disable() };
        }
    }

    pub fn read(&mut self) -> Counts {
        let mut each = HashMap::new();
        for (inner, (_, counter)) in &mut self.open {
            // Reading fails for a pinned counter that found no place on the PMU.
            let count = counter.read().inspect_err(|_| self.has_gaps = true);
            each.extend(count.map(|count| (*inner, count)));
        }
        Counts { total: self.ended + each.values().sum::<u64>(), each }
    }
}
