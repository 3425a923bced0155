//! What the tests of several crates share.

use std::path::PathBuf;

use proptest::test_runner::{Config, RngSeed};

/// A file of the reference data; without that data, says that the test is skipped.
pub fn reference(path: &str) -> Option<String> {
    let Some(root) = std::env::var_os("TRIDENT_REFERENCE") else {
        // Past the capture of test output, which would hide it.
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        let line = format!("skipped {test}: TRIDENT_REFERENCE is not set\n");
        std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
        return None;
    };
    Some(std::fs::read_to_string(PathBuf::from(root).join(path)).expect(path))
}

/// Property tests try the same cases on every run, and write no file.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
