//! Feeds the parsers damaged copies of their seeds. A panic, an overflow, a hang or a huge
//! allocation fails the test, which leaves the input in `target/fuzz`.
//!
//! To keep such an input, put it in `fuzz/TARGET/`: each file there is tried as it is, and then
//! serves as a seed. There is no coverage guidance, which would take a second, instrumented build.

mod imports;
mod languages;
mod mutate;
mod search;
mod tables;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{SystemTime, UNIX_EPOCH},
};

use search::{Effort, Input, Target};

/// Set in the child that searches: the folder for its files.
const FOLDER: &str = "TRIDENT_FUZZ_FOLDER";
/// The CPU time of each long search.
const SECONDS: &str = "TRIDENT_FUZZ_SECONDS";

macro_rules! targets {
    ($($name:ident: $read:path, $seeds:expr, $inputs:literal;)*) => {
        mod quick {
            use super::*;
            $(#[test]
            fn $name() {
                run(&Target { read: $read, seeds: $seeds }, Effort::Inputs($inputs), 1);
            })*
        }

        mod long {
            use super::*;
            $(#[test]
            #[ignore = "slow; run `cargo xtask accept fuzz`"]
            fn $name() {
                let seconds = env::var(SECONDS).map_or(45, |text| text.parse().expect(SECONDS));
                let seed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
                run(&Target { read: $read, seeds: $seeds }, Effort::Seconds(seconds), seed);
            })*
        }
    };
}

targets! {
    import: imports::recognised, || kept("import"), 300;
    trace: imports::declared, || kept("trace"), 200;
    formula: languages::formula, || kept("formula"), 2000;
    metrics: languages::metrics, || kept("metrics"), 100;
    events: languages::events, || kept("events"), 300;
    pmu: languages::pmu, || kept("pmu"), 500;
    unwind: tables::unwind, tables::unwind_seeds, 200;
    mpi: tables::mpi, tables::mpi_seeds, 500;
    btf: tables::btf, tables::btf_seeds, 2000;
}

fn kept(target: &str) -> Vec<Vec<u8>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz").join(target);
    let files = fs::read_dir(folder).into_iter().flatten();
    let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    paths.sort();
    paths.iter().map(|path| fs::read(path).unwrap()).collect()
}

/// Runs the calling test again in a child, as limits hold for a whole process and end it.
fn run(target: &Target, effort: Effort, seed: u64) {
    if let Some(folder) = env::var_os(FOLDER) {
        return search::search(target, effort, seed, &PathBuf::from(folder));
    }
    let (program, test) = (env::current_exe().unwrap(), thread::current());
    let name = test.name().unwrap();
    let folder = program.ancestors().nth(3).unwrap().join(name.replace("::", "/"));
    fs::create_dir_all(&folder).unwrap();
    let mut child = Command::new(&program);
    child.args(["--exact", name, "--include-ignored", "--nocapture"]).env(FOLDER, &folder);
    let ended = child.output().unwrap();
    let said = String::from_utf8_lossy(&ended.stderr);
    assert!(
        ended.status.success() && said.contains(" inputs, "),
        "{said}{}; see {}, where `input` was the last",
        ended.status,
        folder.display()
    );
    eprint!("{name}: {said}");
}
