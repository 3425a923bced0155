//! Reads a cgroup's files as its job ends, since they are gone once it has been removed.
//!
//! A thread waits for cgroup v2 to report that the cgroup has emptied. Cgroup v1 has no such event,
//! so there it waits for the exit of the job's first process.

use std::collections::HashMap;
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, Weak};
use std::thread;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;

use super::folders::Folders;
use super::job::Files;
use crate::sources::kernel_file::has_room;
use crate::sources::lock;
use crate::sources::process::open_process;

type Waiting = Mutex<HashMap<u64, Weak<Mutex<Files>>>>;

#[derive(Default)]
pub struct LastReadings {
    /// Set when the thread starts, with the first job.
    epoll: Option<Arc<OwnedFd>>,
    /// The jobs' files, by the descriptor of their `end_signal`.
    waiting: Arc<Waiting>,
}

impl LastReadings {
    /// Has `files` read when the cgroup in `folders` empties, unless that is already arranged.
    pub fn arrange(&mut self, files: &Arc<Mutex<Files>>, folders: &Folders) -> Option<()> {
        let mut locked = lock(files);
        if locked.end_signal.is_some() {
            return Some(());
        }
        let (end_signal, flags) = if let Some(folder) = folders.with("cgroup.events") {
            let events = File::open(folder.join("cgroup.events")).ok()?;
            // The kernel signals only changes since the last read.
            events.read_at(&mut [0; 64], 0).ok()?;
            (events, EventFlags::PRI | EventFlags::ET)
        } else {
            let process = open_process(folders.processes().min()?).ok()?;
            (process.into(), EventFlags::IN | EventFlags::ONESHOT)
        };
        has_room(&end_signal).then_some(())?;
        if self.epoll.is_none() {
            let epoll = Arc::new(epoll::create(CreateFlags::CLOEXEC).ok()?);
            let (shared, waiting) = (epoll.clone(), self.waiting.clone());
            let builder = thread::Builder::new().name("last-readings".to_owned());
            builder.spawn(move || serve(&shared, &waiting)).ok()?;
            self.epoll = Some(epoll);
        }
        let key = end_signal.as_raw_fd().cast_unsigned().into();
        lock(&self.waiting).insert(key, Arc::downgrade(files));
        epoll::add(self.epoll.as_ref()?, &end_signal, EventData::new_u64(key), flags).ok()?;
        locked.end_signal = Some(end_signal);
        Some(())
    }
}

fn serve(epoll: &OwnedFd, waiting: &Waiting) {
    // This thread races with whoever removes the cgroup.
    sys::raise_priority();
    let mut room = [MaybeUninit::uninit(); 16];
    loop {
        let events = match epoll::wait(epoll, &mut room, None) {
            Ok((events, _)) => events,
            Err(Errno::INTR) => continue,
            Err(_) => return,
        };
        for event in events.iter() {
            let files = lock(waiting).get(&event.data.u64()).and_then(Weak::upgrade);
            let Some(files) = files else { continue };
            let mut files = lock(&files);
            // A pidfd cannot be read. The next interval arranges a new signal.
            let mut text = [0; 64];
            let has_ended = |signal: &mut File| {
                signal.read_at(&mut text, 0).is_err() || text.starts_with(b"populated 0")
            };
            if let Some(signal) = files.end_signal.take_if(has_ended) {
                files.read();
                drop(signal);
            }
        }
    }
}
