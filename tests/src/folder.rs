//! A temporary folder in which a test writes files, builds programs and runs commands.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Ended, Process, succeed, trident};

/// A file of the tests' own sources, by its path below `tests/`.
pub fn source(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(file)
}

#[track_caller]
pub fn set_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).expect("the file is ours");
}

/// A folder that every user may read, and that is removed on drop.
pub struct Folder(TempDir);

impl Folder {
    #[expect(clippy::new_without_default, reason = "it creates a folder on the disk")]
    pub fn new() -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        set_mode(&folder, 0o755);
        Self(folder)
    }

    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).expect(name)
    }

    #[track_caller]
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).expect(name);
    }

    /// Copies a program into the folder, where any user can run it.
    pub fn install(&self, program: &Path, name: &str) {
        // If this process made the copy, another test's child could inherit the open file, and
        // running the copy would fail with ETXTBSY.
        succeed(Command::new("install").arg(program).arg(self.path(name)));
    }

    /// Compiles `file`, which is a [`source`]. `flags` are split at spaces.
    #[track_caller]
    pub fn build(&self, compiler: impl AsRef<Path>, file: &str, flags: &str) {
        self.succeed(Command::new(compiler.as_ref()).arg(source(file)).args(flags.split(' ')));
    }

    /// Compiles `programs/NAME.c` to `NAME`.
    #[track_caller]
    pub fn build_c(&self, name: &str, flags: &str) {
        self.build("gcc", &format!("programs/{name}.c"), &format!("{flags} -o {name}"));
    }

    /// Runs a command here that must succeed, and returns its stdout.
    #[track_caller]
    pub fn succeed(&self, command: &mut Command) -> String {
        succeed(command.current_dir(self))
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        self.succeed(Command::new("sh").args(["-ec", script]))
    }

    /// A command for `trident-bpf` in this folder.
    pub fn trident(&self, words: &str) -> Command {
        let mut command = trident(words);
        command.current_dir(self);
        command
    }

    /// Runs `trident-bpf` here, which may fail.
    #[track_caller]
    pub fn run(&self, words: &str) -> Ended {
        Process::run(&mut self.trident(words))
    }

    /// Runs `trident-bpf` here, which must succeed, and returns its stdout.
    #[track_caller]
    pub fn stdout(&self, words: &str) -> String {
        succeed(&mut self.trident(words))
    }

    /// Like `stdout`, with `--format json`.
    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.stdout(&format!("{words} --format json"))).expect("one object")
    }
}

impl AsRef<Path> for Folder {
    fn as_ref(&self) -> &Path {
        self.dir()
    }
}
