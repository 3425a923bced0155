//! The numbers of tracepoints, which only tracefs gives.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;

use rustix::fs::{Dir, Mode, OFlags, open, openat};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

/// The `events` folder of tracefs.
pub struct Tracepoints(OwnedFd);

impl Tracepoints {
    /// If the host has not mounted tracefs, this makes a detached mount, which ends when its
    /// descriptor is closed. Looking under debugfs would trigger an automount that stays.
    pub fn open() -> io::Result<Self> {
        if let Ok(events) = open("/sys/kernel/tracing/events", FOLDER, Mode::empty()) {
            return Ok(Self(events));
        }
        let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_create(&context)?;
        let root =
            fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY)?;
        Ok(Self(openat(root, "events", FOLDER, Mode::empty())?))
    }

    pub fn id(&self, subsystem: &str, name: &str) -> io::Result<u64> {
        let path = format!("{subsystem}/{name}/id");
        let mut text = String::new();
        File::from(openat(&self.0, path, OFlags::CLOEXEC, Mode::empty())?)
            .read_to_string(&mut text)?;
        text.trim().parse().map_err(io::Error::other)
    }

    /// Every tracepoint, as `subsystem:name`.
    pub fn names(&self) -> Vec<String> {
        let qualified = |subsystem: String| {
            self.list(&subsystem).into_iter().map(move |name| format!("{subsystem}:{name}"))
        };
        self.list(".").into_iter().flat_map(qualified).collect()
    }

    fn list(&self, folder: &str) -> Vec<String> {
        let entries = openat(&self.0, folder, FOLDER, Mode::empty()).and_then(Dir::new);
        let entries = entries.into_iter().flatten().map_while(Result::ok);
        entries
            .filter(|entry| entry.file_type().is_dir())
            .map(|entry| entry.file_name().to_string_lossy().into_owned())
            .filter(|name| !name.starts_with('.'))
            .collect()
    }
}
