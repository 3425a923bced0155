//! Reads a cgroup's files as its job ends, since they are gone once it has been removed.
//!
//! A thread waits for cgroup v2 to say that the cgroup has emptied. Cgroup v1 says nothing, so there
//! it waits for the exit of the job's first process.

use std::{
    collections::HashMap,
    fs::File,
    mem::MaybeUninit,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::FileExt,
    },
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    thread,
};

use rustix::{
    event::epoll::{self, CreateFlags, EventData, EventFlags},
    io::Errno,
    process::{Pid, PidfdFlags, pidfd_open},
};

use super::{files::Files, folders::Folders};
use crate::sources::kept::has_room;

type Waiting = Mutex<HashMap<u64, Weak<Mutex<Files>>>>;

#[derive(Default)]
pub struct LastReadings {
    /// The thread starts with the first alarm.
    epoll: Option<Arc<OwnedFd>>,
    /// By the descriptor of the alarm.
    waiting: Arc<Waiting>,
}

/// Rings when a job may have ended.
pub struct Alarm(File);

impl LastReadings {
    /// Sets an alarm for the `files` of the cgroup in `folders`, unless they have one.
    pub fn arrange(&mut self, files: &Arc<Mutex<Files>>, folders: &Folders) -> Option<()> {
        let mut own = lock(files);
        if own.alarm.is_some() {
            return Some(());
        }
        let (alarm, flags) = if let Some(folder) = folders.with("cgroup.events") {
            let events = File::open(folder.join("cgroup.events")).ok()?;
            // A change counts from the last read.
            events.read_at(&mut [0; 64], 0).ok()?;
            (events, EventFlags::PRI | EventFlags::ET)
        } else {
            let first = Pid::from_raw(folders.processes().min()?.cast_signed())?;
            let process = pidfd_open(first, PidfdFlags::empty()).ok()?;
            (process.into(), EventFlags::IN | EventFlags::ONESHOT)
        };
        has_room(&alarm).then_some(())?;
        if self.epoll.is_none() {
            let epoll = Arc::new(epoll::create(CreateFlags::CLOEXEC).ok()?);
            let (shared, waiting) = (epoll.clone(), self.waiting.clone());
            let builder = thread::Builder::new().name("last-readings".to_owned());
            builder.spawn(move || serve(&shared, &waiting)).ok()?;
            self.epoll = Some(epoll);
        }
        let key = alarm.as_raw_fd().cast_unsigned().into();
        lock(&self.waiting).insert(key, Arc::downgrade(files));
        epoll::add(self.epoll.as_ref()?, &alarm, EventData::new_u64(key), flags).ok()?;
        own.alarm = Some(Alarm(alarm));
        Some(())
    }
}

fn serve(epoll: &OwnedFd, waiting: &Waiting) {
    // It races with whoever removes the cgroup.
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
            // A process's descriptor cannot be read. The next interval sets a new alarm.
            let mut text = [0; 64];
            let has_rung = |alarm: &mut Alarm| {
                alarm.0.read_at(&mut text, 0).is_err() || text.starts_with(b"populated 0")
            };
            if let Some(alarm) = files.alarm.take_if(has_rung) {
                files.read();
                drop(alarm);
            }
        }
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
