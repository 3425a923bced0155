//! `--stacks`, on optimised programs without frame pointers.

mod files;
mod languages;
mod namespaces;
mod peer;
mod scaling;
mod slow_files;
mod targets;
mod unwinding;
mod waits;

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;
use trident_tests::{CallPaths, Process, trident};

const SAMPLING: &str = "--stacks --sample-event cpu-clock --sample-rate 997";
const FLAGS: &str = "-O2 -g -fomit-frame-pointer -Wall -Wextra -Werror";

/// A folder that all can read, in which programs are built and run.
struct Bench(TempDir);

impl Bench {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        Self(folder)
    }

    /// A folder with the program `ways` and its `plugin`.
    fn with_ways() -> Self {
        let bench = Self::new();
        bench.build("gcc", "programs/ways.c", &format!("{FLAGS} -fopenmp -rdynamic -o ways"));
        bench.build("gcc", "programs/plugin.c", &format!("{FLAGS} -shared -fPIC -o plugin"));
        bench
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn run(&self, command: &mut Command) -> String {
        Process::run(command.current_dir(&self.0)).expect_status(0).stdout
    }

    fn shell(&self, script: &str) -> String {
        self.run(Command::new("sh").args(["-ec", script]))
    }

    fn build(&self, compiler: impl AsRef<Path>, file: &str, flags: &str) {
        self.run(Command::new(compiler.as_ref()).arg(source(file)).args(flags.split(' ')));
    }

    /// Samples a shell command. Returns its call stacks, and what it printed.
    fn sample(&self, script: &str) -> (CallPaths, String) {
        let mut command = trident(&format!("{SAMPLING} --force -o run.trident -- sh -ec"));
        let printed = self.run(command.arg(script));
        (self.paths(), printed)
    }

    fn paths(&self) -> CallPaths {
        CallPaths::of(&self.path("run.trident"))
    }
}

fn source(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(file)
}

/// Checks that most of the 200 samples of one call of `burn` are whole, and pass through these
/// frames.
#[track_caller]
fn burns_in(paths: &CallPaths, labels: &[&str]) {
    let found = paths.through(labels).filter(|path| path.whole).samples();
    assert!(found >= 120.0, "{found} samples in {labels:?} among\n{}", paths.folded());
}
