//! Builds and runs a perf that has `--bpf-counters`, which Debian's perf lacks.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, thread};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::EVENTS;
use crate::{debian, folders};

const SOURCE: &str = "linux-source-6.12";
const PACKAGES: &str = "bison clang flex libelf-dev libpfm4-dev llvm make pkgconf python3 xz-utils";
/// The parts of the kernel's tree that perf's build reads.
const PARTS: [&str; 7] = ["Makefile", "arch", "include", "kernel", "lib", "scripts", "tools"];
const SETTINGS: &str = "BUILD_BPF_SKEL=1 NO_JEVENTS=1 NO_LIBLLVM=1 NO_LIBPERL=1 NO_LIBPYTHON=1 \
    NO_LIBTRACEEVENT=1 WERROR=0";

/// Builds perf, unless it is in the cache.
pub fn build(sh: &Shell) -> Result<PathBuf> {
    debian::install(sh, &[SOURCE].into_iter().chain(PACKAGES.split(' ')).collect::<Vec<_>>())?;
    let folder = folders::cached("perf-6.12", |folder| {
        eprintln!("Building perf from {SOURCE}, which takes a few minutes.");
        let tree = sh.create_temp_dir()?;
        let _inside = sh.push_dir(tree.path());
        let parts = PARTS.map(|part| format!("{SOURCE}/{part}"));
        cmd!(sh, "tar --extract --strip-components 1 --file /usr/src/{SOURCE}.tar.xz {parts...}")
            .run()?;
        let jobs = thread::available_parallelism()?.to_string();
        let make = cmd!(sh, "make --directory tools/perf JOBS={jobs}").args(SETTINGS.split(' '));
        make.arg("perf").ignore_stdout().run()?;
        Ok(sh.copy_file("tools/perf/perf", folder)?)
    })?;
    Ok(folder.join("perf"))
}

/// The words to put before a command for `perf stat` to count it, and write to `counts`.
pub fn stat(perf: &Path, options: &[OsString], counts: &Path) -> Vec<OsString> {
    let mut words: Vec<OsString> = vec![perf.into()];
    words.extend(["stat", "-x,", "-e", EVENTS, "-o"].map(OsString::from));
    words.push(counts.into());
    words.extend_from_slice(options);
    words.push("--".into());
    words
}

/// The context switches in what [`stat`] wrote.
pub fn switches(counts: &Path) -> Result<u64> {
    let text = fs::read_to_string(counts)?;
    let count = text.lines().find_map(|line| match line.split(',').collect::<Vec<_>>()[..] {
        // perf prints this for a cgroup in which nothing ran.
        ["<not counted>", _, "context-switches", ..] => Some(0),
        [count, _, "context-switches", ..] => count.parse().ok(),
        _ => None,
    });
    count.with_context(|| format!("perf counted no context switches:\n{text}"))
}
