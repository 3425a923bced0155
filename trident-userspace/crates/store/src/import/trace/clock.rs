//! The time formats of traces, and the dates that a spreadsheet has rewritten for its locale.

use std::collections::HashSet;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use regex_lite::{Captures, Regex};

use crate::import::{Lines, decimal};

/// 2000 years. A larger time must be in another unit than the declared one.
const MAX_MS: i64 = 2000 * 365 * DAY_MS;
const DAY_MS: i64 = 86_400_000;

#[derive(PartialEq, Eq)]
pub enum TimeFormat {
    /// Since 1970, in units of a nanosecond times ten to this power.
    Unix(u32),
    /// Seconds from the start.
    Elapsed,
    Rfc3339,
    Pattern(String),
}

pub struct Clock {
    pub time_format: TimeFormat,
    /// The zone of times that state no offset.
    pub zone: TimeZone,
    /// The time that is assumed between the rows of a file that has no times.
    pub step: Option<Duration>,
    /// The format is a known tool's, so a time in any other format was rewritten by a spreadsheet.
    pub is_builtin: bool,
}

impl TimeFormat {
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
    /// Parses a time, in milliseconds since 1970 or since the start. In the hour that repeats when
    /// summer time ends, the time of the row `before` decides.
    fn read(&self, text: &str, before: Option<i64>, dates: &mut Dates) -> Result<i64> {
        ensure!(
            !(matches!(self.time_format, TimeFormat::Unix(_)) && is_rounded(text)),
            "the time \"{text:.40}\" has lost its last digits, as in a spreadsheet; import the \
             original file"
        );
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
        let (time, expected) = match &self.time_format {
            TimeFormat::Unix(power) => (number(*power), "Unix time in the declared unit"),
            TimeFormat::Elapsed => (number(9), "seconds from the start"),
            TimeFormat::Rfc3339 => (standard(), "a time such as 2026-03-01T12:00:00Z"),
            TimeFormat::Pattern(pattern) => {
                let time = match strtime::parse(pattern, text) {
                    Ok(time) => match time.to_timestamp() {
                        Ok(time) => Some(time.as_millisecond()),
                        Err(_) => time.to_datetime().ok().and_then(local),
                    },
                    Err(_) if self.is_builtin => None,
                    Err(_) => standard(),
                };
                if self.is_builtin && time.is_none_or(|time| time < 0) {
                    let time = dates.read(text).transpose()?.map_or_else(standard, local);
                    return time.filter(|time| (0..MAX_MS).contains(time)).with_context(|| {
                        format!(
                            "\"{text:.40}\" is not a whole date and time, as a spreadsheet may \
                             have rewritten it; {REMEDY}"
                        )
                    });
                }
                (time, pattern.as_str())
            }
        };
        time.filter(|time| (0..MAX_MS).contains(time))
            .with_context(|| format!("cannot read the time \"{text:.40}\": expected {expected}"))
    }
}

/// Whether a Unix time is rounded, like `1.53E+09`. It takes ten digits to tell the second.
fn is_rounded(text: &str) -> bool {
    let digits = |text: &str| text.bytes().filter(u8::is_ascii_digit).count();
    text.split_once(['e', 'E']).is_some_and(|(mantissa, _)| digits(mantissa) < 7)
}

/// How much a file's rows say about their time.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Timing {
    #[default]
    Stated,
    /// The rows have no date column.
    TimeOfDay,
    /// The rows have no time. One step passes whenever a job or device appears again.
    Counted,
}

/// Gives each row of a file its time.
#[derive(Default)]
pub struct Timer {
    pub timing: Timing,
    pub dates: Dates,
    last: Option<i64>,
    of_day: Option<i64>,
    round: HashSet<String>,
}

impl Timer {
    pub fn has_begun(&self) -> bool {
        self.last.is_some()
    }

