//! The log of CERN's Trident: a line of specifications, a header, and one row for each interval.

mod columns;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use trident_core::model::{Header, Job, Marker, Note, NoteCode, Record, Sample};

use self::columns::{Columns, JOB};
use super::{Lines, Options, Sink, Skipped, cells, cut_line_note, decimal, gap_between};

const SPECIFICATIONS: &str = "trident with specs";
const MAX_TITLE_LINES: u64 = 100;

pub fn recognise(lines: &mut Lines) -> Result<bool> {
    lines.any_of_first(MAX_TITLE_LINES, |text| starts(text, SPECIFICATIONS))
}

fn starts(text: &str, words: &str) -> bool {
    let text = text.trim_start_matches([' ', '\t', '"']);
    let mut letters =
        text.chars().map(|c| if c.is_whitespace() { ' ' } else { c.to_ascii_lowercase() });
    words.chars().all(|wanted| letters.next() == Some(wanted))
}

#[derive(Default)]
struct Log {
    /// The run's header, held until the line of column names completes it.
    header: Option<Header>,
    columns: Option<Columns>,
    /// This field and the next two are in milliseconds. `--start` moves all times by `shift`.
    interval: i64,
    shift: i64,
    ended: i64,
    rows: u64,
    /// Taken from the header line, because a spreadsheet may have replaced the semicolons.
    separator: Option<char>,
    /// Whether the previous row ended with a separator.
    closes_rows: bool,
    cut: Option<Note>,
    has_trailer: bool,
    skipped: Skipped,
}

pub fn read(lines: &mut Lines, options: &Options, sink: &mut Sink) -> Result<()> {
    let mut log = Log::default();
    while lines.advance()? {
        log.take(lines, options, sink).map_err(|error| lines.error(error))?;
    }
    ensure!(
        log.rows > 0,
        "{} is a log of CERN's Trident without rows below a header that starts with TIMESTAMP",
        lines.name()
    );
    let text = "the log has no closing line, so it was cut short or is still being written";
    let cut = (!log.has_trailer).then(|| Note::new(NoteCode::Truncated, text));
    let notes = log.skipped.note("of title or comment").into_iter().chain(log.cut).chain(cut);
    notes.map(Record::Note).try_for_each(sink)
}

impl Log {
    fn take(&mut self, lines: &Lines, options: &Options, sink: &mut Sink) -> Result<()> {
        let text = lines.text();
        if starts(text, "timestamp") {
            self.separator = text.chars().find(|c| [';', ',', '\t'].contains(c));
        }
        let separator = self.separator.unwrap_or(';');
        let cells = cells::split(text, separator);
        let cells: Vec<&str> = cells.iter().map(AsRef::as_ref).collect();
        let is_closed = cells.last() == Some(&"");
        if starts(text, SPECIFICATIONS) {
            self.begin(lines, options)?;
        } else if starts(text, "trident profiled for") || starts(text, "trident resource usage") {
            self.has_trailer = true;
        } else if starts(text, "timestamp") {
            let mut header =
                self.header.take().context("a second header follows no specifications")?;
            ensure!(cells.len() > 2, "the columns are not separated by semicolons, commas or tabs");
            self.closes_rows = is_closed;
            let columns = self.columns.insert(Columns::of(&cells, header.host.smt)?);
            if !columns.unknown.is_empty() {
                let text = format!("left out unknown columns: {:.400}", columns.unknown.join(", "));
                header.notes.push(Note::new(NoteCode::UnknownColumn, text));
            }
            header.job_groups = vec![columns.core.clone()];
            header.node_groups = vec![columns.memory.clone(), columns.disk.clone()];
            header.node_groups.retain(|group| !group.series.is_empty());
            sink(Record::Header(header.into()))?;
            let name = options.job.as_deref().unwrap_or("all").to_owned();
            sink(Record::Job(Job { id: JOB, name, ..Job::default() }))?;
        } else if cells::is_blank(text) {
        } else if !lines.is_whole() && self.is_cut(&cells) {
            self.cut = Some(cut_line_note(lines));
        } else if let Some(columns) = self.columns.as_ref().filter(|_| !starts(text, "#")) {
            let time = |at: usize| cells.get(at).and_then(|cell| millisecond(cell));
            if starts(text, "[mkr]") {
                let time = time(1).context("the marker's time cannot be read")? + self.shift;
                let label = cells[2..].split(|cell| cell.is_empty()).next().unwrap_or_default();
                let label = label.join(&separator.to_string());
                let time = Timestamp::from_millisecond(time)?;
                return sink(Record::Marker(Marker { time, label }));
            }
            let end = time(0)
                .or_else(|| time(1))
                .context("expected a row that starts with a time, a marker or the closing line")?;
            // The tool stamps rows as they leave a pipe, so several may have the same time.
            let end = end + self.shift;
            ensure!(
                end > self.ended - 1000.max(self.interval),
                "the time goes back; sort the rows by time"
            );
            let end = end.max(self.ended + 1);
            let mut sample = Sample {
                end: Timestamp::from_millisecond(end)?,
                length: Duration::from_millis(self.interval.unsigned_abs()),
                ..Sample::default()
            };
            columns.fill(&cells, &mut sample)?;
            gap_between(self.ended, end, self.interval)?.map_or(Ok(()), &mut *sink)?;
            (self.ended, self.rows, self.closes_rows) = (end, self.rows + 1, is_closed);
            sink(Record::Sample(sample))?;
        } else if self.header.is_some() && millisecond(cells[0]).is_some() {
            bail!("a row comes before the header, which starts with TIMESTAMP");
        } else {
            self.skipped.add(lines);
        }
        Ok(())
    }

