//! A progress bar for long work. It is drawn on stderr, and only if that is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar for `length` units of work, which clears itself when it is dropped.
pub fn bar(doing: &'static str, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3} %, {eta} left")
        .expect("the template is valid");
    ProgressBar::new(length)
        .with_style(style)
        .with_message(doing)
        .with_finish(ProgressFinish::AndClear)
}
