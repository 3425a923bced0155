//! Runs the targets of `trident-userspace/fuzz` under libFuzzer.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::cargo;

/// The C++ compiler that builds libFuzzer.
pub const PACKAGES: [&str; 1] = ["g++"];
/// The coverage instrumentation that cargo-fuzz asks for. With no sanitizer, stable Rust can do it.
const RUSTFLAGS: [&str; 5] = [
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=4",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
];
/// What one input may take: seconds, memory and bytes.
const LIMITS: [&str; 3] = ["-timeout=10", "-rss_limit_mb=1024", "-max_len=262144"];

/// Runs each target whose name contains one of `filters`. Its corpus and any failing input stay in
/// `target/fuzz/TARGET`, so the next run continues from there.
pub fn run(sh: &Shell, filters: &[String]) -> Result<()> {
    // With --target, the flags do not apply to build scripts, which could not link with them.
    let command =
        cmd!(sh, "cargo build --locked --profile fuzz -p trident-fuzz --features libfuzzer")
            .args(["--target", "host-tuple", "--target-dir", "target/fuzz"])
            .env("CARGO_ENCODED_RUSTFLAGS", RUSTFLAGS.join("\x1f"));
    let built = cargo::build(command)?;
    let fuzzer = built.binary("fuzzer")?;
    let seconds = sh.var("TRIDENT_FUZZ_SECONDS").unwrap_or_else(|_| "45".to_owned());
    // To libFuzzer, zero and anything that is no number mean no limit.
    ensure!(seconds.parse().is_ok_and(|n: u32| n > 0), "TRIDENT_FUZZ_SECONDS must be 1 or more");

    let names = cmd!(sh, "{fuzzer}").env_remove("TRIDENT_FUZZ_TARGET").ignore_stderr().read()?;
    let is_wanted = |name: &&str| filters.iter().any(|filter| name.contains(filter));
    let targets: Vec<_> = names.lines().filter(is_wanted).collect();
    ensure!(!targets.is_empty(), "no fuzz target matches {filters:?}");
    let mut failed = Vec::new();
    for target in targets {
        let folder = format!("target/fuzz/{target}");
        let _inside = sh.push_dir(sh.create_dir(&folder)?);
        sh.create_dir("corpus")?;
        let search = cmd!(sh, "{fuzzer} {LIMITS...} -max_total_time={seconds} corpus");
        let ended = search.env("TRIDENT_FUZZ_TARGET", target).ignore_status().output()?;
        let log = String::from_utf8_lossy(&ended.stderr);
        sh.write_file("log", &*log)?;
        match log.lines().find(|line| line.contains("\tDONE ")) {
            Some(coverage) if ended.status.success() => eprintln!("{target:<8} {coverage}"),
            _ => failed.push(folder),
        }
    }
    ensure!(failed.is_empty(), "see the log and the failing input in {}", failed.join(", "));
    Ok(())
}
