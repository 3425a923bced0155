//! Messages for the administrator, on standard error, which is the journal under systemd.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use trident_core::analysis::Accumulator;
use trident_core::model::{Note, NoteCode, Record};
use trident_render::printable;

use super::text_writer::TextWriter;
use super::{Needs, Setup, Sink};

/// Trouble that lasts is noted in every interval, but logged only this often.
const REPEAT_AFTER: Duration = Duration::from_hours(1);
/// The notes of one code that are logged in that time. A note can hold a name that a job chose, so
/// a job could otherwise flood the journal.
const MAX_PER_CODE: usize = 16;

struct Journal {
    writer: TextWriter,
    logged: BTreeMap<Note, Instant>,
    /// There is no live output to show notes.
    is_quiet: bool,
    /// The live output goes to a file, so its own trouble can be reported here.
    has_log: bool,
}

pub(super) fn open(setup: &mut Setup) -> Result<Option<Box<dyn Sink>>> {
    let stderr = io::stderr().as_fd().try_clone_to_owned()?;
    let writer = TextWriter::start(stderr.into(), Arc::default())?;
    let (is_quiet, has_log) = (setup.options.quiet, setup.options.log.is_some());
    Ok(Some(Box::new(Journal { writer, logged: BTreeMap::new(), is_quiet, has_log })))
}

impl Journal {
    fn log(&mut self, note: &Note) {
        let is_wanted = match note.code {
            NoteCode::OutputDelayed | NoteCode::OutputDropped => self.has_log,
            // A reload says these itself, each time.
            NoteCode::ReloadFailed | NoteCode::RestartNeeded => false,
            _ => self.is_quiet,
        };
        self.logged.retain(|_, when| when.elapsed() < REPEAT_AFTER);
        let alike = self.logged.keys().filter(|logged| logged.code == note.code).count();
        if is_wanted && alike < MAX_PER_CODE && !self.logged.contains_key(note) {
            self.logged.insert(note.clone(), Instant::now());
            // On one line, so that no name in it can pass for a message of ours.
            self.say(&printable(&note.text));
        }
    }
}

impl Sink for Journal {
    fn needs(&self) -> Needs {
        Needs::Nothing
    }

    fn is_wanted(&self) -> bool {
        false
    }

    fn observe(&mut self, record: &Record, _: &Accumulator) -> Result<()> {
        record.notes().iter().for_each(|note| self.log(note));
        Ok(())
    }

    fn say(&mut self, message: &str) {
        let lines: Vec<_> = message.lines().map(printable).collect();
        self.writer.send(format!("trident-bpf: {}\n", lines.join("\n")).as_bytes());
    }

    fn finish(self: Box<Self>, _: &Accumulator) -> Result<()> {
        // There is nowhere else to report a failure.
        let _ = self.writer.finish(Vec::new());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_a_job_chose_neither_flood_it_nor_begin_a_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let writer = TextWriter::start(file.reopen().unwrap(), Arc::default()).unwrap();
        let mut journal =
            Journal { writer, logged: BTreeMap::new(), is_quiet: true, has_log: false };
        for number in 0..1000 {
            journal.log(&Note::new(NoteCode::Overflow, format!("{number}\n<0>\x1b[2J")));
        }
        journal.log(&Note::new(NoteCode::CpuLimit, "Still heard."));
        journal.writer.finish(Vec::new()).unwrap();
        let text = std::fs::read_to_string(file.path()).unwrap();
        assert_eq!(text.lines().count(), 17);
        assert!(text.lines().all(|line| line.starts_with("trident-bpf: ")), "{text}");
        assert!(text.ends_with("Still heard.\n") && !text.contains('\x1b'), "{text}");
    }
}
