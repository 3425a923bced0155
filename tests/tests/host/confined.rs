//! Runs the collector as another user, or in an altered environment that no other process sees.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use trident_tests::{Folder, NOBODY, Process, trident_path};

/// Runs `inner` with the same environment, as the last arguments of `outer`.
pub fn under(outer: &[&str], inner: &Command) -> Command {
    let mut command = Command::new(outer[0]);
    command.args(&outer[1..]).arg(inner.get_program()).args(inner.get_args());
    for (name, value) in inner.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command
}

/// Runs `inner` after the shell commands in `setup`, in a mount namespace of its own.
pub fn after(setup: &str, inner: &Command) -> Command {
    let script = format!(r#"{setup} && exec "$@""#);
    under(&["unshare", "--mount", "--propagation=private", "sh", "-c", &script, "sh"], inner)
}

/// A small tmpfs that only one command sees. This handle reaches it even after that has ended.
pub struct PrivateDisk(File);

impl PrivateDisk {
    /// Runs `inner` with a tmpfs of this size on `dir`.
    pub fn mount(dir: &Path, size: &str, inner: &Command) -> Command {
        after(&format!("mount -t tmpfs -o size={size} none {}", dir.display()), inner)
    }

    pub fn open(process: &Process, dir: &Path) -> Self {
        Self(File::open(format!("/proc/{}/root{}", process.pid(), dir.display())).unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.0.as_raw_fd()).into()
    }
}

/// A folder that any user may read, holding a copy of `trident-bpf`.
pub fn public_copy() -> Folder {
    let folder = Folder::new();
    folder.install(&trident_path(), "trident-bpf");
    folder
}

/// A folder owned by `nobody`, with `trident-bpf` and one of the tests' C programs.
pub fn public_copy_with(program: &str) -> Folder {
    let folder = public_copy();
    folder.build_c(program, "-O1 -fno-builtin -pthread");
    chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
    folder
}

/// Runs the folder's copy of `trident-bpf` there, as `nobody`. `words` are split at spaces.
pub fn as_nobody(folder: &Folder, words: &str) -> Command {
    let mut command = Command::new(folder.path("trident-bpf"));
    command.args(words.split_whitespace()).uid(NOBODY).gid(NOBODY).current_dir(folder);
    command
}
