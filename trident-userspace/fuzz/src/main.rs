//! The entry point for libFuzzer. It runs the target that `TRIDENT_FUZZ_TARGET` names, or lists the
//! targets if that is unset. It adds the target's seeds to the folder `corpus`.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs, process};

use trident_fuzz::{Input, TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let Ok(name) = env::var("TRIDENT_FUZZ_TARGET") else {
        println!("{}", TARGETS.map(|target| target.name).join("\n"));
        process::exit(0)
    };
    TARGETS.iter().find(|target| target.name == name).expect("there is no such target")
});

fn write_seeds() {
    for (name, bytes) in TARGET.seeds() {
        fs::write(Path::new("corpus").join(name), bytes).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |bytes: &[u8]| {
    // The choice depends only on the input, so that a failure can be repeated.
    let with_slow_checks = bytes.len().is_multiple_of(16);
    let _ = (TARGET.parse)(&Input { bytes, folder: Path::new("scratch"), with_slow_checks });
});