    /// The row's time in milliseconds: since 1970 if the rows have dates, else since the start.
    pub fn next(&mut self, clock: &Clock, date: &str, time: &str, entity: &str) -> Result<i64> {
        let now = match self.timing {
            Timing::Stated if date.is_empty() => clock.read(time, self.last, &mut self.dates)?,
            Timing::Stated => clock.read(&format!("{date} {time}"), self.last, &mut self.dates)?,
            Timing::TimeOfDay => {
                let parsed = time.parse::<Time>().ok();
                let parsed = parsed.with_context(|| format!("\"{time:.40}\" is no time of day"))?;
                let now = i64::try_from(parsed.duration_since(Time::midnight()).as_millis())?;
                let step = self.of_day.replace(now).map_or(1000, |before| now - before);
                ensure!(
                    !(-DAY_MS / 2..0).contains(&step),
                    "the time goes back; sort the rows by time"
                );
                self.last.unwrap_or(0) + step.rem_euclid(DAY_MS)
            }
            Timing::Counted => {
                let step = i64::try_from(clock.step.unwrap_or_default().as_millis())?;
                let is_again = self.round.contains(entity);
                if is_again {
                    self.round.clear();
                }
                self.round.insert(entity.to_owned());
                self.last.map_or(step, |last| last + if is_again { step } else { 0 })
            }
        };
        ensure!(now < MAX_MS, "the trace is longer than 2000 years");
        Ok(*self.last.insert(now))
    }
}

const REMEDY: &str = "import the original file, or give the column the format \
                          yyyy-mm-dd hh:mm:ss.000 in the spreadsheet before it is first saved";

/// The order of day and month in a date that ends with its year.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    DayFirst,
    MonthFirst,
}

static DATE_TIME: LazyLock<Regex> = LazyLock::new(|| {
    let date = r"\b(?<a>\d{1,4})(?<mark>[./-]) ?(?<b>\d\d?)[./-] ?(?<c>\d{1,4})\.?,? +";
    let time = r"(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d(?:[.,]\d+)?))?";
    Regex::new(&[date, time, r"(?:[ \x{202f}]?(?<half>[AaPp])[Mm])?"].concat())
        .expect("it is a pattern")
});

/// The order that one date proves. No locale writes the month first and then a point.
fn proved_order(found: &Captures) -> Option<Order> {
    let is_day = |name: &str| found[name].parse().is_ok_and(|number: u32| number > 12);
    if found["a"].len() > 2 {
        None
    } else if &found["mark"] == "." || is_day("a") {
        Some(Order::DayFirst)
    } else {
        is_day("b").then_some(Order::MonthFirst)
    }
}

/// The order of the first unambiguous date in the rest of the file.
pub fn find_order(lines: &mut Lines) -> Result<Option<Order>> {
    while lines.advance()? {
        if let Some(order) = DATE_TIME.captures(lines.text()).as_ref().and_then(proved_order) {
            return Ok(Some(order));
        }
    }
    Ok(None)
}

/// What is known of the order of day and month in a file.
#[derive(Clone, Copy, Default)]
pub struct Dates {
    pub order: Option<Order>,
    /// A date could not be read because the order is not known.
    pub needs_order: bool,
}

impl Dates {
    /// Parses a date as a spreadsheet writes it. `None` unless it has a time of day too.
    fn read(&mut self, text: &str) -> Option<Result<DateTime>> {
        let found = DATE_TIME.captures(text).filter(|found| found[0].len() == text.len())?;
        Some(self.convert(&found).map_err(|why| {
            anyhow::anyhow!("a spreadsheet has rewritten the time as \"{text}\": {why}; {REMEDY}")
        }))
    }

    fn convert(&mut self, found: &Captures) -> Result<DateTime> {
        let second = found.name("second").context("its seconds are lost")?.as_str();
        let [a, b, c] = ["a", "b", "c"].map(|name| &found[name]);
        let (year, month, day) = if a.len() == 4 {
            (a, b, c)
        } else {
            ensure!(c.len() == 4 || &found["mark"] == ".", "any of its numbers may be the year");
            self.order = self.order.or(proved_order(found));
            self.needs_order = self.order.is_none() && a.parse::<i8>() != b.parse();
            ensure!(!self.needs_order, "no date in the file tells the day from the month");
            if self.order == Some(Order::DayFirst) { (c, b, a) } else { (c, a, b) }
        };
        let century = if year.len() == 2 { 2000 } else { 0 };
        let date = Date::new(century + year.parse::<i16>()?, month.parse()?, day.parse()?);
        let hour: i8 = found["hour"].parse()?;
        let hour = match found.name("half").map(|half| half.as_str()) {
            Some("P" | "p") => hour % 12 + 12,
            Some(_) => hour % 12,
            None => hour,
        };
        let ms = decimal::scaled(&second.replace(',', "."), 3).context("it is no time")?;
        let (second, nanosecond) = ((ms / 1000).try_into()?, (ms % 1000 * 1_000_000).try_into()?);
        let time = Time::new(hour, found["minute"].parse()?, second, nanosecond);
        Ok(date.ok().context("there is no such day")?.to_datetime(time?))
    }
}
