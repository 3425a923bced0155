//! Parses a tool's dates after a spreadsheet has rewritten them for its locale.

use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use jiff::civil::{Date, DateTime, Time};
use regex_lite::{Captures, Regex};

use crate::import::{Lines, decimal};

pub const REMEDY: &str = "import the original file, or give the column the format \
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
    /// `None` if the text is not a date and a time of day.
    pub fn read(&mut self, text: &str) -> Option<Result<DateTime>> {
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
