//! The calls that differ between Linux and macOS.

pub use current::*;

#[cfg(target_os = "linux")]
mod current {
    use std::fs::File;
    use std::ops::Range;
    use std::path::Path;
    use std::{fs, io};

    use nix::fcntl::FcntlArg;
    use rustix::fs::{SeekFrom, seek};
    use rustix::io::Errno;

    /// The folder that lists this process's descriptors.
    pub const DESCRIPTORS: &str = "/proc/self/fd";

    /// SQLite's temporary files have its `SQLITE_TEMP_FILE_PREFIX` in their names.
    pub fn is_sqlite_temporary(descriptor: &Path) -> bool {
        fs::read_link(descriptor).is_ok_and(|to| to.to_string_lossy().contains("/etilqs_"))
    }

    pub fn set_lock(lock: &libc::flock) -> FcntlArg<'_> {
        FcntlArg::F_OFD_SETLK(lock)
    }

    /// The first part of `within` that is not a hole in the file.
    pub fn next_data(file: &File, within: Range<u64>) -> io::Result<Option<Range<u64>>> {
        let start = match seek(file, SeekFrom::Data(within.start)) {
            Err(Errno::NXIO) => return Ok(None),
            start => start?,
        };
        Ok(Some(start..seek(file, SeekFrom::Hole(start))?.min(within.end)))
    }
}

#[cfg(target_os = "macos")]
mod current {
    use std::fs::File;
    use std::io;
    use std::ops::Range;
    use std::os::unix::fs::MetadataExt;
    use std::path::Path;

    use nix::fcntl::FcntlArg;

    pub const DESCRIPTORS: &str = "/dev/fd";

    /// `/dev/fd` gives no names, but during a query only SQLite has unlinked files open.
    pub fn is_sqlite_temporary(descriptor: &Path) -> bool {
        descriptor.metadata().is_ok_and(|file| file.is_file() && file.nlink() == 0)
    }

    /// Closing any descriptor of the file ends this lock, but none is closed during a copy.
    pub fn set_lock(lock: &libc::flock) -> FcntlArg<'_> {
        FcntlArg::F_SETLK(lock)
    }

    /// Not all of its file systems have `SEEK_DATA`, so holes count as data.
    pub fn next_data(_file: &File, within: Range<u64>) -> io::Result<Option<Range<u64>>> {
        Ok(Some(within))
    }
}
