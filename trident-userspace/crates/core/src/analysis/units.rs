//! Numbers as people read them.

use super::Amount;

/// Three significant digits, for a number from 1 to 999.
fn digits(number: f64) -> String {
    let decimals = usize::from(number.abs() < 99.95) + usize::from(number.abs() < 9.995);
    format!("{number:.decimals$}")
}

/// Divides `number` by 1000 as often as needed, and returns it with the matching SI prefix.
fn prefixed(mut number: f64) -> (String, &'static str) {
    for prefix in ["", "k", "M", "G", "T", "P", "E", "Z", "Y"] {
        if number.abs() < 999.5 {
            return (digits(number), prefix);
        }
        number /= 1000.0;
    }
    (format!("{:.0e}", number * 1e27), "")
}

/// Formats a count with every digit: `1,234,567`.
pub fn exact(amount: Amount) -> String {
    let count = match amount {
        Amount::Whole(count) => count,
        Amount::Scaled(number) if number.abs() < 1e15 => return format!("{number:.2}"),
        Amount::Scaled(_) => return short(amount),
    };
    let mut text = count.to_string();
    let sign = usize::from(count < 0);
    for at in (sign + 1..text.len().saturating_sub(2)).rev().step_by(3) {
        text.insert(at, ',');
    }
    text
}

/// Formats a count in a few characters: `12,345`, `1.23M`.
pub fn short(amount: Amount) -> String {
    let (digits, prefix) = match amount {
        Amount::Whole(count) if count.abs() < 100_000 => return exact(amount),
        Amount::Whole(count) => prefixed(count as f64),
        Amount::Scaled(number) => prefixed(number),
    };
    digits + prefix
}

/// Formats a count of a noun whose plural ends in s: `1 rank`, `1.23M calls`.
pub fn counted(amount: Amount, noun: &str) -> String {
    format!("{} {noun}{}", short(amount), if amount == Amount::Whole(1) { "" } else { "s" })
}

pub fn ratio(number: f64) -> String {
    short(Amount::Scaled(number))
}

/// A number with its unit: `1.50 GB`, `250 W`.
pub fn quantity(number: f64, unit: &str) -> String {
    match unit {
        "" => ratio(number),
        "seconds" if number >= 0.0 => seconds(number),
        "bytes" => {
            let (digits, prefix) = prefixed(number);
            format!("{digits} {prefix}B")
        }
        _ => format!("{} {unit}", ratio(number)),
    }
}

/// A number of CPUs, which is whole unless a quota sets it.
pub fn cpus(number: f64) -> String {
    format!("{}", (number * 100.0).round() / 100.0)
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share.clamp(0.0, 1.0) * 100.0)
}

pub fn bandwidth(bytes_per_second: f64) -> String {
    if bytes_per_second == 0.0 {
        return "0 B/s".to_owned();
    }
    let (digits, prefix) = prefixed(bytes_per_second);
    format!("{digits} {prefix}B/s")
}

pub fn seconds(seconds: f64) -> String {
    let (number, unit) = match seconds {
        ..=0.0 => return "0 s".to_owned(),
        ..0.000_999_5 => (seconds * 1e6, "µs"),
        ..0.999_5 => (seconds * 1e3, "ms"),
        ..600.0 => (seconds, "s"),
        ..7200.0 => (seconds / 60.0, "min"),
        ..360_000.0 => (seconds / 3600.0, "h"),
        _ => (seconds / 86_400.0, "d"),
    };
    format!("{} {unit}", ratio(number))
}
