//! The cells of a delimited line, and the numbers in them.

use std::borrow::Cow;

use anyhow::{Result, bail, ensure};

const MISSING: [&str; 7] = ["", "-", "n/a", "na", "nan", "null", "none"];

/// Without their quotes and the spaces around them. A space separates as any run of whitespace.
pub fn split(line: &str, separator: char) -> Vec<Cow<'_, str>> {
    let separates = |c: char| c == separator || (separator == ' ' && c.is_whitespace());
    let mut rest = if separator == ' ' { line.trim() } else { line };
    let mut cells = Vec::new();
    loop {
        rest = rest.trim_start_matches(|c: char| c.is_whitespace() && (c != separator || c == ' '));
        let opens = rest.starts_with('"');
        let mut quoted = false;
        let end = rest.char_indices().find(|&(_, c)| {
            quoted ^= opens && c == '"';
            !quoted && separates(c)
        });
        let cell = end.map_or(rest, |(at, _)| &rest[..at]).trim_end();
        cells.push(match cell.strip_prefix('"').and_then(|cell| cell.strip_suffix('"')) {
            Some(inner) => inner.trim().replace("\"\"", "\"").into(),
            None => cell.into(),
        });
        let Some((at, c)) = end else { return cells };
        rest = &rest[at + c.len_utf8()..];
    }
}

/// `power.draw [W]` as its name and unit.
pub fn heading(cell: &str) -> (&str, Option<&str>) {
    let cell = cell.trim_start_matches(['#', ' ']);
    match cell.strip_suffix(']').and_then(|cell| cell.rsplit_once('[')) {
        Some((name, unit)) => (name.trim_end(), Some(unit)),
        None => (cell, None),
    }
}

/// The number in a cell, with a decimal point and without `unit`; `None` if the cell is missing.
pub fn number<'a>(cell: &'a str, unit: &str, missing: &[String]) -> Result<Option<Cow<'a, str>>> {
    if missing.iter().any(|word| word == cell)
        || MISSING.iter().any(|word| word.eq_ignore_ascii_case(cell))
        || (cell.starts_with('[') && cell.ends_with(']'))
    {
        return Ok(None);
    }
    let digits = cell.strip_suffix(unit).unwrap_or(cell).trim_end();
    let digits: Cow<str> = match digits.split_once(',') {
        Some((whole, rest))
            if rest.len() == 3 && (1..=3).contains(&whole.len()) && whole != "0" =>
        {
            bail!("the comma in {cell:?} may mark decimals or thousands; write a plain number")
        }
        Some(_) => digits.replacen(',', ".", 1).into(),
        None => digits.into(),
    };
    ensure!(
        digits.parse().is_ok_and(|number: f64| number.abs() < 9.2e18),
        "\"{cell:.40}\" is not a number{}{unit} of at most 63 bits; if it stands for no value, \
         list it under `missing`",
        if unit.is_empty() { "" } else { " in " },
    );
    Ok(Some(digits))
}

/// How many decimal places a number needs.
pub fn places(number: &str) -> u32 {
    let (digits, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let fraction = digits.split_once('.').map_or("", |(_, all)| all.trim_end_matches('0'));
    let places = i64::try_from(fraction.len()).unwrap_or(0);
    u32::try_from(places - i64::from(exponent.parse::<i16>().unwrap_or(0))).unwrap_or(0)
}
