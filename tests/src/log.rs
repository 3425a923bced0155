//! What a test prints even when it passes: a figure that it measured, or why it was skipped.

use std::fs::File;
use std::io::Write;
use std::{env, fmt, thread};

/// Writes past the test runner's capture, which would hide the line unless the test failed.
pub fn log(text: fmt::Arguments) {
    let line = format!("    [{}] {text}\n", thread::current().name().unwrap_or("test"));
    std::io::stderr().write_all(line.as_bytes()).expect("stderr is open");
}

/// Logs a skip, and adds it to the list that `cargo xtask test` prints at its end.
pub fn log_skip(reason: fmt::Arguments) {
    log(format_args!("SKIPPED: {reason}"));
    if let Some(path) = env::var_os("TRIDENT_SKIPS") {
        let line = format!("skipped {}: {reason}\n", thread::current().name().unwrap_or("test"));
        let list = File::options().create(true).append(true).open(path);
        list.and_then(|mut list| list.write_all(line.as_bytes()))
            .expect("TRIDENT_SKIPS is writable");
    }
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Prints a measured figure.
#[macro_export]
macro_rules! figure {
    ($($text:tt)+) => { $crate::log(format_args!($($text)+)) };
}

/// Leaves the test, and says why.
#[macro_export]
macro_rules! skip {
    ($($reason:tt)+) => {{
        $crate::log_skip(format_args!($($reason)+));
        return;
    }};
}

/// Skips the test unless it may load BPF programs and make cgroups.
#[macro_export]
macro_rules! require_root {
    () => {
        if !$crate::is_root() {
            $crate::skip!("needs root; run `cargo xtask test`");
        }
    };
}

/// The folder of vendors' files and other machines' recordings. Without it, skips the test.
#[macro_export]
macro_rules! require_reference {
    () => {
        match std::env::var_os("TRIDENT_REFERENCE") {
            Some(folder) => std::path::PathBuf::from(folder),
            None => $crate::skip!("TRIDENT_REFERENCE is not set"),
        }
    };
}
