//! Tells the tools' lines from those of the measured program, and one form from another.

use anyhow::{Context, Result, ensure};
use jiff::{civil::DateTime, tz::TimeZone};

use super::{
    human, json, likwid,
    line::{Count, Line, Row},
    separated::Fields,
};

/// The columns of `perf iostat`, which prints no raw counts but their bytes, in MiB.
pub const PORT_EVENTS: [&str; 4] =
    ["inbound_read", "inbound_write", "outbound_read", "outbound_write"];

/// The separators with which spreadsheets save.
const CELL_ENDS: [char; 3] = [',', ';', '\t'];

#[derive(Default)]
pub struct Scanner {
    pub likwid: likwid::Tables,
    /// The file is an excerpt without a heading, so rows must be known by their looks.
    excerpt: bool,
    in_table: bool,
    has_ports: bool,
    fields: Fields,
    digits: String,
}

impl Scanner {
    pub fn new(excerpt: bool) -> Self {
        Self { excerpt, ..Self::default() }
    }

    pub fn scan(&mut self, text: &str, take: &mut dyn FnMut(Line) -> Result<()>) -> Result<()> {
        let whole = text.trim_ascii_end();
        let text = whole.trim_ascii_start();
        if text.is_empty() {
            return Ok(());
        }
        // Nearly every line of a separated file, which is spared the tests below.
        if !self.in_table
            && self.fields.has_separator()
            && text.as_bytes()[0].is_ascii_alphanumeric()
            && memchr::memchr2(b' ', b'"', text.as_bytes()).is_none()
            && let Some(line) = self.fields.parse(whole.trim_start_matches(' '))
        {
            return take(line?);
        }
        if let Some(done) = self.likwid.parse(text, take) {
            return done;
        }
        if self.in_table && text.starts_with("port") && text.contains("Inbound Read(MB)") {
            self.has_ports = true;
            return Ok(());
        }
        if self.has_ports && self.in_table && human::footer(text).is_none() {
            return ports(text, take);
        }
        // perf quotes nothing, but a spreadsheet that saves its file again may.
        if !self.in_table && has_quoted_cell(text) {
            let bare = whole.replace('"', "");
            if let Some(line) = started(bare.trim_ascii())
                .or_else(|| self.fields.parse(bare.trim_start_matches(' ')))
            {
                return take(line?);
            }
        }
        take(self.line(whole, text)?)
    }

    fn line<'a>(&mut self, whole: &'a str, text: &'a str) -> Result<Line<'a>> {
        if let Some(line) = json::parse(text) {
            return line;
        }
        if let Some(line) = started(text) {
            self.in_table = false;
            return line;
        }
        // A program's last words may lack their line end.
        if text.ends_with(':') && text.contains("Performance counter stats for ") {
            (self.in_table, self.has_ports) = (true, false);
            return Ok(Line::Title);
        }
        if let Some(footer) = human::footer(text) {
            self.in_table = false;
            return Ok(footer);
        }
        let (time, rest) = human::split_time(text);
        // The single runs of `--table`.
        if self.in_table && (rest.contains(" (+0") || rest.contains(" (-0") || text.ends_with('#'))
        {
            return Ok(Line::Nothing);
        }
        if !self.in_table && (time.is_none() || self.fields.has_separator()) {
            // With a tab as the separator, a line of metrics starts with blanks that count.
            if let Some(line) = self.fields.parse(whole.trim_start_matches(' ')) {
                return line;
            }
        }
        if !self.in_table {
            let blank = if text.contains('\t') { "\t" } else { " " };
            let is_padded = text.contains("    ") || text.contains('#');
            if let Some(row) = (!is_padded).then(|| self.fields.attempt(text, blank)).flatten() {
                return row;
            }
        }
        let line = human::parse(time, rest, &mut self.digits);
        if time.is_some() || self.in_table {
            return line;
        }
        Ok(match line {
            Ok(Line::Row(row)) if self.excerpt && is_event(row.event) => Line::Row(row),
            Ok(Line::Metric(running)) if text.starts_with('#') => Line::Metric(running),
            Err(error) if self.excerpt && text.contains("  #") => return Err(error),
            _ => Line::Foreign,
        })
    }
}

fn started(text: &str) -> Option<Result<Line<'static>>> {
    // A spreadsheet pads each row to the length of the longest.
    let date = text.strip_prefix("# started on ")?.trim_end_matches(CELL_ENDS);
    let date = date.split_whitespace().skip(1).collect::<Vec<_>>().join(" ");
    let date = DateTime::strptime("%b %d %H:%M:%S %Y", date).context("its date is wrong");
    Some(date.and_then(|date| Ok(Line::Started(TimeZone::system().to_timestamp(date)?))))
}

fn has_quoted_cell(text: &str) -> bool {
    !text.starts_with('{')
        && text.match_indices('"').any(|(at, _)| at == 0 || text[..at].ends_with(CELL_ENDS))
}

fn is_event(name: &str) -> bool {
    name.trim_end_matches(['.', ':']).contains(['.', '_', '-', '/', ':'])
        || ["cycles", "instructions", "branches", "slots", "faults", "cs", "migrations"]
            .contains(&name)
}

fn ports(text: &str, take: &mut dyn FnMut(Line) -> Result<()>) -> Result<()> {
    let words: Vec<_> = text.split_whitespace().collect();
    ensure!(words.len() == 1 + PORT_EVENTS.len(), "it is not a port with four numbers");
    PORT_EVENTS.iter().zip(&words[1..]).try_for_each(|(event, value)| {
        let count = Count::parse(value, "MiB")?;
        take(Line::Row(Row { part: words[0], event, unit: "MiB", count, ..Row::default() }))
    })
}
