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

/// A bar as a function that takes the share of the work that is done, from 0 to 1.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "from 0 to 1")]
pub fn of_share(doing: &'static str) -> impl Fn(f64) {
    let bar = bar(doing, 10_000);
    move |done| bar.set_position((done * 10_000.0) as u64)
}
