//! Leaves to a COMMAND the descriptors that we were started with.
//!
//! We must close our copies. Otherwise the other end of a pipe would not see the command close its
//! end, and an `flock` would last as long as we do.
//!
//! Stderr stays, for our output and errors. `--log` and `--summary` have descriptors of their own,
//! even if they name one of these.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{dup2_stdin, dup2_stdout};

use super::Options;

/// Dropping it closes all of them but stdin, stdout and stderr.
pub struct Inherited {
    others: Vec<OwnedFd>,
    /// `/dev/null`, to replace stdin and stdout with.
    null: [Option<File>; 2],
}

/// A device and an inode.
type FileId = (u64, u64);

impl Inherited {
    /// Call once, before any thread is started.
    pub fn take(options: &Options) -> io::Result<Self> {
        let (others, stdin, stdout) = (sys::take_inherited(), io::stdin(), io::stdout());
        let standard = [stdin.as_fd(), stdout.as_fd()];
        // A child does not inherit a POSIX lock, and closing any descriptor of the file would end it.
        let all = others.iter().map(AsFd::as_fd).chain(standard);
        let mut needed: Vec<_> =
            all.filter(|fd| has_process_lock(*fd)).filter_map(file_id).collect();
        // These are opened by name later on, and the name may be `/dev/fd/N`, or lead through it.
        let archive = options.archive.as_ref().map(|archive| &archive.folder);
        let named = [options.recording.as_ref(), options.summary_dir.as_ref(), archive];
        let named = named.into_iter().flatten().flat_map(|path| path.ancestors());
        needed.extend(named.filter_map(path_id));

        let is_needed = |fd: BorrowedFd<'_>| file_id(fd).is_some_and(|id| needed.contains(&id));
        let (kept, others): (Vec<_>, _) = others.into_iter().partition(|fd| is_needed(fd.as_fd()));
        // They stay open until we exit.
        std::mem::forget(kept);
        let open_null = || File::options().read(true).write(true).open("/dev/null");
        let [input, output] = standard.map(|fd| (!is_needed(fd)).then(open_null).transpose());
        Ok(Self { others, null: [input?, output?] })
    }

    /// Call once the command has been started.
    pub fn release(self) {
        drop(self.others);
        let [input, output] = self.null;
        // Neither can fail, as both descriptors are open.
        let _ = (input.map(dup2_stdin), output.map(dup2_stdout));
    }
}

/// Whether we hold an `fcntl` or `lockf` lock through it.
fn has_process_lock(descriptor: BorrowedFd<'_>) -> bool {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", descriptor.as_raw_fd()));
    info.is_ok_and(|info| {
        info.lines().any(|line| line.starts_with("lock:") && line.contains(" POSIX "))
    })
}

fn file_id(descriptor: BorrowedFd<'_>) -> Option<FileId> {
    path_id(format!("/proc/self/fd/{}", descriptor.as_raw_fd()).as_ref())
}

fn path_id(path: &Path) -> Option<FileId> {
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}
