//! Other tools' output, as records.

mod cells;
mod cern;
mod decimal;
mod lines;
mod numbers;
mod perf;
mod rank_labels;
mod ranks;
pub mod trace;
mod unsupported;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
pub use lines::Lines;
use trident_core::model::{Gap, Header, Host, Note, NoteCode, Record};

/// Receives the records of one or more runs. The user is shown every note.
pub type Sink<'a> = dyn FnMut(Record) -> Result<()> + 'a;

/// What the user knows and a file may not say.
#[derive(Default)]
pub struct Options {
    pub cpu: Option<String>,
    pub host: Option<String>,
    pub job: Option<String>,
    pub start: Option<Timestamp>,
    /// The only host in the recording that is appended to. An imported trace takes that name.
    pub recorded_host: Option<String>,
    pub trace_format: Option<trace::Format>,
}

/// Reads a file in whichever of the built-in formats it has.
pub fn read(lines: &mut Lines, options: &Options, sink: &mut Sink) -> Result<()> {
    let note = ranks::choose(lines, options.trace_format.as_ref())?;
    if let Some(format) = &options.trace_format {
        trace::read(lines, format, options, sink)?;
    } else if cern::recognise(lines)? {
        cern::read(lines, options, sink)?;
    } else if let Some(format) = trace::recognise(lines)?
        && !unsupported::has_counts(lines)?
    {
        trace::read(lines, format, options, sink)?;
    } else {
        perf::read(lines, options, sink)
            .map_err(|error| unsupported::refusal(lines).unwrap_or(error))?;
    }
    note.map_or(Ok(()), |note| sink(Record::Note(note)))
}

impl Options {
    /// A header without groups. `start` is the start that the file states. Without one, the run is
    /// taken to have lasted `length` and ended when the file was last written.
    fn header(
        &self,
        lines: &Lines,
        source: &str,
        start: Option<Timestamp>,
        length: Duration,
    ) -> Result<Header> {
        let mut notes = Vec::new();
        let start = if let Some(start) = self.start.or(start) {
            start
        } else {
            let text = "the file gives no date, so the run is taken to end when it was last \
                        written; --start sets the time";
            notes.push(Note::new(NoteCode::AssumedStart, text));
            lines.modified.checked_sub(length)?
        };
        let name = self.host.clone().unwrap_or_else(|| lines.stem.clone());
        Ok(Header {
            host: Host { name, model: self.cpu.clone(), ..Host::default() },
            source: source.to_owned(),
            start,
            interval: length,
            job_groups: Vec::new(),
            node_groups: Vec::new(),
            absent: BTreeMap::new(),
            notes,
        })
    }
}

/// The note for a last line that its writer did not finish.
fn cut_line_note(lines: &Lines) -> Note {
    Note::new(NoteCode::CutShort, format!("left out line {}, which is cut short", lines.number()))
}

/// A gap, if two rows lie more than two and a half intervals apart. Times are in milliseconds since
/// 1970. The later row covers the last interval before it.
fn gap_between(earlier: i64, later: i64, interval: i64) -> Result<Option<Record>> {
    if (later - earlier) * 2 <= interval * 5 {
        return Ok(None);
    }
    Ok(Some(Record::Gap(Gap {
        start: Timestamp::from_millisecond(earlier)?,
        end: Timestamp::from_millisecond(later - interval)?,
        reason: "the trace has no rows".to_owned(),
    })))
}

/// The lines that were skipped, so that a note can list them.
#[derive(Default)]
struct Skipped {
    count: u64,
    first: Vec<u64>,
}

impl Skipped {
    fn add(&mut self, lines: &Lines) {
        self.count += 1;
        if self.first.len() < 10 {
            self.first.push(lines.number());
        }
    }

    /// `why` continues "left out 3 lines".
    fn note(&self, why: &str) -> Option<Note> {
        let numbers: Vec<_> = self.first.iter().map(u64::to_string).collect();
        let more = if self.count > numbers.len() as u64 { ", …" } else { "" };
        let noun = if self.count == 1 { "line" } else { "lines" };
        let text =
            format!("left out {} {noun} {why}: {noun} {}{more}", self.count, numbers.join(", "));
        (self.count > 0).then(|| Note::new(NoteCode::SkippedLines, text))
    }
}