    /// Whether a last line that has no newline is an incomplete row.
    fn is_cut(&self, cells: &[&str]) -> bool {
        let Some(columns) = &self.columns else { return false };
        let is_marker = starts(cells[0], "[mkr]");
        (self.closes_rows && cells.last() != Some(&""))
            || (!is_marker && columns.fill(cells, &mut Sample::default()).is_err())
    }

    fn begin(&mut self, lines: &Lines, options: &Options) -> Result<()> {
        let field = |key: &str| {
            let pairs =
                lines.text().split([',', ';', '\t']).filter_map(|field| field.split_once('='));
            let mut pairs =
                pairs.filter(|(name, _)| name.trim_matches([' ', '"']).eq_ignore_ascii_case(key));
            pairs.next().map(|(_, value)| value.trim_matches([' ', '\t', ';', '"']))
        };
        let number = |key| {
            let number = field(key).and_then(|text| text.parse::<u32>().ok()).filter(|n| *n > 0);
            number.with_context(|| format!("the specifications lack a number in {key}="))
        };
        let start =
            field("st").and_then(millisecond).context("the specifications lack a time in st=")?;
        let (interval, threads, sockets) = (number("in")?, number("ht")?, number("ns")?);
        let length = Duration::from_millis(interval.into());
        let start_time = Timestamp::from_millisecond(start)?;
        let mut header = options.header(lines, "CERN Trident", Some(start_time), length)?;
        let host = &mut header.host;
        if let (None, Some(name)) = (&options.host, field("hn")) {
            name.clone_into(&mut host.name);
        }
        if host.model.is_none() && field("ar").is_some_and(|name| starts(name, "hsw")) {
            host.model = Some("haswellx".to_owned());
        }
        field("cm").unwrap_or_default().clone_into(&mut host.cpu);
        host.cpus = number("nc")?.saturating_mul(threads).saturating_mul(sockets);
        (host.sockets, host.smt) = (sockets, threads > 1);
        let text = "CERN's Trident rounds its counts to three digits";
        header.notes.push(Note::new(NoteCode::Rounded, text));
        self.ended = header.start.as_millisecond();
        (self.interval, self.shift) = (interval.into(), self.ended - start);
        (self.header, self.columns, self.has_trailer) = (Some(header), None, false);
        Ok(())
    }
}

/// Parses RFC 3339 or Unix seconds.
fn millisecond(text: &str) -> Option<i64> {
    let unix = || Timestamp::from_microsecond(decimal::scaled(&text.replace(',', "."), 6)?).ok();
    text.parse().ok().or_else(unix).map(Timestamp::as_millisecond)
}
