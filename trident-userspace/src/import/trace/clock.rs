//! The ways in which traces spell time.

use anyhow::{Context, Result};
use jiff::{Timestamp, civil::DateTime, fmt::strtime, tz::TimeZone};

use crate::import::decimal;

/// 2000 years: more is another unit than the declared one.
const MAX_MS: i64 = 2000 * 365 * 86_400_000;

#[derive(PartialEq, Eq)]
pub enum Spelling {
    /// Since 1970, in units of a nanosecond times ten to this power.
    Unix(u32),
    /// Seconds from the start.
    Elapsed,
    Rfc3339,
    Pattern(String),
}

pub struct Clock {
    pub spelling: Spelling,
    /// For times that state no offset.
    pub zone: TimeZone,
}

impl Spelling {
    pub const CHOICES: &str = "is not unix, unix_ms, unix_us, unix_ns, elapsed, rfc3339 or a \
                               pattern with the date, such as %Y-%m-%d %H:%M:%S";

    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().as_str() {
            "unix" => Self::Unix(9),
            "unix_ms" => Self::Unix(6),
            "unix_us" => Self::Unix(3),
            "unix_ns" => Self::Unix(0),
            "elapsed" => Self::Elapsed,
            "rfc3339" => Self::Rfc3339,
            _ => {
                let sample = strtime::format(name, &Timestamp::UNIX_EPOCH.to_zoned(TimeZone::UTC));
                let parsed = strtime::parse(name, sample.ok()?).ok()?;
                (parsed.to_timestamp().is_ok() || parsed.to_datetime().is_ok())
                    .then(|| Self::Pattern(name.to_owned()))?
            }
        })
    }
}

impl Clock {
    /// In milliseconds, since 1970 or the start. The time of the row `before` decides in the hour
    /// that comes twice when summer time ends.
    pub fn read(&self, text: &str, before: Option<i64>) -> Result<i64> {
        let local = |time: DateTime| {
            let either = self.zone.to_ambiguous_timestamp(time);
            let first = either.compatible().ok()?.as_millisecond();
            let repeats = before.is_some_and(|before| first < before - 1000);
            Some(if repeats { either.later().ok()?.as_millisecond() } else { first })
        };
        let standard = || match text.parse::<Timestamp>() {
            Ok(time) => Some(time.as_millisecond()),
            Err(_) => local(text.parse().ok()?),
        };
        let number = |power| Some(decimal::scaled(&text.replace(',', "."), power)? / 1_000_000);
        let (time, expected) = match &self.spelling {
            Spelling::Unix(power) => (number(*power), "Unix time in the declared unit"),
            Spelling::Elapsed => (number(9), "seconds from the start"),
            Spelling::Rfc3339 => (standard(), "a time such as 2026-03-01T12:00:00Z"),
            Spelling::Pattern(pattern) => {
                let time = match strtime::parse(pattern, text) {
                    Ok(time) => match time.to_timestamp() {
                        Ok(time) => Some(time.as_millisecond()),
                        Err(_) => time.to_datetime().ok().and_then(local),
                    },
                    Err(_) => standard(),
                };
                (time, pattern.as_str())
            }
        };
        time.filter(|time| (0..MAX_MS).contains(time))
            .with_context(|| format!("cannot read the time \"{text:.40}\": expected {expected}"))
    }
}
