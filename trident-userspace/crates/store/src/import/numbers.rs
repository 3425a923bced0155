//! Numbers as spreadsheets write them: with either decimal mark, and with thousands separators.

use std::borrow::Cow;

const MARKS: [char; 2] = ['.', ','];
/// These characters only ever separate thousands.
const SPACES: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// The decimal mark that a number proves. `1.234` proves none, because it is ambiguous.
fn proved_mark(text: &str) -> Option<char> {
    let text = text.trim_start_matches(['-', '+']);
    let (before, after) = text.rsplit_once(MARKS)?;
    let last = char::from(text.as_bytes()[before.len()]);
    if before.contains(last) {
        return Some(other(last));
    }
    let digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let may_be_thousands = after.len() == 3
        && (1..=3).contains(&before.len())
        && !before.starts_with('0')
        && digits(before)
        && digits(after);
    (!may_be_thousands).then_some(last)
}

fn other(mark: char) -> char {
    if mark == '.' { ',' } else { '.' }
}

/// Rewrites a number with a decimal point and no thousands separators. Other text is returned
/// unchanged. `None` if the number is ambiguous and the `decimal` mark is not known.
pub fn plain(text: &str, decimal: Option<char>) -> Option<Cow<'_, str>> {
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(text.into());
    }
    let mark = if text.contains(MARKS) { proved_mark(text).or(decimal)? } else { '.' };
    let separates = |c| c == other(mark) || SPACES.contains(&c);
    if mark == '.' && !text.contains(separates) {
        return Some(text.into());
    }
    let (whole, fraction) = text.split_once(mark).unwrap_or((text, "0"));
    let groups: Vec<_> = whole.split(separates).collect();
    let is_grouped = match &groups[..] {
        // India has pairs of digits above the thousands.
        [first, middle @ .., last] => {
            (1..=3).contains(&first.trim_start_matches('-').len())
                && middle.iter().all(|group| (2..=3).contains(&group.len()))
                && last.len() == 3
        }
        _ => true,
    };
    Some(if is_grouped { format!("{}.{fraction}", groups.concat()).into() } else { text.into() })
}

/// The error message for a number that [`plain`] finds ambiguous.
pub fn ambiguity(text: &str) -> String {
    let mark = if text.contains(',') { "comma" } else { "point" };
    format!("the {mark} in \"{text:.40}\" may mark decimals or thousands; write plain numbers")
}

/// The decimal marks that a file's numbers have proved.
#[derive(Default)]
pub struct DecimalMarks {
    point: bool,
    comma: bool,
}

impl DecimalMarks {
    pub fn add(&mut self, text: &str) {
        let mark = proved_mark(text);
        self.point |= mark == Some('.');
        self.comma |= mark == Some(',');
    }

    /// The decimal mark, if all the numbers agree on it.
    pub fn proved_mark(&self) -> Option<char> {
        (self.point != self.comma).then_some(if self.point { '.' } else { ',' })
    }
}

/// How many decimal places a plain number needs.
pub fn places(number: &str) -> u32 {
    let (digits, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let fraction = digits.split_once('.').map_or("", |(_, all)| all.trim_end_matches('0'));
    let places = i64::try_from(fraction.len()).unwrap_or(0);
    u32::try_from(places - i64::from(exponent.parse::<i16>().unwrap_or(0))).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::plain;

    #[test]
    fn a_number_is_read_only_where_its_marks_can_mean_one_thing() {
        let read = |text, mark| plain(text, mark).map(|text| text.parse::<f64>().ok());
        for text in ["1234567.5", "1.234.567,5", "1,234,567.5", "1 234 567,5", "12,34,567.5"] {
            assert_eq!(read(text, None), Some(Some(1_234_567.5)), "{text}");
        }
        assert_eq!(read("0,125", None), Some(Some(0.125)));
        assert_eq!(read("-1.250", None), None);
        assert_eq!(read("-1.250", Some(',')), Some(Some(-1250.0)));
        assert_eq!(read("-1.250", Some('.')), Some(Some(-1.25)));
        for text in ["1.2.3", "12 34", "1,2,3"] {
            assert_eq!(read(text, None), Some(None), "{text}");
        }
    }
}
