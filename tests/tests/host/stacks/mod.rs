//! `--stacks`, on optimised programs without frame pointers.

mod files;
mod languages;
mod peer;
mod scaling;
mod slow_files;
mod targets;
mod unwinding;
mod waits;

use trident_tests::{CallStacks, Folder, trident};

const SAMPLING: &str = "--stacks --sample-event cpu-clock --sample-rate 997";
const FLAGS: &str = "-O2 -g -fomit-frame-pointer -Wall -Wextra -Werror";

/// A folder with the program `ways` and its `plugin`.
fn with_ways() -> Folder {
    let folder = Folder::new();
    folder.build("gcc", "programs/ways.c", &format!("{FLAGS} -fopenmp -rdynamic -o ways"));
    folder.build("gcc", "programs/plugin.c", &format!("{FLAGS} -shared -fPIC -o plugin"));
    folder
}

/// Samples a shell command. Returns its call stacks, and what it printed.
fn sample(folder: &Folder, script: &str) -> (CallStacks, String) {
    let mut command = trident(&format!("{SAMPLING} --force -o run.trident -- sh -ec"));
    let printed = folder.succeed(command.arg(script));
    (recorded(folder), printed)
}

fn recorded(folder: &Folder) -> CallStacks {
    CallStacks::of(&folder.path("run.trident"))
}

/// Checks that most of the 200 samples of one call of `burn` are whole, and pass through these
/// frames.
#[track_caller]
fn burns_in(stacks: &CallStacks, labels: &[&str]) {
    let found = stacks.through(labels).filter(|stack| stack.whole).samples();
    assert!(found >= 120.0, "{found} samples in {labels:?} among\n{}", stacks.folded());
}
