//! Numbers as perf prints them.

use crate::import::decimal;

/// The number of decimal places that are stored for a unit. Six turn `msec` into nanoseconds.
pub fn places(unit: &str) -> u32 {
    match unit {
        "" | "ns" => 0,
        "msec" | "Joules" | "MiB" => 6,
        _ => 2,
    }
}

/// Parses a number that has a decimal point or comma and no thousands separators.
pub fn fixed(text: &str, places: u32) -> Option<i64> {
    decimal::scaled(text, places).or_else(|| decimal::scaled(&text.replacen(',', ".", 1), places))
}

/// Parses seconds into nanoseconds. `None` if they are negative.
pub fn time(text: &str) -> Option<i64> {
    fixed(text, 9).filter(|time| *time >= 0)
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Parses the end of an interval, which has a point and nine decimals in every locale.
pub fn interval_end(text: &str) -> Option<i64> {
    let point = text.len().checked_sub(10)?;
    (text.as_bytes()[point] == b'.').then(|| decimal::scaled(text, 9))?.filter(|time| *time >= 0)
}

#[expect(clippy::cast_possible_truncation, reason = "it is rounded, and the cast saturates")]
pub fn round(number: f64) -> i64 {
    (number.round() as i64).max(-i64::MAX)
}
